"""The permutations behind the shuffled baselines."""

import numpy as np

from limen.records import Array


def shuffled_column(column: str, shuffle: str, draw: int) -> str:
    return f"{column}@{shuffle}{draw}"


def layer_order(points: int, draw: int) -> Array | None:
    """A new order of a path's interior points, or None where it has fewer than two."""
    if points < 4:
        return None
    generator = np.random.default_rng([points, draw])
    order = np.arange(points)
    while np.array_equal(order, np.arange(points)):
        generator.shuffle(order[1:-1])
    return order


def row_order(response: Array, draw: int) -> Array:
    """Row indices permuted within each response. `response` is sorted."""
    return np.lexsort((np.random.default_rng(draw).random(len(response)), response))
