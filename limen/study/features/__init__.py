"""Trajectories to table rows, with the shuffled controls."""
