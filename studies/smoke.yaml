# Checks an installation on distilgpt2, in under a minute
question: Do trajectory metrics tell right answers from wrong ones better than the model's own confidence does?
models: [distilgpt2]
families: [lookup, agreement]
evaluation: quick
