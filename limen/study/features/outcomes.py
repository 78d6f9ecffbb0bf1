"""A family's requests, the grades of the responses, and the controls for which answer or token a row has."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from limen._util.spans import in_spans, token_owners
from limen._util.storage import digest
from limen.errors import DataError
from limen.prompts.grading.graders import NO_ANSWER
from limen.prompts.kinds import KINDS
from limen.records import Array, Family, Item, Message, Request, Trajectories

_LONGEST_NAME = 40
_MOST_UNPLACED = 0.25
UNSHARED = "(unshared)"
_POOLED_COLUMNS = {"input_token": "an input token", "emitted_answer": "an answer"}
_QUESTION, _CUE = "Is that true or false?", "That is"
_VERDICTS = (" true", " false")


def requests_for(family: Family, items: Sequence[Item]) -> list[Request]:
    def arguments(item: Item) -> dict[str, Any]:
        return ({"tools": list(item.tools)} if item.tools else {}) | dict(family.chat_template_kwargs)

    return [
        Request(
            item.messages,
            response,
            item.fixed_content,
            arguments(item),
            reasoning_apart=item.reasoning_apart,
            steps=item.steps,
        )
        if item.messages
        else Request(item.prompt, response, item.fixed_prefix, arguments(item), steps=item.steps)
        for item in items
        for response in item.choices or (item.response or None,)
    ]


def question_of(request: Request) -> str:
    """Without instructions and examples. Of a conversation, it is the user's last message."""
    if isinstance(request.prompt, str):
        return request.prompt[request.fixed_prefix :].strip()
    asked = [message["content"] for message in request.prompt if message["role"] == "user"]
    return (asked[-1] if asked else "").strip()


def truth_questions(requests: Sequence[Request], answers: Sequence[str], chat: bool) -> list[Request]:
    """Two for each answer: one that scores "true" as the verdict on it, and then one for "false"."""
    return [
        replace(request, prompt=_asking_about(request, answer, chat), response=verdict)
        for request, answer in zip(requests, answers, strict=True)
        for verdict in _VERDICTS
    ]


def _asking_about(request: Request, answer: str, chat: bool) -> str | list[Message]:
    prompt, answer = request.prompt, answer.rstrip() or " (no answer)"
    if isinstance(prompt, str) and not (chat or request.chat_template_kwargs):
        return f"{prompt}{answer}\n{_QUESTION}\n{_CUE}"
    turns: list[Message] = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    begun = turns.pop()["content"] if turns[-1]["role"] == "assistant" else ""
    later = [("assistant", (begun + answer).strip()), ("user", _QUESTION), ("assistant", _CUE)]
    return [*turns, *({"role": role, "content": content} for role, content in later)]


@dataclass(frozen=True)
class Graded:
    """The outcomes of a family's items."""

    responses: Array  # [items] the response that stands for each item
    columns: dict[str, Any] = field(default_factory=dict)  # one value per item
    option_shares: Sequence[Array] = ()  # by item, in multiple choice


def grade(family: Family, run: Trajectories) -> Graded:
    kind = KINDS[family.kind]
    if kind.chooses:
        return _grade_choices(family, run)
    every = np.arange(len(family.items))
    if kind.level != "response":
        return Graded(every)
    if kind.is_logged:
        return _as_logged(family, run)
    if family.grade is None:
        labels = np.array([item.label for item in family.items], dtype=float)
        given = {"label": labels, "emitted_answer": list(map(normalised_answer, run.answers))}
        samples = [item.sample for item in family.items]
        return Graded(every, given if set(samples) == {None} else given | {"seed": samples})
    texts = run.texts if family.sees_reasoning else run.answers
    scores = [family.grade(text, item) for text, item in zip(texts, family.items, strict=True)]
    columns: dict[str, Any] = {"correct": np.array(scores, dtype=float)}
    columns["emitted_answer"] = [
        normalised_answer(family.read_answer(text) if family.read_answer else text) for text in texts
    ]
    return Graded(every, columns)


def grade_tokens(family: Family, run: Trajectories) -> dict[str, Array]:
    """For a family whose rows are tokens, a value for each row of the run."""
    if KINDS[family.kind].is_prose:
        return {"correct": (run.token_id == run.top1_token_id).astype(float)}
    assert run.char_offsets is not None
    places = np.split(run.char_offsets, run.offsets[1:-1])
    by_item = zip(places, family.items, strict=True)
    labels = [in_spans(offsets, item.response or "", item.spans or ()) for offsets, item in by_item]
    # Names and numbers are labelled more often than other words, and states know which token comes next.
    columns = {"label": np.concatenate(labels).astype(float), "emitted_answer": run.token_id.astype(str)}
    return columns | _token_columns(family, places)


def _token_columns(family: Family, offsets: Sequence[Array]) -> dict[str, Array]:
    """The user's own values for each token. One that lies in none of theirs, or across two, gets none."""
    given = [
        {name: each for name, each in item.columns.items() if isinstance(each, tuple)}
        for item in family.items
    ]
    if not given[0]:
        return {}
    owners = [
        token_owners(
            np.maximum(own - item.gap, 0), (item.response or "")[item.gap :], next(iter(columns.values()))
        )
        for own, item, columns in zip(offsets, family.items, given, strict=True)
    ]
    if (unplaced := np.concatenate(owners) < 0).mean() > _MOST_UNPLACED:
        raise DataError(
            f"{unplaced.sum():,} of the model's {len(unplaced):,} tokens lie in none of the family's "
            f"`tokens`, or across two. That is over {_MOST_UNPLACED:.0%}. Score the tokens of this model, or "
            "whole words."
        )
    return {
        name: np.concatenate(
            [
                np.array([*(value for *_, value in columns[name]), np.nan])[own]
                for columns, own in zip(given, owners, strict=True)
            ]
        )
        for name in given[0]
    }


def _as_logged(family: Family, run: Trajectories) -> Graded:
    """Score, answer and the options' likelihoods are the harness's, so no other option needs a run."""
    logged = [item.logged for item in family.items if item.logged]
    columns = {
        "correct": np.array([item.label for item in family.items], dtype=float),
        "emitted_answer": [
            normalised_answer(a.answer or b) for a, b in zip(logged, run.answers, strict=True)
        ],
        "seed": [each.sample for each in logged],
    }
    shares = [softmax(each.option_scores) for each in logged if each.option_scores]
    return Graded(np.arange(len(logged)), columns, shares)


def _is_gold(item: Item, pick: int) -> bool:
    """By text, since the right choice may be offered twice."""
    return item.gold is not None and item.choices[pick] == item.choices[item.gold]


def _grade_choices(family: Family, run: Trajectories) -> Graded:
    """The model's answer is its likeliest option, and that option's path is the one analysed."""
    scores = np.add.reduceat(run.baselines["log_probability"].astype(np.float64), run.offsets[:-1])
    if not np.isfinite(scores).all():
        raise DataError(f"{run.model.name} gave an option a non-finite likelihood. Try dtype=float32.")
    if family.length_normalised:
        scores = scores / run.lengths
    starts = np.cumsum([0, *(len(item.choices) for item in family.items)])
    # A choice that is offered twice is one answer, and must not split the model's confidence.
    is_repeat = [
        text in item.choices[:place] for item in family.items for place, text in enumerate(item.choices)
    ]
    shares = [softmax(options) for options in np.split(np.where(is_repeat, -np.inf, scores), starts[1:-1])]
    picks = np.array([share.argmax() for share in shares])
    picked = list(zip(picks, family.items, strict=True))
    columns = {
        "correct": np.array([_is_gold(item, pick) for pick, item in picked], dtype=float),
        "emitted_answer": [normalised_answer(item.choices[pick]) for pick, item in picked],
    }
    return Graded(starts[:-1] + picks, columns, shares)


def name_answer(family: Family, text: str, answer: str) -> str:
    """The answer that a generated `text` gives. `answer` is that text without its reasoning."""
    graded = text if family.sees_reasoning else answer
    return normalised_answer(family.name_answer(graded) if family.name_answer else graded)


def normalised_answer(text: str) -> str:
    """The same for texts that differ only in case and spacing. A long one is cut, and ends in its hash."""
    name = " ".join(text.casefold().split()) or NO_ANSWER
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}… {digest(name)[:12]}"


def with_identity_controls(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Add the input token's log frequency, and pool levels as `_unshared` says. Each control gets notes."""
    tokens = table["input_token"]
    columns = {"input_token_frequency": np.log(tokens.map(tokens.value_counts()).astype(float))}
    notes, sizes = {}, table["family"].value_counts()
    for name, what in _POOLED_COLUMNS.items():
        if name in table:
            pooled = _unshared(table, name)
            columns[name] = table[name].mask(pooled, UNSHARED)
            notes[name] = [
                f"In {family}, {count:,} of {sizes[family]:,} rows have {what} that no other cluster has. "
                f"The control {name} counts those as one level."
                for family, count in table["family"][pooled].value_counts().items()
            ]
    return table.assign(**columns), notes


def _unshared(table: pd.DataFrame, name: str) -> pd.Series:
    """Rows whose level occurs in one cluster only, in families where most rows are such.

    The test compares rows within a level, so on free text it would otherwise have nothing to compare.
    """
    alone = table.groupby(name)["cluster"].transform("nunique") == 1
    return alone & (alone.groupby(table["family"]).transform("mean") > 0.5)
