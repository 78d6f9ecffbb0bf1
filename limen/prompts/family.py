"""From a family's spec to its items."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from limen.errors import ConfigError, DataError
from limen.prompts.answers import required, same_value
from limen.prompts.builtin.data import builtin_table
from limen.prompts.examples import OPTIONS_FIELD, Example, read_examples
from limen.prompts.graders import make_grader
from limen.prompts.sampling import draw_shots, into_clusters, rank, sample
from limen.prompts.sources import read_dataset, read_file
from limen.prompts.spec import FamilySpec
from limen.prompts.templates import Template
from limen.records import Family, Item
from limen.storage import digest
from limen.tables import Cell, Row, Table
from limen.tables.table import column_key

_MOST_CLOSED_ANSWERS = 10


def load_family(spec: FamilySpec, *, folder: Path, data_dir: Path | None = None) -> Family:
    """Relative paths resolve from `folder`, and failing that from `data_dir`."""
    counts: Counter[str] = Counter()
    table = _read(spec, folder, data_dir)
    counts["rows_read"] = len(table)
    table = _replaced(_filtered(table, spec, counts), spec.replace, counts)
    templates = _templates(spec, folder, data_dir, counts)
    fields = sorted({field for template in templates for field in template.fields})
    examples = read_examples(table, spec, fields, counts)
    if not examples:
        raise DataError(f"{table.name} has no passage to keep. Check the settings under `passages`.")

    shots, clusters = draw_shots(into_clusters(examples, counts), spec, counts)
    paraphrases = min(spec.paraphrases or len(templates), len(templates))
    kept = sample(clusters, spec, paraphrases * (2 if spec.kind == "pairs" else 1), counts)
    prefixes = [_prefix(spec, template, shots) for template in templates]
    items = tuple(
        item
        for example in kept
        for index in _pick_templates(example, templates, paraphrases)
        for item in _items(spec, example, index, templates[index], prefixes[index])
    )
    counts.update(templates=len(templates), items=len(items), clusters=len({item.cluster for item in items}))
    provenance = spec.model_dump(include={"builtin", "url", "sha256", "dataset"}, exclude_none=True)
    return Family(
        name=spec.name,
        kind=spec.kind,
        items=items,
        grade=make_grader(spec.grader, folder) if spec.kind == "generate" else None,
        stop=_default_stop(spec, examples) if spec.stop is None else spec.stop,
        max_new_tokens=spec.max_new_tokens or Family.max_new_tokens,
        chat=spec.chat,
        closed=_has_few_answers(examples) if spec.closed is None else spec.closed,
        length_normalised=spec.length_normalised,
        source=provenance | counts,
    )


def _read(spec: FamilySpec, folder: Path, data_dir: Path | None) -> Table:
    if spec.builtin is not None:
        return builtin_table(spec.builtin)
    if spec.dataset is not None:
        return read_dataset(spec.dataset)
    structured = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
    is_prose = spec.kind == "text" and spec.text is None and not spec.file_name.lower().endswith(structured)
    return read_file(spec, folder, data_dir, "text" if is_prose else None)


def _filtered(table: Table, spec: FamilySpec, counts: Counter[str]) -> Table:
    rows = list(table.rows)
    for conditions, keep in ((spec.where, True), (spec.exclude, False)):
        for name, values in conditions.items():
            column = table.column(name)
            cells = [row[column] and table.text(row, column) for row in rows]
            matches = {cell: any(same_value(cell or "", value) for value in values) for cell in set(cells)}
            rows = [row for row, cell in zip(rows, cells, strict=True) if matches[cell] == keep]
            if not rows:
                seen = ", ".join(sorted(repr(cell[:40]) for cell in matches)[:10])
                raise DataError(
                    f"The filter on column {name!r} leaves no row of {table.name}. "
                    f"Check it against the column's values: {seen}."
                )
    counts["rows_filtered_out"] = len(table) - len(rows)
    return table.with_rows(rows)


def _replaced(table: Table, replacements: Mapping[str, str], counts: Counter[str]) -> Table:
    """All replacements in one pass, longest first, so that their order in a study file does not matter."""
    if not replacements:
        return table
    pattern = re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))))

    def in_text(text: str) -> str:
        changed, count = pattern.subn(lambda match: replacements[match[0]], text)
        counts["replacements"] += count
        return changed.strip() if count else text

    def in_cell(cell: Cell) -> Cell:
        return in_text(cell) if isinstance(cell, str) else tuple(map(in_text, cell))

    return table.with_rows(
        [Row(row.number, {name: in_cell(cell) for name, cell in row.cells.items()}) for row in table.rows]
    )


def _templates(spec: FamilySpec, folder: Path, data_dir: Path | None, counts: Counter[str]) -> list[Template]:
    if spec.templates is None:
        written = [Template.parse(source) for source in spec.prompt or [""]]
    else:
        table = read_file(spec.templates, folder, data_dir)
        column, slots = table.column(spec.templates.column), spec.templates.slots
        sources = sorted({required(table, row, column) for row in table.rows})
        written = [Template.from_slots(text, slots) if slots else Template.parse(text) for text in sources]
    usable = [prompt for template in written if (prompt := _without_answer(template, spec)) is not None]
    if not usable or (spec.templates is None and len(usable) < len(written)):
        raise ConfigError(
            f"Family {spec.name!r}: a template shows the answer, column {spec.answer!r}, before its end. "
            "End the prompt where the answer should begin."
        )
    templates = list(dict.fromkeys(usable))
    counts["templates_left_out"] = len(written) - len(templates)
    for template in templates:
        if spec.lettered and OPTIONS_FIELD not in template.fields:
            raise ConfigError(
                f"Family {spec.name!r} is `lettered`, so put {{{OPTIONS_FIELD}}} in each prompt."
            )
        if spec.kind == "generate" and not template.fields:
            raise ConfigError(
                f"Family {spec.name!r}: the template {template.literals[0]!r} names no column, so every "
                "prompt would be the same. Write a column in braces, as in {question}."
            )
    return templates


def _without_answer(template: Template, spec: FamilySpec) -> Template | None:
    """A model can only generate an answer that comes last."""
    for field in template.fields:
        if spec.answer is not None and column_key(field) == column_key(spec.answer):
            return template.up_to(field)
    return template


def _pick_templates(example: Example, templates: Sequence[Template], count: int) -> list[int]:
    def place(index: int) -> bytes:
        return rank(example.key, "\0".join(templates[index].literals))

    return sorted(sorted(range(len(templates)), key=place)[:count])


def _gap(prompt: str) -> str:
    return " " if prompt and not prompt[-1].isspace() else ""


def _prefix(spec: FamilySpec, template: Template, shots: Sequence[Example]) -> str:
    asked = [template.render(shot.values) for shot in shots]
    solved = [prompt + _gap(prompt) + shot.shown for prompt, shot in zip(asked, shots, strict=True)]
    separator = spec.shot_separator or ("\n\n" if any("\n" in text for text in solved) else "\n")
    instruction = spec.instruction.rstrip("\n") + "\n\n" if spec.instruction else ""
    return instruction + "".join(text + separator for text in solved)


def _items(spec: FamilySpec, example: Example, index: int, template: Template, prefix: str) -> Iterator[Item]:
    # Tokenizers attach a space to the word after it, so a trailing one belongs to the response.
    prompt = prefix + template.render(example.values).rstrip(" ")
    gap = "" if spec.chat else _gap(prompt)
    item = Item(
        id=digest([example.key, template.literals, template.fields])[:16],
        cluster=example.cluster,
        prompt=prompt,
        fixed_prefix=len(prefix),
        answers=example.answers,
        choices=tuple(gap + choice for choice in example.choices),
        gold=example.gold,
        columns=example.columns,
        template=index,
    )
    if not example.responses:
        yield item
    for response, label in example.responses:
        side = ("-good" if label else "-bad") if spec.kind == "pairs" else ""
        yield replace(item, id=item.id + side, response=gap + response, label=label)


def _default_stop(spec: FamilySpec, examples: Sequence[Example]) -> tuple[str, ...]:
    """A base model runs on after its answer. A chat model ends its own turn."""
    if spec.kind != "generate" or spec.chat:
        return ()
    return ("\n\n",) if any("\n" in example.shown for example in examples) else ("\n",)


def _has_few_answers(examples: Sequence[Example]) -> bool:
    possible = {text.casefold() for example in examples for text in example.answers[:1] or example.choices}
    return 0 < len(possible) <= min(_MOST_CLOSED_ANSWERS, len(examples) / 2)
