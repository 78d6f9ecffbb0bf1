"""Numbers as a reader wants them."""

from collections.abc import Sequence

MISSING = "–"


def number(value: float | None, spec: str = ".3f") -> str:
    return MISSING if value is None else format(value, spec)


def gain(value: float | None, interval: Sequence[float | None] | None = None) -> str:
    # A continuous outcome's squared error can be on any scale.
    largest = max((abs(each) for each in (value, *(interval or ())) if each is not None), default=0)
    spec = "+.4f" if largest == 0 or 1e-4 <= largest < 1e3 else "+.2e"
    bounds = f" [{number(interval[0], spec)}, {number(interval[1], spec)}]" if interval else ""
    return number(value, spec) + bounds


def share(value: float | None, interval: Sequence[float | None]) -> str:
    return f"{number(value, '.2%')} [{number(interval[0], '.2%')}, {number(interval[1], '.2%')}]"


def p_value(value: float | None) -> str:
    return number(value, ".2g" if value is not None and value < 0.1 else ".2f")


def listing(names: Sequence[object]) -> str:
    words = [str(name) for name in names]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
