"""Preregistration: the frozen plan, the ledger of openings, and a run's standing."""
