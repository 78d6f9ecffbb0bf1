"""Arithmetic that stays accurate, or NaN, on degenerate paths, and checks for mistaken arrays."""

import warnings
from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from limen.errors import DataError, LimenWarning
from limen.records import Array

_LEAST_TOP_LOG_PROBABILITY = -np.log(1e6)  # no vocabulary has a million tokens
_SMALLEST_VOCABULARY = 256  # bytes
_MASS_TOLERANCE = 1e-3
_LOG_COINCIDENCE = np.log(1e6)


def as_array(values: Any, name: str, dtype: type[np.generic] | None = None) -> Array:
    """From an array, nested lists, or a tensor on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values  # NumPy has no bfloat16
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{name} must be a rectangular array of numbers: {error}") from error


def as_float64(values: Any, name: str) -> Array:
    """Squares overflow in half precision."""
    return as_array(values, name, np.float64)


def as_paths(states: Any) -> Array:
    paths = as_float64(states, "states")
    if paths.ndim < 2 or paths.shape[-2] < 2 or paths.shape[-1] < 1:
        raise DataError(
            f"states has shape {paths.shape}. Pass [..., layers, width], with at least two layers."
        )
    return paths


def norm(vectors: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, and NaN where bottom is zero."""
    with np.errstate(invalid="ignore"):
        return top / np.where(bottom == 0, np.nan, bottom)


def unit(vectors: Array) -> Array:
    return ratio(vectors, norm(vectors)[..., None])


def angle_between_units(first: Array, second: Array) -> Array:
    # Unlike arccos of the dot product, this keeps its precision near 0 and π.
    return 2 * np.arctan2(norm(first - second), norm(first + second))


def consecutive_angles(vectors: Array) -> Array:
    """Angle of each vector to the next along the layer axis; NaN where either is zero."""
    units = unit(vectors)
    return angle_between_units(units[..., :-1, :], units[..., 1:, :])


def check_layers_are_stacked(states: Any) -> None:
    """transformers gives a tuple with a tensor per layer, whose tokens would be taken for layers."""
    part = states
    while isinstance(part, tuple | list) and part:
        part = part[0]
    dimensions = getattr(part, "ndim", 0)
    if part is states or dimensions < 2:
        return
    message = (
        "states looks like transformers' hidden_states, with one array per layer, so the path would run "
        "across tokens. The layers must be the last axis but one: pass torch.stack(hidden_states, dim=-2). "
        "If each array holds whole paths, stack them into one array."
    )
    hints = [isinstance(states, tuple), hasattr(part, "detach"), dimensions > 2]
    if all(hints):
        raise DataError(message)
    if any(hints):
        warnings.warn(message, LimenWarning, stacklevel=3)


def check_vocabulary_is_whole(scores: Array) -> None:
    rows = scores.reshape(-1, scores.shape[-1])
    if rows.size and (sign := _sign_of_top_k(rows)):
        warnings.warn(
            f"logits looks like only the likeliest tokens: {sign}. They are rescaled to sum to one, which "
            "overstates every probability and understates the entropy. Pass the raw logits of the whole "
            "vocabulary.",
            LimenWarning,
            stacklevel=3,
        )


def _sign_of_top_k(rows: Array) -> str | None:
    count, width = rows.shape
    is_left_out = np.isneginf(rows)
    if width >= _SMALLEST_VOCABULARY and is_left_out.mean() > 0.5:
        return "most of its values are minus infinity"
    falls = (rows[:, 1:] <= rows[:, :-1]).all() and (rows[:, 1:] < rows[:, :-1]).mean() > 0.5
    is_sorted = falls and count * gammaln(width + 1) > _LOG_COINCIDENCE
    if width >= _SMALLEST_VOCABULARY and not is_sorted:
        return None  # a whole vocabulary's logits can all be negative, as GPT-2's are
    log_mass = logsumexp(rows, axis=-1)
    if (np.abs(log_mass) < _MASS_TOLERANCE).all():
        return None
    if (log_mass < _MASS_TOLERANCE).all() and np.median(rows.max(axis=-1)) > _LEAST_TOP_LOG_PROBABILITY:
        return f"read as log-probabilities, a row sums to as little as {np.exp(log_mass.min()):.3g}"
    return "every row is sorted" if is_sorted else None
