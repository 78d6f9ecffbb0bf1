"""Naming the answer that a response gives, where there are too many answers to try each in turn."""

from collections.abc import Callable, Sequence

from limen.prompts.graders import NO_ANSWER
from limen.prompts.grading.articles import without_article
from limen.prompts.grading.notation import join_spaced_thousands
from limen.prompts.grading.numbers import numbers_in
from limen.prompts.grading.words import Words
from limen.prompts.patterns import find
from limen.prompts.sections import CustomGrader, GraderSpec
from limen.reasoning import answer_of
from limen.records import Item


def make_open_answer_reader(
    spec: GraderSpec | CustomGrader | None, items: Sequence[Item]
) -> Callable[[str], str]:
    """Two responses get one name if they agree in the part that the grader reads."""
    grader = spec if isinstance(spec, GraderSpec) else GraderSpec()
    known = {without_article(answer) for item in items for answer in item.answers} - {()}
    lengths = sorted({len(words) for words in known}, reverse=True)

    def known_at(words: Words, start: int) -> Words:
        return next((found for n in lengths if (found := words[start : start + n]) in known), ())

    def read(response: str) -> str:
        part = (find(grader.pattern, response) or "") if grader.pattern else answer_of(response)
        if grader.method == "numeric":
            numbers = numbers_in(join_spaced_thousands(part))
            return f"{numbers[0 if grader.number == 'first' else -1]:.15g}" if numbers else NO_ANSWER
        words = without_article(part)
        if grader.method == "prefix":
            words = known_at(words, 0) or words[:1]
        elif grader.method == "contains":
            held = {known_at(words, start) for start in range(len(words))} - {()}
            words = tuple(word for answer in sorted(held) for word in answer) or words
        return " ".join(words) or NO_ANSWER

    return read
