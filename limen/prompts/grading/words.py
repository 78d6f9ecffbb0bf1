"""A text as words and operators, without its case, accents and punctuation."""

import unicodedata
from decimal import Decimal
from functools import lru_cache

import regex

from limen.prompts.grading.notation import LETTER_OR_DIGIT, UNSPACED, plain_notation

Words = tuple[str, ...]

_IN_WORD = LETTER_OR_DIGIT
_OPERAND_END = r"(?:\d|\b\p{L}|\d\p{L}|[)}⟯])"
_OPERAND_START = r"(?:\.?\d|(?:\p{L}|sin|cos|tan|ln|log|exp|sqrt|pi|inf|infinity)\b|[(⟮\\√∞])"
_SUM = r"[^()]{1,80}[-+][^()]{1,80}"
_TIMES_BEFORE, _TIMES_AFTER = rf"[×÷/^] ?|{_OPERAND_END} ?[-*] ?", r" ?(?:[×÷/^]|\*+ ?[\w(])"
_BOUNDS = r"[^\[\](),]{1,20},[^\[\](),]{1,20}"
_HAN_DIGIT = "[〇零一二三四五六七八九]"
_SYNONYMS = {"<=": "≤", "⩽": "≤", ">=": "≥", "⩾": "≥", "!=": "≠", "->": "→", "=>": "⇒", "⋅": "×", "♯": "#"}
_COMMANDS = {"lt": "<", "gt": ">", "le": "≤", "ge": "≥", "ne": "≠", "leq": "≤", "geq": "≥", "neq": "≠"}
_COMMANDS |= {"times": "×", "cdot": "×", "div": "÷", "pm": "±"}
_REWRITES = [
    ("|".join(_SYNONYMS), lambda match: _SYNONYMS[match[0]]),
    (rf"\\({'|'.join(_COMMANDS)})(?![a-z])", lambda match: _COMMANDS[match[1]]),
    (r"[\u0300-\u0337\u0339-\u036f\ufe0f]", ""),  # accents; U+0338 is the stroke of ≠
    (r"(?<=\b\p{L})['’′](?=\()", "prime"),
    (r"(?<=\p{Katakana}|ー)=(?=\p{Katakana})", " "),  # joins the parts of a name
    (rf"(?<={_IN_WORD})['’](?={_IN_WORD})|(?<=\b[a-z])\.(?=[a-z]\b)", ""),
    (rf"(?<!{_IN_WORD})_++|_++(?!{_IN_WORD})", " "),  # Markdown's emphasis
    (r"</?(\p{L}[\w ]*|-?[\d.]+)>", r" \1 "),  # a tag, or an answer in angle brackets
    # Brackets that change the meaning, as in (2 + 3) × 4 and [0, 1), become ⟮ and ⟯, which are kept.
    (rf"(?<={_TIMES_BEFORE})\(({_SUM})\)|\(({_SUM})\)(?={_TIMES_AFTER})", r"⟮\1\2⟯"),
    (rf"\[({_BOUNDS})\)", r"⟮\1"),
    (rf"\(({_BOUNDS})\]", r"\1⟯"),
    (rf"(?<={_OPERAND_END})\*\*(?=\d++(?!\*))", "^"),
    (rf"(?<={_OPERAND_END})(?:[*·]| [*·] )(?=-?{_OPERAND_START})|(?<=\w) \* (?=\w)", "×"),
    (rf"(?<={_OPERAND_END})(?:%| % )(?={_OPERAND_START})", " mod "),
    (rf"(?<={_OPERAND_END}) ?\|+ ?(?={_OPERAND_START})", "∣"),
    (r"(?<=\d) x (?=\d)", "×"),
    (r"(?<=\d) ?[/÷] ?(?=\d)", "/"),
    (rf"(?<={_OPERAND_END}) ?/ ?(?=-?{_OPERAND_START})(?!(?<=\d/)\d)", "÷"),
    (r"(?<=\w)\+(?=[(⟮\\√]| \d)", " + "),  # an operator, and no charge or part of C++
    (rf"(?<!{_IN_WORD}|\.)\.(?=\d)", "0."),
    (r"(?<![\d.])(\d+)\.00?(?!\.?\d)", r"\1"),  # pandas writes 1969 as 1969.0
    (r"(?<![\w.])\d(?:\.\d+)?e[+-]\d\d?\b", lambda match: f"{Decimal(match[0]):f}"),  # R writes 1e+05
    (rf"(?<!{_IN_WORD}|[)}}⟯-])-\p{{Sc}}?(?={_OPERAND_START})", "−"),
    (rf"(?<=\b(?!no|is|ok)\p{{L}}{{1,2}}|\p{{L}}\d+|\^\d?)-(?!{_IN_WORD}|[-(⟮\\])", "−"),  # AB-, NO3-
]
_COMPILED = [(regex.compile(pattern, regex.V1), replacement) for pattern, replacement in _REWRITES]
_WORD = regex.compile(
    rf"""
      −?{_IN_WORD}(?:{_IN_WORD}|_|(?<=\d)[./](?=\d))*+(?:[+\#−♭]+(?!{_IN_WORD}))?
    | {_HAN_DIGIT}{{3,}} | (?:{_HAN_DIGIT}?[十百千万億亿]+零?)+{_HAN_DIGIT}?
    | [\p{{Katakana}}ー]+ | [{UNSPACED}]\p{{M}}*
    | [[\p{{Sm}}^⟮⟯]--[|~]]
    """,
    regex.VERBOSE | regex.V1,
)
_SYMBOL = regex.compile(r"[[\p{Sm}^]--[∞∅]]", regex.V1)
_LEADING_SIGNS = ("−", "<", ">", "≤", "≥", "≠", "±", "∓", "√", "∛", "¬")


@lru_cache(maxsize=4096)
def normalise(text: str) -> Words:
    """Words and operators. -5, .4, C++ and AB- keep their signs. Unspaced scripts go by character."""
    words = words_and_symbols(text)
    return _without_decoration(words) or words or tuple(_rewritten(text).split())


def words_and_symbols(text: str) -> Words:
    return tuple(_WORD.findall(_rewritten(text)))


def is_symbol(word: str) -> bool:
    return _SYMBOL.fullmatch(word) is not None


def _rewritten(text: str) -> str:
    text = unicodedata.normalize("NFD", plain_notation(text).casefold())
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    return unicodedata.normalize("NFC", text)


def _without_decoration(words: Words) -> Words:
    """A symbol with nothing on one side, as in "= 4" or "> Paris", unless it qualifies a value."""
    places = [place for place, word in enumerate(words) if not is_symbol(word)]
    if not places:
        return ()
    first = places[0]
    is_value = len(words[first]) == 1 or not words[first][0].isalpha()
    while first and words[first - 1] in _LEADING_SIGNS and (is_value or words[first - 1] not in "<>"):
        first -= 1
    return words[first : places[-1] + 1]
