"""Hidden states that were saved elsewhere, a file for each response. Nothing here needs a model."""
