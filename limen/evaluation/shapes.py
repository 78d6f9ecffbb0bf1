"""The forms that a candidate's effect may take, as terms [terms, rows]."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from limen.evaluation.baseline import Baseline
from limen.evaluation.basis import square, standardised
from limen.evaluation.columns import Numeric
from limen.evaluation.relevance import large_levels
from limen.records import Array

LINES, SQUARES = "lines", "squares"
FURTHER_KINDS = ("curves", "products with baselines", "products of candidates", "slopes by level")
CURVES, PRODUCTS, PAIRS, SLOPES = FURTHER_KINDS
MAX_CANDIDATES, MAX_PRODUCTS = 20, 240
WAVES, MORE_WAVES, ROWS_FOR_MORE = 5, 7, 2000  # half-periods of the fastest cosine in a curve
STRETCH = 1.4  # of the ranks, so that the cosines also bend in the tails
MIN_SLOPE_ROWS, MAX_SLOPES = 10, 200
FREQUENCY = 1.3  # of the slowest wave, per standard deviation
LARGE_LEVEL = 6  # rows, from which a level's size no longer matters
REACH = 3.5  # in standard deviations; no single row may carry a square or a product
Term = tuple[Array, int, int]  # its values, and the candidates that it is made of


@dataclass(frozen=True, eq=False)
class Shape:
    kind: str
    terms: Array | csr_array  # sparse ones touch no row twice
    owners: Array  # [terms, 2]: the candidates that each term is made of, which may be the same one twice

    @property
    def dense(self) -> Array:
        return self.terms.toarray() if isinstance(self.terms, csr_array) else self.terms


def _scaled(lines: Array, n_train: int) -> tuple[Array, Array]:
    """Each line at unit spread, and that spread. Terms keep it, so what is all but explained stays small."""
    spread = lines[:, :n_train].std(axis=1, keepdims=True)
    return np.clip(lines / np.maximum(spread, 1e-12), -REACH, REACH), spread


def squares(columns: Sequence[Numeric], lines: Array, n_train: int) -> Array:
    """Of the leftover lines: the square of a candidate itself would mostly be the baselines' square."""
    unit, spread = _scaled(lines, n_train)
    return square(unit) * spread * np.array([[column.n_distinct > 2] for column in columns])


class FurtherShapes:
    """Shapes beyond lines and squares. `lines` is what the baseline leaves of each candidate's score."""

    def __init__(self, fit: Baseline, columns: Sequence[Numeric], lines: Array) -> None:
        self._fit, n = fit, fit.n_train
        unit, spread = _scaled(lines, n)
        # Choosing by the lines' own strength does not favour any other shape by chance.
        strongest = np.sort(np.argsort(-np.abs(unit[:, :n] @ fit.residual), kind="stable")[:MAX_CANDIDATES])
        self._indices = strongest
        self._columns = [columns[index] for index in strongest]
        self._unit, self._spread = unit[strongest], spread[strongest]
        levels = [level for category in fit.given.categories for level in large_levels(category, fit.rows)]
        self._moderators = [
            standardised(values, n)
            for values in (fit.linear, *fit.ranked_scores[:3], *levels, *fit.ranked_scores[3:])
        ]
        sizes = [category.counts[category.codes[fit.rows]] for category in fit.given.categories]
        self._level_size = np.min([np.full(len(fit.rows), LARGE_LEVEL), *sizes], axis=0)
        self.n_candidates = len(strongest)
        self.n_moderators = min(len(self._moderators), MAX_PRODUCTS // len(strongest))
        self.is_capped = len(strongest) < len(columns) or self.n_moderators < len(self._moderators)

    def __iter__(self) -> Iterator[Shape]:
        return self.of_kinds(FURTHER_KINDS)

    def of_kinds(self, kinds: Sequence[str]) -> Iterator[Shape]:
        makers = {CURVES: self._curves, PRODUCTS: self._products, PAIRS: self._pairs}
        for kind, make in makers.items():
            if kind in kinds and (made := list(make())):
                owners, terms = np.array([term[1:] for term in made]), np.empty((len(made), len(made[0][0])))
                for row in terms[::-1]:  # each is freed as it is copied
                    row[:] = made.pop()[0]
                yield Shape(kind, terms, self._indices[owners])
        if SLOPES in kinds:
            yield from self._slopes()

    def _curves(self) -> Iterator[Term]:
        """Cosines of the rank of each leftover line, and waves in the candidate itself."""
        fit = self._fit
        most = WAVES if fit.n_train < ROWS_FOR_MORE else MORE_WAVES
        for index, column in enumerate(self._columns):
            waves, unit, spread = min(most, column.n_distinct - 1), self._unit[index], self._spread[index]
            if waves < 2:
                continue
            cosines = np.polynomial.chebyshev.chebvander(np.cos(np.pi * ndtr(unit / STRETCH)), waves).T[2:]
            own = self._waves(column.normal_scores(fit.rows, fit.n_train), unit * spread, waves // 2)
            yield from ((term, index, index) for term in (*(np.sqrt(2) * spread * cosines), *own))

    def _waves(self, scores: Array, line: Array, count: int) -> Iterator[Array]:
        """Sines and cosines of the scores, less their mean given the predicted part, scores − line.

        Otherwise they would hold a curve in baselines and levels, which the outcome may follow too. A line is
        narrower in a small level, whose mean was removed from it, so each size of level has its own mean.
        """
        n, size = self._fit.n_train, self._level_size
        of_predicted, of_line = np.exp(1j * FREQUENCY * (scores - line)), np.exp(1j * FREQUENCY * line)
        rows_by_size = np.maximum(np.bincount(size[:n], minlength=LARGE_LEVEL + 1), 1)
        for multiple in range(1, count + 1):
            wave = of_line**multiple
            sums = [np.bincount(size[:n], part[:n], len(rows_by_size)) for part in (wave.real, wave.imag)]
            centred = (
                np.sqrt(2) * of_predicted**multiple * (wave - ((sums[0] + 1j * sums[1]) / rows_by_size)[size])
            )
            yield from (centred.real, centred.imag)

    def _products(self) -> Iterator[Term]:
        for index, line in enumerate(self._unit * self._spread):
            yield from (
                (line * moderator, index, index) for moderator in self._moderators[: self.n_moderators]
            )

    def _pairs(self) -> Iterator[Term]:
        lines = self._unit * np.sqrt(self._spread)
        for first, second in combinations(range(len(lines)), 2):
            yield lines[first] * lines[second], first, second

    def _slopes(self) -> Iterator[Shape]:
        """For each candidate, and each category with more levels than the products cover."""
        rows = self._fit.rows
        for category in self._fit.given.categories:
            count = min(int((category.counts >= MIN_SLOPE_ROWS).sum()), MAX_SLOPES)
            if count < 2 or (count <= len(large_levels(category, rows)) and not self.is_capped):
                continue
            codes = category.codes[rows]
            inside = np.flatnonzero(codes < count)
            for index, line in zip(self._indices, self._unit * self._spread, strict=True):
                terms = csr_array((line[inside], (codes[inside], inside)), (count, len(rows)))
                yield Shape(SLOPES, terms, np.full((count, 2), index))
