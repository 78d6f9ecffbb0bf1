"""Reading one column of a user's table as numbers, categories, flags or an outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from limen.errors import DataError
from limen.evaluation.lazy import cached_property
from limen.records import Array
from limen.truth import are_truth_words, truth_value

MIN_LEVEL_ROWS = 5


@dataclass(frozen=True, eq=False)
class Numeric:
    name: str
    values: Array  # NaN where missing

    @cached_property
    def _distinct(self) -> tuple[Array, int]:
        """Each value's place among the distinct ones, with missing values one past the last."""
        levels, codes = np.unique(self.values, return_inverse=True)
        return codes.astype(np.int32), int(np.isfinite(levels).sum())

    @property
    def n_distinct(self) -> int:
        return self._distinct[1]

    def plain(self, rows: Array, n_train: int) -> Array:
        """The values of `rows`, for a predictor that is fitted on the first `n_train` of them."""
        return self.values[rows]

    def normal_scores(self, rows: Array, n_train: int) -> Array:
        """Standardised normal scores of `rows`, ranked among the first `n_train` alone. Missing is 0."""
        codes, size = self._distinct
        codes = codes[rows]
        counts = np.bincount(codes[:n_train], minlength=size + 1)[:size].astype(float)
        total = counts.sum()
        table = np.zeros(size + 1)
        if total and counts.max() < total:
            scores = ndtri((np.cumsum(counts) - counts / 2 + 0.5) / (total + 1))
            scores -= counts @ scores / total
            table[:size] = scores / np.sqrt(counts @ scores**2 / total)
        return table[codes]

    @cached_property
    def scores(self) -> Array:
        """Normal scores over all rows: for guards, never for a held-out predictor."""
        return self.normal_scores(np.arange(len(self.values)), len(self.values))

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
    levels: tuple[str, ...]
    n_common: int  # so many levels have a term of their own in a predictor; the rarer ones share one

    @classmethod
    def ranked(cls, name: str, codes: Array, labels: Sequence[str], max_levels: int) -> "Category":
        counts = np.bincount(codes, minlength=len(labels))
        order = np.argsort(-counts, kind="stable")
        levels = tuple(labels[code] for code in order[: np.count_nonzero(counts)])
        n_common = min(int((counts >= MIN_LEVEL_ROWS).sum()), max_levels)
        return cls(name, np.argsort(order)[codes], levels, n_common)

    def only(self, rows: Array) -> "Category":
        return Category.ranked(self.name, self.codes[rows], self.levels, self.n_common)

    @property
    def n_pooled(self) -> int:
        return min(len(self.levels), self.n_common + 1)

    @cached_property
    def pooled(self) -> Array:
        """Codes in which the rare levels are one."""
        return np.minimum(self.codes, self.n_common)

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.codes)


def is_category(column: pd.Series) -> bool:
    if column.dtype == object:
        kind = pd.api.types.infer_dtype(column, skipna=True)
        return kind not in ("integer", "floating", "mixed-integer-float", "decimal")
    return pd.api.types.is_bool_dtype(column) or not pd.api.types.is_numeric_dtype(column)


def read_numbers(column: pd.Series, role: str) -> Array:
    """Floats, with NaN for whatever is missing or infinite. A column of true and false is 1 and 0."""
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
    return np.where(np.isfinite(values), values, np.nan)


def read_labels(column: pd.Series) -> tuple[Array, tuple[str, ...]]:
    """Codes that do not depend on row order (-1 where missing), and each code's label."""
    try:
        codes, levels = pd.factorize(column)
    except TypeError as error:
        raise DataError(
            f"The column {column.name!r} holds lists or dicts. Give it one label a row."
        ) from error
    labels, places = np.unique(np.array([str(level) for level in levels], dtype=object), return_inverse=True)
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
    numbers = np.array([*values, np.nan])[codes]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def transformed(outcome: Array, name: str, transform: str) -> Array:
    if transform == "rank":
        return Numeric(name, outcome).scores
    if transform == "log":
        if outcome.min() <= 0:
            raise DataError(
                f"The outcome {name!r} goes down to {outcome.min():g}, so it has no logarithm. "
                "Use transform='rank', or shift it above zero."
            )
        return np.log(outcome)
    return outcome
