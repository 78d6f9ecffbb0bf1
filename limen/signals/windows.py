"""Confidence over windows of a long response, in which a mean of all tokens hides a stretch of doubt."""

from collections.abc import Sequence

import numpy as np

from limen.records import Array
from limen.signals.confidence import CALIBRATED
from limen.signals.signal import Metric, Signal, Trace

TOP_K = 20
SMALLEST_WINDOW, LARGEST_WINDOW = 16, 2048
_WINDOWS_PER_RESPONSE = 8
_SOURCE = "DeepConf: Fu et al., arXiv 2508.15260"


def window_summaries(confidence: Array, window: int | None) -> tuple[float, float, float]:
    """Of the means of a window that slides along the tokens: the last, the lowest, and the lowest tenth's."""
    if not len(confidence):
        return np.nan, np.nan, np.nan
    window = window or int(np.clip(len(confidence) // _WINDOWS_PER_RESPONSE, SMALLEST_WINDOW, LARGEST_WINDOW))
    window = min(window, len(confidence))
    sums = np.concatenate([[0], confidence.cumsum(dtype=np.float64)])
    means = (sums[window:] - sums[:-window]) / window
    ranked = np.sort(means)
    return means[-1], ranked[0], ranked[: max(len(means) // 10, 1)].mean()


def _by_response(trace: Trace, values: Array) -> list[Array]:
    is_kept, cuts = trace.run.is_within(trace.span) & np.isfinite(values), trace.run.offsets[1:-1]
    return [own[kept] for own, kept in zip(np.split(values, cuts), np.split(is_kept, cuts), strict=True)]


def _summaries(trace: Trace, confidence: Array) -> Array:
    """[3, responses]"""
    return np.array([window_summaries(each, trace.window) for each in _by_response(trace, confidence)]).T


def _metrics(name: str, what: str, worst: str) -> tuple[Metric, ...]:
    return (
        Metric(f"{name}_tail", f"{what} in the last window", CALIBRATED),
        Metric(f"{name}_{worst}_window", f"{what} in the window where it is {worst}", CALIBRATED),
        Metric(f"{name}_{worst}_tenth", f"{what} in the {worst} tenth of windows", CALIBRATED),
    )


def _named(signal: Signal, columns: Sequence[Array]) -> dict[str, Array]:
    return {metric.name: column for metric, column in zip(signal.metrics, columns, strict=True)}


def _of_probabilities(trace: Trace) -> dict[str, Array]:
    own, entropy = (trace.run.baselines[name] for name in ("log_probability", "entropy"))
    return _named(CONFIDENCE_WINDOWS, [*_summaries(trace, own), *-_summaries(trace, -entropy)])


CONFIDENCE_WINDOWS = Signal(
    name="confidence_windows",
    metrics=(
        *_metrics("log_probability", "the tokens' log-probability", "lowest"),
        *_metrics("entropy", "the entropy", "highest"),
    ),
    compute=_of_probabilities,
    level="response",
    needs={"probabilities", "long_response"},
    role="baseline",
    source=f"after {_SOURCE}",
    variant="Means over a window that slides a token at a time. It is `confidence_window` tokens long: by "
    f"default an eighth of the response, from {SMALLEST_WINDOW} up to the authors' {LARGEST_WINDOW:,}.",
    caveat="For a response no longer than the window, all three are its mean.",
)


def _of_top_k(trace: Trace) -> dict[str, Array]:
    confidence = trace.reading("top_k")
    means = [each.mean(dtype=np.float64) if len(each) else np.nan for each in _by_response(trace, confidence)]
    return _named(DEEPCONF, [np.array(means), *_summaries(trace, confidence)])


DEEPCONF = Signal(
    name="deepconf",
    metrics=(
        Metric("deepconf_average", "how peaked the likeliest tokens are", CALIBRATED),
        *_metrics("deepconf", "that confidence", "lowest"),
    ),
    compute=_of_top_k,
    level="response",
    needs={"top_k", "long_response"},
    role="baseline",
    source=_SOURCE,
    variant=f"A token's confidence is minus the mean log-probability of the {TOP_K} likeliest. The windows "
    "are those of `confidence_windows`.",
    caveat="It rests mostly on tokens that are not chosen.",
)
