"""A family from a harness's log: its prompts and responses as they were, and its scores as the outcome."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os.path import commonprefix
from pathlib import Path, PurePosixPath

from limen.errors import ConfigError, DataError
from limen.logs import Log, LoggedSample, open_log
from limen.prompts.examples import Example, common_parts
from limen.prompts.file_keys import Sources, with_file_keys
from limen.prompts.rows import filter_rows
from limen.prompts.sampling import into_clusters, sample
from limen.prompts.sources import find_local
from limen.prompts.spec import FamilySpec
from limen.records import Family, Item, Logged, Origin, transcript
from limen.storage import digest

_LOSSES = {
    "responses_unscored": "that the harness did not score",
    "responses_failed": "whose run failed",
    "responses_empty": "with no text, and so no states",
    "responses_not_whole": "with an image, hidden reasoning or a closing tool call, which cannot be replayed",
}


def build_logged_family(spec: FamilySpec, folder: Path, data_dir: Path | None, sources: Sources) -> Family:
    path = find_local(str(spec.log), folder, data_dir, folders=True)
    log = open_log(path, filter=spec.filter, scorer=spec.scorer, metric=spec.metric)
    _require_usable(log, spec)
    counts: Counter[str] = Counter(rows_read=len(log.samples))
    filtered = filter_rows(log.table(), spec, counts)
    rows = []
    for row in filtered.table.rows:
        if loss := _loss(log.samples[row.number - 1], sources.reads_text):
            counts[loss] += 1
        else:
            rows.append(row)
    losses = ", ".join(f"{counts[key]:,} {what}" for key, what in _LOSSES.items() if counts[key])
    if not rows:
        raise DataError(f"{log.name} has no response to study. It has {losses}.")
    examples = [
        _as_example(example, log.samples[example.row - 1])
        for example in common_parts(filtered.table.with_rows(rows), spec, [])
    ]
    examples = with_file_keys(examples, filtered.table, sources)
    kept = sample(into_clusters(examples, counts), spec, 1, counts)
    samples = [log.samples[example.row - 1] for example in kept]
    # The lines that every prompt opens with are instructions and examples, which no shuffle should move.
    texts = [each.prompt for each in log.samples if isinstance(each.prompt, str)]
    opening = commonprefix(texts)  # noqa: RUF071
    items = tuple(
        _as_item(example, each, spec, opening.rfind("\n") + 1)
        for example, each in zip(kept, samples, strict=True)
    )
    counts.update(items=len(items), clusters=len({item.cluster for item in items}))
    notes = [*log.remarks, *filtered.notes, *_notes(samples, losses, len(filtered.table))]
    return Family(
        name=spec.name,
        kind="logged_choice" if samples[0].option_scores else "logged",
        items=items,
        source={
            "harness": log.harness,
            "logged_model": PurePosixPath(log.model).name,
            **log.chosen,
            **counts,
        },
        chat_template_kwargs=spec.chat_template_kwargs,
        respelt=filtered.respelt,
        notes=tuple(f"Family {spec.name!r}: {note}" for note in notes),
    )


def _require_usable(log: Log, spec: FamilySpec) -> None:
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


def _loss(logged: LoggedSample, is_replayed: bool) -> str | None:
    if logged.status != "scored":
        return f"responses_{logged.status}"
    if is_replayed and not logged.is_whole:
        return "responses_not_whole"
    return None if logged.response else "responses_empty"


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
            log_probability=logged.probabilities.get("log_probability_sum"),
        ),
    )


def _notes(samples: Sequence[LoggedSample], losses: str, total: int) -> Iterator[str]:
    if losses:
        yield f"of {total:,} responses, it leaves out {losses}."
    if errors := sum(bool(each.error) for each in samples):
        yield f"{errors:,} responses were scored although their run failed. They are kept."
