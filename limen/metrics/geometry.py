"""Norms, angles and ratios that stay accurate, or NaN, on degenerate paths."""

from typing import Any

import numpy as np

from limen.errors import DataError
from limen.records import Array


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
