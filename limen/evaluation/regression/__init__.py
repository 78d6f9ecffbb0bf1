"""Regressions on the covariates: of the outcome, of the candidates, and of what those two miss."""
