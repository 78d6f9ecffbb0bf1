models: [distilgpt2]
families: [{path: statements.csv, prompt: "Say:", response: text, label: label}]
confirmation: {fraction: 0.5}
features: {layer_shuffles: 1, token_input_shuffles: 0}
evaluation: quick
frozen_files: [weights.txt]
