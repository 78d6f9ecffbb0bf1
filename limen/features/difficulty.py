"""Item difficulty: how often the other models fail on the same item."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from limen.records import Array


def error_rate_of(peers: Sequence[pd.DataFrame], rows: pd.DataFrame, item: list[str], outcome: str) -> Array:
    """For each of `rows`, with every peer counting alike. It is missing where any peer lacks the item."""
    rates = [
        rows[item].join(peer.groupby(item)[outcome].mean(), on=item)[outcome].to_numpy(float)
        for peer in peers
    ]
    return 1 - np.mean(rates, axis=0)
