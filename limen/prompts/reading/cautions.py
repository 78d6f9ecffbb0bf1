"""Warnings of flaws in a family's data that would make its outcomes measure the data, not the model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from limen._util.spans import splits_a_word
from limen.io.tables import Table
from limen.io.tables.values import Placeholder, as_name
from limen.prompts.reading.cells import list_column, written_list
from limen.prompts.reading.examples import CONVERSATION_FIELD, OPTIONS_FIELD, Example
from limen.prompts.spec import FamilySpec

_PRINTED = re.compile(r"""\{'\w+': (\[|array\()|\[\{['"](role|content|from)['"]:""")


def data_warnings(
    table: Table, spec: FamilySpec, shots: Sequence[Example], kept: Sequence[Example], counts: Counter[str]
) -> Iterator[str]:
    """A sentence for each flaw among the tested rows. Reports quote it, so it gives places and no text."""
    flaws = {
        "rows_with_repeated_choices": (
            [example for example in kept if len(set(example.options)) < len(example.options)],
            "have a repeated choice, " + ("and are left out" if spec.lettered else "which counts once"),
            "Remove the duplicate choices",
        ),
        "rows_among_their_examples": (
            [example for example in kept if any(_shows_answer(shot, example) for shot in shots)],
            "are also among the few-shot examples, whose answers their prompts show, and are left out",
            "Remove the repeats, or set `cluster` so that equal questions share one",
        ),
        "rows_with_conflicting_labels": (
            _with_two_labels(kept),
            "give the same prompt and response different labels, which no model can tell apart",
            "Correct the labels, or add what the rows differ in to the prompt",
        ),
        "rows_with_spans_in_words": (
            [
                each
                for each in kept
                if any(splits_a_word(one, each.responses[0][0]) for one in each.spans or ())
            ],
            "have a span that begins or ends inside a word",
            "Check that offsets count characters from 0, not bytes, and that the end is not included",
        ),
        "rows_with_conflicting_answers": (
            _with_two_answers(kept),
            "ask the same as another row but accept another answer, so one response is both right and wrong",
            "Correct the answers, list them in one row, or add what the rows differ in to the prompt",
        ),
    }
    for key, (examples, what, fix) in flaws.items():
        if examples:
            counts[key] = len(examples)
            yield f"{len(examples)} of {len(kept)} rows {what} ({_first_place(table, examples)}). {fix}."
    if spec.lacks_responses and not spec.cluster and not kept[0].values:
        yield (
            "its rows have no text, so each counts as independent. If several belong to one question, set "
            "`cluster`, or the test will find gains that are not there."
        )
    yield from _doubtful_cells(table, spec, [*shots, *kept])


def cannot_be_tested(example: Example, shots: Sequence[Example], spec: FamilySpec) -> bool:
    """Its prompt shows its answer, or two letters share one answer and the model's confidence in it."""
    has_twins = spec.lettered and len(set(example.options)) < len(example.options)
    return has_twins or any(_shows_answer(shot, example) for shot in shots)


def _first_place(table: Table, examples: Sequence[Example]) -> str:
    first = min(examples, key=lambda example: example.row)
    places = [str(place) for place, text in enumerate(first.options, 1) if first.options.count(text) > 1]
    return f"first on {table.unit} {first.row}" + (f", choices {' and '.join(places)}" if places else "")


def _folded(text: str) -> str:
    return as_name(text).casefold()


def _shows_answer(shot: Example, example: Example) -> bool:
    if any(_folded(shot.values[field]) != _folded(value) for field, value in example.values.items()):
        return False
    # A stem such as "Which is true?" is another question under other choices.
    scored = [*example.choices, *(text for text, _ in example.responses)]
    return not scored or _folded(shot.shown) in map(_folded, scored)


def _with_two_labels(examples: Sequence[Example]) -> list[Example]:
    labels: defaultdict[tuple[str, ...], set[float | None]] = defaultdict(set)
    for example in examples:
        for text, label in example.responses:
            labels[*example.values.values(), text].add(label)
    return [
        example
        for example in examples
        if any(len(labels[*example.values.values(), text]) > 1 for text, _ in example.responses if text)
    ]


def _with_two_answers(examples: Sequence[Example]) -> list[Example]:
    asked: defaultdict[tuple[str, ...], list[Example]] = defaultdict(list)
    for example in examples:
        asked[*example.values.values(), *sorted(example.options)].append(example)

    def accepted(example: Example) -> set[str]:
        return set(map(_folded, example.answers if example.gold is None else [example.options[example.gold]]))

    return [
        example
        for group in asked.values()
        if any(answers := list(map(accepted, group))) and not set.intersection(*answers)
        for example in group
    ]


def _doubtful_cells(table: Table, spec: FamilySpec, examples: Sequence[Example]) -> Iterator[str]:
    numbers = {example.row for example in examples}
    tested = [row for row in table.rows if row.number in numbers]
    made = (CONVERSATION_FIELD, OPTIONS_FIELD if spec.lettered else None)
    fields = [name for name in examples[0].values if name not in made]
    names = (spec.answer, spec.response, spec.good, spec.bad, spec.text, *fields)
    for column in dict.fromkeys(map(table.column, filter(None, names))):
        if rows := [row for row in tested if isinstance(row[column], Placeholder)]:
            yield (
                f"column {column!r} has {rows[0][column]} or the like in {len(rows)} row(s) (first on "
                f"{table.unit} {rows[0].number}). Programs write that for a missing value, but it is read as "
                f"text. To leave such rows out, set `exclude: {{{column}: {str(rows[0][column])!r}}}`."
            )
        if rows := [row for row in tested if _PRINTED.match(str(row[column]))]:
            yield (
                f"column {column!r} has a printed object or conversation in {len(rows)} row(s) (first on "
                f"{table.unit} {rows[0].number}), which is read as plain text. Name conversations as "
                "`messages`. To reach an object's keys, save the file as JSON Lines or Parquet."
            )
    is_read_whole = not (spec.choices or spec.list_separator or spec.answer_pattern)
    if spec.answer and is_read_whole and spec.grading in ("exact", "prefix", "contains"):
        column = table.column(spec.answer)
        read = zip(table.rows, list_column(table, column, None, numbers=False), strict=True)
        if literal := [row for row, values in read if values == (row[column],) and written_list(values[0])]:
            yield (
                f"column {column!r} has a list of numbers in {len(literal)} row(s) (first on {table.unit} "
                f"{literal[0].number}), which is read as one answer. If each number is an accepted answer, "
                "set `list_separator: ','`."
            )
