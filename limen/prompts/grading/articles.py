"""Tell the articles a, an and the, which grading ignores, from the letter A, which it does not."""

import regex

from limen.prompts.grading.words import Words, normalise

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


def article_length(text: str) -> int:
    """1 if an article opens the text, or else 0."""
    words = normalise(text)
    return int(len(words) > 1 and (words[0] in ("an", "the") or _LEADING_A.match(text) is not None))


def without_article(text: str) -> Words:
    return normalise(text)[article_length(text) :]


def with_a_as_letter_only(text: str) -> str:
    """With each article "a" respelt, so that any A that remains names an option."""
    return _ARTICLE_A.sub("an", text)
