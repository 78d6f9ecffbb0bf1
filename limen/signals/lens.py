"""Signals of what each layer would predict, by the logit lens that extraction has applied."""

import numpy as np

from limen.records import Array
from limen.signals.signal import SHUFFLES, Metric, Signal, Trace

_BELIEF = "what the model believes at a layer"
_EARLY_LAYERS = "The output head was trained on the last layer only, and often reads early layers poorly."
_TRUE_DIVERGENCE = (
    "The true Jensen–Shannon divergence, in nats, after the final norm. Chuang's code omits that norm and "
    "reverses both KL terms."
)


def _depth_and_divergence(trace: Trace) -> dict[str, Array]:
    tops = trace.by_layer("lens_top_token")
    is_settled = np.logical_and.accumulate(tops[:, ::-1] == tops[:, -1:], axis=1)
    return {
        "prediction_depth": (~is_settled).sum(axis=1).astype(float),
        "layer_divergence": trace.reading("lens_divergence")[:, :-1].mean(axis=1, dtype=np.float64),
    }


LENS = Signal(
    name="lens",
    metrics=(
        Metric(
            "prediction_depth", "the first layer from which the top token stays", "when the model decides"
        ),
        Metric(
            "layer_divergence", "how far earlier layers' predictions are from the last's, on average", _BELIEF
        ),
    ),
    compute=_depth_and_divergence,
    level="token",
    needs={"lens"},
    shuffles=SHUFFLES,
    source="Belrose et al., arXiv 2303.08112; Chuang et al., arXiv 2309.03883",
    variant=f"The plain logit lens on layers 0 to L, not a tuned one. {_TRUE_DIVERGENCE}",
    caveat=_EARLY_LAYERS,
)

LENS_PROFILE = Signal(
    name="lens_profile",
    metrics=(
        Metric("divergence", "how far one layer's prediction is from the last's", _BELIEF, per_layer=range),
    ),
    compute=lambda trace: {
        f"divergence_{layer}": values for layer, values in enumerate(trace.by_layer("lens_divergence").T[:-1])
    },
    level="token",
    needs={"lens"},
    shuffles=SHUFFLES,
    source="Chuang et al., arXiv 2309.03883",
    variant=_TRUE_DIVERGENCE,
    caveat=_EARLY_LAYERS,
)
