"""The families that ship with LIMEN. Their data and text are model-written."""
