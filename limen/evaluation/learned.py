"""Columns of vectors and of text, and the numeric columns that are learned from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from limen.errors import DataError
from limen.evaluation.columns import Numeric
from limen.evaluation.readers import Matrix, Reader
from limen.records import Array

MAX_TEXT_FEATURES = 100_000


@dataclass(frozen=True, eq=False)
class Learned(Numeric):
    """`values` are cross-fitted on all rows. A held-out predictor gets others, from its training rows."""

    reader: Reader

    @classmethod
    def by(cls, name: str, reader: Reader) -> "Learned":
        n = len(reader.outcome)
        return cls(name, reader.scores(np.arange(n), n), reader)

    def plain(self, rows: Array, n_train: int) -> Array:
        return self.reader.scores(rows, n_train)

    def normal_scores(self, rows: Array, n_train: int) -> Array:
        return Numeric(self.name, self.plain(rows, n_train)).normal_scores(np.arange(len(rows)), n_train)

    @property
    def fewest_errors(self) -> int:
        """Of a binary outcome, by the best threshold on the cross-fitted scores."""
        _, place = np.unique(self.values, return_inverse=True)
        ones, zeros = np.bincount(place, self.reader.outcome), np.bincount(place, 1 - self.reader.outcome)
        return int(zeros.sum() + min(np.cumsum(ones - zeros).min(), 0))

    def only(self, rows: Array) -> "Learned":
        return Learned.by(self.name, self.reader.only(rows))

    def for_outcome(self, outcome: Array) -> "Learned":
        return Learned.by(self.name, replace(self.reader, outcome=outcome))


def holds_vectors(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        return False
    present = column.dropna()
    return len(present) > 0 and pd.api.types.is_list_like(present.iloc[0]) and np.ndim(present.iloc[0]) > 0


def read_vectors(column: pd.Series) -> Array:
    """[rows, layers, width], with NaN in a row that is missing. A cell is a vector, or one for each layer."""
    vectors: Array | None = None
    for row, cell in zip(np.flatnonzero(column.notna()), column.dropna(), strict=True):
        try:
            # Parquet gives a matrix back as an array of arrays.
            parts = list(cell) if getattr(cell, "dtype", None) == np.dtype(object) else cell
            matrix = np.atleast_2d(np.asarray(parts, dtype=np.float32))
        except (TypeError, ValueError, RuntimeError) as error:
            raise DataError(
                f"Row {row} of the column {column.name!r} is no vector of numbers: {error} "
                "Give each row a list or array, or one for each layer."
            ) from error
        if vectors is None:
            vectors = np.full((len(column), *matrix.shape), np.nan, np.float32)
        if matrix.shape != vectors.shape[1:] or matrix.ndim > 2 or not matrix.size:
            raise DataError(
                f"Row {row} of the column {column.name!r} has the shape {np.shape(parts)}. Every row needs "
                "one and the same shape, [width] or [layers, width]. Pool a response's tokens first."
            )
        vectors[row] = matrix
    assert vectors is not None
    return vectors


def fingerprints(vectors: Array) -> Array:
    """One number a row, by which rows can be sorted and repeats found. NaN where a vector is not finite."""
    weights = np.random.default_rng(0).standard_normal(vectors.shape[1:])
    with np.errstate(invalid="ignore"):
        numbers = np.array([(row * weights).sum() for row in vectors])
    return np.where(np.isfinite(numbers), numbers, np.nan)


def text_views(texts: Sequence[str], name: str) -> list[Matrix]:
    """Counts of words and word pairs, and of runs of characters, which also suit unspaced scripts."""
    from sklearn.feature_extraction.text import CountVectorizer

    if not any(text.strip() for text in texts):
        raise DataError(f"The text column {name!r} is empty in every row. Name one that holds words.")
    counters = (
        CountVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), max_features=MAX_TEXT_FEATURES),
        CountVectorizer(analyzer="char_wb", ngram_range=(2, 4), max_features=MAX_TEXT_FEATURES),
    )
    return [counter.fit_transform(texts) for counter in counters]
