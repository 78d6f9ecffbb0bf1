"""Compare a response with an answer word by word, whatever their case, accents and punctuation."""

import unicodedata
from decimal import Decimal
from functools import lru_cache

import regex

from limen.prompts.grading.notation import LETTER_OR_DIGIT, UNSPACED, join_spaced_thousands, plain_notation

Words = tuple[str, ...]

_C = LETTER_OR_DIGIT
_OPERAND_END = r"(?:\d|\b\p{L}|\d\p{L}|[)}])"
_OPERAND_START = r"(?:\.?\d|\p{L}\b|[(\\√∞])"
_SYNONYMS = {"<=": "≤", "⩽": "≤", ">=": "≥", "⩾": "≥", "!=": "≠", "->": "→", "=>": "⇒", "⋅": "×", "♯": "#"}
_REWRITES = [
    ("|".join(_SYNONYMS), lambda match: _SYNONYMS[match[0]]),
    (r"[\u0300-\u0337\u0339-\u036f\ufe0f]", ""),  # accents; U+0338 is the stroke of ≠
    (rf"(?<={_C})['’](?={_C})|(?<=\b[a-z])\.(?=[a-z]\b)", ""),
    (rf"(?<!{_C})_++|_++(?!{_C})", " "),  # Markdown's emphasis
    (r"</?(\p{L}[\w ]*|-?[\d.]+)>", r" \1 "),  # a tag, or an answer in angle brackets
    (rf"(?<={_OPERAND_END})(?:[*·]| [*·] )(?=-?{_OPERAND_START})", "×"),
    (rf"(?<={_OPERAND_END})(?:%| % )(?={_OPERAND_START})", " mod "),
    (rf"(?<={_OPERAND_END}) ?\|+ ?(?={_OPERAND_START})", "∣"),
    (r"(?<=\d) x (?=\d)", "×"),
    (r"(?<=\d) ?[/÷] ?(?=\d)", "/"),
    (rf"(?<={_OPERAND_END}) ?/ ?(?=-?{_OPERAND_START})(?!(?<=\d/)\d)", "÷"),
    (r"(?<=\w)\+(?=[(\\√]| \d)", " + "),  # an operator, and no charge or part of C++
    (rf"(?<!{_C}|\.)\.(?=\d)", "0."),
    (r"(?<![\d.])(\d+)\.00?(?!\.?\d)", r"\1"),  # pandas writes 1969 as 1969.0
    (r"(?<![\w.])\d(?:\.\d+)?e[+-]\d\d?\b", lambda match: f"{Decimal(match[0]):f}"),  # R writes 1e+05
    (rf"(?<!{_C}|[)}}-])-\p{{Sc}}?(?={_OPERAND_START})", "−"),
    (rf"(?<=\b(?!no|is|ok)\p{{L}}{{1,2}}|\p{{L}}\d+|\^\d?)-(?!{_C}|[-(\\])", "−"),  # AB-, NO3-
]
_COMPILED = [(regex.compile(pattern, regex.V1), replacement) for pattern, replacement in _REWRITES]
_WORD = regex.compile(
    rf"""
      −?{_C}(?:{_C}|_|(?<=\d)[./](?=\d))*+(?:[+\#−♭]+(?!{_C}))?
    | [〇零一二三四五六七八九十百千万億亿]+ | [\p{{Katakana}}ー]+ | [{UNSPACED}]\p{{M}}*
    | [[\p{{Sm}}^]--[|~]]
    """,
    regex.VERBOSE | regex.V1,
)
_SYMBOL = regex.compile(r"[[\p{Sm}^]--[∞∅]]", regex.V1)
_LEADING_SIGNS = ("−", "<", ">", "≤", "≥", "≠", "±", "∓", "√", "∛", "¬")
_CURRENCY = regex.compile(r"\p{Sc}(?= ?\d)|(?<=\d ?)[\p{Sc}--$]", regex.V1)

# "A" names an option, unless a noun follows. Another option's letter or a verb is no noun.
_LINKS = "and|or|is|was|because|but|since|as|seems|looks|appears|fits|has|would|should|must|can|will"
_NO_OPTION = rf"(?!(?:{_LINKS})\b|\p{{L}}\b(?![-'’]\w| (?!(?:{_LINKS})\b)\p{{L}}\p{{L}}))"
_LEADING_A = regex.compile(rf"[\W_]*(?:a (?=\p{{Lu}})|[aA][.):*_]*\s+[\"'“‘*_$]*{_NO_OPTION}[^\W_])")
_ARTICLE_A = regex.compile(
    rf"(?:\ba(?= [\"'“‘*_$]*{_NO_OPTION}{_C})|(?<=(?:^|[.!?\n])[\s\"“]*)A(?= {_NO_OPTION}\p{{Ll}}))", regex.V1
)
_LABEL_DASH = regex.compile(r"^(\W*\w{1,2})-(?= \w)")


@lru_cache(maxsize=4096)
def normalise(text: str) -> Words:
    """Words and operators. -5, .4, C++ and AB- keep their signs. Unspaced scripts go by character."""
    text = unicodedata.normalize("NFD", plain_notation(text).casefold())
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    words = _WORD.findall(unicodedata.normalize("NFC", text))
    return _without_decoration(words) or tuple(words) or tuple(text.split())


def _without_decoration(words: list[str]) -> Words:
    """A symbol with nothing on one side, as in "= 4" or "> Paris", unless it qualifies a value."""
    places = [place for place, word in enumerate(words) if not _SYMBOL.fullmatch(word)]
    if not places:
        return ()
    first = places[0]
    is_value = len(words[first]) == 1 or not words[first][0].isalpha()
    while first and words[first - 1] in _LEADING_SIGNS and (is_value or words[first - 1] != ">"):
        first -= 1
    return tuple(words[first : places[-1] + 1])


def says(response: str, answer: str, method: str) -> bool:
    """Whether the response is the answer (`exact`), begins with it (`prefix`) or holds it (`contains`)."""
    offered, asked = (set(_CURRENCY.findall(text)) for text in (response, answer))
    if offered and asked and offered.isdisjoint(asked):
        return False
    return any(_says(said, wanted, method) for said in _readings(response) for wanted in _readings(answer))


def _readings(text: str) -> set[str]:
    """72 400 may be one number or two, and "B- Paris" may begin with a label or with a blood group."""
    return {text, join_spaced_thousands(text), _LABEL_DASH.sub(r"\1", text)}


def _says(response: str, answer: str, method: str) -> bool:
    wanted = without_article(answer)
    if wanted == ("a",) and not ("a" in answer and response.lstrip().startswith("a ")):
        response = _ARTICLE_A.sub("an", response)
    said, skipped = normalise(response), _article_length(response)
    if method == "exact":
        return wanted in (said, said[skipped:])
    starts = {0, skipped} if method == "prefix" else range(len(said))
    return any(said[start : start + len(wanted)] == wanted for start in starts)


def without_article(text: str) -> Words:
    return normalise(text)[_article_length(text) :]


def _article_length(text: str) -> int:
    words = normalise(text)
    return int(len(words) > 1 and (words[0] in ("an", "the") or _LEADING_A.match(text) is not None))
