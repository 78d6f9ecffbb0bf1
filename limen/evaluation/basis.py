"""Feature matrices, laid out [terms, rows]. Each is learned from the first `n_train` of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, permutations

import numpy as np

from limen.evaluation.columns import Numeric
from limen.evaluation.observations import Given
from limen.evaluation.terms import LevelTerm, PartlySparse, interleaved
from limen.records import Array

SPLINE_REACH = 2.5  # in normal scores; beyond it the linear and square terms carry on
MAX_PLAIN_PAIRED_COLUMNS = 5
MAX_SLOPE_LEVELS, ROWS_PER_SLOPE = 12, 10  # a category's large levels get a slope on every flexible column
MAX_SHORT_SLOPE_LEVELS, SHORT_SLOPES = 100, 2  # and its others on the most relevant ones
MAX_CROSSED_CELLS = 500
MAX_CURVED_MIRRORS = 6


@dataclass(frozen=True, eq=False)
class Basis:
    """The baseline's terms in groups, each of which gets one ridge."""

    terms: Array | PartlySparse
    n_free: int  # the leading terms, which are barely penalised
    groups: list[slice]  # the other columns' linear terms, each set of components, each category's levels
    n_plain: int  # all of those; the curves and products follow


def standardised(values: Array, n_train: int) -> Array:
    """Along the last axis, and held within the training range so that no outlier is extrapolated."""
    train = values[..., :n_train]
    values = np.clip(values, train.min(axis=-1, keepdims=True), train.max(axis=-1, keepdims=True))
    spread = train.std(axis=-1, keepdims=True)
    return (values - train.mean(axis=-1, keepdims=True)) / np.where(spread > 0, spread, np.inf)


def square(scores: Array) -> Array:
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


def _crossed_cells(given: Given, rows: Array, n_train: int) -> list[LevelTerm]:
    """The commonest pairs of levels from two categories, less those that one level already stands for."""
    cells = []
    for first, second in combinations([column.pooled[rows] for column in given.categories], 2):
        counts = np.zeros((first.max() + 1, second.max() + 1), dtype=int)
        np.add.at(counts, (first[:n_train], second[:n_train]), 1)
        own = (counts > 1) & (counts < counts.sum(axis=0)) & (counts < counts.sum(axis=1, keepdims=True))
        cells += [(counts[i, j], first, i, second, j) for i, j in np.argwhere(own)]
    cells.sort(key=lambda cell: -cell[0])
    return [
        (np.flatnonzero((first == i) & (second == j)), 1.0)
        for _, first, i, second, j in cells[:MAX_CROSSED_CELLS]
    ]


def _slopes(given: Given, scores: Sequence[Array], rows: Array, n_train: int) -> list[LevelTerm]:
    terms: list[LevelTerm] = []
    for column in given.categories:
        codes = column.codes[rows]
        for code in range(min(column.n_common, MAX_SHORT_SLOPE_LEVELS)):
            level = np.flatnonzero(codes == code)
            is_large = code < MAX_SLOPE_LEVELS and (level < n_train).sum() >= ROWS_PER_SLOPE * len(scores)
            terms += [(level, z[level]) for z in (scores if is_large else scores[:SHORT_SLOPES])]
    return terms


def _curves_and_products(
    given: Given, chosen: Sequence[tuple[Numeric, Array]], rows: Array, n_train: int, lead: int
) -> Array:
    """After `lead` terms left to the caller. `chosen` holds columns and scores, the most relevant first."""
    mirrors = [(m, m.normal_scores(rows, n_train)) for m in given.mirrors[:MAX_CURVED_MIRRORS]]
    curved, curved_mirrors = (
        [
            (z, standardised(column.plain(rows, n_train), n_train))
            for column, z in each
            if column.n_distinct > 2
        ]
        for each in (chosen, mirrors)
    )
    pairs = list(combinations([z for _, z in chosen], 2))
    # A product that is linear in a column's own units, such as confidence × length, is not one of scores.
    pairs += [(z, plain) for (z, _), (_, plain) in permutations(curved[:MAX_PLAIN_PAIRED_COLUMNS], 2)]
    curved += curved_mirrors
    width = 8 if n_train < 1000 else 11 if n_train < 10_000 else 15
    terms = np.zeros((lead + len(curved) * (width + 2) + len(pairs), len(rows)))
    at = lead
    for z, plain in curved:
        terms[at], terms[at + 1] = square(z), plain
        splines = terms[at + 2 : at + 2 + width]
        cubic_splines(z, splines)
        splines *= 2  # nearer the other terms' scale, as all share one ridge
        at += width + 2
    for term, (left, right) in zip(terms[at:], pairs, strict=True):
        np.multiply(left, right, out=term)
    return terms


def baseline_basis(
    given: Given, scores: Sequence[Array], found: Array, flexible: Sequence[int], rows: Array, n_train: int
) -> Basis:
    """`found` are terms known to matter, and `flexible` the numeric columns that get curves and products."""
    as_they_are = [
        *(share.values for share in given.shares),
        *given.triples,
        *(mirror.values for mirror in given.mirrors),
    ]
    free = [np.ones(len(rows)), *found, *(standardised(values[rows], n_train) for values in as_they_are)]
    linear = [*scores, *(square(z) for index, z in enumerate(scores) if index not in flexible)]
    unpaired: list[Sequence[Array] | Array] = [free, linear, *(terms[:, rows] for terms in given.components)]
    edges = np.cumsum([*map(len, unpaired), *(column.n_pooled for column in given.categories)]).tolist()
    lead = edges[len(unpaired) - 1]
    chosen = [(given.numeric[index], scores[index]) for index in flexible]
    dense = _curves_and_products(given, chosen, rows, n_train, lead)
    dense[:lead] = [term for group in unpaired for term in group]
    # Every level has a term, so that one never seen in training gets the average of the others.
    levels: list[LevelTerm] = []
    for column in given.categories:
        codes = column.pooled[rows]
        levels += [(np.flatnonzero(codes == code), 1.0) for code in range(column.n_pooled)]
    by_level = _slopes(given, [z for _, z in chosen], rows, n_train) + _crossed_cells(given, rows, n_train)
    is_of_level = np.repeat([False, True] * 2, [lead, len(levels), len(dense) - lead, len(by_level)])
    groups = [slice(start, end) for start, end in pairwise(edges) if end > start]
    return Basis(interleaved(dense, levels + by_level, is_of_level), len(free), groups, edges[-1])
