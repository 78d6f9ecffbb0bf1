"""The model's own confidence: the baselines that every claim must beat."""

import numpy as np
from scipy.special import entr

from limen.records import Array
from limen.signals.signal import Metric, Signal
from limen.signals.trace import Trace

_CALIBRATED = "a calibrated belief"

TOKEN_PROBABILITIES = Signal(
    name="token_probabilities",
    metrics=(
        Metric("entropy", "how spread out the next-token distribution is", _CALIBRATED),
        Metric("margin", "the likeliest token's lead over the second", _CALIBRATED),
        Metric("top1_probability", "the likeliest token's probability", _CALIBRATED),
        Metric(
            "log_probability",
            "how likely the response's own token was",
            _CALIBRATED,
            summaries=("sum", "min"),
            reveals_token=True,
        ),
    ),
    compute=lambda trace: trace.run.baselines,
    level="token",
    needs={"probabilities"},
    role="confidence",
)


def _confidence_in_options(trace: Trace) -> dict[str, Array]:
    second, first = np.array([np.sort(shares)[-2:] for shares in trace.option_shares]).T
    return {
        "choice_probability": first,
        "choice_margin": first - second,
        "choice_entropy": np.array([entr(shares).sum() for shares in trace.option_shares]),
    }


OPTION_PROBABILITIES = Signal(
    name="option_probabilities",
    metrics=(
        Metric("choice_probability", "the picked option's share of the likelihood", _CALIBRATED),
        Metric("choice_margin", "the picked option's lead over the second", _CALIBRATED),
        Metric("choice_entropy", "how evenly the options share the likelihood", _CALIBRATED),
    ),
    compute=_confidence_in_options,
    level="item",
    needs={"options"},
    role="confidence",
)
