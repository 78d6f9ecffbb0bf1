"""Checks of arguments, worded alike in every package."""

from collections.abc import Sequence
from numbers import Integral

from limen.errors import ConfigError, suggest


def require_whole(name: str, value: object, least: int | None = None, most: int | None = None) -> int:
    """`value` as an int, if it is a whole number from `least` to `most`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or (least is not None and int(value) < least)
    ):
        bound = "" if least is None else f" of at least {least}"
        raise ConfigError(f"{name} must be a whole number{bound}, not {value!r}.")
    if most is not None and int(value) > most:
        raise ConfigError(f"{name} is {int(value):,}, and the limit is {most:,}. Lower it.")
    return int(value)


def require_one_of(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ConfigError(f"Unknown {name} {value!r}. {suggest(value, choices)}")
