"""One number per response from its token rows, leaving out non-finite values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from limen.records import Array

ORDERED_SUMMARIES = ("first", "last")


def summarise(values: Array, response: Array, responses: int, summaries: Sequence[str]) -> dict[str, Array]:
    """`response` gives each row's response. One with no finite value gets NaN."""
    finite = np.isfinite(values)
    groups = pd.Series(values[finite], dtype=np.float64).groupby(response[finite])
    return {
        summary: (groups.std(ddof=0) if summary == "std" else groups.agg(summary))
        .reindex(range(responses))
        .to_numpy()
        for summary in summaries
    }


def response_means(values: Array, offsets: Array, keep: Array) -> Array:
    """The mean over each response's kept rows of an array [rows, ...], entry by entry."""
    means = np.empty((len(offsets) - 1, *values.shape[1:]))
    for index in range(len(means)):
        rows = slice(offsets[index], offsets[index + 1])
        kept = values[rows][keep[rows]]
        finite = np.isfinite(kept)
        with np.errstate(invalid="ignore"):
            means[index] = kept.sum(axis=0, where=finite, dtype=np.float64) / finite.sum(axis=0)
    return means
