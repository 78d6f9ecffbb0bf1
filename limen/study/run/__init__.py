"""Doing the work: launching cells, pooling them, saving the results and verifying them."""
