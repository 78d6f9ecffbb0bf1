# PaLM 2 traces with their first wrong step (BIG-Bench Mistake, Tyen et al. 2024), read by a small model.
# Run it with data_dir=FOLDER, where FOLDER holds steps/.
question: Do a reader's states tell which step of a trace goes wrong?
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
families:
  - {path: steps/multistep_arithmetic.jsonl, prompt: "{input}", steps: steps, first_error: mistake_index}
  - {path: steps/tracking_shuffled_objects.jsonl, prompt: "{input}", steps: steps, first_error: mistake_index}
hypotheses:
  - {name: shape, candidates: [trajectory]}
  - {name: probe, candidates: [probe]}
