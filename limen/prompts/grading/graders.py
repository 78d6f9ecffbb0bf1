"""Graders, each a function from a response and its item to the outcome."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from limen._util.plugins import load_target
from limen._util.reasoning import answer_of, reasoning_spans
from limen.errors import ConfigError
from limen.prompts.grading.formulas import has_closed_box, is_equivalent, require_library
from limen.prompts.grading.numbers import join_spaced_thousands, numbers_in
from limen.prompts.grading.words import begins, says
from limen.prompts.patterns import find, search
from limen.prompts.spec import CustomGrader, GraderSpec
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


def graded_text(spec: GraderSpec | CustomGrader | None, response: str) -> str:
    return response if sees_reasoning(spec) else answer_of(response)


def make_decider(spec: GraderSpec | CustomGrader | None, grade: Grader) -> Callable[[str, Item], bool]:
    """Whether a response that was cut off has the grade that it would have had whole."""
    if isinstance(spec, CustomGrader):
        return lambda response, item: grade(response, item) > 0  # nothing is known of how it reads
    return _BuiltinGrader(spec or GraderSpec()).is_decided


@dataclass(frozen=True)
class _BuiltinGrader:
    spec: GraderSpec

    def __call__(self, response: str, item: Item) -> float:
        text = graded_text(self.spec, response)
        part = find(self.spec.pattern, text) if self.spec.pattern else text
        return float(part is not None and any(self._accepts(part, answer) for answer in item.answers))

    def is_decided(self, response: str, item: Item) -> bool:
        text = part = graded_text(self.spec, response)
        if self.spec.pattern:
            if not (found := search(self.spec.pattern, text)):
                return False
            if found.end() < len(text):  # a pattern that takes the last match would move on to a later one
                later = search(self.spec.pattern, f"{text} {found[0]}")
                return later is None or later.span() == found.span()
            part = find(self.spec.pattern, text) or ""
        if not "".join(item.answers).isascii():  # the limit can fall inside a character
            part = part.rstrip("\ufffd")
        method = self.spec.method
        if method == "math":
            return has_closed_box(part)
        if method == "numeric" and self.spec.number == "last":
            return False
        if self(response, item):
            return True
        if method == "numeric":
            return bool(numbers_in(part)) and not any(_begins_number(part, each) for each in item.answers)
        return method in ("exact", "prefix") and not any(begins(part, each) for each in item.answers)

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


def _begins_number(text: str, answer: str) -> bool:
    """Whether `text` ends inside its first number, and that could still become `answer`."""
    open_number = re.fullmatch(r"\D*?(-?\.?\d(?:\d|,(?=\d|$)|\.(?!\D))*)", text)
    return open_number is not None and answer.startswith(open_number[1].replace(",", ""))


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
