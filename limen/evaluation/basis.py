"""Feature matrices, laid out [terms, rows]. Each is learned from the first `n_train` of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, permutations, product

import numpy as np

from limen.evaluation.columns import Numeric
from limen.evaluation.table import Given
from limen.records import Array

LINEAR_RIDGE, LEVEL_RIDGE = 0.01, 0.25  # just enough to keep separated classes finite
SPLINE_REACH = 2.5  # in normal scores; beyond it the linear and square terms carry on
MAX_PAIRED_COLUMNS, MAX_PLAIN_PAIRED_COLUMNS = 20, 7
MAX_SLOPE_LEVELS, ROWS_PER_SLOPE = 12, 10  # a category's large levels get a slope on every column
MAX_SHORT_SLOPE_LEVELS, SHORT_SLOPES = 100, 2  # and its others on the first baselines
MAX_CROSSED_CELLS = 500


@dataclass(frozen=True, eq=False)
class Basis:
    terms: Array
    free_ridge: Array  # for the leading terms, which are barely penalised; the rest share a chosen ridge


def standardised(values: Array, n_train: int) -> Array:
    """Along the last axis, and held within the training range so that no outlier is extrapolated."""
    train = values[..., :n_train]
    values = np.clip(values, train.min(axis=-1, keepdims=True), train.max(axis=-1, keepdims=True))
    spread = train.std(axis=-1, keepdims=True)
    return (values - train.mean(axis=-1, keepdims=True)) / np.where(spread > 0, spread, np.inf)


def _square(scores: Array) -> Array:
    return (scores * scores - 1) / np.sqrt(2)


def cubic_splines(scores: Array, out: Array) -> None:
    """Write uniform cubic B-splines, one to each row of `out`, which holds zeros."""
    intervals = len(out) - 3
    position = (np.clip(scores, -SPLINE_REACH, SPLINE_REACH) / SPLINE_REACH + 1) * (intervals / 2)
    first = np.minimum(position.astype(np.intp), intervals - 1)
    t = position - first
    u = 1 - t
    places = first * len(scores) + np.arange(len(scores))
    pieces = (u * u * u / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - u * u * (1 - u / 2), t * t * t / 6)
    for shift, piece in enumerate(pieces):
        out[shift:].reshape(-1)[places] = piece


def _crossed_cells(given: Given, rows: Array, n_train: int) -> list[tuple[Array, Array]]:
    """The commonest pairs of levels from two categories, less those that one level already stands for."""
    cells = []
    for first, second in combinations([column.codes[rows] for column in given.categories], 2):
        counts = np.zeros((first.max() + 1, second.max() + 1), dtype=int)
        np.add.at(counts, (first[:n_train], second[:n_train]), 1)
        own = (counts > 1) & (counts < counts.sum(axis=0)) & (counts < counts.sum(axis=1, keepdims=True))
        cells += [(counts[i, j], first, i, second, j) for i, j in np.argwhere(own)]
    cells.sort(key=lambda cell: -cell[0])
    return [(first == i, second == j) for _, first, i, second, j in cells[:MAX_CROSSED_CELLS]]


def flexible_terms(given: Given, scores: Sequence[Array], rows: Array, n_train: int, lead: int) -> Array:
    """Curves, products, slopes by level and crossed levels, after `lead` terms left to the caller."""
    curved = [index for index, column in enumerate(given.numeric) if column.n_distinct > 2]
    width = 8 if n_train < 1000 else 11 if n_train < 10_000 else 15
    plain = {index: standardised(given.numeric[index].values[rows], n_train) for index in curved}
    pairs = list(combinations(scores[:MAX_PAIRED_COLUMNS], 2))
    # A product that is linear in a column's own units, such as confidence × length, is not one of scores.
    pairs += [(scores[i], plain[j]) for i, j in permutations(curved[:MAX_PLAIN_PAIRED_COLUMNS], 2)]
    for column in given.categories:
        codes = column.codes[rows]
        for code in range(min(len(column.levels), MAX_SHORT_SLOPE_LEVELS)):
            level, every = codes == code, scores[:MAX_PAIRED_COLUMNS]
            is_large = code < MAX_SLOPE_LEVELS and level[:n_train].sum() >= ROWS_PER_SLOPE * len(every)
            pairs += product([level], every if is_large else scores[:SHORT_SLOPES])
    pairs += _crossed_cells(given, rows, n_train)
    terms = np.zeros((lead + len(curved) * (width + 2) + len(pairs), len(rows)))
    at = lead
    for index in curved:
        terms[at] = _square(scores[index])
        terms[at + 1] = plain[index]
        splines = terms[at + 2 : at + 2 + width]
        cubic_splines(scores[index], splines)
        splines *= 2  # nearer the other terms' scale, as all share one ridge
        at += width + 2
    for term, (left, right) in zip(terms[at:], pairs, strict=True):
        np.multiply(left, right, out=term)
    return terms


def baseline_basis(given: Given, rows: Array, n_train: int) -> Basis:
    scores = [column.normal_scores(rows, n_train) for column in given.numeric]
    linear = [*scores, *(standardised(values[rows], n_train) for values in given.linear)]
    n_levels = sum(len(column.levels) for column in given.categories)
    ridge = np.array([1e-6] + [LINEAR_RIDGE] * len(linear) + [LEVEL_RIDGE] * n_levels)
    terms = flexible_terms(given, scores, rows, n_train, len(ridge))
    terms[0] = 1
    for at, values in enumerate(linear, 1):
        terms[at] = values
    # Every level has a term, so that one never seen in training gets the average of the others.
    at = 1 + len(linear)
    for column in given.categories:
        terms[at + column.codes[rows], np.arange(len(rows))] = 1
        at += len(column.levels)
    return Basis(terms, ridge)


def candidate_terms(columns: Sequence[Numeric], rows: Array, n_train: int) -> Array:
    """Term 2i is column i's normal score, and term 2i + 1 its square. Both are 0 where it is missing."""
    terms = np.zeros((2 * len(columns), len(rows)))
    for index, column in enumerate(columns):
        terms[2 * index] = column.normal_scores(rows, n_train)
        if column.n_distinct > 2:
            terms[2 * index + 1] = _square(terms[2 * index]) * np.isfinite(column.values[rows])
    return terms
