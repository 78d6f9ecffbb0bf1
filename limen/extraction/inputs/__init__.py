"""Requests → sequences of tokens."""
