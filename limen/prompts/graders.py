"""Graders: (response, item) -> outcome."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from limen.errors import ConfigError
from limen.plugins import load_target
from limen.prompts.grading.formulas import is_equivalent, require_library
from limen.prompts.grading.matching import says
from limen.prompts.grading.notation import join_spaced_thousands
from limen.prompts.grading.numbers import numbers_in
from limen.prompts.grading.words import normalise
from limen.prompts.patterns import find, search
from limen.prompts.sections import CustomGrader, GraderSpec
from limen.reasoning import answer_of, reasoning_spans
from limen.records import Item

Grader = Callable[[str, Item], float]
NO_ANSWER = "(none)"


def make_grader(spec: GraderSpec | CustomGrader | None, folder: Path) -> Grader:
    if isinstance(spec, CustomGrader):
        return _UsersGrader(spec.target, load_target(spec.model_dump(by_alias=True), folder))
    if spec and spec.method == "math":
        require_library()
    return _BuiltinGrader(spec or GraderSpec())


def sees_reasoning(spec: GraderSpec | CustomGrader | None) -> bool:
    """A user's function gets the whole response, and so does a `pattern` that looks for reasoning's marks."""
    if isinstance(spec, CustomGrader):
        return True
    return bool(spec and spec.pattern and reasoning_spans(spec.pattern.replace("\\", "")))


def reads_to_end(spec: GraderSpec | CustomGrader | None) -> bool:
    """Whether a right answer may come anywhere in a response. Of a user's function, nothing is known."""
    if not isinstance(spec, GraderSpec):
        return False
    reads_opening = spec.method in ("exact", "prefix") or (spec.method, spec.number) == ("numeric", "first")
    return bool(spec.pattern) or not reads_opening


def make_answer_reader(spec: GraderSpec | CustomGrader | None, items: Sequence[Item]) -> Callable[[str], str]:
    """Names which of a family's answers a response gives, whatever else it goes on to say."""
    is_custom = isinstance(spec, CustomGrader)
    grader = _BuiltinGrader(
        spec if isinstance(spec, GraderSpec) else GraderSpec(method="prefix" if is_custom else "exact")
    )
    by_answer = {item.answers: item for item in items if item.answers}

    @cache
    def read(response: str) -> str:
        if len(by_answer) > 1:
            given = sorted({answers[0] for answers, item in by_answer.items() if grader(response, item)})
            if given or not is_custom:
                return " + ".join(given) or NO_ANSWER
        return next(iter(normalise(answer_of(response))), NO_ANSWER)

    return read


@dataclass(frozen=True)
class _BuiltinGrader:
    spec: GraderSpec

    def __call__(self, response: str, item: Item) -> float:
        text = response if sees_reasoning(self.spec) else answer_of(response)
        part = find(self.spec.pattern, text) if self.spec.pattern else text
        return float(part is not None and any(self._accepts(part, answer) for answer in item.answers))

    def _accepts(self, response: str, answer: str) -> bool:
        if self.spec.method == "regex":
            return search(answer, response.strip()) is not None
        if self.spec.method == "math":
            return is_equivalent(response, answer)
        if self.spec.method == "numeric":
            return any(
                self._gives(text, float(answer)) for text in {response, join_spaced_thousands(response)}
            )
        return says(response, answer, self.spec.method)

    def _gives(self, response: str, wanted: float) -> bool:
        found = numbers_in(response) or [math.nan]
        number = found[0 if self.spec.number == "first" else -1]
        return math.isclose(number, wanted, rel_tol=1e-12, abs_tol=self.spec.tolerance)


@dataclass(frozen=True)
class _UsersGrader:
    name: str
    function: Grader

    def __call__(self, response: str, item: Item) -> float:
        fix = "It must take (response, item) and return a finite number or a boolean."
        try:
            result = self.function(response, item)
        except Exception as error:
            raise ConfigError(f"The grader {self.name} raised {error!r} on item {item.id}. {fix}") from error
        try:
            finite = math.isfinite(result)
        except TypeError:
            finite = False
        if not finite:
            raise ConfigError(f"The grader {self.name} returned {result!r} for item {item.id}. {fix}")
        return float(result)
