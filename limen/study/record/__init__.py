"""What a run or a registration leaves on disk: typed results, locks and provenance."""
