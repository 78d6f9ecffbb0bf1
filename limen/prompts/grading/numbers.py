"""The numbers that a response gives. A fraction or a power is one number, and no part of it is another."""

import math

import regex

from limen.prompts.grading.notation import LETTER_OR_DIGIT, plain_notation

_DECIMAL = rf"(?:\d+(?:\.\d+)?|(?<!{LETTER_OR_DIGIT}|\.)\.\d+)"
_SIGNED = rf"[-+]?{_DECIMAL}"
_GROUP = r"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"  # balanced braces, three deep
_POWER = r"(?:\ ?\^\ ?|(?<=\d)\*\*(?=-?\d++(?!\*)))"
_FRACTION = r"\\(?:[dtcs]|nice)?frac"
_STYLE = r"\\(?:math|text)[a-z]{0,2}\{"
_RAISED_OR_LOWERED = regex.compile(r"(?<=\p{L})[⁻⁰¹²³⁴-⁹]+|[₀-₉]+")  # m², CO₂
_NUMBER = regex.compile(
    rf"""
    # Not numbers: a unit's or a variable's exponent, a subscript, and either typed flat, as in m2 or CO2.
    (?P<ignored>
        (?:(?<=\b\p{{L}}{{1,2}}\ ?)\^\ |\^|(?<=[^\W_])_|(?<=\b\p{{L}}{{1,2}})\*\*(?=\d\b(?![*.,]\d|\*)))
        (?:{_GROUP}|\({_SIGNED}\)|{_SIGNED})
      | (?<=(?<!\p{{L}})(?:[ckm]?m|ft|in)|\p{{L}}/s)[23]\b
      | \b(?:(?:[CHNOS]\d{{0,2}}){{2,}}|[HNO]2)\b(?![.,]\d)
    )
    # A hyphen after a word or a digit is no minus sign: 3-4, B-52.
    | (?P<minus>(?<!{LETTER_OR_DIGIT}|[)}}])-(?:\p{{Lu}}{{0,2}}\p{{Sc}}|\*|\((?=[\d./]+\))|{_STYLE})*+)?
      (?:
        (?:(?P<whole>\d+)\ ?)?{_FRACTION}\ ?
        (?:\{{\ ?(?P<above>{_SIGNED})\ ?\}}|(?P<above>\d))\ ?
        (?:\{{\ ?(?P<below>{_SIGNED})\ ?\}}|(?P<below>\d))
      | (?P<formula>
          (?:{_DECIMAL}\ ?)?(?:{_FRACTION}|\\sqrt|\\binom)(?:\[\d+\])?(?:\ ?{_GROUP}|\ ?\d+)+
          | (?:{_DECIMAL}\ ?)?(?:√|sqrt)\(?{_DECIMAL}
          | {_DECIMAL}\ ?(?:\\pi\b|π)
          | (?<=(?:\b\p{{L}}|\d\p{{L}}|\bpi|[)}}])/\(?){_DECIMAL}
        )
      | (?:(?P<whole>\d+)\ (?=\d+/))?(?<!\d/)(?P<above>{_DECIMAL})
        \ ?(?:/|\\over)\ ?(?:\((?P<below>{_SIGNED})\)|(?P<below>{_SIGNED}))(?![\d/])
      | (?P<plain>\d+):00(?![\d:])
      | (?<!{LETTER_OR_DIGIT})(?P<formula>\d+(?::\d+)+)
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
