models: [distilgpt2]
families:
  - {path: quiz.csv, prompt: "{q}\n{options}\nAnswer:", choices: [right, a, b], answer: right, lettered: true, shots: 2}
  - {log: sums.json, chat: false}
  - {name: open, path: quiz.csv, prompt: "Say {q}:", answer: right}
confirmation: {fraction: 0.5}
