# Ten GPT-3.5 traces for each of 369 questions about dates (Ling et al. 2023), read by a small model.
# Run it with data_dir=FOLDER, where FOLDER holds samples/date_np.json.
question: How early do a reader's states tell whether a trace will end in the right answer?
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
families:
  - {path: samples/date_np.json, prompt: "{question}", chat: true, response: model_outputs, label: per_sample_correct}
features: {read_at: [prompt, 64, 128, end], segments: {split: "\n"}, token_input_shuffles: 0}
