"""Whether a response is an answer, begins with it or holds it, word for word.

Case, accents, punctuation and the articles a, an and the are ignored. The letter A is not.
"""

import unicodedata
from decimal import Decimal
from functools import lru_cache

import regex

from limen.prompts.grading.numbers import LETTER_OR_DIGIT, UNSPACED, join_spaced_thousands, plain_notation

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

_QUOTES = r"[\"'“‘*_$]*"
_AND_OR = r"(?:and|or)\b"
# A letter that stands alone, unlike the T of "T-shirt", the U of "U.S." and the B of "B vitamin".
_OTHER_OPTION = r"\p{L}\b(?![-'’.]\w|\ (?!(?:and|or|is|was|are|because|but|since|as)\b)\p{L}\p{L})"
_LEADING_A = regex.compile(
    rf"""[\W_]*(?:
        a\ (?=\p{{Lu}})
      | (?!A\ (?i:major|minor|flat|sharp|positive|negative)\W*$)
        [aA][.):*_]*\s+{_QUOTES}\(?(?!{_AND_OR}|{_OTHER_OPTION})[^\W_]
    )""",
    regex.VERBOSE,
)
# The article comes before none of these words, and before no vowel.
_NO_NOUN = r"""(?:
    was|has|seems|looks|fits|because|but|since|would|should|must|can|could|will|might|may
  | the|this|that|which|with|for|not | (?!one|once|eu)[aeio]\w*
)\b"""
_VERB = r"(?:best\ |\w+ly\ )?(?!lens|series|species|gas|bias|news|sports)\w+[^\Wsiu]s\b"  # A makes sense
_SENTENCE_START = r"(?<=(?:^|[.!?\n]|\b[B-H](?:[):]|\ [-–—]))[\s\"“*]{0,9})"
_ARTICLE_A = regex.compile(
    rf"""\ba(?=\ \p{{Lu}}|\ {_QUOTES}(?!{_NO_NOUN}|{_OTHER_OPTION})[^\W_])
      | A(?=\ (?!{_NO_NOUN}|{_VERB}|{_OTHER_OPTION})\p{{Ll}})(?<={_SENTENCE_START}A)
      | (?<=\b[Nn]/)[Aa]\b""",
    regex.VERBOSE,
)

_CURRENCY = regex.compile(r"\p{Sc}(?= ?\d)|(?<=\d ?)[\p{Sc}--$]", regex.V1)
_ANSWER_MARKS = regex.compile(r"</?answer>|<\|\w+\|>")  # that a model puts around its answer
# Each of these may mean two things, so a text is tried with and without the change.
_OTHER_READINGS = [
    # A dash, not a sign.
    (regex.compile(r"(?<=^\W{0,4}(?!AB)\w{1,2})[-–](?= \w)|(?<=\w)[-–](?= \p{Lu})|(?<=:)-(?=\p{L})"), " "),
    (regex.compile(r"(?<=\p{L})\^(?=\d)"), ""),  # x^2 is x², which is read as x2
    (_ANSWER_MARKS, " "),
]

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
_COMPILED_REWRITES = [(regex.compile(pattern, regex.V1), replacement) for pattern, replacement in _REWRITES]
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


def says(response: str, answer: str, method: str) -> bool:
    """Whether `response` gives `answer`. `method` is exact, prefix or contains."""
    offered, asked = (set(_CURRENCY.findall(text)) for text in (response, answer))
    if (offered and asked and offered.isdisjoint(asked)) or _starts_inside_korean_word(response, answer):
        return False
    return any(_says(said, wanted, method) for said in _readings(response) for wanted in _readings(answer))


def begins(response: str, answer: str) -> bool:
    """Whether more text could make `response` the answer."""
    if regex.fullmatch(r"[\s\p{P}`$<]*", response) or normalise(response) in (("a",), ("an",), ("the",)):
        return True
    # The last word may be unfinished, and so may its punctuation, as in "3." or "O'".
    said = {"".join(words) for words in (normalise(response), without_article(response))}
    wanted = {"".join(words) for words in (normalise(answer), without_article(answer))}
    return any(whole.startswith(start) for start in said for whole in wanted)


@lru_cache(maxsize=4096)
def normalise(text: str) -> Words:
    """Words and operators. -5, .4, C++ and AB- keep their signs. Unspaced scripts go by character."""
    words = _words_and_symbols(text)
    return _without_decoration(words) or words or tuple(_rewritten(text).split())


def without_article(text: str) -> Words:
    return normalise(text)[_article_length(text) :]


def without_answer_marks(text: str) -> str:
    return _ANSWER_MARKS.sub(" ", text)


def _says(response: str, answer: str, method: str) -> bool:
    wanted = without_article(answer)
    if wanted == ("a",) and not ("a" in answer and response.lstrip().startswith("a ")):
        response = _with_a_as_letter_only(response)
    said, skipped = normalise(response), _article_length(response)
    if regex.fullmatch(r"\W*[b-hB-H]\W*", answer) and regex.match(r"\W*A[.):]", response):
        skipped = 0  # "A. B cells" picks A
    if wanted and all(map(_is_symbol, wanted)) and method != "exact":
        said = _words_and_symbols(response) or said
    if method == "exact":
        return wanted in (said, said[skipped:])
    starts = {0, skipped} if method == "prefix" else range(len(said))
    return any(said[start : start + len(wanted)] == wanted for start in starts)


def _readings(text: str) -> set[str]:
    others = (pattern.sub(replacement, text) for pattern, replacement in _OTHER_READINGS)
    return {text, join_spaced_thousands(text), *filter(str.strip, others)}


def _starts_inside_korean_word(response: str, answer: str) -> bool:
    """Korean joins endings to a word, but sets a space before it."""
    opening = regex.match(r"\p{Hangul}{1,2}", unicodedata.normalize("NFC", answer))
    if opening is None:
        return False
    return not regex.search(
        r"(?<!\p{Hangul})" + r"\W*".join(opening[0]), unicodedata.normalize("NFC", response)
    )


def _words_and_symbols(text: str) -> Words:
    return tuple(_WORD.findall(_rewritten(text)))


def _rewritten(text: str) -> str:
    text = unicodedata.normalize("NFD", plain_notation(text).casefold())
    for pattern, replacement in _COMPILED_REWRITES:
        text = pattern.sub(replacement, text)
    return unicodedata.normalize("NFC", text)


def _without_decoration(words: Words) -> Words:
    """A symbol with nothing on one side, as in "= 4" or "> Paris", unless it qualifies a value."""
    places = [place for place, word in enumerate(words) if not _is_symbol(word)]
    if not places:
        return ()
    first = places[0]
    is_value = len(words[first]) == 1 or not words[first][0].isalpha()
    while first and words[first - 1] in _LEADING_SIGNS and (is_value or words[first - 1] not in "<>"):
        first -= 1
    return words[first : places[-1] + 1]


def _is_symbol(word: str) -> bool:
    return _SYMBOL.fullmatch(word) is not None


def _article_length(text: str) -> int:
    """1 if an article opens the text, or else 0."""
    words = normalise(text)
    return int(len(words) > 1 and (words[0] in ("an", "the") or _LEADING_A.match(text) is not None))


def _with_a_as_letter_only(text: str) -> str:
    """With each article "a" respelt, so that any A that remains names an option."""
    return _ARTICLE_A.sub("an", text)
