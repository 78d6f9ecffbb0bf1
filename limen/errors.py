"""Errors that a user can fix, and checks of arguments that raise them. Each names the cause and the fix."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral

from limen._util.terminal import printable


class _Printable(Exception):
    """Messages quote names and cells, and end up in a terminal."""

    def __str__(self) -> str:
        return printable(super().__str__())


class LimenError(_Printable):
    """The base of every error that a user can fix. Its message names the cause and the fix.

    Examples
    --------
    >>> import limen
    >>> try:
    ...     limen.evaluation.Options(alpha=5)
    ... except limen.LimenError as error:
    ...     print(error)
    alpha must be a number above 0 and below 1, not 5.
    """


class ConfigError(LimenError, ValueError):
    """A study file, override or argument is wrong."""


class DataError(LimenError, ValueError):
    """A file or table cannot be read or analysed as asked."""


class ModelError(LimenError):
    """A model is missing, gated or unsupported, or cannot take an input."""


class StorageError(LimenError):
    """A cache, lock, ledger or result cannot be read or written."""


class DeviationError(LimenError):
    """A registered study no longer matches its lock."""


class LimenWarning(_Printable, UserWarning):
    """Something was repaired or left out, and the work went on."""


def suggest(given: object, known: Iterable[object]) -> str:
    """A sentence that offers the closest known name, or lists the choices."""
    names = [str(name) for name in known]
    close = get_close_matches(str(given), names, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."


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
