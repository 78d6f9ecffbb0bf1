"""Responses whose outcome or signals say more of the study's settings than of the model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from limen.errors import ConfigError, DataError
from limen.prompts.kinds import KINDS
from limen.prompts.reading.logged import too_few_logged_answers
from limen.records import HUGE_STATE_RATIO, MOST_UNANSWERED, Array, Family, Item, Trajectories
from limen.results.types import Diagnostics

_HALF_PRECISION: dict[str, Any] = {"rtol": 0.05, "atol": 0.25}  # harnesses mostly run in bfloat16
_RETOKENISED = 1.1  # how much longer a text can get when it is split into tokens again
_REASONS = {
    "empty_responses": "empty",
    "unfinished_reasoning": "ended inside their reasoning",
    "cut_off_answers": "cut off by the token limit before the grader could decide",
}
OF_RESPONSES = (*_REASONS, "left_out", "counted_as_wrong", "unlike_the_log")  # the same at any reading point
_ADVICE = {
    "unfinished_reasoning": "Raise max_new_tokens, or turn reasoning off in `chat_template_kwargs`.",
    "cut_off_answers": "Raise max_new_tokens, or set a `stop` that ends the answer.",
}
_WARNINGS = {
    "ended": "{count:,} of {responses:,} responses had already ended, and are left out. The result is about "
    "the longer ones.",
    "huge_states": f"{{count:,}} token(s) have a state over {HUGE_STATE_RATIO} times the usual size at its "
    "layer, and count as a first token does. A signal of the mean path is missing for their responses, "
    "unless features.keep_states is set.",
    "unlike_the_log": "{count:,} of {responses:,} responses have another likelihood than in their log, so "
    "these may not be the states that gave them. Check the model, its dtype, its chat template and "
    "`truncate`. Text that was sampled can also be split into other tokens when it is read again.",
}


def find_unanswered(family: Family, run: Trajectories) -> Array:
    """By item, why its response is no answer: a key of the cell's counts, or "" where it is one."""
    if family.is_decided:
        reasons = [_reason(family, item, run, index) for index, item in enumerate(family.items)]
        if "cut_off_answers" in reasons and family.grading is None and not _looks_for_answers(family, run):
            reasons = ["" if reason == "cut_off_answers" else reason for reason in reasons]
    elif KINDS[family.kind].is_logged and family.unanswered == "leave_out":
        # The limit holds only if no response goes far beyond it: a log need not state it.
        longest = run.lengths.max()
        is_cut = (
            item.cut_at and item.cut_at <= length and longest <= _RETOKENISED * item.cut_at + 1
            for item, length in zip(family.items, run.lengths, strict=True)
        )
        reasons = ["cut_off_answers" if each else "" for each in is_cut]
    else:
        reasons = [""] * len(family.items)
    return np.array(reasons, object)


def _reason(family: Family, item: Item, run: Trajectories, index: int) -> str:
    assert family.is_decided
    text, answer, is_cut = run.texts[index], run.answers[index], run.hit_token_limit[index]
    graded = text if family.sees_reasoning else answer
    if not text.strip():
        return "empty_responses"
    # A grader that gets the reasoning may be meant to read a response that was stopped there.
    if not answer.strip() and (is_cut or not family.sees_reasoning):
        return "unfinished_reasoning"
    return "cut_off_answers" if is_cut and not family.is_decided(graded, item) else ""


def _looks_for_answers(family: Family, run: Trajectories) -> bool:
    """Whether a user's grader uses an item's answers or columns. If not, it judges whatever text there is."""
    assert family.grade
    scored = [
        (text, item, family.grade(text, item)) for text, item in zip(run.texts, family.items, strict=True)
    ]
    right = [each for each in scored if each[2] > 0]
    try:
        return not right or any(
            family.grade(text, replace(item, answers=("no such answer",), columns={})) != score
            for text, item, score in right
        )
    except ConfigError:  # it could not do without them
        return True


def require_answers(family: Family, reasons: Array) -> None:
    """What is left once many responses are gone would be the short and easy ones."""
    lost, counts = int((reasons != "").sum()), dict(family.source)
    if KINDS[family.kind].is_logged:
        moved = round(counts["responses_scored"] * lost / len(reasons))  # the cell may have only some of them
        counts["responses_scored"] -= moved
        counts["responses_cut_off"] = counts.get("responses_cut_off", 0) + moved
        if problem := too_few_logged_answers(counts, family.unanswered):
            raise DataError(problem)
    elif family.unanswered == "leave_out" and lost > MOST_UNANSWERED * len(reasons):
        found = {key: int((reasons == key).sum()) for key in _REASONS}
        advice = [text for key, text in _ADVICE.items() if found[key]]
        if not (family.chat or family.items[0].messages):
            advice.append("A chat model needs `chat: true`, and a base model `shots`.")
        elif found["empty_responses"]:
            advice.append("Check the prompt, and `stop`.")
        raise DataError(
            f"{lost:,} of {len(reasons):,} responses give no answer ({_listed(found)}). That is over "
            f"{MOST_UNANSWERED:.0%}, so there is no verdict. {' '.join(advice)} To count them as wrong, give "
            "the family `unanswered: wrong`."
        )


def _listed(counts: Mapping[str, Any]) -> str:
    return ", ".join(f"{counts[key]:,} {what}" for key, what in _REASONS.items() if counts.get(key))


def count_diagnostics(family: Family, run: Trajectories, reasons: Array) -> Diagnostics:
    counts = {key: int((reasons == key).sum()) for key in _REASONS}
    counts["left_out" if family.unanswered == "leave_out" else "counted_as_wrong"] = sum(counts.values())
    # Those that a log shows never became items.
    counts["empty_responses"] += family.source.get("responses_empty", 0)
    counts["cut_off_answers"] += family.source.get("responses_cut_off", 0)
    counts["unlike_the_log"] = _count_unlike_the_log(family, run)
    return cast(Diagnostics, counts)


def _count_unlike_the_log(family: Family, run: Trajectories) -> int:
    logged = np.array([item.logged and item.logged.log_probability for item in family.items], dtype=float)
    if np.isnan(logged).all():
        return 0
    found = np.add.reduceat(run.baselines["log_probability"], run.offsets[:-1])
    # States that were saved while generating have a row for the end token too.
    listed = (item.logged_tokens.log_probability if item.logged_tokens else None for item in family.items)
    with_end = [np.nan if each is None else each.sum() for each in listed]
    is_like = np.isclose(found, logged, **_HALF_PRECISION) | np.isclose(found, with_end, **_HALF_PRECISION)
    return int((~np.isnan(logged) & ~np.isnan(found) & ~is_like).sum())


def diagnostic_warnings(cell: Mapping[str, Any]) -> Iterator[str]:
    """From a cell's record in the results."""
    for key, treatment in (
        ("left_out", "are left out"),
        ("counted_as_wrong", "count as wrong, as the study says"),
    ):
        if count := cell.get(key):
            why = _listed({"cut_off_answers": count} if KINDS[cell["kind"]].is_logged else cell)
            share = f"{count:,} of {cell['responses']:,}"
            yield f"{cell['name']}: {share} responses give no answer ({why}), and {treatment}."
    for key, warning in _WARNINGS.items():
        if cell.get(key):
            yield f"{cell['name']}: {warning.format(count=cell[key], responses=cell['responses'])}"
