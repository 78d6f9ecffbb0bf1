"""Signals of what each layer would predict, by the logit lens that extraction has applied."""

import numpy as np

from limen.records import Array
from limen.signals.signal import SHUFFLES, Metric, Signal, Trace

_SETTLED, _DEEP_PERCENT = 0.5, 85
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
    title="the pair of logit-lens metrics",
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


def _settles_late(trace: Trace) -> dict[str, Array]:
    # The last layer is at no distance from itself, so every token settles.
    settled_at = 1 + (trace.by_layer("lens_divergence")[:, 1:] <= _SETTLED).argmax(axis=1)
    return {"deep_thinking_ratio": (100 * settled_at >= _DEEP_PERCENT * trace.run.model.layers).astype(float)}


DEEP_THINKING = Signal(
    name="deep_thinking",
    title="the deep-thinking ratio",
    metrics=(
        Metric(
            "deep_thinking_ratio",
            "the share of tokens whose prediction settles only in the last layers",
            "how hard the model thinks",
            summaries=("mean",),
        ),
    ),
    compute=_settles_late,
    level="token",
    needs={"lens"},
    shuffles=SHUFFLES,
    source="arXiv 2602.13517",
    variant=f"A token settles after the first block whose lens is within {_SETTLED} nats of Jensen–Shannon "
    f"divergence from the last. It counts as 1 if that is at or after {_DEEP_PERCENT}% of the depth, so the "
    "ratio is its mean.",
    caveat=_EARLY_LAYERS,
)
