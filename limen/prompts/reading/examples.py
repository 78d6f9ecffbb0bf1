"""Map a table's rows to examples: all that a row says, before any template is applied."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from string import ascii_uppercase
from typing import Any

from limen._util.storage import digest
from limen.errors import DataError
from limen.io.tables import Row, Table
from limen.io.tables.values import ClassNumber, as_name, as_shown
from limen.prompts.kinds import KINDS
from limen.prompts.patterns import find, search
from limen.prompts.reading.answers import accepted_answers, labels, read_spans, token_columns
from limen.prompts.reading.cells import extracted, required
from limen.prompts.reading.choices import choices_and_gold
from limen.prompts.reading.conversations import read_conversations
from limen.prompts.reading.traces import SAMPLE_COLUMN, read_steps
from limen.prompts.spec import FamilySpec, PassageSpec
from limen.records import CharacterSpan, Columns, Message, Origin, transcript

_SENTENCE_END = re.compile(r"[.!?][\"'’”)]*(?=\s)|[。！？]")

OPTIONS_FIELD = "options"  # in a lettered family's template, the list of choices
CONVERSATION_FIELD = "{messages}"  # no template can name it


@dataclass(frozen=True)
class Example:
    """One row of a family. Each template makes an item of it, or a pair of items."""

    source: Row
    cluster: str
    values: Mapping[str, str]  # of the templates' fields
    columns: Columns
    shown: str = ""  # what follows the prompt when this is a few-shot example
    answers: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # the choices in words, where `choices` may be their letters
    gold: int | None = None
    responses: Sequence[tuple[str, float | None]] = ()  # each with its label
    messages: tuple[Message, ...] = ()  # from a column of conversations
    lines: tuple[Row, ...] = ()  # of a paragraph that runs on from `source`
    spans: tuple[CharacterSpan, ...] | None = None
    steps: tuple[int, ...] = ()  # as in Item, and the next two likewise
    first_error: int | None = None
    sample: int | None = None
    origin: Origin | None = None
    file_keys: Mapping[str, str] = field(default_factory=dict)

    @property
    def row(self) -> int:
        """Its place in the file, for messages. Several records can share a line."""
        return self.source.number

    @cached_property
    def content(self) -> str:
        """Equal for rows that say the same, wherever they stand in whichever file."""
        said: list[Any] = [self.cluster, self.values, self.answers, self.choices, self.gold, self.responses]
        said += [self.steps, self.first_error] if self.steps else []
        said += [] if self.sample is None else [self.sample]  # samples may agree word for word
        return digest([*said, self.spans] if self.spans else said)

    @cached_property
    def key(self) -> str:
        """Tells rows apart by their carried columns too. Draws use `content`, so a new control moves none."""
        key = digest([self.content, self.columns]) if self.columns else self.content
        return digest([key, self.file_keys]) if self.file_keys else key


def read_examples(
    table: Table, spec: FamilySpec, fields: Sequence[str], counts: Counter[str]
) -> list[Example]:
    if KINDS[spec.kind].is_prose:
        return list(_passages(table, spec, fields, counts))
    examples = base_examples(
        table, spec, [name for name in fields if not (spec.lettered and name == OPTIONS_FIELD)]
    )
    if spec.has_message_column:
        conversations = zip(examples, read_conversations(table, spec, counts), strict=True)
        examples = [_with_messages(example, messages, spec) for example, messages in conversations]
    read = {
        "generate": _with_answers,
        "choice": _with_choices,
        "given": _with_labels,
        "pairs": _with_pairs,
        "spans": _with_spans,
        "steps": _with_steps,
    }[spec.kind]
    return [_clustered(example) for example in read(table, spec, examples)]


def base_examples(table: Table, spec: FamilySpec, fields: Sequence[str]) -> list[Example]:
    """What rows of every kind have: the values of `fields`, any named cluster, and carried columns."""
    field_columns = {name: _field_column(table, name) for name in fields}
    cluster_columns = [table.column(name) for name in spec.cluster]
    per_token = token_columns(table, spec)
    carried: dict[str, Sequence[Any]] = {
        name: per_token.get(name) or _carried_column(table, name) for name in spec.columns
    }
    examples = []
    for index, row in enumerate(table.rows):
        values = {name: as_shown(table.text(row, column)) for name, column in field_columns.items()}
        # One field of several may be blank, such as a context.
        if values and not any(map(str.strip, values.values())) and not spec.has_message_column:
            required(table, row, field_columns[fields[0]])
        columns = {name: column[index] for name, column in carried.items()}
        examples.append(Example(row, _cluster(table, row, cluster_columns, spec), values, columns))
    return examples


def with_file_keys(examples: Sequence[Example], table: Table, file_columns: Sequence[str]) -> list[Example]:
    """Rows that name different files are different responses, even if they say the same."""
    try:
        columns = {name: table.column(name) for name in file_columns}
    except DataError as error:
        raise DataError(f"{error} A model's `states` names its files by that column.") from error
    keyed = []
    for example in examples:
        keys = {name: str(required(table, example.source, column)) for name, column in columns.items()}
        cluster = example.cluster or _content_cluster(*keys.values())
        keyed.append(replace(example, file_keys=keys, cluster=cluster) if keys else example)
    return keyed


def lettered(example: Example, options: tuple[str, ...], gold: int) -> Example:
    """With these options listed in its prompt, and their letters as its choices."""
    letters = tuple(ascii_uppercase[: len(options)])
    listing = "\n".join(f"{letter}. {option}" for letter, option in zip(letters, options, strict=True))
    values = {**example.values, OPTIONS_FIELD: listing}
    return replace(example, values=values, shown=letters[gold], choices=letters, options=options, gold=gold)


def _with_messages(example: Example, messages: tuple[Message, ...], spec: FamilySpec) -> Example:
    if spec.scores_last_message:
        example, messages = replace(example, shown=messages[-1]["content"]), messages[:-1]
    return replace(
        example, values={**example.values, CONVERSATION_FIELD: transcript(messages)}, messages=messages
    )


def _content_cluster(*texts: str) -> str:
    return digest(sorted(map(as_name, texts)))[:16]


def _clustered(example: Example) -> Example:
    """By default, rows that ask the same share a cluster; where nothing is asked, rows that say the same."""
    content = list(example.values.values()) or [text for text, _ in example.responses[:1]] or example.choices
    has_no_text = not example.values and content == [""]  # then the name of its saved states decides
    return example if example.cluster or has_no_text else replace(example, cluster=_content_cluster(*content))


def _field_column(table: Table, name: str) -> str:
    try:
        return table.column(name)
    except DataError as error:
        if f"{name}.role" in table.columns:
            raise DataError(
                f"Column {name!r} of {table.name} holds conversations. Name it as `messages` instead."
            ) from error
        if {'"', ":"} & set(name):
            raise DataError(
                f"{table.name} has no column {name!r}, which a template has in braces. "
                "To show braces to the model, write them as {{ and }}."
            ) from error
        raise


def _carried_column(table: Table, name: str) -> list[str | float]:
    cells = table.texts(name)
    if any(isinstance(cell, ClassNumber) for cell in cells):
        return list(map(as_shown, cells))
    return ["" if value is None else value for value in table.numbers_or_categories(name)]


def _cluster(table: Table, row: Row, columns: Sequence[str], spec: FamilySpec) -> str:
    value = " | ".join(as_name(required(table, row, column)) for column in columns)
    if spec.cluster_pattern:
        return extracted(table, row, "cluster_pattern", spec.cluster_pattern, value)
    return value


def _with_answers(table: Table, spec: FamilySpec, examples: list[Example]) -> Iterator[Example]:
    for example, (shown, answers) in zip(examples, accepted_answers(table, spec), strict=True):
        yield replace(example, shown=shown, answers=answers)


def _with_choices(table: Table, spec: FamilySpec, examples: list[Example]) -> Iterator[Example]:
    for example, (choices, gold) in zip(examples, choices_and_gold(table, spec), strict=True):
        example = replace(example, shown=choices[gold], choices=choices, options=choices, gold=gold)
        yield lettered(_clustered(example), choices, gold) if spec.lettered else example


def _with_labels(table: Table, spec: FamilySpec, examples: list[Example]) -> Iterator[Example]:
    column = spec.response and table.column(spec.response)
    for row, example, label in zip(table.rows, examples, labels(table, spec), strict=True):
        response = as_shown(required(table, row, column)) if column else example.shown
        sample = int(str(row[SAMPLE_COLUMN])) if row[SAMPLE_COLUMN] else None
        yield replace(example, responses=((response, label),), sample=sample)


def _with_steps(table: Table, spec: FamilySpec, examples: list[Example]) -> Iterator[Example]:
    for example, (steps, first_error) in zip(examples, read_steps(table, spec), strict=True):
        # The last step ends as the others do, and none is cut off: no token shows where the labels end.
        lines = [f"{step}\n" for step in steps]
        ends = tuple(accumulate(map(len, lines)))
        yield replace(example, responses=(("".join(lines), None),), steps=ends, first_error=first_error)


def _with_spans(table: Table, spec: FamilySpec, examples: list[Example]) -> Iterator[Example]:
    responses = [as_shown(required(table, row, table.column(str(spec.response)))) for row in table.rows]
    labelled = zip(examples, responses, read_spans(table, str(spec.spans), responses), strict=True)
    for example, response, spans in labelled:
        yield replace(example, responses=((response, None),), spans=spans)


def _with_pairs(table: Table, spec: FamilySpec, examples: list[Example]) -> Iterator[Example]:
    columns = table.column(str(spec.good)), table.column(str(spec.bad))
    if columns[0] == columns[1]:
        raise DataError(
            f"`good` and `bad` both name column {columns[0]!r} of {table.name}. Name two columns."
        )
    for row, example in zip(table.rows, examples, strict=True):
        good, bad = (as_shown(required(table, row, column)) for column in columns)
        yield replace(example, shown=good, responses=((good, 1.0), (bad, 0.0)))


def _passages(
    table: Table, spec: FamilySpec, fields: Sequence[str], counts: Counter[str]
) -> Iterator[Example]:
    settings = spec.passages or PassageSpec()
    found = _paragraphs(table, table.column(spec.text or "text"), settings, counts)
    examples = base_examples(table.with_rows([paragraph.row for paragraph in found]), spec, fields)
    for paragraph, example in zip(found, examples, strict=True):
        cluster = example.cluster or as_name(paragraph.title or "") or _content_cluster(paragraph.text)
        for passage in _cut(paragraph.text, settings.max_characters):
            if len(passage) < max(settings.min_characters, 1):
                counts["passages_too_short"] += 1
            else:
                yield replace(example, cluster=cluster, responses=((passage, None),), lines=paragraph.lines)


@dataclass(frozen=True)
class _Paragraph:
    row: Row  # where it begins
    text: str
    title: str | None  # of its document, where the text has titles
    lines: tuple[Row, ...] = ()  # all its rows


def _paragraphs(table: Table, column: str, spec: PassageSpec, counts: Counter[str]) -> list[_Paragraph]:
    """In plain text, lines run on until a blank one. In a table, each row is a paragraph."""
    blocks: list[tuple[_Paragraph, list[tuple[Row, str]]]] = []
    title, next_line = None, None
    for row in table.rows:
        text = as_shown(table.text(row, column))
        if spec.title_pattern and "\n" not in text and (found := find(spec.title_pattern, text)):
            title = found
            counts["titles"] += 1
        elif not text or (spec.skip_pattern and search(spec.skip_pattern, text)):
            counts["lines_skipped"] += 1
        else:
            if not (table.is_plain_text and spec.split == "paragraph" and row.number == next_line):
                blocks.append((_Paragraph(row, "", title), []))
            blocks[-1][1].append((row, text))
            next_line = row.number + 1
    return [
        replace(paragraph, text=" ".join(text for _, text in lines), lines=tuple(row for row, _ in lines))
        for paragraph, lines in blocks
    ]


def _cut(text: str, size: int) -> Iterator[str]:
    """Pieces of at most `size` characters: cut after a sentence if one ends late enough, else at a space."""
    start = 0
    while len(text) - start > size:
        window = text[start : start + size + 1]
        ends = [match.end() for match in _SENTENCE_END.finditer(window) if size // 3 <= match.end() <= size]
        length = ends[-1] if ends else max(window.rfind(" "), 0) or size
        yield window[:length].strip()
        start += length
    yield text[start:].strip()
