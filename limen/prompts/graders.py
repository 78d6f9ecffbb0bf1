"""Graders: (response, item) -> outcome."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from limen.errors import ConfigError
from limen.plugins import load_target
from limen.prompts.patterns import find, search
from limen.prompts.spec import CustomGrader, GraderSpec
from limen.records import Item

Grader = Callable[[str, Item], float]

# A hyphen after a word or digit is no minus sign: "3-4", "B-52".
_NUMBER = re.compile(r"(?:(?<![\w)])-\$?)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)")
_WORD = re.compile(r"(?:(?<!\w)-(?=\d))?\w+(?:(?<=\d)[./](?=\d)\w+)*(?:[+#]+(?!\w))?")
_ARTICLES = ("a", "an", "the")


def make_grader(spec: GraderSpec | CustomGrader | None, folder: Path) -> Grader:
    if isinstance(spec, CustomGrader):
        return _UsersGrader(spec.target, load_target(spec.model_dump(by_alias=True), folder))
    return _BuiltinGrader(spec or GraderSpec())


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
                return " + ".join(given) or "(none)"
        return next(iter(normalise(response)), "(none)")

    return read


def normalise(text: str) -> list[str]:
    """Words without case, accents or punctuation. -5, 3.5 and C++ keep their signs."""
    text = unicodedata.normalize("NFKD", text.replace("−", "-")).casefold()
    text = re.sub(
        r"[\u0300-\u036f]|(?<=\w)['’](?=\w)|(?<=\d),(?=\d{3}(?!\d))|(?<=\b[a-z])\.(?=[a-z]\b)", "", text
    )
    # `\w` leaves out the vowel signs of Indic and other scripts, which do tell words apart.
    text = "".join(f"_{ord(char)}_" if unicodedata.category(char)[0] == "M" else char for char in text)
    return _WORD.findall(text) or text.split()


def _without_article(words: list[str]) -> list[str]:
    return words[1:] if len(words) > 1 and words[0] in _ARTICLES else words


@dataclass(frozen=True)
class _BuiltinGrader:
    spec: GraderSpec

    def __call__(self, response: str, item: Item) -> float:
        part = find(self.spec.pattern, response) if self.spec.pattern else response
        return float(part is not None and any(self._accepts(part, answer) for answer in item.answers))

    def _accepts(self, response: str, answer: str) -> bool:
        method = self.spec.method
        if method == "regex":
            return search(answer, response.strip()) is not None
        if method == "numeric":
            found = _NUMBER.findall(response.replace("−", "-"))
            if not found:
                return False
            number = float(re.sub("[,$]", "", found[0 if self.spec.number == "first" else -1]))
            return math.isclose(number, float(answer), rel_tol=1e-12, abs_tol=self.spec.tolerance)
        said, wanted = normalise(response), _without_article(normalise(answer))
        if method == "exact":
            return _without_article(said) == wanted
        starts = {0, len(said) - len(_without_article(said))} if method == "prefix" else range(len(said))
        return any(said[start : start + len(wanted)] == wanted for start in starts)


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
