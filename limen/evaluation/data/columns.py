"""Reading one column of a user's table as numbers, categories, vectors, flags or an outcome."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from limen._util.booleans import are_truth_words, truth_value
from limen.errors import DataError
from limen.records import Array

_WHOLE_WITH_POINT = re.compile(r"^\s*(-?\d+)(?:\.0+)?\s*$")


@dataclass(frozen=True, eq=False)
class Numeric:
    name: str
    values: Array  # NaN where missing

    @cached_property
    def n_distinct(self) -> int:
        return len(np.unique(self.values[~np.isnan(self.values)]))

    @cached_property
    def scores(self) -> Array:
        """Normal scores: the ranks, mapped to a normal distribution with variance 1. Missing is 0."""
        seen, scores = ~np.isnan(self.values), np.zeros(len(self.values))
        _, place, counts = np.unique(self.values[seen], return_inverse=True, return_counts=True)
        scores[seen] = standardised(ndtri((np.cumsum(counts) - counts / 2 + 0.5) / (len(place) + 1))[place])
        return scores

    def only(self, rows: Array) -> "Numeric":
        return Numeric(self.name, self.values[rows])

    def same_order_as(self, other: "Numeric") -> bool:
        """Whether both rank the rows alike, or in reverse, up to the ties that rounding makes."""
        size = (self.scores @ self.scores) * (other.scores @ other.scores)
        return bool(size > 0 and (self.scores @ other.scores) ** 2 > (1 - 1e-6) * size)


@dataclass(frozen=True, eq=False)
class Category:
    name: str
    codes: Array  # 0 is the commonest level
    counts: Array  # the rows of each level
    labels: tuple[str | None, ...] = ()  # of each level. None stands for several that count as one

    @classmethod
    def ranked(cls, name: str, codes: Array, labels: Sequence[str | None] = ()) -> "Category":
        counts = np.bincount(codes)
        order = np.argsort(-counts, kind="stable")
        present = order[: np.count_nonzero(counts)]
        named = tuple(labels[code] for code in present) if labels else ()
        return cls(name, np.argsort(order)[codes], counts[present], named)

    def only(self, rows: Array) -> "Category":
        return Category.ranked(self.name, self.codes[rows], self.labels)

    @property
    def n_recurring(self) -> int:
        """The levels with more than one row."""
        return int((self.counts > 1).sum())


@dataclass(frozen=True, eq=False)
class Vectors:
    """A candidate that a linear probe reads."""

    name: str
    layers: Sequence[Array]  # each [rows, width]
    mass_mean: bool

    def only(self, rows: Array) -> "Vectors":
        return Vectors(self.name, [layer[rows] for layer in self.layers], self.mass_mean)


def standardised(values: Array) -> Array:
    """Each column at mean 0 and variance 1, or 0 if it is constant."""
    if not values.size:
        return values
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    return (values - values.mean(axis=0)) / spread


def is_category(column: pd.Series) -> bool:
    if column.dtype == object:
        kind = pd.api.types.infer_dtype(column, skipna=True)
        return kind not in ("integer", "floating", "mixed-integer-float", "decimal")
    return pd.api.types.is_bool_dtype(column) or not pd.api.types.is_numeric_dtype(column)


def read_numbers(column: pd.Series, role: str) -> Array:
    """Floats, with NaN for whatever is missing. A column of true and false is 1 and 0."""
    try:
        values = column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        present = column.dropna().astype(str)
        if are_truth_words(present[present != ""]):
            return read_flags(column.mask(column == ""), role)
        words = present[pd.to_numeric(present, errors="coerce").isna()]
        example = f", such as {words.iloc[0]!r}" if len(words) else ""
        raise DataError(
            f"The {role} {column.name!r} holds values that are not numbers{example}. "
            "Convert them, or name the column as a control, where text is a category."
        ) from error
    return values


def finite(values: Array) -> Array:
    """Infinities become the largest and the smallest values, so every row keeps its rank."""
    ordinary = values[np.isfinite(values)]
    step = max(float(np.abs(ordinary).max(initial=0)), 1.0) * 1e-6
    low, high = (ordinary.min(), ordinary.max()) if len(ordinary) else (0, 0)
    return np.clip(values, low - step, high + step)


def read_labels(column: pd.Series) -> tuple[Array, tuple[str, ...]]:
    """Codes that do not depend on row order (-1 where missing), and each code's label.

    7 and 7.0 are one label: pandas writes whole numbers with a point once their column has had a blank.
    """
    try:
        codes, levels = pd.factorize(column)
    except TypeError as error:
        raise DataError(
            f"The column {column.name!r} holds lists or dicts. Give it one label a row."
        ) from error
    texts = [_WHOLE_WITH_POINT.sub(r"\1", str(level)) for level in levels]
    labels, places = np.unique(np.array(texts, dtype=object), return_inverse=True)
    return np.append(places, -1)[codes], tuple(labels)


def read_flags(column: pd.Series, role: str) -> Array:
    """Numbers as they are, and yes/no or true/false as 1 and 0."""
    if not is_category(column) or pd.api.types.is_bool_dtype(column):
        return read_numbers(column, role)
    codes, labels = read_labels(column)
    values = []
    for label in labels:
        try:
            flag = truth_value(label)
            values.append(float(label) if flag is None else flag)
        except ValueError:
            raise DataError(
                f"The {role} {column.name!r} holds {label!r}. Use numbers, true/false or yes/no."
            ) from None
    return np.array([*values, np.nan])[codes]


def transformed(outcome: Array, name: str, transform: str) -> Array:
    if transform == "rank":
        return Numeric(name, outcome).scores
    if np.isinf(outcome).any():
        raise DataError(
            f"The outcome {name!r} is infinite in {np.isinf(outcome).sum()} rows, so it has no mean. "
            "Use transform='rank', or leave those rows out."
        )
    if transform == "log":
        if outcome.min() <= 0:
            raise DataError(
                f"The outcome {name!r} goes down to {outcome.min():g}, so it has no logarithm. "
                "Use transform='rank', or shift it above zero."
            )
        return np.log(outcome)
    return outcome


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
