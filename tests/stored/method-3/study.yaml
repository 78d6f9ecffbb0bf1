models: [distilgpt2]
families: [{builtin: agreement, limit: 80}]
confirmation: {fraction: 0.5}
features: {layer_shuffles: 1}
evaluation: quick
cache_dir: cache
