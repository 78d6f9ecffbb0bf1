"""Files of hidden states that were saved elsewhere → trajectories, with no model."""
