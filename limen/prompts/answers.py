"""Read what counts as right: accepted answers and labels."""

import math

from limen.errors import DataError, suggest
from limen.prompts.cells import blank, extracted, required, same_value
from limen.prompts.lists import Values, list_column
from limen.prompts.patterns import pattern_problem
from limen.prompts.spec import FamilySpec
from limen.prompts.written import spelling_in
from limen.tables import Row, Table
from limen.tables.values import ClassNumber, StoredNumber, as_shown, to_text
from limen.truth import truth_value


def accepted_answers(table: Table, spec: FamilySpec) -> list[tuple[str, Values]]:
    """For each row: the answer as a few-shot example shows it, and all that the grader accepts."""
    if spec.answer is None:
        return [("", ())] * len(table)
    column, is_numeric = table.column(spec.answer), spec.grading == "numeric"
    shown, accepted = [], []
    for row, values in zip(table.rows, _aliases(table, column, spec), strict=True):
        answers = [value for value in values if value]
        if not answers:
            raise blank(table, row, column)
        shown.append(as_shown(answers[0]))
        answers = [one if is_numeric and _is_quantity(one) else as_shown(one) for one in answers]
        if spec.answer_pattern:
            answers = [extracted(table, row, "answer_pattern", spec.answer_pattern, one) for one in answers]
        for problem in filter(None, map(pattern_problem, answers)) if spec.grading == "regex" else ():
            raise DataError(f"{table.where(row)}: {problem}. Correct it, or choose another grader.")
        accepted.append(answers)
    if is_numeric:
        accepted = _as_numbers(table, column, accepted)
        if not spec.answer_pattern:
            shown = [answers[0] for answers in accepted]
    return [(one, tuple(map(str, answers))) for one, answers in zip(shown, accepted, strict=True)]


def _aliases(table: Table, column: str, spec: FamilySpec) -> list[Values]:
    listed = list_column(table, column, spec.list_separator, numbers=spec.grading == "numeric")
    if spec.grading not in ("regex", "math") or spec.list_separator:
        return listed
    # To these graders [5] and [0, 1] mean something, so only a list of quoted texts is a list.
    cells = (row[column] for row in table.rows)
    return [
        (cell,) if isinstance(cell, str) and not {"'", '"'} & set(cell) else values
        for cell, values in zip(cells, listed, strict=True)
    ]


def _is_quantity(cell: str) -> bool:
    return isinstance(cell, StoredNumber) and not isinstance(cell, ClassNumber)


def _as_numbers(table: Table, column: str, answers: list[list[str]]) -> list[list[str]]:
    """Parsed as one column of the file, so that its decimal mark is settled as for any other."""
    rows = [
        Row(row.number, {**row.cells, column: answer})
        for row, aliases in zip(table.rows, answers, strict=True)
        for answer in aliases
    ]
    numbers = table.with_rows(rows).numbers(column)
    for row, number in zip(rows, numbers, strict=True):
        if not math.isfinite(number) or str(row[column]).endswith("%"):
            raise DataError(
                f"{table.where(row)}: the numeric grader needs a plain number, not {row[column]!r}. "
                "Correct it, or choose the `math` grader."
            )
    remaining = iter(numbers)
    return [[to_text(next(remaining)) for _ in aliases] for aliases in answers]


def labels(table: Table, spec: FamilySpec) -> list[float]:
    column = table.column(str(spec.label))
    for row in table.rows:
        required(table, row, column)
    table = _relabelled(table, column, spec) if spec.label_values else _named_truths(table, column)
    try:
        values = table.labels(column)
    except DataError as error:
        if "not an outcome" not in str(error):
            raise
        raise DataError(f"{error} Or give your own words their values with `label_values`.") from error
    for row, value in zip(table.rows, values, strict=True):
        if not math.isfinite(value):
            raise DataError(
                f"{table.where(row)}: {row[column]!r} in column {column!r} is no label. "
                f"Fill it in, or leave such rows out with `exclude: {{{column}: {row[column]!r}}}`."
            )
    return values


def label_words(table: Table, spec: FamilySpec) -> dict[str, float]:
    """`label_values`, with each word as the column spells it."""
    cells = set(table.texts(str(spec.label))) if spec.label_values else set()
    return {spelling_in(cells, word) or word: value for word, value in spec.label_values.items()}


def _relabelled(table: Table, column: str, spec: FamilySpec) -> Table:
    cells = [required(table, row, column) for row in table.rows]
    words = label_words(table, spec)
    rows = []
    for row, cell in zip(table.rows, cells, strict=True):
        value = next((value for word, value in words.items() if same_value(cell, word)), None)
        if value is None:
            text = as_shown(cell)
            raise DataError(f"{table.where(row)}: `label_values` lacks {text!r}. {suggest(text, words)}")
        rows.append(Row(row.number, {column: to_text(value)}))
    return table.with_rows(rows)


def _named_truths(table: Table, column: str) -> Table:
    """Classes named true and false mean that, whichever of them their data set numbers 0."""
    names = [as_shown(table.text(row, column)) for row in table.rows]
    if any(truth_value(name) is None for name in names):
        return table
    return table.with_rows(
        [Row(row.number, {column: name}) for row, name in zip(table.rows, names, strict=True)]
    )
