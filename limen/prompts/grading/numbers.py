"""The numbers that a response gives. A fraction or a power is one number, and no part of it is another."""

import math

import regex

from limen.prompts.grading.notation import LETTER_OR_DIGIT, plain_notation

_DECIMAL = rf"(?:\d+(?:\.\d+)?|(?<!{LETTER_OR_DIGIT}|\.)\.\d+)"
_SIGNED = rf"[-+]?{_DECIMAL}"
_GROUP = r"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"  # balanced braces, three deep
_POWER = r"(?:\ ?\^\ ?|(?<=\d)\*\*(?=-?\d++(?!\*)))"
_RAISED_OR_LOWERED = regex.compile(r"(?<=\p{L})[⁻⁰¹²³⁴-⁹]+|[₀-₉]+")  # m², CO₂
_NUMBER = regex.compile(
    rf"""
    # Not numbers: a unit's or a variable's exponent, and a subscript.
    (?P<ignored>(?:\^|(?<=[^\W_])_|(?<=\p{{L}})\*\*(?=\d\b(?![*.,]\d|\*)))(?:{_GROUP}|\({_SIGNED}\)|{_SIGNED})
      | (?<=(?<!\p{{L}})(?:[ckm]?m|ft|in))[23]\b)
    # A hyphen after a word or a digit is no minus sign: 3-4, B-52.
    | (?P<minus>(?<!{LETTER_OR_DIGIT}|[)}}])-[\p{{Sc}}*]*+)?
      (?:
        (?:(?P<whole>\d+)\ ?)?\\[dtc]?frac\ ?
        (?:\{{\ ?(?P<above>{_SIGNED})\ ?\}}|(?P<above>\d))\ ?
        (?:\{{\ ?(?P<below>{_SIGNED})\ ?\}}|(?P<below>\d))
      | (?P<formula>
          (?:{_DECIMAL}\ ?)?(?:\\(?:[dtc]?frac|sqrt|binom)(?:\[\d+\])?(?:\ ?{_GROUP}|\ ?\d+)+|√\(?{_DECIMAL})
          | {_DECIMAL}\ ?(?:\\pi\b|π)
          | (?<=(?:\b\p{{L}}|\d\p{{L}}|\\pi|[)}}])/){_DECIMAL}
        )
      | (?:(?P<whole>\d+)\ (?=\d+/))?(?<!\d/)(?P<above>{_DECIMAL})
        (?:/|\ /\ |\ ?\\over\ ?)(?P<below>{_SIGNED})(?![\d/])
      | (?P<plain>\d+):00(?![\d:])
      | (?P<formula>\d+(?::\d+)+)
      | (?:(?P<factor>{_DECIMAL})\ ?(?:[×x*·⋅]|\\times|\\cdot)\ ?(?=10{_POWER}))?
        (?P<base>{_DECIMAL}){_POWER}(?:[{{(](?P<power>{_SIGNED})[}})]|(?P<power>{_SIGNED}))
      | (?P<plain>{_DECIMAL}(?:[eE][-+]?\d+)?)
      )
    """,
    regex.VERBOSE | regex.V1,
)


def numbers_in(text: str) -> list[float]:
    """In order. A root, a time of day or a fraction of symbols counts as NaN, which equals no answer."""
    matches = _NUMBER.finditer(plain_notation(_RAISED_OR_LOWERED.sub(" ", text)))
    return [-_value(match) if match["minus"] else _value(match) for match in matches if not match["ignored"]]


def _value(match: regex.Match[str]) -> float:
    try:
        if match["below"]:
            return float(match["whole"] or 0) + float(match["above"]) / float(match["below"])
        if match["base"]:
            return float(match["factor"] or 1) * float(match["base"]) ** float(match["power"])
    except ArithmeticError:
        return math.nan
    return float(match["plain"] or "nan")
