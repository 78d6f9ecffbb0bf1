"""Baselines that look neither inside the model nor at its probabilities."""

import numpy as np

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

ITEM_DIFFICULTY = Signal(
    name="item_difficulty",
    metrics=(
        Metric("item_difficulty", "the other models' error rate on the item", "how hard people find it"),
    ),
    compute=lambda trace: {},  # no one trace tells it; see features/difficulty.py
    level="item",
    needs={"peers"},
    role="baseline",
    source="in common use",
    variant="The mean over the study's other models, each averaged over its seeds.",
    caveat="It uses the right answers, so no deployed detector could have it. "
    "With one other model it is only 0 or 1.",
)
