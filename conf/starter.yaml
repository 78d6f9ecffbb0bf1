# A LIMEN study. `limen plan study.yaml` checks it, and `limen run study.yaml` runs it.
question: Does a signal inside the model predict right answers beyond its own confidence?

# Names from `limen list`, hub ids or folders. A replication needs two architectures.
models: [distilgpt2]

families:
  - lookup
  - agreement
  # Your own data, with the path taken from this file's folder:
  # - {path: questions.csv, prompt: "Q: {question}\nA:", answer: answer, shots: 4}

# With `decoding: sampled`, give several seeds. Greedy decoding runs once whatever they are.
decoding: greedy
seeds: [0]

hypotheses:
  - name: signal_adds_to_confidence
    outcome: correct
    candidates: [trajectory]  # or others from `limen list signals`, such as [probe] or [tortuosity]
    baselines: [default]      # entropy, margin, top-1 probability and log-probability
    controls: [default]       # length, position, family, template and token identity
    alpha: 0.05
    min_gain: 0.01            # the smallest gain of interest, as a share of the baseline's loss

# Half of the items stay unseen until `limen register study.yaml` has frozen the plan.
confirmation: {fraction: 0.5}
