"""Baselines that look neither inside the model nor at its probabilities."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from limen.records import Array
from limen.signals.signal import Metric, Signal

TEXT_ALONE = Signal(
    name="text_alone",
    metrics=(
        Metric(
            "text_alone",
            "what the words of question and response tell, to a predictor fitted on training rows",
            "what their meaning would tell a reader",
        ),
    ),
    compute=lambda trace: {"text_alone": np.array(trace.texts, dtype=object)},
    level="item",
    needs={"text"},
    role="baseline",
    fitted="text",
    source="in common use",
    variant="TF-IDF of words and word pairs, or of runs of characters, and a logistic or ridge regression.",
    caveat="It sees words and not their meaning, so a signal that beats it may still only read the text.",
)


def error_rate_of(peers: Sequence[pd.DataFrame], rows: pd.DataFrame, item: list[str], outcome: str) -> Array:
    """For each of `rows`, with every peer counting alike. It is missing where any peer lacks the item."""
    rates = [
        rows[item].join(peer.groupby(item)[outcome].mean(), on=item)[outcome].to_numpy(float)
        for peer in peers
    ]
    return 1 - np.mean(rates, axis=0)


ITEM_DIFFICULTY = Signal(
    name="item_difficulty",
    metrics=(
        Metric("item_difficulty", "the other models' error rate on the item", "how hard people find it"),
    ),
    compute=lambda trace: {},  # it takes other models' outcomes, so the study calls error_rate_of
    level="item",
    needs={"peers"},
    role="baseline",
    source="in common use",
    variant="The mean over the study's other models, each averaged over its seeds.",
    caveat="It uses the right answers, so no deployed detector could have it. "
    "With one other model it is only 0 or 1.",
)
