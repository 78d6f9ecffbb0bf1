"""From a family's files to its examples."""
