"""Users' metrics: loading them, and finding out what they need."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from limen.errors import ConfigError
from limen.features.settings import CustomMetric
from limen.plugins import load_target
from limen.records import Array, ModelIdentity

PathFunction = Callable[[Array], dict[str, Array]]


def load_custom_metric(spec: CustomMetric, model: ModelIdentity, folder: Path) -> tuple[PathFunction, bool]:
    """The metric as a function of many paths, and whether it needs the real coordinates."""
    function = load_target(spec.call, folder)

    def call(paths: Array, shape: tuple[int, ...]) -> dict[str, Array]:
        try:
            returned = function(paths.astype(np.float64))
            values: Mapping[Any, Any] = returned if isinstance(returned, Mapping) else {spec.name: returned}
            arrays = {str(name): np.asarray(value, dtype=np.float64) for name, value in values.items()}
        except Exception as error:
            raise ConfigError(
                f"The metric {spec.target} failed on a path of shape {paths.shape}: {error!r}. "
                "It must take one path, [layers, width], and return a number or a dict of numbers."
            ) from error
        if returned is None or not arrays or any(array.shape != shape for array in arrays.values()):
            raise ConfigError(
                f"The metric {spec.target} must return one number, or a dict of numbers, for one path. "
                f"It returned {returned!r:.80}."
            )
        return arrays

    def one_by_one(paths: Array) -> dict[str, Array]:
        results = [call(path, ()) for path in paths]
        if any(result.keys() != results[0].keys() for result in results):
            raise ConfigError(f"The metric {spec.target} must return the same keys for every path.")
        return {name: np.array([result[name] for result in results]) for name in results[0]}

    def all_at_once(paths: Array) -> dict[str, Array]:
        return call(paths, paths.shape[:1])

    trial = _trial_paths(model)
    expected = one_by_one(trial)
    compact = trial @ np.linalg.qr(trial.swapaxes(1, 2)).Q
    needs_states = not _reproduces(one_by_one, compact, expected)
    return all_at_once if _reproduces(all_at_once, trial, expected) else one_by_one, needs_states


def _trial_paths(model: ModelIdentity) -> Array:
    """Random walks at many scales, so that a threshold on a coordinate shows too."""
    scales = np.logspace(-2, 3, 11)[:, None, None]
    steps = np.random.default_rng(0).standard_t(3, size=(len(scales), model.layers + 1, model.width))
    return scales * steps.cumsum(axis=1)


def _reproduces(function: PathFunction, paths: Array, expected: dict[str, Array]) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            found = function(paths)
    except ConfigError:
        return False
    return found.keys() == expected.keys() and all(
        np.allclose(found[name], values, rtol=1e-6, atol=1e-9, equal_nan=True)
        for name, values in expected.items()
    )
