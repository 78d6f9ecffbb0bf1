"""A family from a log: its prompts and responses as they were, and its scores as the outcome."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from os.path import commonprefix
from pathlib import Path, PurePosixPath
from typing import Any

from limen._util.storage import digest
from limen.errors import ConfigError, DataError
from limen.io.logs import Log, LoggedSample, open_log
from limen.io.logs.log import LOSSES, too_few_answers
from limen.prompts.reading.examples import Example, base_examples, with_file_keys
from limen.prompts.reading.logs import with_joined
from limen.prompts.reading.rows import filter_rows
from limen.prompts.reading.sampling import into_clusters, sample
from limen.prompts.reading.sources import find_local
from limen.prompts.spec import FamilySpec, ModelNeeds
from limen.records import Family, Item, Logged, Origin, Unanswered, transcript

_LOSSES = {f"responses_{status}": what for status, what in LOSSES.items()} | {
    "responses_not_whole": "that cannot be replayed, since the log lacks part of what the model read or "
    "wrote (its reasoning, an image, its tools, or the conversation before a solver rewrote it)"
}


def build_logged_family(spec: FamilySpec, folder: Path, data_dir: Path | None, needs: ModelNeeds) -> Family:
    """The log's scored responses, filtered and sampled as any family's rows are."""
    path = find_local(str(spec.log), folder, data_dir, folders=True)
    requests = find_local(spec.requests, folder, data_dir) if spec.requests else None
    log = open_log(
        path, **spec.model_dump(include={"filter", "scorer", "metric", "unanswered"}), requests=requests
    )
    _require_usable(log, spec)
    if spec.join:
        log = with_joined(log, find_local(spec.join, folder, data_dir), spec)
    counts: Counter[str] = Counter(rows_read=len(log.samples))
    filtered = filter_rows(log.table(), spec, counts)
    counts.update(f"responses_{_status(log.samples[row.number - 1], needs)}" for row in filtered.table.rows)
    losses = ", ".join(f"{counts[key]:,} {what}" for key, what in _LOSSES.items() if counts[key])
    # Rows are drawn as the log states them, so that a correction brings in no other row.
    stated = [each.uncorrected or each for each in log.samples]
    rows = [row for row in filtered.table.rows if _seems_usable(stated[row.number - 1], needs)]
    examples = [
        _as_example(example, stated[example.row - 1])
        for example in base_examples(filtered.table.with_rows(rows), spec, [])
    ]
    examples = with_file_keys(examples, filtered.table, needs.file_columns)
    drawn = sample(into_clusters(examples, counts), spec, 1, counts)
    kept = [example for example in drawn if _status(log.samples[example.row - 1], needs) == "scored"]
    if not kept:
        fix = "Log the reasoning and the events, or save the states as you generate."
        fix = fix if counts["responses_not_whole"] else "Run the task again."
        raise DataError(f"{log.name} has no response to study. It has {losses}. {fix}")
    # The lines that every prompt opens with are instructions and examples, which no shuffle should move.
    opening = commonprefix([each.prompt for each in stated if isinstance(each.prompt, str)])  # noqa: RUF071
    fixed_prefix = opening.rfind("\n") + 1
    items = tuple(_as_item(each, log.samples[each.row - 1], spec, fixed_prefix) for each in kept)
    counts.update(items=len(items), clusters=len({item.cluster for item in items}))
    notes = [*log.remarks, *filtered.notes]
    notes += [f"of {len(filtered.table):,} responses, it leaves out {losses}."] if losses else []
    notes += filter(None, [too_few_logged_answers(counts, spec.unanswered)])
    return Family(
        name=spec.name,
        kind="logged_choice" if log.samples[0].option_scores else "logged",
        items=items,
        source={
            "harness": log.harness,
            "logged_model": PurePosixPath(log.model).name,
            **log.chosen,
            **counts,
        },
        chat_template_kwargs=_template_arguments(log) | spec.chat_template_kwargs,
        respelt=filtered.respelt,
        notes=tuple(f"Family {spec.name!r}: {note}" for note in notes),
        unanswered=spec.unanswered,
        uncorrected=tuple(_as_item(each, stated[each.row - 1], spec, fixed_prefix) for each in drawn),
    )


def too_few_logged_answers(counts: Mapping[str, Any], unanswered: Unanswered) -> str | None:
    """From a family's `source`. Responses that count as wrong but have no states are not held against it."""
    by_status = {status: counts.get(f"responses_{status}", 0) for status in ("scored", *LOSSES)}
    by_status["scored"] += counts.get("responses_not_whole", 0)
    return too_few_answers(by_status | ({"empty": 0} if unanswered == "wrong" else {}))


def _template_arguments(log: Log) -> dict[str, Any]:
    """Those that a batch job's requests give."""
    first, *others = (each.chat_template_kwargs for each in log.samples)
    if any(each != first for each in others):
        raise DataError(
            f"The requests of {log.name} differ in their `chat_template_kwargs`. Keep each kind in files of "
            "its own."
        )
    return dict(first)


def _require_usable(log: Log, spec: FamilySpec) -> None:
    if log.awaits_scores and not (spec.label or spec.answer):
        raise ConfigError(
            f"{log.name} has no scores. Give the family a table as `join`, and name its column of labels as "
            "`label`, or of right answers as `answer`."
        )
    if log.awaits_scores and not spec.requests:
        raise ConfigError(f"{log.name} has no prompts. Give the job's input file as `requests`.")
    if log.scores_given_text:
        raise DataError(
            f"{log.name} asks how likely a given text is, so its scores follow from the very probabilities "
            "that are a study's baselines. To study each token of that text, load it as a family's `text`."
        )
    if len({bool(each.option_scores) for each in log.samples}) > 1:
        raise DataError(f"{log.name} mixes multiple choice with generation. Keep each in a file of its own.")
    if spec.chat_template_kwargs and isinstance(log.samples[0].prompt, str):
        raise ConfigError(
            f"The prompts of {log.name} are text, to which no chat template is applied again. "
            "Remove `chat_template_kwargs`."
        )


def _status(logged: LoggedSample, needs: ModelNeeds) -> str:
    if logged.status != "scored":
        return logged.status
    if needs.reads_text and not logged.is_whole:
        return "not_whole"
    return "scored" if logged.response else "empty"


def _seems_usable(stated: LoggedSample, needs: ModelNeeds) -> bool:
    return math.isfinite(stated.score) and bool(stated.response) and (stated.is_whole or not needs.reads_text)


def _as_example(example: Example, logged: LoggedSample) -> Example:
    """Repeats of an item share its cluster, and so do its responses in other logs of the task."""
    return replace(
        example,
        cluster=example.cluster or digest(logged.question)[:16],
        values={"item": str(logged.item), "repeat": str(logged.repeat), "prompt": logged.prompt_text},
    )


def _as_item(example: Example, logged: LoggedSample, spec: FamilySpec, fixed_prefix: int) -> Item:
    if isinstance(logged.prompt, str):
        prompt, messages = logged.prompt, None
    elif spec.chat:
        prompt, messages = transcript(logged.prompt), logged.prompt
    else:  # as Inspect writes a conversation for a model that has no chat template
        prompt, messages = transcript(logged.prompt) + "\n", None
    log_probability = logged.log_probability
    return Item(
        id=example.key[:16],
        cluster=example.cluster,
        prompt=prompt,
        fixed_prefix=fixed_prefix,
        answers=(logged.target,),
        response=logged.response,
        label=logged.score,
        columns=example.columns,
        messages=messages or (),
        origin=Origin(f"item {logged.item}", example.source.cells, ("prompt",)),
        file_keys=example.file_keys,
        logged=Logged(
            answer=logged.answer,
            sample=logged.repeat if logged.is_sampled else None,
            option_scores=logged.option_scores,
            log_probability=None if math.isnan(log_probability) else log_probability,
        ),
        logged_tokens=logged.tokens,
        tools=logged.tools if messages else (),
        reasoning_apart=logged.reasoning_apart and bool(messages),
        cut_at=logged.cut_at,
    )
