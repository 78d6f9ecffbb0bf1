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
