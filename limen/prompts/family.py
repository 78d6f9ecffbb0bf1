"""From a family's spec to its items, each tied to the row that it came from."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from limen.errors import ConfigError, DataError, LimenWarning
from limen.io.tables import Table
from limen.io.tables.files import format_suffix
from limen.io.tables.table import column_key
from limen.prompts.builtin.data import builtin_table
from limen.prompts.builtin.recipes import RECIPES
from limen.prompts.grading.equivalence import make_answer_namer, make_closed_namer
from limen.prompts.grading.graders import make_decider, make_grader, sees_reasoning
from limen.prompts.kinds import KINDS
from limen.prompts.reading.answers import label_words
from limen.prompts.reading.cautions import (
    cannot_be_tested,
    cautions,
    needs_shuffling,
    shuffled,
    shuffled_shots,
)
from limen.prompts.reading.choices import with_choices_unpacked
from limen.prompts.reading.conversations import with_messages_unpacked
from limen.prompts.reading.examples import Example, read_examples
from limen.prompts.reading.logged import build_logged_family
from limen.prompts.reading.rows import (
    RUNNING_MODELS,
    Sources,
    draw_shots,
    filter_rows,
    holds_rendered_prompts,
    into_clusters,
    sample,
    tidy_text,
    verbatim_columns,
    with_file_keys,
)
from limen.prompts.reading.sources import read_dataset, read_file
from limen.prompts.spec import FamilySpec
from limen.prompts.writing.prompts import ItemWriter, pick_templates, read_templates, turn_fields
from limen.records import Family, Origin

_MOST_CLOSED_ANSWERS = 10
_LOSSES = {
    "duplicates": "duplicate row(s)",
    "passages_too_short": "passage(s) below `min_characters`",
    "templates_left_out": "template(s) that repeat another or do not end in the answer",
    "replies_left_out": "last message(s) from the assistant, in whose place the model answers",
}


def with_origins(
    examples: Sequence[Example], table: Table, untidied: Table, spec: FamilySpec, fields: Sequence[str]
) -> list[Example]:
    text = spec.text or ("text" if KINDS[spec.kind].is_prose else None)
    named = [*fields, *spec.choices, spec.answer, spec.response, spec.good, spec.bad, text]
    wanted = {column_key(name) for name in named if name}
    conversation = (f"{column_key(spec.messages)}.",) if isinstance(spec.messages, str) else ()
    used = tuple(
        column
        for column in table.columns
        if column_key(column) in wanted or column_key(column).startswith(conversation)
    )
    origins = {
        id(row): Origin(f"{table.unit} {row.number}", raw.cells, used)
        for row, raw in zip(table.rows, untidied.rows, strict=True)
    }
    for first, lines in {id(each.source): each.lines for each in examples if len(each.lines) > 1}.items():
        # Paragraphs may open with the same line, as the speeches of a play do.
        cells = {column: tuple(str(origins[id(line)].cells[column]) for line in lines) for column in used}
        origins[first] = replace(origins[first], cells=cells)
    return [replace(example, origin=origins[id(example.source)]) for example in examples]


def load_family(spec: FamilySpec, *, folder: Path, data_dir: Path | None = None) -> Family:
    """Relative paths resolve from `folder`, and failing that from `data_dir`. Warns of the family's notes."""
    family = build_family(spec, folder=folder, data_dir=data_dir)
    for note in family.notes:
        warnings.warn(note, LimenWarning, stacklevel=2)
    return family


def build_family(
    spec: FamilySpec, *, folder: Path, data_dir: Path | None = None, sources: Sources = RUNNING_MODELS
) -> Family:
    """As `load_family`, for a caller that shows the notes itself."""
    if spec.log is not None:
        return build_logged_family(spec, folder, data_dir, sources)
    if spec.lacks_responses and sources.reads_text:
        raise ConfigError(f"Family {spec.name!r}, of kind given, needs `response`, the name of a column.")
    kind = KINDS[spec.kind]
    counts: Counter[str] = Counter()
    templates = read_templates(spec, folder, data_dir, counts)
    fields = sorted({field for template in templates for field in template.fields}.union(turn_fields(spec)))
    table = _read(spec, folder, data_dir, [*fields, *spec.named_columns, *sources.file_columns])
    counts["rows_read"] = len(table)
    if isinstance(spec.messages, str):
        table = with_messages_unpacked(table, spec.messages)
    if len(spec.choices) == 1:
        table = with_choices_unpacked(table, spec.choices[0])
    filtered = filter_rows(table, spec, counts)
    is_rendered = holds_rendered_prompts(filtered.table, spec, templates)
    table = tidy_text(filtered.table, spec, verbatim_columns(table, spec, fields, is_rendered), counts)
    examples = with_file_keys(read_examples(table, spec, fields, counts), table, sources)
    telling = fields or (sources.file_columns if spec.lacks_responses else ())
    examples = with_origins(examples, table, filtered.table, spec, telling)
    if not examples:
        raise DataError(f"{table.name} has no passage to keep. Check the settings under `passages`.")

    shots, clusters = draw_shots(into_clusters(examples, counts), spec, counts)
    paraphrases = min(spec.paraphrases or len(templates), len(templates))
    kept = sample(clusters, spec, paraphrases * len(kind.sides), counts)
    flaws = [*filtered.notes, *cautions(table, spec, shots, kept, counts)]
    shuffles = needs_shuffling(examples, table, spec, fields)
    shown = [shots, shuffled_shots(shots)] if shuffles else [shots]
    writers = [[ItemWriter(spec, *each, one, is_rendered) for each in enumerate(templates)] for one in shown]
    uncorrected, written = [], []
    for example in kept:
        for index in pick_templates(example, templates, paraphrases):
            uncorrected += (own := list(writers[0][index].write(example)))
            if shuffles:
                own = [replace(item, id=own[0].id) for item in writers[1][index].write(shuffled(example))]
            written += [] if cannot_be_tested(example, shots, spec) else own
    if not (items := tuple(written)):
        raise DataError(f"Family {spec.name!r} has no row to test: {' '.join(flaws)}")
    if shuffles:
        counts["rows_with_shuffled_options"] = len(kept)
        flaws.append("its right option is nearly always in one place, so each row's options are shuffled.")
    counts.update(templates=len(templates), items=len(items), clusters=len({item.cluster for item in items}))
    provenance = spec.model_dump(include={"builtin", "url", "sha256", "dataset"}, exclude_none=True)
    closed = _has_few_answers(examples) if spec.closed is None else spec.closed
    grade = make_grader(spec.grader, folder) if kind.generates else None
    name_answer = make_answer_namer(spec.grader, items, closed) if grade else None
    return Family(
        name=spec.name,
        kind=spec.kind,
        items=items,
        grade=grade,
        read_answer=make_closed_namer(spec.grader, items) if grade and closed else name_answer,
        name_answer=name_answer,
        is_decided=make_decider(spec.grader, grade) if grade else None,
        stop=_default_stop(spec, examples, is_rendered) if spec.stop is None else spec.stop,
        stop_after_text=spec.stop is None
        or list(spec.stop) == RECIPES.get(spec.builtin or "", {}).get("stop"),
        max_new_tokens=spec.max_new_tokens,
        unanswered=spec.unanswered,
        chat=spec.chat,
        closed=closed,
        length_normalised=spec.length_normalised,
        source=provenance | counts,
        sees_reasoning=sees_reasoning(spec.grader),
        grading=spec.grading if kind.generates else None,
        chat_template_kwargs=spec.chat_template_kwargs,
        respelt={**filtered.respelt, "label_values": label_words(table, spec)},
        notes=(*_losses(spec.name, counts), *(f"Family {spec.name!r}: {flaw}" for flaw in flaws)),
        uncorrected=tuple(uncorrected),
    )


def _read(spec: FamilySpec, folder: Path, data_dir: Path | None, used: Sequence[str]) -> Table:
    if spec.builtin is not None:
        return builtin_table(spec.builtin)
    if spec.dataset is not None:
        return read_dataset(spec.dataset)
    structured = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
    is_prose = (
        KINDS[spec.kind].is_prose and spec.text is None and format_suffix(spec.file_name) not in structured
    )
    return read_file(
        spec, folder, data_dir, used, "text" if is_prose else None, bool(spec.verbatim or spec.spans)
    )


def _losses(name: str, counts: Counter[str]) -> tuple[str, ...]:
    losses = [f"{counts[key]} {what}" for key, what in _LOSSES.items() if counts[key]]
    return (f"Family {name!r} leaves out {' and '.join(losses)}.",) if losses else ()


def _default_stop(spec: FamilySpec, examples: Sequence[Example], is_rendered: bool) -> tuple[str, ...]:
    """A base model runs on after its answer. A chat model ends its own turn."""
    if not KINDS[spec.kind].generates or spec.chat or (is_rendered and not spec.shots):
        return ()
    return ("\n\n",) if any("\n" in example.shown for example in examples) else ("\n",)


def _has_few_answers(examples: Sequence[Example]) -> bool:
    possible = {text.casefold() for example in examples for text in example.answers[:1] or example.choices}
    return 0 < len(possible) <= min(_MOST_CLOSED_ANSWERS, len(examples) / 2)
