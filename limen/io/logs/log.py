"""A log in one form, whichever harness wrote it."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from limen._util.reasoning import answer_of, ends_in_reasoning
from limen.errors import ConfigError, DataError, suggest
from limen.io.tables import Table
from limen.io.tables.records import table_from_records
from limen.records import MOST_UNANSWERED, Message, Unanswered, transcript

Status = Literal["scored", "unscored", "failed", "invalidated", "cut_off", "empty", "contradictory"]
LOSSES: Mapping[Status, str] = {
    "unscored": "that the harness did not score",
    "failed": "whose run failed",
    "invalidated": "marked as invalid",
    "cut_off": "cut off by a limit",
    "empty": "with no answer in their text",
    "contradictory": "whose score fits no reading of their options",
}
# These depend on the item or on what the model did with it, so the rest is no fair sample.
_NO_ANSWERS: tuple[Status, ...] = ("failed", "invalidated", "cut_off", "empty")


@dataclass(frozen=True)
class LoggedSample:
    """One response to one item."""

    item: int | str
    repeat: int  # from 1: Inspect's epoch, or the place among lm-eval's repeats
    question: Any  # what is asked, the same in every log of the task
    prompt: str | tuple[Message, ...]
    response: str | None  # None where the model gave none
    score: float = math.nan  # the harness's, whatever the status
    answer: str = ""  # as the harness took it from the response
    target: str = ""
    error: str = ""
    is_sampled: bool = False
    is_whole: bool = True  # the log has all that the model read and wrote: no image, no hidden reasoning
    option_scores: tuple[float, ...] = ()  # in multiple choice, what the harness ranked the options by
    probabilities: Mapping[str, float] = field(default_factory=dict)  # named as a study names them
    fields: Mapping[str, Any] = field(default_factory=dict)  # the task's own: `doc` or `metadata`
    flaw: Literal["invalidated", "cut_off", "contradictory"] | None = None  # as the log shows
    unanswered: Unanswered = "leave_out"
    is_decided: bool = False  # had it been cut off, more text would have left its score as it is
    tools: tuple[Mapping[str, Any], ...] = ()  # as `Item` has these three
    reasoning_apart: bool = False
    cut_at: int | None = None
    uncorrected: "LoggedSample | None" = None  # as the log states it, where that may differ

    @property
    def status(self) -> Status:
        if self.flaw == "invalidated":
            return self.flaw
        if self.error:
            return "failed"
        if not math.isfinite(self.score):
            return "unscored"
        if self.flaw == "contradictory":
            return self.flaw
        if self.unanswered == "wrong" or self.option_scores:
            return "scored"
        text = self.response or ""
        if (self.flaw == "cut_off" or ends_in_reasoning(text)) and not self.is_decided:
            return "cut_off"
        return "empty" if self.is_whole and not answer_of(text).strip() else "scored"

    @property
    def prompt_text(self) -> str:
        if isinstance(self.prompt, str):
            return self.prompt
        is_lone = [message["role"] for message in self.prompt] == ["user"]
        return self.prompt[0]["content"] if is_lone else transcript(self.prompt)

    def record(self) -> dict[str, Any]:
        return {
            "item": self.item,
            "repeat": self.repeat,
            "prompt": self.prompt_text,
            "response": self.response,
            "score": self.score if self.status == "scored" else math.nan,
            "status": self.status,
            "answer": self.answer,
            "target": self.target,
            "error": self.error,
            **self.probabilities,
            **self.fields,
        }


@dataclass(frozen=True)
class Log:
    """One task's responses under one way of scoring them."""

    name: str  # of the file, for messages
    harness: str
    model: str  # empty where the log does not say
    chosen: Mapping[str, str]  # which `filter`, `scorer` and `metric` the scores are of
    samples: tuple[LoggedSample, ...]
    remarks: tuple[str, ...] = ()
    scores_given_text: bool = False  # the harness supplied the response, and only asked how likely it is

    @property
    def notes(self) -> tuple[str, ...]:
        counts = Counter(sample.status for sample in self.samples)
        lacking = [f"{counts[status]:,} {status.replace('_', ' ')}" for status in LOSSES if counts[status]]
        if not lacking:
            return self.remarks
        total = len(self.samples)
        without = f"{total - counts['scored']:,} of {total:,} responses have no score"
        return (*self.remarks, f"{without} ({' and '.join(lacking)}). They do not count as wrong.")

    @property
    def probability_columns(self) -> list[str]:
        return list(dict.fromkeys(name for sample in self.samples for name in sample.probabilities))

    def require_answers(self) -> None:
        if problem := too_few_answers(Counter(sample.status for sample in self.samples)):
            raise DataError(f"{self.name}: {problem}")

    def table(self) -> Table:
        """Row n is sample n, counted from 1. Its cells are trimmed, so a model is never given these."""
        return table_from_records(enumerate(map(LoggedSample.record, self.samples), 1), self.name, "sample")


def with_decisions(samples: Sequence[LoggedSample]) -> list[LoggedSample]:
    """A response had given its answer if it has the log's top score, or is a bare answer of the task's."""
    top = max((each.score for each in samples if each.score > 0), default=math.inf)
    targets = {each.target.strip().casefold() for each in samples} - {""}

    def is_decided(sample: LoggedSample) -> bool:
        text, target = (each.strip().casefold() for each in (sample.response or "", sample.target))
        is_bare = text in targets or all(len(each) == 1 and each in "abcdefghij" for each in (text, target))
        return sample.score >= top or (is_bare and not target.startswith(text))

    return [replace(each, is_decided=True, cut_at=None) if is_decided(each) else each for each in samples]


def too_few_answers(counts: Mapping[Any, int]) -> str | None:
    """From the number of responses with each status: why they allow no verdict, if so."""
    lost = {status: count for status in _NO_ANSWERS if (count := counts.get(status, 0))}
    total = sum(lost.values()) + counts.get("scored", 0)
    if sum(lost.values()) <= MOST_UNANSWERED * total:
        return None
    parts = ", ".join(f"{count:,} {LOSSES[status]}" for status, count in lost.items())
    fix = "Run those samples again."
    if lost.keys() & {"cut_off", "empty"}:
        fix = "Run them again with a higher token limit, or set `unanswered` to wrong to keep their scores."
    return (
        f"{sum(lost.values()):,} of {total:,} responses are no answers of the model's ({parts}). That is "
        f"over {MOST_UNANSWERED:.0%}, so there is no verdict. {fix}"
    )


def as_id(value: Any) -> int | str:
    """A program that saves a log again may write 1 as 1.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def choose(what: str, asked: object, offered: Collection[str], name: str, hint: str = "") -> str:
    """The one filter, scorer or metric to read. Several give different scores, so none is a default."""
    if asked is not None and str(asked) not in offered:
        advice = suggest(asked, offered) if offered else f"Leave `{what}` out."
        raise ConfigError(f"{name} has no {what} {str(asked)!r}. {advice}")
    if asked is None and len(offered) > 1:
        raise ConfigError(
            f"{name} has {len(offered)} {what}s. Set `{what}` to one of: {', '.join(offered)}.{hint}"
        )
    return next(iter(offered), "") if asked is None else str(asked)
