"""Results as words, plots and pages, for reports, the terminal and notebooks. Nothing here fits a model."""
