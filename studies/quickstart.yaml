# Two architectures answer five built-in families; a few minutes on a laptop
question: Do trajectory metrics tell right answers from wrong ones better than the model's own confidence does?
models: [gpt2, smollm2-135m]
families: [facts, arithmetic, lookup, agreement, word_forms]
