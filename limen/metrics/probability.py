"""Confidence as the raw next-token distribution gives it."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, log_softmax

from limen.errors import DataError
from limen.metrics.geometry import as_array, as_float64
from limen.metrics.mistakes import check_vocabulary_is_whole
from limen.records import Array

BASELINE_NAMES = ("entropy", "margin", "top1_probability", "log_probability")


def probability_baselines(logits: ArrayLike, token_ids: ArrayLike | None = None) -> dict[str, Array]:
    """Baselines of logits shaped [..., vocabulary], each shaped [...].

    `log_probability` is that of `token_ids`, or of the likeliest token where none are given.
    """
    scores = as_float64(logits, "logits")
    if scores.ndim < 1 or scores.shape[-1] < 2:
        raise DataError(f"logits has shape {scores.shape}. Pass [..., vocabulary], with two tokens or more.")
    check_vocabulary_is_whole(scores)
    log_probabilities = log_softmax(scores, axis=-1)
    probabilities = np.exp(log_probabilities)
    top_two = np.partition(probabilities, -2, axis=-1)[..., -2:]
    values = (
        entr(probabilities).sum(axis=-1),
        top_two[..., 1] - top_two[..., 0],
        top_two[..., 1],
        log_probabilities.max(axis=-1) if token_ids is None else _pick(log_probabilities, token_ids),
    )
    return {name: np.asarray(value) for name, value in zip(BASELINE_NAMES, values, strict=True)}


def _pick(log_probabilities: Array, token_ids: ArrayLike) -> Array:
    ids = as_array(token_ids, "token_ids")
    *shape, vocabulary = log_probabilities.shape
    if list(ids.shape) != shape or ids.dtype.kind not in "iu" or np.any((ids < 0) | (ids >= vocabulary)):
        raise DataError(f"token_ids must be integers from 0 to {vocabulary - 1}, shaped {tuple(shape)}.")
    return np.take_along_axis(log_probabilities, ids[..., None], axis=-1)[..., 0]
