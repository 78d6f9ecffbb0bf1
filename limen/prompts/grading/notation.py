"""One spelling for the signs and separators that numbers are written with."""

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


def _digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))
