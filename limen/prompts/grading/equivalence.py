"""Which answer a response gives, as its grader sees it. Consistency and the identity control compare these.

A name follows from the response alone. If it depended on the item, it would give the outcome away.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from limen._util.reasoning import answer_of
from limen.prompts.grading.formulas import value_name
from limen.prompts.grading.graders import NO_ANSWER, graded_text, make_grader
from limen.prompts.grading.numbers import join_spaced_thousands, numbers_in
from limen.prompts.grading.words import Words, normalise, without_answer_marks, without_article
from limen.prompts.patterns import find
from limen.prompts.spec import CustomGrader, GraderSpec
from limen.records import Item

Namer = Callable[[str], str]
_MOST_CLOSED_ANSWERS = 10
_MOST_PATTERNS = 200  # of the regex grader, each of which is tried on every response


def are_few(answers: Sequence[str], questions: int) -> bool:
    """Whether these right answers show that only a few are possible."""
    return 0 < len({text.casefold() for text in answers}) <= min(_MOST_CLOSED_ANSWERS, questions / 2)


def make_answer_namer(spec: GraderSpec | CustomGrader | None, items: Sequence[Item], closed: bool) -> Namer:
    """Two responses get one name if the grader takes them for one answer."""
    by_content = _by_content(spec if isinstance(spec, GraderSpec) else GraderSpec(), items)
    is_regex = isinstance(spec, GraderSpec) and spec.method == "regex"
    if not closed and not (is_regex and len({item.answers for item in items}) <= _MOST_PATTERNS):
        return cache(by_content)
    accepted = _by_acceptance(spec, items)
    return cache(lambda response: accepted(response) or by_content(response))


def make_closed_namer(spec: GraderSpec | CustomGrader | None, items: Sequence[Item]) -> Namer:
    """Where few answers are possible: all responses that give none of them get one name."""
    accepted = _by_acceptance(spec, items)
    # With a single answer, giving it or not is the outcome itself. The first word then stands in.
    by_first_word = isinstance(spec, CustomGrader) or len({item.answers for item in items}) < 2

    def name(response: str) -> str:
        other = normalise(answer_of(response))[:1] if by_first_word else ()
        return accepted(response) or "".join(other) or NO_ANSWER

    return cache(name)


def _by_acceptance(spec: GraderSpec | CustomGrader | None, items: Sequence[Item]) -> Namer:
    """The family's answers for which a response would be right, if it has several."""
    grade = make_grader(GraderSpec(method="prefix") if isinstance(spec, CustomGrader) else spec, Path())
    by_answer = {item.answers: item for item in items if item.answers}

    def name(response: str) -> str:
        tried = by_answer.items() if len(by_answer) > 1 else ()
        return " + ".join(sorted({answers[0] for answers, item in tried if grade(response, item)}))

    return name


def _by_content(grader: GraderSpec, items: Sequence[Item]) -> Namer:
    """From the part that the grader reads, where there are too many answers to try each in turn."""
    answers = {item.answers for item in items}
    if grader.method == "numeric":
        of_part = of_alias = _by_number(grader, [each for aliases in answers for each in aliases])
    elif grader.method == "math":
        of_part, of_alias = value_name, lambda alias: value_name(alias, is_whole=True)
    else:
        of_part, of_alias = _words, _words

    @cache
    def first_aliases() -> dict[str, str]:
        """An alias goes by its answer's first, unless it also stands for another answer."""
        firsts = defaultdict(set)
        for aliases in answers if any(len(each) > 1 for each in answers) else ():
            for alias in aliases:
                firsts[of_alias(alias)].add(of_alias(aliases[0]))
        return {alias: min(names) for alias, names in firsts.items() if len(names) == 1}

    known = {without_article(each) for aliases in answers for each in aliases} - {()}
    lengths = sorted({len(words) for words in known}, reverse=True)

    def known_at(words: Words, start: int) -> str:
        return " ".join(next((found for n in lengths if (found := words[start : start + n]) in known), ()))

    def name(response: str) -> str:
        text = graded_text(grader, response)
        part = (find(grader.pattern, text) or "") if grader.pattern else text
        names = [of_part(part)]
        if grader.method == "prefix":
            words = without_article(without_answer_marks(part))
            names = [known_at(words, 0) or "".join(words[:1])]
        elif grader.method == "contains":
            words = without_article(without_answer_marks(part))
            names = list(filter(None, (known_at(words, start) for start in range(len(words))))) or names
        return " ".join(sorted({first_aliases().get(each, each) for each in names})) or NO_ANSWER

    return name


def _words(text: str) -> str:
    return " ".join(without_article(without_answer_marks(text)))


def _by_number(grader: GraderSpec, answers: Sequence[str]) -> Namer:
    """Within the tolerance, a number is the nearest answer. Others are rounded to steps of that width."""
    known = sorted(set(map(float, answers))) if grader.tolerance else []

    def name(text: str) -> str:
        if not (numbers := numbers_in(join_spaced_thousands(text))):
            return ""
        number, step = numbers[0 if grader.number == "first" else -1], 2 * grader.tolerance
        if step and abs(number) < float("inf"):
            nearest = min(known, key=lambda answer: abs(answer - number))
            number = nearest if abs(nearest - number) <= grader.tolerance else round(number / step) * step
        return f"{number:.15g}"

    return name
