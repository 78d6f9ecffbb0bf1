"""From a family's file to its examples: find it, filter and tidy its rows, read their cells, and sample."""
