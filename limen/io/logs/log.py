"""A log in one form, whichever harness or server wrote it."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from limen._util.reasoning import answer_of, ends_in_reasoning
from limen.errors import ConfigError, DataError, suggest
from limen.io.logs.logprobs import Logprobs, confidence_columns, shared_ranks
from limen.io.tables import Row, Table
from limen.io.tables.records import table_from_records
from limen.records import MOST_UNANSWERED, LoggedTokens, Message, Unanswered, transcript
from limen.signals.top_k import PLACEHOLDER

Status = Literal["scored", "unscored", "failed", "invalidated", "cut_off", "empty", "contradictory"]
LOSSES: Mapping[Status, str] = {
    "unscored": "that have no score",
    "failed": "whose run failed",
    "invalidated": "marked as invalid",
    "cut_off": "cut off by a limit",
    "empty": "with no answer in their text",
    "contradictory": "whose score fits no reading of their options",
}
# These depend on the item or on what the model did with it, so the rest is no fair sample.
_NO_ANSWERS: tuple[Status, ...] = ("failed", "invalidated", "cut_off", "empty")
JOINED = "joined."  # opens the name of each column that comes from another file


@dataclass(frozen=True)
class LoggedSample:
    """One response to one item."""

    item: int | str
    repeat: int  # from 1: Inspect's epoch, or the place among lm-eval's repeats or a request's choices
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
    awaits_score: bool = False  # its log scores nothing, so its text alone says whether it is an answer
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    logprobs: Logprobs | None = None
    tokens: LoggedTokens | None = None
    text_tokens: int | None = None  # how many of its tokens spell `response`, where more may follow

    @property
    def status(self) -> Status:
        if self.flaw == "invalidated":
            return self.flaw
        if self.error:
            return "failed"
        answered: Status = "scored" if math.isfinite(self.score) else "unscored"
        if answered == "unscored" and not self.awaits_score:
            return answered
        if self.flaw == "contradictory":
            return self.flaw
        if self.unanswered == "wrong" or self.option_scores:
            return answered
        text = self.response or ""
        if (self.flaw == "cut_off" or ends_in_reasoning(text)) and not self.is_decided:
            return "cut_off"
        return "empty" if self.is_whole and not answer_of(text).strip() else answered

    @property
    def log_probability(self) -> float:
        """Of the text of the response, without an end token. NaN where the log does not give it."""
        if self.text_tokens is None or self.logprobs is None:
            return self.probabilities.get("log_probability_sum", math.nan)
        return math.fsum(self.logprobs.own[: self.text_tokens]) if self.text_tokens else math.nan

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
    joined: Table | None = None  # another file's row for each sample, which is empty where it has none

    @property
    def awaits_scores(self) -> bool:
        return all(sample.awaits_score and math.isnan(sample.score) for sample in self.samples)

    @property
    def notes(self) -> tuple[str, ...]:
        counts = Counter(sample.status for sample in self.samples)
        if self.awaits_scores:
            counts["scored"] = counts.pop("unscored", 0)
        lacking = [f"{counts[status]:,} {status.replace('_', ' ')}" for status in LOSSES if counts[status]]
        if not lacking:
            return self.remarks
        total = len(self.samples)
        fault = "are no answers" if self.awaits_scores else "have no score"
        without = f"{total - counts['scored']:,} of {total:,} responses {fault}"
        return (*self.remarks, f"{without} ({' and '.join(lacking)}). They do not count as wrong.")

    @property
    def probability_columns(self) -> list[str]:
        return list(dict.fromkeys(name for sample in self.samples for name in sample.probabilities))

    def require_answers(self) -> None:
        if problem := too_few_answers(Counter(sample.status for sample in self.samples)):
            raise DataError(f"{self.name}: {problem}")

    def table(self) -> Table:
        """Row n is sample n, counted from 1. Its cells are trimmed, so a model is never given these."""
        table = table_from_records(enumerate(map(LoggedSample.record, self.samples), 1), self.name, "sample")
        if self.joined is None:
            return table
        rows = [
            Row(own.number, {**own.cells, **{JOINED + name: cell for name, cell in other.cells.items()}})
            for own, other in zip(table.rows, self.joined.rows, strict=True)
        ]
        table = replace(table, delimiter=self.joined.delimiter)
        return table.with_rows(rows, [JOINED + name for name in self.joined.columns])


def with_confidence(samples: Sequence[LoggedSample]) -> tuple[list[LoggedSample], list[str]]:
    """With the columns that their log-probabilities determine, and remarks on what those lack."""
    listed = [each.logprobs for each in samples if each.logprobs]
    ranks, found, remarks = shared_ranks(listed), [], []
    for sample in samples:
        if sample.logprobs is None:
            found.append(replace(sample, probabilities={}))
            continue
        own, top = sample.logprobs.own, sample.logprobs.top[:, :ranks]
        tokens = sample.tokens and replace(sample.tokens, log_probability=own, top_logprobs=top)
        found.append(replace(sample, probabilities=confidence_columns(own, top), tokens=tokens))
    if any(each.ranks > ranks for each in listed):
        lacking = "margin" if ranks else "top probability"
        remarks.append(
            f"Some of its tokens list too few alternatives, so there is no {lacking}. Ask for 3 or more: "
            "vLLM counts the sampled token among them."
        )
    if count := sum(any(map(math.isnan, one.probabilities.values())) for one in found):
        remarks.append(
            f"{count:,} of {len(found):,} responses have a placeholder, such as {PLACEHOLDER:g}, for a "
            "token's log-probability. The columns that need it are missing for them."
        )
    return found, remarks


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
