"""Which metrics a study computes on a model's paths."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from limen.errors import ConfigError
from limen.features.custom import PathFunction, load_custom_metric
from limen.features.settings import FeatureSettings
from limen.metrics import trajectory_metrics
from limen.metrics.optional import chain_of_embedding, endpoint_norms, layer_profiles, layer_window
from limen.records import Array, ModelIdentity

_BUILT_IN: dict[str, PathFunction] = {
    "trajectory": trajectory_metrics,
    "coe": chain_of_embedding,
    "profiles": layer_profiles,
}
_VALUES_PER_CHUNK = 2**21


@dataclass(frozen=True)
class MetricSet:
    name: str
    function: PathFunction
    metrics: tuple[str, ...]
    on_mean_path: bool = False
    on_states: bool = False
    is_candidate: bool = True


def in_chunks(function: PathFunction, paths: Array, order: Array | None = None) -> dict[str, Array]:
    """Apply a metric function in bounded memory, with the layers in `order` if one is given."""
    size = max(1, _VALUES_PER_CHUNK // paths[0].size)
    layers = slice(None) if order is None else order
    parts = [function(paths[start : start + size, layers]) for start in range(0, len(paths), size)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def metric_sets(settings: FeatureSettings, model: ModelIdentity, folder: Path) -> tuple[MetricSet, ...]:
    """Every set is tried on made-up paths, so a faulty one fails before any model runs."""
    trial = np.random.default_rng(0).normal(size=(2, model.layers + 1, model.width))

    def build(name: str, function: PathFunction, **traits: bool) -> MetricSet:
        return MetricSet(name, function, tuple(function(trial)), **traits)

    sets = [build(name, _BUILT_IN[name], on_mean_path=name == "coe") for name in settings.sets]
    for start, end in settings.windows:
        name = f"window_{start * 100:g}_{end * 100:g}"
        sets.append(build(name, _prefixed(name, partial(layer_window, start=start, end=end))))
    for custom in settings.custom:
        function, needs_states = load_custom_metric(custom, model, folder)
        if needs_states and not settings.needs_states:
            raise ConfigError(
                f"The metric {custom.name!r} depends on the coordinate basis: its value changes when a path "
                "is rotated into the cache's compact coordinates. Set features.keep_states=true to keep "
                "full states, or build the metric from distances, angles and norms alone."
            )
        on_mean_path = custom.path == "response_mean"
        sets.append(build(custom.name, function, on_mean_path=on_mean_path, on_states=settings.needs_states))
    if settings.endpoint_norms:
        sets.append(build("endpoint_norms", endpoint_norms, is_candidate=False))
    counts = Counter(name for each in sets for name in {each.name, *each.metrics})
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ConfigError(f"features defines {repeated[0]!r} twice. Remove one, or give it another name.")
    return tuple(sets)


def _prefixed(prefix: str, function: Callable[[Array], dict[str, Array]]) -> PathFunction:
    return lambda paths: {f"{prefix}_{name}": values for name, values in function(paths).items()}
