"""Numbers as a reader wants them, never with an exponent."""

import math
from collections.abc import Callable, Iterable, Sequence

MISSING = "–"
Interval = Sequence[float | None]
_LOWEST_P = 0.001


def number(value: float | None, spec: str = ".3f") -> str:
    return MISSING if value is None else format(value, spec)


def decimals(scale: float | None) -> int:
    """Enough for four digits of `scale`, since a continuous outcome's errors can be of any size."""
    return max(0, 3 - math.floor(math.log10(abs(scale)))) if scale else 4


def gain(value: float | None, interval: Interval = (), places: int | None = None) -> str:
    """A difference in a score's own units."""
    if places is None:
        places = max(4, decimals(max((abs(each) for each in (value, *interval) if each), default=0)) - 2)
    return _bracketed(lambda each: number(each, f"+z.{places}f"), value, interval)


def percent(value: float | None, interval: Interval = ()) -> str:
    return _bracketed(lambda each: number(each, "z.1%" if abs(each or 0) >= 0.1 else "z.2%"), value, interval)


def short_percent(share: float) -> str:
    """For a share that the user set: 1%, not 1.00%."""
    return f"{100 * share:g}%"


def _bracketed(show: Callable[[float | None], str], value: float | None, interval: Interval) -> str:
    return show(value) + (f" [{show(interval[0])}, {show(interval[1])}]" if interval else "")


def p_value(value: float | None) -> str:
    if value is not None and value < _LOWEST_P:
        return f"< {_LOWEST_P}"
    return number(value, ".3f" if value is not None and value < 0.1 else ".2f")


def p_statement(value: float) -> str:
    return f"p {p_value(value)}" if value < _LOWEST_P else f"p = {p_value(value)}"


def extent(values: Iterable[float | None], show: Callable[[float], str]) -> str:
    """The one value, or the lowest and the highest."""
    known = sorted(value for value in values if value is not None)
    return (" to " if known and known[0] < 0 else "–").join(
        dict.fromkeys(map(show, known[:1] + known[-1:]))
    ) or MISSING


def listing(names: Sequence[object], most: int | None = None) -> str:
    words = [str(name) for name in names]
    if most and len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
