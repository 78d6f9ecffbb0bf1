"""Load a user's own signals: one that is declared in full, or a plain function of one path."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from limen._util.plugins import load_target
from limen._util.spec import Spec
from limen.errors import ConfigError
from limen.records import Array, ModelIdentity
from limen.signals.signal import SHUFFLES, Caveat, Metric, PathFunction, Signal, Trace


class CustomMetric(Spec):
    """A user's function of one path. Keys beyond these are its arguments."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")
    name: str = Field(pattern=r"^\w+$")
    path: Literal["token", "response_mean"] = "token"
    describes: str | None = None  # by default, the first line of the function's docstring
    no_evidence_of: str = Caveat.no_evidence_of

    @model_validator(mode="before")
    @classmethod
    def _name_after_target(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("_target_"), str):
            return {"name": data["_target_"].rpartition(".")[2], **data}
        return data

    @property
    def call(self) -> dict[str, Any]:
        return {"_target_": self.target, **(self.model_extra or {})}


class DeclaredSignal(Spec):
    """A user's function that returns a `Signal`. Other keys are its arguments."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")

    def load(self, folder: Path) -> Signal:
        function = load_target(self.model_dump(by_alias=True), folder)
        try:
            signal = function()
        except Exception as error:
            raise ConfigError(f"The signal {self.target} could not be made: {error}") from error
        if not isinstance(signal, Signal):
            raise ConfigError(
                f"{self.target} must return a limen.signals.Signal. It returned {signal!r:.80}."
            )
        if "peers" in signal.needs:
            raise ConfigError(
                f"{self.target}: the need peers serves LIMEN's own signals only. For other models' "
                "outcomes, use item_difficulty."
            )
        return replace(signal, target=self.target)


def custom_signal(spec: CustomMetric, model: ModelIdentity, folder: Path, has_states: bool) -> Signal:
    """Where the study keeps full states, the function is given those."""
    function = load_target(spec.call, folder)
    one_by_one, all_at_once = _checked_calls(function, spec)
    made_up = _made_up_paths(model)
    expected = one_by_one(made_up)
    compact = made_up @ np.linalg.qr(made_up.swapaxes(1, 2)).Q
    if not has_states and not _reproduces(one_by_one, compact, expected):
        raise ConfigError(
            f"The metric {spec.name!r} depends on the coordinate basis: its value changes when a path "
            "is rotated into the cache's compact coordinates. Set features.keep_states=true to keep "
            "full states, or build the metric from distances, angles and norms alone."
        )
    measure = all_at_once if _reproduces(all_at_once, made_up, expected) else one_by_one
    describes = spec.describes or _summary_line(function) or Caveat.describes
    by_token = spec.path == "token"
    over_paths = Trace.of_token_paths if by_token else Trace.of_mean_paths
    return Signal(
        name=spec.name,
        metrics=tuple(Metric(name, describes, spec.no_evidence_of) for name in expected),
        compute=lambda trace: over_paths(trace, measure, full=has_states),
        level="token" if by_token else "response",
        needs={"states" if has_states else "paths"},
        shuffles=SHUFFLES if by_token else ("layers", "token_input"),
        target=spec.target,
    )


def _summary_line(function: Callable[..., Any]) -> str:
    written = function.func if isinstance(function, partial) else function
    return inspect.cleandoc(written.__doc__ or "").partition("\n")[0].rstrip(".")


def _checked_calls(function: Callable[..., Any], spec: CustomMetric) -> tuple[PathFunction, PathFunction]:
    """The function over many paths, called on each in turn and on all at once."""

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

    return one_by_one, all_at_once


def _made_up_paths(model: ModelIdentity) -> Array:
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
