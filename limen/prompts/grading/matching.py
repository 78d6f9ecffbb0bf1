"""Whether a response is an answer, begins with it or holds it, word for word."""

import unicodedata

import regex

from limen.prompts.grading.articles import article_length, with_a_as_letter_only, without_article
from limen.prompts.grading.notation import join_spaced_thousands
from limen.prompts.grading.words import is_symbol, normalise, words_and_symbols

_CURRENCY = regex.compile(r"\p{Sc}(?= ?\d)|(?<=\d ?)[\p{Sc}--$]", regex.V1)
# Each of these may mean two things, so a text is tried with and without the change.
_OTHER_READINGS = [
    (
        r"(?<=^\W{0,4}(?!AB)\w{1,2})[-–](?= \w)|(?<=\w)[-–](?= \p{Lu})|(?<=:)-(?=\p{L})",
        " ",
    ),  # a dash, not a sign
    (r"(?<=\p{L})\^(?=\d)", ""),  # x^2 is x², which is read as x2
    (r"</?answer>|<\|\w+\|>", " "),  # marks that a model puts around its answer
]
_COMPILED = [(regex.compile(pattern), replacement) for pattern, replacement in _OTHER_READINGS]


def says(response: str, answer: str, method: str) -> bool:
    """`method` is exact, prefix or contains."""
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


def without_answer_marks(text: str) -> str:
    return _COMPILED[-1][0].sub(" ", text)


def _starts_inside_korean_word(response: str, answer: str) -> bool:
    """Korean joins endings to a word, but sets a space before it."""
    opening = regex.match(r"\p{Hangul}{1,2}", unicodedata.normalize("NFC", answer))
    if opening is None:
        return False
    return not regex.search(
        r"(?<!\p{Hangul})" + r"\W*".join(opening[0]), unicodedata.normalize("NFC", response)
    )


def _readings(text: str) -> set[str]:
    others = (pattern.sub(replacement, text) for pattern, replacement in _COMPILED)
    return {text, join_spaced_thousands(text), *filter(str.strip, others)}


def _says(response: str, answer: str, method: str) -> bool:
    wanted = without_article(answer)
    if wanted == ("a",) and not ("a" in answer and response.lstrip().startswith("a ")):
        response = with_a_as_letter_only(response)
    said, skipped = normalise(response), article_length(response)
    if regex.fullmatch(r"\W*[b-hB-H]\W*", answer) and regex.match(r"\W*A[.):]", response):
        skipped = 0  # "A. B cells" picks A
    if wanted and all(map(is_symbol, wanted)) and method != "exact":
        said = words_and_symbols(response) or said
    if method == "exact":
        return wanted in (said, said[skipped:])
    starts = {0, skipped} if method == "prefix" else range(len(said))
    return any(said[start : start + len(wanted)] == wanted for start in starts)
