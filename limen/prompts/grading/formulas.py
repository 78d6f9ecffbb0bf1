"""Compare formulas by their value, with the math-verify library."""

import signal
import threading
import zlib
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import regex

from limen.errors import ConfigError
from limen.prompts.grading.numbers import UNSPACED, join_typeset_thousands, plain_notation

_SECONDS = 5
_DECIMALS = 6  # to which the library rounds
_CLOSED_BOX = regex.compile(r"\\boxed ?(\{(?:[^{}]++|(?1))*+\})")
_DELIMITED = regex.compile(r"\\boxed|\\fbox|\\\(|\\\[|(?<!\\)\$[^$]+\$(?!\d)")
_PROSE = regex.compile(
    r"(?<!\S)(?!(?:sin|cos|tan|log|exp|sqrt|and)\b)"
    r"(?:\p{L}{3,}|(?i:is|be|to|of|so|at|by|in|as|on|if|it|we|he))[:,.!]?(?!\S)"
    rf"|[{UNSPACED}，。：]+"
)
_RESULT = regex.compile(r"(?!.*(?:[,;] | or | and )).*[^<>!]= ?\$?(?P<number>-?\d[\d,.]*)(?:/\p{L}{3,})?")
# What people type, and the library reads only as LaTeX.
_AS_LATEX = [
    (r"[−–]", "-"),
    (r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?(-?)0*(\d+)\b", r"\1 \\times 10^{\2\3}"),
    (r"[⁻⁰¹²³⁴-⁹]+", lambda match: f"^{{{plain_notation(match[0])}}}"),
    (r"[¼-¾⅐-⅞]", lambda match: "\\frac{" + plain_notation(match[0]).replace("/", "}{") + "}"),
    (r"√(?:\(([^()]+)\)|(\d+|\p{L}))", r"\\sqrt{\1\2}"),
    (r"°[CF]?", r"^\\circ"),
    (r"(?<!\\)%", r"\\%"),
    (r"(?<=\d) ((?:[ckm]?m|ft)(?:/[hs])?)(?=(?:\^\{?[23]\}?)?\.?$)", r" \\text{\1}"),
]


def require_library() -> None:
    if find_spec("math_verify") is None:
        raise ConfigError(
            "The math grader needs LIMEN's `math` extra. Run `pip install 'math-verify[antlr4-9-3]'`."
        )


def is_equivalent(response: str, answer: str) -> bool:
    from math_verify import verify

    response = response if "=" in answer else _result(response)
    return bool(verify(_parsed(answer, True), _parsed(response, False), timeout_seconds=_time_limit()))


def has_closed_box(response: str) -> bool:
    return _CLOSED_BOX.match(response, max(response.rfind("\\boxed"), 0)) is not None


def value_name(text: str, is_whole: bool = False) -> str:
    """One name for the formulas that have one value. Empty where `text` gives none."""
    from math_verify.errors import TimeoutException
    from math_verify.utils import timeout

    parsed = _parsed(text if is_whole else _result(text), is_whole)
    try:
        return timeout(_time_limit())(_name)(parsed[0]) if parsed else ""
    except (TimeoutException, ArithmeticError, TypeError, ValueError, RecursionError):
        return str(parsed[-1])  # as it was written


def _name(formula: Any) -> str:
    """Its value, at arbitrary values of any variables. Comparing each pair would take too long."""
    import sympy

    if isinstance(formula, sympy.Eq) and formula.lhs.is_Symbol and not formula.rhs.free_symbols:
        return _name(formula.rhs)  # x = 4 is 4
    if isinstance(formula, sympy.MatrixBase):
        return f"matrix{formula.shape}({', '.join(map(_name, formula))})"
    if isinstance(formula, sympy.Expr):
        point = {each: 1 + zlib.crc32(str(each).lower().encode()) / 2**32 for each in formula.free_symbols}
        value = complex(formula.subs(point).doit().evalf())
        parts = (f"{round(part, _DECIMALS) + 0.0:.15g}" for part in (value.real, value.imag))
        return "formula " * bool(point) + " + i ".join(parts).removesuffix(" + i 0")
    if isinstance(formula, sympy.core.relational.Relational):
        formula = formula.canonical
    if not getattr(formula, "args", None):
        return str(formula)
    names = list(map(_name, formula.args))
    is_ordered = not isinstance(formula, sympy.FiniteSet | sympy.Union | sympy.And | sympy.Or)
    return f"{type(formula).__name__}({', '.join(names if is_ordered else sorted(names))})"


def _result(response: str) -> str:
    """The library reads "15 * 495 = $7,425" as a list, so a sum is cut to the number that it ends in."""
    result = None if _DELIMITED.search(response) else _RESULT.fullmatch(_last_formula(response))
    return result["number"] if result else response


@lru_cache(maxsize=1024)
def _parsed(text: str, is_whole: bool) -> list[Any]:
    """Outside LaTeX's delimiters the library looks only for numbers, and would read y < 6 as 6."""
    from math_verify import parse

    text = join_typeset_thousands(text.strip())
    for pattern, replacement in _AS_LATEX:
        text = regex.sub(pattern, replacement, text)
    if not _DELIMITED.search(text):
        formula = text if is_whole else _last_formula(text)
        formula = formula.strip("*. " if text.count("**") > 1 else " ")
        text = f"\\boxed{{{formula}}}" if regex.search(r"\w", formula) else text
    return list(parse(text, parsing_timeout=_time_limit()))


def _last_formula(text: str) -> str:
    """What follows the last word of prose; failing that, the last stretch between words that has a digit."""
    pieces = [piece.strip().rstrip(".,") for line in text.split("\n") for piece in _PROSE.split(line)]
    if regex.search(r"\w", pieces[-1]):
        return str(pieces[-1])
    return next((piece for piece in reversed(pieces) if regex.search(r"\d", piece)), text)


def _time_limit() -> int | None:
    """The library's timer is a signal, which only the main thread can have."""
    is_main = threading.current_thread() is threading.main_thread()
    return _SECONDS if is_main and hasattr(signal, "SIGALRM") else None
