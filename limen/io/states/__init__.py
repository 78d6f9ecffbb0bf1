"""Hidden states that were saved elsewhere, read as trajectories with no model."""
