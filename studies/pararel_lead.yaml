# An exploratory run on three ParaRel relations (Elazar et al. 2021) found that the seven metrics help on GPT-2,
# by 5.4%. This study tries that on three relations that no run has shown, and on a second architecture.
# The files of P364 and P407 are ParaRel's, each less one record with a profane title. Give their folder as `data_dir`.
question: Do the seven metrics tell right factual answers from wrong ones, beyond confidence and the answer given?
models: [gpt2, smollm2-135m]
report: {examples: 0}
# A pilot on the lead's own relations says that these items can settle this much.
evaluation: {min_gain: 0.03}

families:
  - name: official_language
    url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/trex_lms_vocab/P37.jsonl
    sha256: a12f9d791d3705bc7e5851e63ad58586493ee2d22a4428841251353db8f84186
    templates:
      url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/pattern_data/graphs_json/P37.jsonl
      sha256: b5c4ad242edcf9104c4fb0caa3a470ac3bc2a5cfd02f160d5b0d96969f63bfea
      slots: {"[X]": sub_label, "[Y]": obj_label}
    <<: &relation
      answer: obj_label
      grader: prefix
      cluster: sub_label
      shots: 4
      max_new_tokens: 6
      paraphrases: 1
  - name: original_language
    path: pararel/facts/P364.jsonl
    sha256: 4c4925defba06c54b8096a69699617a322fb0621a01497b19d36e3906197c79f
    templates:
      url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/pattern_data/graphs_json/P364.jsonl
      sha256: c96f42f6dde8ed78be284bfc3666056304d399e0372beb2fb629382feeb9ca3f
      slots: {"[X]": sub_label, "[Y]": obj_label}
    <<: *relation
  - name: language_of_work
    path: pararel/facts/P407.jsonl
    sha256: 6971d404d24981adb08fbe49a4e2a57c011759831d59a123606018dc2952c202
    templates:
      url: https://raw.githubusercontent.com/yanaiela/pararel/cb5554678457beb5ac163d888f1ce8cf174b3f0b/data/pattern_data/graphs_json/P407.jsonl
      sha256: a87b9e7d7728de1f782013edee4567e7c5fe6242419c691f48a4177d166df532
      slots: {"[X]": sub_label, "[Y]": obj_label}
    <<: *relation

hypotheses:
  - {name: beyond_confidence, candidates: [trajectory]}
  # A title's own words often tell its language.
  - name: beyond_words
    role: secondary
    candidates: [trajectory]
    baselines: [default, text_alone]
    min_gain: 0.06 # a text baseline costs power
