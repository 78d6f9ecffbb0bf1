"""The numbers that a response gives, in one spelling. A fraction or a power is one number."""

import math
import unicodedata

import regex

# Scripts that put no space between words, or none before a word's endings.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
LETTER_OR_DIGIT = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]"

_LATEX_SEPARATOR = r"(?:\\text)?\{\\?, ?\}|(?:\\!)?,(?:\\!|\{\})|\\[,;: !]|\\thinspace"
_SEPARATOR = rf"(?:{_LATEX_SEPARATOR}|['’٬\u00a0\u2007\u2009\u200a\u202f]) ?|,|(?<=[０-９])，"
_THOUSANDS = regex.compile(rf"(?<![\d.])\d{{1,3}}(?:(?:,\d\d)*(?:{_SEPARATOR})\d{{3}}(?!\d))+")
_REWRITES = [
    (r"(?<=\d)\{[,.]\}(?=\d)|٫", "."),
    (r"(?<=\d)(?=[¼-¾⅐-⅞])", " "),  # 1½ is not 11/2
    (r"(?<=[\d)])(?=[⁰¹²³⁴-⁹⁻])", "^"),  # 10² is not 102
    (r"(?<=\d\s)–(?=\d)|(?<=\p{L})--(?=\d)", "- "),  # a dash, with a space missing
    (r"−(?<=(?:^\s*|\p{L}\p{L} )−)\s+|(?<=[{($=] ?)[-−] +", "-"),  # a sign, set apart from its number
    (rf"(?<=^|\D\s|[{{(={UNSPACED}])—(?=\d)", "-"),
    (r"[−–‒‐‑﹣－⁻₋➖]|(?:\\text)?\{-\}", "-"),
    (r"-(?:\\[,;!])+", "-"),
    (rf"(?<=\d)([%°{UNSPACED}]{{1,2}})-(?=[\d.]+\1)", r"\1 - "),  # a range, with its unit twice: 3%-5%
    (r"\\text\{\\(\$)\}|\\([$%])", r"\1\2"),
]
_COMPILED = [(regex.compile(pattern), replacement) for pattern, replacement in _REWRITES]
_SPACED_THOUSANDS = regex.compile(r"(?<![\d.])\d{1,3}(?: \d{3})+(?!\d)")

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


def plain_notation(text: str) -> str:
    """With thousands joined, every minus as a hyphen, and full-width and raised characters as plain ones."""
    text = _THOUSANDS.sub(lambda match: _digits(match[0]), text)
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    text = _SPACED_THOUSANDS.sub(lambda m: _digits(m[0]) if " 0" in m[0] else m[0], text)
    return unicodedata.normalize("NFKC", text).replace("⁄", "/").replace("∕", "/")


def join_typeset_thousands(text: str) -> str:
    """All but those with a bare comma, which in a formula may part two numbers, as in (10,250)."""
    return _THOUSANDS.sub(lambda m: m[0] if regex.fullmatch(r"[\d,]+", m[0]) else _digits(m[0]), text)


def join_spaced_thousands(text: str) -> str:
    """72 400 may be one number or two, so `plain_notation` leaves it. No number is written 000."""
    return _SPACED_THOUSANDS.sub(lambda match: _digits(match[0]), text)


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


def _digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))
