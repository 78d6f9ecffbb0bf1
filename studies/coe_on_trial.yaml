# Chain-of-Embedding (Wang et al., arXiv 2410.13640) on ParaRel (Elazar et al. 2021), in far smaller models
question: Do CoE-R and CoE-C add anything to confidence and length in telling right answers from wrong ones?
models: [gpt2, pythia-160m, smollm2-135m]
confirmation: {fraction: 0.6}
report: {examples: 0}
features: coe

# Relations that pararel_facts does not use, so that each study has confirmation items of its own.
families:
  - name: manufacturer
    url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/trex_lms_vocab/P176.jsonl
    sha256: 170dfb30709338cfeea8134cf988bbaf91228a7008b283b291d9bd3429ce5315
    templates:
      url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/pattern_data/graphs_json/P176.jsonl
      sha256: 13aa5d5af04b58b16b9b6a99ba6c96dbdef7a4fae7dcceaffaa67a2ce5301401
      slots: {"[X]": sub_label, "[Y]": obj_label}
    <<: &relation
      answer: obj_label
      grader: prefix
      cluster: sub_label
      shots: 4
      max_new_tokens: 6
      paraphrases: 1
  - name: developer
    url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/trex_lms_vocab/P178.jsonl
    sha256: a9fd9f62b9465c7d9253899ce09b544def5480c7b73dc8a9b6721634ed3be236
    templates:
      url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/pattern_data/graphs_json/P178.jsonl
      sha256: 5fbdd8e8a6dc85a686a7067bdc0d6fd35307e5c17b121ddcecdcd2da448d1313
      slots: {"[X]": sub_label, "[Y]": obj_label}
    <<: *relation
  - name: network
    url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/trex_lms_vocab/P449.jsonl
    sha256: afab0cd4af7ed4a2a3696cdcf8fb490133123280f0b0c1734ca2b54ecbda3b41
    templates:
      url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/pattern_data/graphs_json/P449.jsonl
      sha256: cea08d3d7df17f648d84814a7c607476f8fc4291b94976b88658f1b35cf90fb8
      slots: {"[X]": sub_label, "[Y]": obj_label}
    <<: *relation
  - name: origin
    url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/trex_lms_vocab/P495.jsonl
    sha256: 459e4c83c6b176fb224cef6d3d2b61a2a48c9fa5211eb3c07941bbd9bfea84c4
    templates:
      url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/pattern_data/graphs_json/P495.jsonl
      sha256: 3a2abf7c9ffcf1753e27efa15a915d838c472f5e52f249410d0af47cfac7d9c2
      slots: {"[X]": sub_label, "[Y]": obj_label}
    <<: *relation

hypotheses:
  - name: coe
    statement: CoE-R and CoE-C improve held-out prediction of a right answer beyond confidence, length, relation and wording.
    candidates: [coe_r, coe_c]
