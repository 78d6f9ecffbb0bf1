"""Whether a control is a quantity, a set of labels, or both. Numbers can be either."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from limen.evaluation.data.columns import Numeric, is_category, read_numbers
from limen.evaluation.data.guards import Notes, can_be_compared_within
from limen.evaluation.data.rows import cells, sums_by
from limen.records import Array

SIGNIFICANT = 0.001
MIN_VALUES_FOR_TREND = 20  # with fewer, no test could show that their order means nothing
_NAMES_AN_ID = re.compile(r"(^|[\W_])(id|ID|Id)$|[a-z](Id|ID)$")


def control_kinds(
    column: pd.Series, candidates: Sequence[Array], cluster: Array | None, notes: Notes
) -> tuple[Array | None, bool]:
    """The control's numbers if it is a quantity, and whether its values are controlled one by one.

    Numbers are labels if they are stored as text, named as ids, or set the candidates' mean in jumps that no
    curve follows. Labels stay a quantity too unless their order is seen to mean nothing.
    """
    is_text = is_category(column)
    numbers = _numbers_in_text(column) if is_text else read_numbers(column, "control")
    if numbers is None:
        return None, True
    is_declared = is_text or bool(_NAMES_AN_ID.search(str(column.name)))
    counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)[1]
    if not can_be_compared_within(counts):
        return numbers, is_declared
    means, noise = _means_by_value(numbers, candidates, cluster)
    if not is_declared:
        if not _jumps(means, noise):
            return numbers, False
        notes.add(
            f"The candidates differ between neighbouring values of the control {column.name!r}, as they "
            "would if its numbers were labels, so its values are controlled one by one.",
            warn=False,
        )
    is_quantity = _has_trend(means) if len(counts) >= MIN_VALUES_FOR_TREND else not is_declared
    return numbers if is_quantity else None, True


def _numbers_in_text(column: pd.Series) -> Array | None:
    if pd.api.types.is_bool_dtype(column) or pd.api.types.infer_dtype(column, skipna=True) == "boolean":
        return None
    try:
        numbers = column.astype(object).where(column.notna()).to_numpy(dtype=float)
    except (TypeError, ValueError):
        return None
    return numbers if np.array_equal(np.isfinite(numbers), column.notna()) else None


def _means_by_value(
    numbers: Array, candidates: Sequence[Array], cluster: Array | None
) -> tuple[Array, Array]:
    """The candidates' means [values, candidates] in the order of the values, and each mean's variance."""
    seen = ~np.isnan(numbers)
    value = np.unique(numbers[seen], return_inverse=True)[1]
    scores = np.column_stack([Numeric("", values[seen]).scores for values in candidates])
    if cluster is not None:  # the rows of one cluster are alike anyway, and count once
        cell = cells(value, cluster[seen] + 1)
        scores = sums_by(cell, scores) / np.bincount(cell)[:, None]
        value = value[np.unique(cell, return_index=True)[1]]
    counts = np.bincount(value)[:, None]
    means = sums_by(value, scores) / counts
    if (freedom := len(value) - len(counts)) < MIN_VALUES_FOR_TREND:
        return means, np.full(means.shape, np.inf)
    return means, (((scores - means[value]) ** 2).sum(axis=0) / freedom + 1e-3) / counts


def _jumps(means: Array, noise: Array) -> bool:
    """Whether means lie further from those of their two neighbours than their noise explains."""
    if len(means) < 4:
        return False
    squares = np.diff(means, 2, axis=0) ** 2 / (noise[:-2] + 4 * noise[1:-1] + noise[2:])
    # Overlapping differences are correlated and their variance is estimated, which leaves about a third.
    return bool(chdtrc(len(squares) / 3, squares.sum(axis=0).max() / 3) * means.shape[1] < SIGNIFICANT)


def _has_trend(means: Array) -> bool:
    """Whether neighbouring values have like means: von Neumann's test of serial correlation."""
    centred = means - means.mean(axis=0)
    correlation = (centred[1:] * centred[:-1]).sum(axis=0) / ((centred**2).sum(axis=0) + 1e-300)
    return bool(ndtr(-correlation.max() * np.sqrt(len(means))) * means.shape[1] < SIGNIFICANT)
