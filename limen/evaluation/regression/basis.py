"""The basis expansion of the covariates: the terms from which every regression here is built."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations

import numpy as np

from limen.evaluation.data.columns import Category, standardised
from limen.evaluation.data.observations import Covariates
from limen.evaluation.data.questions import Questions
from limen.records import Array

CHUNK = 16_384  # rows that are in double precision at a time
BUMP_CENTRES, BUMP_WIDTH = np.linspace(-2, 2, 6), 0.8
LARGE_LEVEL = 0.1  # of the rows
MAX_PRODUCTS = 300  # in one block
MAX_INDICATORS = 300  # of the categories beside the largest


def row_chunks(rows: int) -> list[slice]:
    return [slice(start, start + CHUNK) for start in range(0, rows, CHUNK)]


@dataclass(frozen=True, eq=False)
class Design:
    """A matrix [rows, terms] in blocks, each of which gets one penalty. The first is not penalised."""

    blocks: tuple[Array, ...]

    def __len__(self) -> int:
        return len(self.blocks[0])

    @property
    def block_of_term(self) -> Array:
        return np.repeat(np.arange(len(self.blocks)), [block.shape[1] for block in self.blocks])

    def with_blocks(self, *blocks: Array) -> "Design":
        return Design((*self.blocks, *(block for block in blocks if block.shape[1])))

    def with_free(self, terms: Array) -> "Design":
        return Design((np.hstack([self.blocks[0], terms]), *self.blocks[1:]))

    def only(self, rows: Array) -> "Design":
        return Design(tuple(block[rows] for block in self.blocks))

    @cached_property
    def _whole(self) -> Array:
        return np.hstack(self.blocks, dtype=float)

    def chunks(self) -> Iterator[tuple[slice, Array]]:
        if len(self) <= CHUNK:
            yield slice(None), self._whole
            return
        for rows in row_chunks(len(self)):
            yield rows, np.hstack([block[rows] for block in self.blocks], dtype=float)

    def __matmul__(self, coefficients: Array) -> Array:
        return np.concatenate([chunk @ coefficients for _, chunk in self.chunks()])

    def subtract_from(self, values: Array, coefficients: Array) -> Array:
        """In place, since arrays [rows, terms] are a large table's peak of memory."""
        for rows, chunk in self.chunks():
            values[rows] -= chunk @ coefficients
        return values

    def cross(self, values: Array) -> Array:
        """The transposed matrix times `values`."""
        return reduce(np.add, (chunk.T @ values[rows] for rows, chunk in self.chunks()))

    def gram(self, weights: Array) -> Array:
        roots = (chunk * np.sqrt(weights[rows])[:, None] for rows, chunk in self.chunks())
        return reduce(np.add, (root.T @ root for root in roots))


def stacked(columns: Iterable[Array], rows: int) -> Array:
    """[rows, columns], in single precision where the table is large."""
    precision = np.float64 if rows <= CHUNK else np.float32
    return np.array([column.astype(precision) for column in columns], precision).reshape(-1, rows).T


def large_levels(categories: Sequence[Category], share: float = LARGE_LEVEL) -> list[Array]:
    """An indicator for each level that holds this share of the rows. Of two levels, one says it all."""
    return [
        category.codes == code
        for category in categories
        for code, count in enumerate(category.counts[:1] if len(category.counts) == 2 else category.counts)
        if share <= count / len(category.codes) <= 1 - share
    ]


def curves(scores: Array, values: Array) -> Iterator[Array]:
    """Of one column: six bumps and the square of its normal scores, and its values as they are."""
    yield from (2 * np.exp(-(((scores - centre) / BUMP_WIDTH) ** 2)) for centre in BUMP_CENTRES)
    yield scores**2 / 2
    yield np.clip(standardised(values / (np.abs(values).max() or 1)), -4, 4)


def expansion(covariates: Covariates, candidates: Array) -> Design:
    """A constant; lines; curves; products of two columns; products with large levels. No outcome is read.

    Where there would be too many products, those are kept that go most with `candidates` [rows, columns].
    """
    n, numeric, large = len(candidates), covariates.numeric, large_levels(covariates.categories)
    lines = [column.scores for column in numeric]
    by_level = [(line, level) for line in lines for level in large]
    doubled = [2 * level.astype(np.int8) for level in large]
    by_level += [
        (doubled[i], large[j]) for i, j in combinations(range(len(large)), 2) if (large[i] & large[j]).any()
    ]
    return Design((np.ones((n, 1)),)).with_blocks(
        stacked([*lines, *(standardised(share.values) for share in covariates.shares)], n),
        stacked(
            (term for each in numeric if each.n_distinct > 2 for term in curves(each.scores, each.values)), n
        ),
        _products(list(combinations(lines, 2)), candidates),
        _products(by_level, candidates),
    )


def most_relevant(pairs: Sequence[tuple[Array, Array]], candidates: Array) -> Iterable[int]:
    """The places of the pairs whose products one block can hold."""
    if len(pairs) <= MAX_PRODUCTS:
        return range(len(pairs))
    rows = slice(None, None, -(-len(candidates) // CHUNK))
    relevance = [np.abs(standardised(a[rows] * b[rows]) @ candidates[rows]).max() for a, b in pairs]
    return np.sort(np.argsort(relevance, kind="stable")[-MAX_PRODUCTS:])


def _products(pairs: Sequence[tuple[Array, Array]], candidates: Array) -> Array:
    kept = (pairs[place] for place in most_relevant(pairs, candidates))
    return stacked((first * second for first, second in kept), len(candidates))


def level_terms(
    categories: Sequence[Category], rows: int, questions: Questions | None = None
) -> tuple[Array, list[Array]]:
    """For the outcome: the codes of the questions, or else of the largest category, and other indicators.

    A level of one row has nothing to learn from, so those share a code, and have no indicator.
    """
    others = sorted(categories, key=lambda category: -category.n_recurring)
    codes = questions.codes if questions else np.zeros(rows, dtype=int)
    if others and not questions:
        largest, *others = others
        codes = np.minimum(largest.codes, largest.n_recurring)
    most = MAX_INDICATORS // max(len(others), 1)
    return codes, [each.codes[:, None] == np.arange(min(each.n_recurring, most)) for each in others]
