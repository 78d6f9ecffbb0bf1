"""A log in one form, whichever harness wrote it."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from limen.errors import ConfigError, suggest
from limen.records import Message, transcript
from limen.tables import Table
from limen.tables.nested import table_from_records


@dataclass(frozen=True)
class LoggedSample:
    """One response to one item."""

    item: int | str
    repeat: int  # from 1: Inspect's epoch, or the place among lm-eval's repeats
    question: Any  # what is asked, the same in every log of the task
    prompt: str | tuple[Message, ...]
    response: str | None  # None where the model gave none
    score: float = math.nan
    answer: str = ""  # as the harness took it from the response
    target: str = ""
    error: str = ""
    is_sampled: bool = False
    is_whole: bool = True  # the text is all that the model read and wrote: no image, no hidden reasoning
    option_scores: tuple[float, ...] = ()  # in multiple choice, what the harness ranked the options by
    probabilities: Mapping[str, float] = field(default_factory=dict)  # named as a study names them
    fields: Mapping[str, Any] = field(default_factory=dict)  # the task's own: `doc` or `metadata`

    @property
    def status(self) -> Literal["scored", "unscored", "failed"]:
        if math.isfinite(self.score):
            return "scored"
        return "failed" if self.error else "unscored"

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
            "score": self.score,
            "status": self.status,
            "answer": self.answer,
            "target": self.target,
            "error": self.error,
            **self.probabilities,
            **self.fields,
        }


@dataclass(frozen=True)
class Log:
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
        lacking = [f"{counts[status]:,} {status}" for status in ("unscored", "failed") if counts[status]]
        if not lacking:
            return self.remarks
        total = len(self.samples)
        without = f"{total - counts['scored']:,} of {total:,} responses have no score"
        return (*self.remarks, f"{without} ({' and '.join(lacking)}). They do not count as wrong.")

    @property
    def probability_columns(self) -> list[str]:
        return list(dict.fromkeys(name for sample in self.samples for name in sample.probabilities))

    def table(self) -> Table:
        """Row n is sample n, counted from 1. Its cells are trimmed, so a model is never given these."""
        return table_from_records(enumerate(map(LoggedSample.record, self.samples), 1), self.name, "sample")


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
