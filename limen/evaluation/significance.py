"""The sign-flip test of all shapes at once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import log_ndtr

from limen.evaluation.options import Options
from limen.evaluation.resampling import flipped_sums, p_value
from limen.records import Array

OPPOSED = 1.645  # standard errors, from which a level's effect points against the other levels'


class Statistics:
    """Two statistics of one shape's scores, as one approximate tail probability.

    A quadratic form finds an effect spread over the terms, and the largest score one that is in few. The
    approximation only weighs shapes against each other: the p-value itself comes from the sign flips.
    """

    def __init__(self, sums: Array, floor: float) -> None:
        """`sums` is [terms, units]. A term whose variance is not well above `floor` counts for little."""
        variance = sums @ sums.T
        self._spread = np.diag(variance) + floor
        damping = np.trace(variance) / len(variance) / 2 + floor
        self._whiten = dtrtri(np.linalg.cholesky(variance + damping * np.eye(len(variance))), lower=True)[0]
        whitened = self._whiten @ variance @ self._whiten.T
        self._mean = max(float(np.trace(whitened)), 1e-12)
        self._freedom = max(self._mean**2 / max(float((whitened**2).sum()), 1e-24), 1)
        self._n_terms = max(int((self._spread > 2 * floor).sum()), 1)

    def log_tail(self, scores: Array) -> Array:
        """For each column of `scores` [terms, draws]."""
        ratio = ((self._whiten @ scores) ** 2).sum(axis=0) / max(self._mean, 0.25)
        width = 2 / (9 * self._freedom)
        quadratic = log_ndtr(-(np.cbrt(ratio) - 1 + width) / np.sqrt(width))  # Wilson and Hilferty's χ²
        largest = log_ndtr(-np.sqrt((scores**2 / self._spread[:, None]).max(axis=0)))
        return np.minimum(quadratic, largest + np.log(2 * self._n_terms))


@dataclass(frozen=True, eq=False)
class Scores:
    """One shape's terms times the residuals."""

    kind: str
    weight: float  # its kind's share of the test's level
    observed: Array
    sums: list[Array]  # [terms, units] for each grouping


@dataclass(frozen=True, eq=False)
class Test:
    p_value: float
    statistic: float
    null: Array


def all_of(tests: Iterable[Test]) -> Test:
    """The weakest, which passes only if every one does."""
    return max(tests, key=lambda test: test.p_value)


def log_tails(shapes: Sequence[Scores], floor: float) -> Array:
    """Each shape's tail probability under the least favourable grouping, corrected within its kind."""
    of_kind = Counter(shape.kind for shape in shapes)
    return np.array(
        [
            max(Statistics(sums, floor).log_tail(shape.observed[:, None])[0] for sums in shape.sums)
            + np.log(of_kind[shape.kind])
            for shape in shapes
        ]
    )


def _flip_test(shapes: Sequence[Scores], grouping: int, floor: float, options: Options) -> Test:
    of_kind = Counter(shape.kind for shape in shapes)
    statistics = [Statistics(shape.sums[grouping], floor) for shape in shapes]
    shares = np.log([[shape.weight / of_kind[shape.kind]] for shape in shapes])
    edges = np.cumsum([len(shape.observed) for shape in shapes])[:-1]

    def strength(scores: Array) -> Array:
        tails = [each.log_tail(part) for each, part in zip(statistics, np.split(scores, edges), strict=True)]
        return (shares - tails).max(axis=0) / np.log(10)

    observed = float(strength(np.concatenate([shape.observed for shape in shapes])[:, None])[0])
    sums = np.vstack([shape.sums[grouping] for shape in shapes])
    null = np.concatenate(
        [strength(draws) for draws in flipped_sums(sums, options.permutations, options.seed)]
    )
    return Test(p_value(observed, null), observed, null)


def flip_test(shapes: Sequence[Scores], floor: float, options: Options) -> Test:
    """The strongest shape, ranked among draws that flip units' signs. Every grouping must agree."""
    return all_of(_flip_test(shapes, grouping, floor, options) for grouping in range(len(shapes[0].sums)))


def transfer_test(scores: Array, level: Array, units: Array, options: Options) -> Test:
    """Whether each level's scores [terms, rows] point the way that the other levels' do.

    The statistic adds the products of scores from rows that share neither level nor unit. A draw keeps one
    side of each product and flips the other, so an effect that each level has for itself is part of the null.
    Where some level points against the others, effects differ in sign, and whole levels are flipped too.
    """
    n_levels, n_units = level.max() + 1, units.max() + 1
    totals = np.array([np.bincount(level, row, n_levels) for row in scores])
    sums, is_opposed = np.empty((n_levels, n_units)), False
    for code in range(n_levels):
        inside = level == code
        same_unit = np.array([np.bincount(units[inside], row[inside], n_units) for row in scores])
        products = np.einsum("tr,tr->r", scores, totals[:, [code]] - same_unit[:, units])
        sums[code] = np.bincount(units, products * ~inside, n_units)
        along_others = np.bincount(units[inside], (totals.sum(axis=1) - totals[:, code]) @ scores[:, inside])
        is_opposed |= along_others.sum() < -OPPOSED * np.linalg.norm(along_others)
    rng = np.random.default_rng([options.seed, 4])
    batches = flipped_sums(sums, options.permutations, options.seed)
    null = np.concatenate([2 * (draws * rng.choice((-1, 1), draws.shape)).sum(axis=0) for draws in batches])
    test = Test(p_value(float(sums.sum()), null), float(sums.sum()), null)
    return all_of([test, _level_flip_test(totals, options)]) if is_opposed else test


def _level_flip_test(totals: Array, options: Options) -> Test:
    """From each level's summed scores [terms, levels]."""
    products = totals.T @ totals
    np.fill_diagonal(products, 0)
    batches = flipped_sums(np.eye(len(products)), options.permutations, options.seed)
    null = np.concatenate([np.einsum("ld,ld->d", signs, products @ signs) for signs in batches])
    return Test(p_value(float(products.sum()), null), float(products.sum()), null)
