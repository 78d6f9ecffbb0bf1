"""From a family's spec to its items, each tied to the row that it came from."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from limen.errors import ConfigError, DataError, LimenWarning
from limen.io.tables import Table
from limen.io.tables.files import format_suffix
from limen.io.tables.table import column_key
from limen.prompts.builtin.data import builtin_table
from limen.prompts.builtin.recipes import RECIPES
from limen.prompts.grading.equivalence import are_few, make_answer_namer, make_closed_namer
from limen.prompts.grading.graders import make_decider, make_grader, sees_reasoning
from limen.prompts.kinds import KINDS
from limen.prompts.reading.answers import label_words
from limen.prompts.reading.cautions import cannot_be_tested, data_warnings
from limen.prompts.reading.choices import with_choices_unpacked
from limen.prompts.reading.conversations import with_messages_unpacked
from limen.prompts.reading.examples import Example, read_examples, with_file_keys
from limen.prompts.reading.logged import build_logged_family
from limen.prompts.reading.rows import filter_rows, holds_rendered_prompts, tidy_text, verbatim_columns
from limen.prompts.reading.sampling import (
    draw_shots,
    into_clusters,
    needs_shuffling,
    sample,
    shuffled,
    shuffled_shots,
)
from limen.prompts.reading.sources import read_dataset, read_file
from limen.prompts.reading.traces import with_samples_unpacked
from limen.prompts.spec import FamilySpec, ModelNeeds
from limen.prompts.writing.prompts import ItemWriter, pick_templates, read_templates, turn_fields
from limen.prompts.writing.templates import Template
from limen.records import Family, Item, Origin

_LOSSES = {
    "duplicates": "duplicate row(s)",
    "passages_too_short": "passage(s) below `min_characters`",
    "templates_left_out": "template(s) that repeat another or do not end in the answer",
    "replies_left_out": "last message(s) from the assistant, in whose place the model answers",
}


def load_family(spec: FamilySpec, *, folder: Path, data_dir: Path | None = None) -> Family:
    r"""Read a family's data and write its prompts. No model is loaded.

    Parameters
    ----------
    spec : FamilySpec
        The family's settings.
    folder : pathlib.Path
        Where relative paths and the module of your own grader are looked for.
    data_dir : pathlib.Path, optional
        Where a file is looked for next. A `url` is not fetched if its file is anywhere below this folder.

    Returns
    -------
    limen.records.Family
        Its fields include:

        - `name`, `kind`, `chat`, `chat_template_kwargs`, `max_new_tokens`, `unanswered`, `closed` and
          `length_normalised`: as in `spec`, or as inferred.
        - `items`: the prompts. Each has an `id`, a `cluster`, its `prompt`, and the carried `columns`. For a
          conversation it has `messages`, and `prompt` is their transcript. By kind, it also has the accepted
          `answers`; the `choices` and the index `gold` of the right one; or a `response`, with its `label`,
          its `spans`, or the characters at which its `steps` end and the `first_error` among them.
        - `stop`, `stop_after_text`: what ends generation, as in `limen.records.Decoding`.
        - `grade`: a function from a response and its item to the outcome; None unless the model generates.
        - `read_answer`: a function from a response to the answer that it gives; likewise.
        - `source`: how many rows were read, filtered out, duplicated, set aside as examples and sampled.
        - `notes`: the warnings about the data.

    Raises
    ------
    LimenError
        If the data cannot be found or read, or does not fit the settings.

    Warns
    -----
    LimenWarning
        For rows that are left out, and for flaws in the data such as conflicting labels.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> from limen.prompts import FamilySpec, load_family
    >>> spec = FamilySpec(path="qa.csv", prompt="Q: {question}\nA:", answer="answer")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "qa.csv").write_text("question,answer\nThe capital of Peru?,Lima\n")
    ...     family = load_family(spec, folder=Path(folder))
    >>> [item] = family.items
    >>> item.prompt, item.answers
    ('Q: The capital of Peru?\nA:', ('Lima',))
    >>> family.grade(" lima.", item), family.grade(" Quito", item)
    (1.0, 0.0)
    """
    family = build_family(spec, folder=folder, data_dir=data_dir)
    for note in family.notes:
        warnings.warn(note, LimenWarning, stacklevel=2)
    return family


def build_family(
    spec: FamilySpec, *, folder: Path, data_dir: Path | None = None, needs: ModelNeeds | None = None
) -> Family:
    """As `load_family`, for a study, which shows the notes itself."""
    needs = needs or ModelNeeds()
    if spec.log is not None:
        return build_logged_family(spec, folder, data_dir, needs)
    if spec.lacks_responses and needs.reads_text and needs.reads_responses:
        raise ConfigError(
            f"Family {spec.name!r}, of kind given, needs `response`, the name of a column. To predict the "
            "labels from the prompts alone, set features.read_at to [prompt]."
        )
    counts: Counter[str] = Counter()
    templates = read_templates(spec, folder, data_dir, counts)
    fields = sorted({field for template in templates for field in template.fields}.union(turn_fields(spec)))

    table = _read(spec, folder, data_dir, [*fields, *spec.named_columns, *needs.file_columns])
    counts["rows_read"] = len(table)
    filtered = filter_rows(_unpacked(table, spec, needs.file_columns), spec, counts)
    is_rendered = holds_rendered_prompts(filtered.table, spec, templates)
    verbatim = verbatim_columns(filtered.table, spec, fields, is_rendered)
    table = tidy_text(filtered.table, spec, verbatim, counts)

    examples = with_file_keys(read_examples(table, spec, fields, counts), table, needs.file_columns)
    identifying = fields or (needs.file_columns if spec.lacks_responses else ())
    examples = _with_origins(examples, table, filtered.table, spec, identifying)
    if not examples:
        raise DataError(f"{table.name} has no passage to keep. Check the settings under `passages`.")

    shots, clusters = draw_shots(into_clusters(examples, counts), spec, counts)
    paraphrases = min(spec.paraphrases or len(templates), len(templates))
    kept = sample(clusters, spec, paraphrases * len(KINDS[spec.kind].sides), counts)
    flaws = [*filtered.notes, *data_warnings(table, spec, shots, kept, counts)]
    shuffles = needs_shuffling(examples, table, spec, fields)
    items, uncorrected = _write_items(spec, templates, paraphrases, shots, kept, is_rendered, shuffles)
    if not items:
        raise DataError(f"Family {spec.name!r} has no row to test: {' '.join(flaws)}")
    if shuffles:
        counts["rows_with_shuffled_options"] = len(kept)
        flaws.append("its right option is nearly always in one place, so each row's options are shuffled.")
    counts.update(templates=len(templates), items=len(items), clusters=len({item.cluster for item in items}))

    closed = _has_few_answers(examples) if spec.closed is None else spec.closed
    builtin_stop = RECIPES.get(spec.builtin or "", {}).get("stop")
    return Family(
        name=spec.name,
        kind=spec.kind,
        items=items,
        stop=_default_stop(spec, examples, is_rendered) if spec.stop is None else spec.stop,
        stop_after_text=spec.stop is None or list(spec.stop) == builtin_stop,
        max_new_tokens=spec.max_new_tokens,
        unanswered=spec.unanswered,
        chat=spec.chat,
        closed=closed,
        length_normalised=spec.length_normalised,
        source=spec.model_dump(include={"builtin", "url", "sha256", "dataset"}, exclude_none=True) | counts,
        chat_template_kwargs=spec.chat_template_kwargs,
        respelt={**filtered.respelt, "label_values": label_words(table, spec)},
        notes=(*_losses(spec.name, counts), *(f"Family {spec.name!r}: {flaw}" for flaw in flaws)),
        uncorrected=uncorrected,
        **(_grading(spec, items, closed, folder) if KINDS[spec.kind].generates else {}),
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


def _unpacked(table: Table, spec: FamilySpec, file_columns: Sequence[str]) -> Table:
    """With conversations, samples and choices in one form, however the file holds them."""
    if isinstance(spec.messages, str):
        table = with_messages_unpacked(table, spec.messages)
    if spec.label:
        table = with_samples_unpacked(table, spec, file_columns)
    return with_choices_unpacked(table, spec.choices[0]) if len(spec.choices) == 1 else table


def _with_origins(
    examples: Sequence[Example], table: Table, untidied: Table, spec: FamilySpec, fields: Sequence[str]
) -> list[Example]:
    """Record each example's row as the file has it, so that a later study can recognise the row."""
    text = spec.text or ("text" if KINDS[spec.kind].is_prose else None)
    named = [*fields, *spec.choices, spec.answer, spec.response, spec.steps, spec.good, spec.bad, text]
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


def _write_items(
    spec: FamilySpec,
    templates: Sequence[Template],
    paraphrases: int,
    shots: Sequence[Example],
    examples: Sequence[Example],
    is_rendered: bool,
    shuffles: bool,
) -> tuple[tuple[Item, ...], tuple[Item, ...]]:
    """The items to test, and those of `Family.uncorrected`."""
    shown = [shots, shuffled_shots(shots)] if shuffles else [shots]
    writers = [[ItemWriter(spec, *each, one, is_rendered) for each in enumerate(templates)] for one in shown]
    items: list[Item] = []
    uncorrected: list[Item] = []
    for example in examples:
        is_tested = not cannot_be_tested(example, shots, spec)
        for index in pick_templates(example, templates, paraphrases):
            own = list(writers[0][index].write(example))
            uncorrected += own
            if shuffles:
                own = [replace(item, id=own[0].id) for item in writers[1][index].write(shuffled(example))]
            if is_tested:
                items += own
    return tuple(items), tuple(uncorrected)


def _grading(spec: FamilySpec, items: Sequence[Item], closed: bool, folder: Path) -> dict[str, Any]:
    """The fields of a `Family` whose answers the model writes."""
    grade = make_grader(spec.grader, folder)
    name_answer = make_answer_namer(spec.grader, items, closed)
    return {
        "grade": grade,
        "grading": spec.grading,
        "sees_reasoning": sees_reasoning(spec.grader),
        "is_decided": make_decider(spec.grader, grade),
        "name_answer": name_answer,
        "read_answer": make_closed_namer(spec.grader, items) if closed else name_answer,
    }


def _losses(name: str, counts: Counter[str]) -> tuple[str, ...]:
    losses = [f"{counts[key]} {what}" for key, what in _LOSSES.items() if counts[key]]
    return (f"Family {name!r} leaves out {' and '.join(losses)}.",) if losses else ()


def _default_stop(spec: FamilySpec, examples: Sequence[Example], is_rendered: bool) -> tuple[str, ...]:
    """A base model runs on after its answer. A chat model ends its own turn."""
    if not KINDS[spec.kind].generates or spec.chat or (is_rendered and not spec.shots):
        return ()
    return ("\n\n",) if any("\n" in example.shown for example in examples) else ("\n",)


def _has_few_answers(examples: Sequence[Example]) -> bool:
    return are_few(
        [text for example in examples for text in example.answers[:1] or example.choices], len(examples)
    )
