"""From a feature table to corrected comparisons and graded claims."""
