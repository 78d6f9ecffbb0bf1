"""Vector arithmetic for the formulas. On degenerate paths it stays accurate, or gives NaN."""

from typing import Any

import numpy as np

from limen.errors import DataError
from limen.records import Array


def as_array(values: Any, name: str, dtype: type[np.generic] | None = np.float64) -> Array:
    """From an array, nested lists, or a tensor on any device. Squares overflow in half precision."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values  # NumPy has no bfloat16
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{name} must be a rectangular array of numbers: {error}") from error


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
