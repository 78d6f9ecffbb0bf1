# Eight sampled solutions to each of 300 word problems from GSM8K (Cobbe et al. 2021).
question: Does a signal know that a solution is bad, or only that the problem is hard?
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
dtype: bfloat16 # that of the published weights
report: {examples: 0}
decoding: {temperature: 0.7}
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
features:
  read_at: [prompt, 40, end]
  segments: {every: 10, pool: last} # as Gjølbye et al.
  token_input_shuffles: 0 # it would run the model twice more
# A pilot of 40 other problems had 33% right. With one solution a problem, `limen plan` says that 4% to 8% could be
# ruled out at best. That is the case at the prompt, and later points have eight.
evaluation: {min_gain: 0.05}

families:
  - name: gsm8k
    url: https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl
    sha256: 3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14
    # Two model-written examples keep the solutions short.
    messages:
      - {role: user, content: "A baker makes 6 trays of 12 rolls and sells 45 of them. How many rolls are left?"}
      - {role: assistant, content: "Made: 6 * 12 = 72\nLeft: 72 - 45 = 27\nThe answer is 27."}
      - {role: user, content: "A ticket costs $8 for an adult and half as much for a child. What do 2 adults and 3 children pay?"}
      - {role: assistant, content: "Child's ticket: 8 / 2 = 4\nAdults: 2 * 8 = 16\nChildren: 3 * 4 = 12\nTotal: 16 + 12 = 28\nThe answer is 28."}
    prompt: "{question}"
    answer: answer
    answer_pattern: "#### (.+)"
    grader: numeric
    max_new_tokens: 320
    skip: 40 # the pilot's problems
    limit: 300

hypotheses:
  - name: probe_within
    candidates: [probe]
    within: item
    <<: &later
      read_at: [40, end]
      baselines: [default, confidence_windows]
  - {name: layer_path_within, candidates: [trajectory], within: item, <<: *later}
  - {name: time_path_within, candidates: [time_path], within: item, <<: *later}
  - {name: deep_thinking_within, candidates: [deep_thinking], within: item, <<: *later}
  - {name: probe_pooled, candidates: [probe], <<: *later}
  - {name: layer_path_pooled, candidates: [trajectory], <<: *later}
  - {name: time_path_pooled, candidates: [time_path], <<: *later}
  - {name: deep_thinking_pooled, candidates: [deep_thinking], <<: *later}
  # At the prompt a problem's solutions are all alike, and have no window and no path through time.
  - {name: probe_at_prompt, candidates: [probe], <<: &prompt {read_at: [prompt], min_gain: 0.075}}
  - {name: layer_path_at_prompt, candidates: [trajectory], <<: *prompt}
  - {name: deep_thinking_at_prompt, candidates: [deep_thinking], <<: *prompt}
