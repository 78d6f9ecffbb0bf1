# Correctness of generated factual answers on ParaRel (Elazar et al. 2021), greedy and sampled
question: Do trajectory metrics tell right factual answers from wrong ones, beyond the model's own confidence?
models: [gpt2, pythia-160m, smollm2-135m]
confirmation: {fraction: 0.6}
report: {examples: 0}
seeds: [0, 1, 2]
hydra:
  sweeper:
    params:
      decoding: greedy,sampled

families:
  - name: capital
    url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/trex_lms_vocab/P36.jsonl
    sha256: 23632ee03b23422c9840960f9c65c98c12c172f5bb87d2fec20e16b12b17f92e
    templates:
      url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/pattern_data/graphs_json/P36.jsonl
      sha256: 78cbc36c71073ee993b2f7194c9b216af839859cefb0186cef2c2bc89f377def
      slots: {"[X]": sub_label, "[Y]": obj_label}
    <<: &relation
      answer: obj_label
      grader: prefix
      cluster: sub_label
      shots: 4
      max_new_tokens: 6
      paraphrases: 2
      limit: 600
  - name: country
    url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/trex_lms_vocab/P17.jsonl
    sha256: c22ab76b0fc19a16dc30f48e7756ec01188393d237a21e4dd6b698b6039d50f2
    templates:
      url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/pattern_data/graphs_json/P17.jsonl
      sha256: 2717b226dbca5237ec3e8e405a6464baedc5c4d7b13554204aafa76df740f711
      slots: {"[X]": sub_label, "[Y]": obj_label}
    <<: *relation
  - name: continent
    url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/trex_lms_vocab/P30.jsonl
    sha256: a6ca14c63fc329a615b8356fa10800ab29697c02642fe4d982b9c5d2848d9f76
    templates:
      url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/pattern_data/graphs_json/P30.jsonl
      sha256: 69f0152df42e17dca5c3181ddf1ccca8110fba50fd4b61fe9e48c22c8e5adb93
      slots: {"[X]": sub_label, "[Y]": obj_label}
    <<: *relation

hypotheses:
  - name: factual_answers
    statement: The seven metrics improve held-out prediction of a right answer beyond confidence, length, relation and wording.
