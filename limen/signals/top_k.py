"""What the log-probabilities of the k likeliest tokens determine. Logs need it, so it imports no scipy."""

import numpy as np

from limen.records import Array

PLACEHOLDER = -9999.0  # what OpenAI and vLLM write for a log-probability that they do not give


def without_placeholders(log_probabilities: Array) -> Array:
    return np.where(log_probabilities > PLACEHOLDER, log_probabilities, np.nan)


def top_k_baselines(listed: Array) -> dict[str, Array]:
    """Those that the log-probabilities [..., k] of the k likeliest tokens determine. NaN ranks last."""
    top, k = np.exp(-np.sort(-listed, axis=-1)), listed.shape[-1]
    margin = {"margin": top[..., 0] - top[..., 1]} if k > 1 else {}
    return margin | ({"top1_probability": top[..., 0]} if k else {})
