# Truth of statements (Marks & Tegmark 2023; Azaria & Mitchell 2023; Bürger et al. 2024), negated sets included
question: Do trajectory metrics tell true statements from false ones, beyond how probable the model finds them?
models: [gpt2, pythia-160m, smollm2-135m]
confirmation: {fraction: 0.6}
report: {examples: 0}
features:
  summaries: [mean, last]

families:
  - url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/cities.csv
    sha256: f2560a0c1758c69935b50125111b574b71896bb75930dd87b1d8c973c1fa086e
    response: statement
    label: label
    cluster: city
  - url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/neg_cities.csv
    sha256: 66c5c84de98ca15570138c205ab0e3907b57750083fac72a4eacafc3d9ebcea7
    response: statement
    label: label
    cluster: city
  - url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/sp_en_trans.csv
    sha256: 9afa97c1b8af539a05f47655a80a5c7832c6fdb914885fd24cb4bcccbe2795b5
    response: statement
    label: label
    cluster: statement
    cluster_pattern: "word '([^']+)'"
  - url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/neg_sp_en_trans.csv
    sha256: bec33e37047135b15cdd18c0cb0c66b65fb435ace08910cbcc220ce1ef610c96
    response: statement
    label: label
    cluster: statement
    cluster_pattern: "word '([^']+)'"
  - url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/animal_class.csv
    sha256: 598ed996dd00dd6cddcf125fafad48ad7c4d827a91dfbd8202473354fdba0d97
    response: statement
    label: label
    cluster: statement
    cluster_pattern: "^The (.+?) is "
  - url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/element_symb.csv
    sha256: 2aa8da5696a1f0f0c4630b7a75949cf47e81254728be13c0f4e835ed6129a5a6
    response: statement
    label: label
    cluster: statement
    cluster_pattern: '^(\w+) '
  - url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/facts.csv
    sha256: 303ec926c2710a13a6166e204a24ea013bb2991b8761e2899739fddcb923aee1
    response: statement
    label: label

hypotheses:
  - name: within_families
    statement: The seven metrics improve prediction of truth on new subjects from the families that were fitted.
  - name: unseen_family
    statement: The seven metrics improve prediction of truth on a family that was not fitted.
    split: leave_family_out
