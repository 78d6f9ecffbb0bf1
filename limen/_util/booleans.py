"""The words that people write for true and false, wherever LIMEN reads an outcome or a flag."""

from collections.abc import Iterable

_WORD_PAIRS = (
    ("true", "false"),
    ("yes", "no"),
    ("t", "f"),
    ("y", "n"),
    ("correct", "incorrect"),
    ("right", "wrong"),
)
_VALUES = {true: 1.0 for true, _ in _WORD_PAIRS} | {false: 0.0 for _, false in _WORD_PAIRS}


def truth_value(word: str) -> float | None:
    """1.0 for a word for true and 0.0 for one for false, in any case; None for other text, numbers too."""
    return _VALUES.get(word.strip().casefold())


def are_truth_words(values: Iterable[object]) -> bool:
    """Whether there are some, and no others. Among numbers, a stray `n` may mean anything."""
    answers = (isinstance(each, str) and truth_value(each) is not None for each in values)
    return next(answers, False) and all(answers)
