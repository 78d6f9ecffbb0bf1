"""Which baselines and controls matter for a target, found by searching their products.

Wherever only some columns can be used, they are chosen here and never by their position.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, zip_longest

import numpy as np

from limen.evaluation.columns import Category
from limen.evaluation.deficient import least_squares
from limen.records import Array

MAX_STEPS, MIN_SEARCHED_ROWS = 12, 4000
MAX_WORK = {2: 2_000_000, 3: 30_000_000}  # products × rows, by order; beyond it, rows are sampled
MAX_LARGE_LEVELS, LARGE_LEVEL_ROWS = 12, 20
MAX_TRIPLED = 32  # with more factors than this, three-way products are not searched


def large_levels(category: Category, rows: Array) -> list[Array]:
    """Indicators of the commonest levels, as far as they have the rows for a shape of their own."""
    codes = category.codes[rows]
    count = min(int((category.counts >= LARGE_LEVEL_ROWS).sum()), MAX_LARGE_LEVELS)
    return [(codes == code).astype(float) for code in range(count)]


def merged(rankings: Sequence[Sequence[int]]) -> list[int]:
    """Every ranking's first, then every ranking's second, and so on."""
    return list(dict.fromkeys(item for place in zip_longest(*rankings) for item in place if item is not None))


@dataclass(frozen=True, eq=False)
class Relevance:
    terms: Array  # the products that stood out, [terms, rows]
    triples: Array  # those of them that have three factors
    columns: list[int]  # every numeric column, the most relevant first
    n_found: int  # so many of them are in `terms`

    def leading(self, least: int, most: int) -> list[int]:
        """The columns that were found, filled up or cut down to fit."""
        return self.columns[: min(max(self.n_found, least), most)]


class ProductSearch:
    """Forward selection among products of up to `order` factors: scores, their squares and large levels."""

    def __init__(
        self, scores: Sequence[Array], categories: Sequence[Category], rows: Array, cluster: Array, order: int
    ) -> None:
        """The leading `rows` are for training, and `cluster` holds their clusters."""
        n_train, levels = len(cluster), [large_levels(category, rows) for category in categories]
        self._n_numeric = len(scores)
        indicators = [(len(scores) + index, level) for index, each in enumerate(levels) for level in each]
        plain = [
            (-1, np.ones(len(rows))),
            *enumerate(scores),
            *((i, v - v[:n_train].mean()) for i, v in indicators),
        ]
        # Bounded, so that a few extreme rows cannot make a square stand out.
        squares = [(index, np.cos(1.2 * values) - 0.49) for index, values in enumerate(scores)]
        self._owners = np.array([owner for owner, _ in plain + squares])
        self._factors = np.array([values for _, values in plain + squares])
        self._left_factors = [(0, index) for index in range(len(self._factors))]
        if order == 3 and len(plain) <= MAX_TRIPLED:
            self._left_factors += combinations_with_replacement(range(1, len(plain)), 2)
        n_products = len(self._left_factors) * len(self._factors)
        n_searched = max(MIN_SEARCHED_ROWS, MAX_WORK[order] // max(n_products, 200))
        self._searched = slice(0, n_train, -(-n_train // n_searched))
        self._cluster = cluster[self._searched]
        self._right = self._factors[:, self._searched]
        first, second = np.array(self._left_factors).T
        self._left = self._right[first] * self._right[second]
        self._size = self._left**2 @ self._right.T**2 + 1e-6
        n_factors = ((first > 0).astype(int) + (second > 0))[:, None] + (np.arange(len(self._right)) > 0)
        # The more products of a kind there are, the further one must stand out.
        self._hurdle = 2 * np.log(np.bincount(n_factors.ravel()))[n_factors] + 2

    def search(self, target: Array) -> Relevance:
        """`target` covers the training rows."""
        target = target[self._searched]
        residual, found = target - target.mean(), list[tuple[int, ...]]()
        hurdle = self._hurdle.copy()
        for _ in range(MAX_STEPS):
            scores = self._left @ (self._right * residual).T
            excess = scores**2 / (self._size * (residual.var() + 1e-9) * hurdle)
            left, right = np.unravel_index(excess.argmax(), excess.shape)
            if excess[left, right] < 1:
                break
            # A term must stand out among clusters too, not only among rows.
            by_cluster = np.bincount(self._cluster, self._left[left] * self._right[right] * residual)
            if by_cluster.sum() ** 2 < hurdle[left, right] * by_cluster @ by_cluster:
                hurdle[excess >= excess[left, right] * (1 - 1e-9)] = np.inf
                continue
            found.append((*self._left_factors[left], int(right)))
            design = np.array([self._right[0], *(self._right[list(term)].prod(axis=0) for term in found)])
            residual = target - least_squares(design @ design.T, design @ target) @ design

        owners = list(dict.fromkeys(int(self._owners[factor]) for term in found for factor in term))
        columns = [owner for owner in owners if 0 <= owner < self._n_numeric]
        nearest = (int(self._owners[factor]) for factor in np.argsort(-excess.max(axis=0), kind="stable"))
        others = [owner for owner in nearest if 0 <= owner < self._n_numeric]
        terms = np.reshape([self._factors[list(t)].prod(axis=0) for t in found], (-1, self._factors.shape[1]))
        return Relevance(
            terms=terms,
            triples=terms[[np.count_nonzero(term) == 3 for term in found]],
            columns=list(dict.fromkeys(columns + others)),
            n_found=len(columns),
        )
