"""The test, the gain with its interval, and what a sample of a given size can settle."""
