"""Run sequences through a model in batches, and reduce its states and logits to rows."""
