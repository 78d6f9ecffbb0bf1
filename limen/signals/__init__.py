"""What is measured. Every candidate and every baseline is a `Signal`.

`signal` defines the types. Each other module holds related signals, with each formula beside its declaration.
"""

from collections.abc import Collection
from importlib import import_module

from limen.signals.signal import Caveat, Metric, Signal, Trace

__all__ = ["Caveat", "Metric", "Signal", "Trace"]

# Each signal's name and the module that declares it, under that name in capitals. Modules are imported on
# first use, so that `Signal` and `top_k` can be imported without scipy and pandas.
BUILT_IN = {
    "token_probabilities": "confidence",
    "option_probabilities": "confidence",
    "trajectory": "geometry",
    "coe": "geometry",
    "profiles": "geometry",
    "endpoint_norms": "geometry",
    "time_path": "time_path",
    "lens": "lens",
    "lens_profile": "lens",
    "deep_thinking": "lens",
    "attention_score": "attention",
    "lookback": "attention",
    "eigenscore": "samples",
    "token_curvature": "across_tokens",
    "effective_rank": "across_tokens",
    "self_certainty": "confidence",
    "confidence_windows": "windows",
    "deepconf": "windows",
    "consistency": "samples",
    "semantic_entropy": "samples",
    "p_true": "confidence",
    "probe": "probes",
    "mass_mean_probe": "probes",
    "text_alone": "outside",
    "item_difficulty": "outside",
}
# What `features.strong_baselines` turns on, wherever model and family can give it.
STRONG_BASELINES = (
    "self_certainty",
    "confidence_windows",
    "consistency",
    "semantic_entropy",
    "p_true",
    "text_alone",
    "item_difficulty",
)


def built_in(name: str) -> Signal:
    return getattr(import_module(f"limen.signals.{BUILT_IN[name]}"), name.upper())


def title_of(metrics: Collection[str]) -> str:
    """That of the built-in signal which has exactly these metrics. Empty if there is none."""
    whole = (each for each in map(built_in, BUILT_IN) if {one.name for one in each.metrics} == set(metrics))
    return next((each.title for each in whole), "")
