"""Checks of arguments, worded alike in every package."""

from numbers import Integral

from limen.errors import ConfigError


def require_whole(name: str, value: object, least: int | None = None) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or (least is not None and int(value) < least)
    ):
        bound = "" if least is None else f" of at least {least}"
        raise ConfigError(f"{name} must be a whole number{bound}, not {value!r}.")
    return int(value)
