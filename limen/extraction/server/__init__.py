"""Responses that an OpenAI-compatible server writes, and that LIMEN then reads in one pass."""
