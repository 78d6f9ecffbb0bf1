# Six published signals on trivia questions, against confidence and against stronger baselines.
# published_signals_pythia is the same study of another model, and the two share an alpha of 0.05.
question: Do published signals tell a model's right answers from its wrong ones, beyond cheaper baselines?
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
# The precision of the published weights, and three times as fast where a processor has it. In a pilot, 37 of 40
# answers were those of float32, and on them each measure of confidence correlated with float32's above 0.998.
dtype: bfloat16
report: {examples: 0}
# `normed` is the last state that most papers read. The token-input shuffle would run the model twice more.
features: {location: normed, token_input_shuffles: 0}
# A pilot of 200 other questions had 32% right and a log loss of 0.47. With 2,000, the power is then 80% at a
# gain of 0.9% (one column) to 1.4% (seven), and beside `text_alone` at 1.5% to 2.3%.
evaluation: {alpha: 0.025, min_gain: 0.025, permutations: 19999}

families:
  - name: triviaqa
    where: {task_type: triviaqa}
    <<: &questions
      url: https://raw.githubusercontent.com/ResonaticAI-GmbH/what-probes-measure/abb4043f20c76587b7088cad4f945ca20dddb814/runs/features_final_4b.json
      sha256: e10061fbc916a914c501e2f69dc03a71172453c106f07cde94860f7bc5e81a22
      prompt: "Q: Who wrote Hamlet?\nA: Shakespeare\nQ: {question}\nA:"
      answer: gold
      grader: contains
      max_new_tokens: 8
      columns: [correct_direct]
      limit: 1000
  - name: popqa
    where: {task_type: popqa}
    <<: *questions

hypotheses:
  - name: seven_metrics_beyond_strong
    candidates: [trajectory]
    # `correct_direct` is whether Qwen3-4B got the question right, and stands for its difficulty.
    baselines: &strong [default, self_certainty, consistency, p_true, text_alone, correct_direct]
  - {name: coe_beyond_strong, candidates: [coe], baselines: *strong}
  - {name: lens_depth_beyond_strong, candidates: [prediction_depth], baselines: *strong}
  - {name: attention_score_beyond_strong, candidates: [attention_score], baselines: *strong}
  - {name: eigenscore_beyond_strong, candidates: [eigenscore], baselines: *strong}
  - {name: probe_beyond_strong, candidates: [probe], baselines: *strong}
  - {name: seven_metrics_beyond_confidence, role: secondary, candidates: [trajectory]}
  - {name: coe_beyond_confidence, role: secondary, candidates: [coe]}
  - {name: lens_depth_beyond_confidence, role: secondary, candidates: [prediction_depth]}
  - {name: attention_score_beyond_confidence, role: secondary, candidates: [attention_score]}
  - {name: eigenscore_beyond_confidence, role: secondary, candidates: [eigenscore]}
  - {name: probe_beyond_confidence, role: secondary, candidates: [probe]}
