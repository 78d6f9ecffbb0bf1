"""Find a model, identify it and load it."""
