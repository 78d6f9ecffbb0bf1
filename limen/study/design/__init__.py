"""From a valid study to its work: materials, hypotheses, cells and analyses."""
