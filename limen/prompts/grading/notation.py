"""One spelling for the signs and separators that numbers are written with."""

import unicodedata

import regex

# Scripts that put no space between words, or none before a word's endings.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
LETTER_OR_DIGIT = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]"

_SEPARATOR = r"(?:\{,\}|,\\!|\\[,;: !]|\\thinspace|['’٬\u00a0\u2007\u2009\u200a\u202f]) ?|,"
_REWRITES = [
    (rf"(?<![\d.])\d{{1,3}}(?:(?:,\d\d)*(?:{_SEPARATOR})\d{{3}}(?!\d))+", lambda m: _digits(m[0])),
    (r"(?<=\d)\{[,.]\}(?=\d)|٫", "."),
    (r"(?<=\d)(?=[¼-¾⅐-⅞])", " "),  # 1½ is not 11/2
    (r"(?<=[\d)])(?=[⁰¹²³⁴-⁹⁻])", "^"),  # 10² is not 102
    (r"(?<=\d\s)–(?=\d)", "- "),  # a range, with a space missing
    (r"(?<=^\s*|\p{L}\p{L} )− +|(?<=[{($=] ?)[-−](?: |\\[,;!])+", "-"),  # a sign, set apart from its number
    (r"(?<=^|\D\s)—(?=\d)", "-"),
    (r"[−–‒‐‑﹣－⁻₋]", "-"),
    (r"\\text\{\\(\$)\}|\\([$%])", r"\1\2"),
]
_COMPILED = [(regex.compile(pattern), replacement) for pattern, replacement in _REWRITES]
_SPACED_THOUSANDS = regex.compile(r"(?<![\d.])\d{1,3}(?: \d{3})+(?!\d)")


def plain_notation(text: str) -> str:
    """With thousands joined, every minus as a hyphen, and full-width and raised characters as plain ones."""
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    text = _SPACED_THOUSANDS.sub(lambda m: _digits(m[0]) if " 0" in m[0] else m[0], text)
    return unicodedata.normalize("NFKC", text).replace("⁄", "/").replace("∕", "/")


def join_spaced_thousands(text: str) -> str:
    """72 400 may be one number or two, so `plain_notation` leaves it. No number is written 000."""
    return _SPACED_THOUSANDS.sub(lambda match: _digits(match[0]), text)


def _digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))
