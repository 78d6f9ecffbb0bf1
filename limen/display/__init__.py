"""Comparisons, as plain data, to words, plots and pages. Reports and notebooks share it."""
