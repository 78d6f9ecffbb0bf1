"""Predictors that are fitted on some clusters and scored on the others."""
