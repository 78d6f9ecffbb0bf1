# Five published signals and LIMEN's seven metrics, on 4,000 questions that no run has shown.
question: Do internal signals tell a model's right answers from its wrong ones, beyond cheaper baselines?
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct, allenai/OLMo-2-0425-1B-Instruct]
dtype: bfloat16 # that of the published weights
report: {examples: 0}
# `normed` is the last state that most papers read. The token-input shuffle would run the models twice more.
features: {location: normed, token_input_shuffles: 0}
# A pilot of 240 other questions had 26% and 21% right. At 20%, `limen plan` says that these items can
# rule out 2.3% or less, even with strong baselines.
evaluation: {min_gain: 0.025}

# `skip` passes over what earlier studies, feature tables and pilots took.
families:
  - name: triviaqa
    where: {task_type: triviaqa}
    skip: 1510
    <<: &questions
      url: https://raw.githubusercontent.com/ResonaticAI-GmbH/what-probes-measure/abb4043f20c76587b7088cad4f945ca20dddb814/runs/features_final_4b.json
      sha256: e10061fbc916a914c501e2f69dc03a71172453c106f07cde94860f7bc5e81a22
      prompt: "Q: Who wrote Hamlet?\nA: Shakespeare\nQ: {question}\nA:"
      answer: gold
      grader: contains
      max_new_tokens: 12
  - {name: popqa, where: {task_type: popqa}, skip: 1510, <<: *questions}
  - name: webquestions
    where: {task_type: webq}
    skip: 300
    limit: 1541
    <<: *questions
    # The ledger takes these, and two below, for ParaRel's facts, since their answers hold the same names.
    exclude:
      question:
        - where is eric cantor from?
        - where is the euro used?
        - where was president lyndon johnson from?
        - where the queen of denmark lives?
        - what type of planes does virgin america fly?
        - where is the thames river located?
        - where is located university of leeds?
        - where did nadia boulanger live?
        - which country does irish language come from?
  - name: nq_open
    url: https://raw.githubusercontent.com/google-research-datasets/natural-questions/fb26a3073b1fe636c97302890a27b491d6530130/nq_open/NQ-open.dev.jsonl
    sha256: f15567f38099f3615f5b8a685c0aef449c11ad90d3da3735e8d1b98115b40616
    prompt: "Q: Who wrote Hamlet?\nA: Shakespeare\nQ: {question}?\nA:"
    answer: answer
    grader: contains
    max_new_tokens: 12
    skip: 300
    limit: 1548
    exclude:
      question:
        - where was the statue of liberty originally built
        - what was the first capital city of australia

hypotheses:
  - {name: probe, candidates: [probe]}
  - {name: eigenscore, candidates: [eigenscore]}
  - {name: coe, candidates: [coe]}
  - {name: lens_depth, candidates: [prediction_depth]}
  - {name: attention_score, candidates: [attention_score]}
  - {name: seven_metrics, candidates: [trajectory]}
  - name: probe_strong
    candidates: [probe]
    <<: &strong
      role: secondary
      # Consistency and P(True) are left out, as they would double the cost.
      baselines: [default, self_certainty, text_alone, item_difficulty]
      min_gain: 0.05 # a text baseline costs power
  - {name: eigenscore_strong, candidates: [eigenscore], <<: *strong}
  - {name: coe_strong, candidates: [coe], <<: *strong}
  - {name: lens_depth_strong, candidates: [prediction_depth], <<: *strong}
  - {name: attention_score_strong, candidates: [attention_score], <<: *strong}
  - {name: seven_metrics_strong, candidates: [trajectory], <<: *strong}
