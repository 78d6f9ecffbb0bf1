"""Command-line overrides: parsed and swept by Hydra's grammar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep
from hydra.errors import HydraException

from limen.errors import ConfigError
from limen.study.config.hydra_app import sweep_points
from limen.study.config.schema import GRID_KEYS, LOCATION_KEYS, MAX_SWEEP, RUNTIME_KEYS

MULTIRUN_FLAGS = ("-m", "--multirun")


@dataclass(frozen=True)
class Overrides:
    verbatim: dict[str, str | None]  # paths and prose, in which commas and `${` are no syntax
    hydra: list[str]
    points: list[list[str]]  # one list of overrides per point of the sweep
    swept: list[str]  # keys that take several values


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def value_of(override: str) -> Any:
    return OverridesParser.create().parse_override(override).value()


def parse_overrides(texts: Sequence[str]) -> Overrides:
    verbatim: dict[str, str | None] = {}
    hydra, parsed = [], []
    for text in texts:
        key, value = key_of(text), text.partition("=")[2]
        if text in MULTIRUN_FLAGS:
            continue
        if "=" not in text and not text.startswith("~"):
            raise ConfigError(f"{text!r} is not an override. Write key=value, such as evaluation.alpha=0.01.")
        if key in (*LOCATION_KEYS, "name", "question"):
            quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
            verbatim[key] = value[1:-1] if quoted else None if value in ("null", "") else value
        elif key.startswith(("hydra/", "hydra.")):
            hydra.append(text)
        else:
            parsed.append(_parse(text))
    swept = [each.key_or_group for each in parsed if each.is_sweep_override()]
    if fixed := [key for key in swept if key.partition(".")[0] in (*RUNTIME_KEYS, "confirmation")]:
        raise ConfigError(f"{fixed[0]} holds for a whole run and cannot be swept. Give it one value.")
    if (
        math.prod(_count_values(each) for each in {each.key_or_group: each for each in parsed}.values())
        > MAX_SWEEP
    ):
        raise ConfigError(
            f"The sweep over {', '.join(swept)} has more than {MAX_SWEEP:,} combinations. Sweep fewer values."
        )
    deletions = [str(each.input_line) for each in parsed if each.is_delete()]
    try:
        points = sweep_points([each for each in parsed if not each.is_delete()])
    except HydraException as error:
        raise ConfigError(f"{error}. List the values, or use range().") from error
    return Overrides(verbatim, hydra, [[*point, *deletions] for point in points], swept)


def _count_values(override: Any) -> float:
    """Without listing them."""
    if not override.is_range_sweep():
        return len(override.value().list) if isinstance(override.value(), ChoiceSweep) else 1
    sweep = override.value()
    steps = (sweep.stop - sweep.start) / sweep.step if sweep.step else 0
    if not steps > 0:
        raise ConfigError(f"{override.input_line} has no values. Check its start, stop and step.")
    return math.ceil(min(steps, MAX_SWEEP + 1))


def _parse(text: str) -> Any:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException as error:
        raise ConfigError(
            f"Hydra cannot parse the override {text!r}: {str(error).splitlines()[0]}. "
            f"""Quote a value with spaces, commas or brackets: "{key_of(text)}='…'"."""
        ) from error


def variant_label(point: Sequence[str], swept: Sequence[str]) -> str:
    """The swept choices that make a separate analysis. Models, families and seeds make none."""
    apart = set(swept) - {*GRID_KEYS, *GRID_KEYS.values()}
    return " ".join(sorted(text.lstrip("+") for text in point if key_of(text) in apart))
