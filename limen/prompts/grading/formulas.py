"""Compare formulas by their value, with the math-verify library."""

import re
import signal
import threading
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from limen.errors import ConfigError

_SECONDS = 5
_DELIMITED = re.compile(r"\\boxed|\\fbox|\\\(|\\\[|(?<!\\)\$[^$]+\$(?!\d)")
_PROSE = re.compile(
    r"(?:^|(?<=\s))(?!(?:sin|cos|tan|log|exp|sqrt|and)\b)(?:[^\W\d_]{3,}|is|be|to|of|so|at|by)[:,]?(?=\s|$)"
)
_SCIENTIFIC = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?(-?)0*(\d+)\b")


def require_library() -> None:
    if find_spec("math_verify") is None:
        raise ConfigError(
            "The math grader needs LIMEN's `math` extra. Run `pip install 'math-verify[antlr4-9-3]'`."
        )


def is_equivalent(response: str, answer: str) -> bool:
    from math_verify import verify

    return bool(verify(_parsed(answer, True), _parsed(response, False), timeout_seconds=_time_limit()))


@lru_cache(maxsize=1024)
def _parsed(text: str, is_whole: bool) -> list[Any]:
    """Outside LaTeX's delimiters the library looks only for numbers, and would read y < 6 as 6."""
    from math_verify import parse

    text = text.replace("−", "-").replace("–", "-").strip()
    if not _DELIMITED.search(text):
        ending = text if is_whole else _PROSE.split(text.rstrip(".").rpartition("\n")[2])[-1]
        ending = ending.strip("*. " if text.count("**") > 1 else " ")
        text = f"\\boxed{{{ending}}}" if re.search(r"\w", ending) else text
    text = _SCIENTIFIC.sub(r"\1 \\times 10^{\2\3}", text) if _DELIMITED.search(text) else text
    return list(parse(text, parsing_timeout=_time_limit()))


def _time_limit() -> int | None:
    """The library's timer is a signal, which only the main thread can have."""
    is_main = threading.current_thread() is threading.main_thread()
    return _SECONDS if is_main and hasattr(signal, "SIGALRM") else None
