"""Preregistration: freezing a plan, prior exposure of its rows, and a run's registration status."""
