# Running text: short passages, for next-token correctness.
builtin: running_text
limit: 64
