"""Read what counts as right: accepted answers, labels, and labelled spans with their tokens' values."""

import ast
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

from limen._util.booleans import truth_value
from limen._util.spans import checked_spans, checked_tokens
from limen.errors import DataError, suggest
from limen.io.tables import Row, Table
from limen.io.tables.table import column_key
from limen.io.tables.values import ClassNumber, StoredNumber, Trimmed, as_shown, is_missing, to_text
from limen.prompts.patterns import pattern_problem
from limen.prompts.reading.cells import (
    Values,
    blank_error,
    extracted,
    list_column,
    required,
    same_value,
    spelling_in,
    written_list,
)
from limen.prompts.spec import FamilySpec
from limen.records import CharacterSpan, TokenValues

_SPAN_KEYS = ("start", "end", "text")


def accepted_answers(table: Table, spec: FamilySpec) -> list[tuple[str, Values]]:
    """For each row: the answer as a few-shot example shows it, and all that the grader accepts."""
    if spec.answer is None:
        return [("", ())] * len(table)
    column, is_numeric = table.column(spec.answer), spec.grading == "numeric"
    shown, accepted = [], []
    for row, values in zip(table.rows, _aliases(table, column, spec), strict=True):
        answers = [value for value in values if value]
        if not answers:
            raise blank_error(table, row, column)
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
    table = _relabelled(table, column, spec) if spec.label_values else _with_boolean_classes(table, column)
    fix = "Write 1/0, yes/no, true/false or a number, or give your own words values with `label_values`."
    values = table.labels(column, fix)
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
    words, rows = label_words(table, spec), []
    for row in table.rows:
        cell = table.text(row, column)
        value = next((value for word, value in words.items() if same_value(cell, word)), None)
        if value is None:
            text = as_shown(cell)
            raise DataError(f"{table.where(row)}: `label_values` lacks {text!r}. {suggest(text, words)}")
        rows.append(Row(row.number, {column: to_text(value)}))
    return table.with_rows(rows)


def _with_boolean_classes(table: Table, column: str) -> Table:
    """Classes named true and false mean that, whichever of them their data set numbers 0."""
    names = [as_shown(table.text(row, column)) for row in table.rows]
    if any(truth_value(name) is None for name in names):
        return table
    return table.with_rows(
        [Row(row.number, {column: name}) for row, name in zip(table.rows, names, strict=True)]
    )


def read_spans(table: Table, name: str, responses: list[str]) -> Iterator[tuple[CharacterSpan, ...]]:
    found = {column_key(column): column for column in table.columns}
    # A list of objects has become a column for each key, and only empty lists keep the name itself.
    parts = {part: found[key] for part in _SPAN_KEYS if (key := column_key(f"{name}.{part}")) in found}
    inner = [column for key, column in found.items() if key.startswith(f"{column_key(name)}.")]
    if inner and not parts.keys() >= {"start", "end"}:
        raise DataError(
            f"The spans of {table.name} have {', '.join(inner)}. Give each a `start` and an `end`."
        )
    column = found.get(column_key(name), "") if parts else table.column(name)
    for row, response in zip(table.rows, responses, strict=True):
        if parts and row[parts["start"]]:
            given = _span_objects(row, parts)
        elif row[column] == "":
            raise DataError(
                f"{table.where(row)}: column {name!r} is blank, which may mean no span or no labelling. "
                "Write [] for a response without spans, or remove the row."
            )
        else:
            given = _parsed(row[column]) if isinstance(row[column], str) else list(map(_parsed, row[column]))
        yield checked_spans(given, response, table.where(row))


def _span_objects(row: Row, parts: dict[str, str]) -> list[dict[str, Any]]:
    listed = {
        part: [cell] if isinstance(cell := row[column], str) else cell for part, column in parts.items()
    }
    return [
        {
            part: str(cells[place]) if part == "text" else _parsed(cells[place])
            for part, cells in listed.items()
            if place < len(cells)
        }
        for place in range(len(listed["start"]))
    ]


def token_columns(table: Table, spec: FamilySpec) -> dict[str, list[TokenValues]]:
    """Those of a span family's `columns` that hold lists, with each value at its token's characters."""
    if not spec.spans:
        return {}
    columns = {name: table.column(name) for name in spec.columns}
    cells = {name: [row[column] for row in table.rows] for name, column in columns.items()}
    listed = [
        name for name in columns if any(isinstance(each, tuple) or each[:1] == "[" for each in cells[name])
    ]
    if not spec.tokens:
        for name in listed:
            if any(isinstance(each, tuple) and len(each) > 1 for each in cells[name]):
                raise DataError(
                    f"Column {name!r} of {table.name} holds lists. If they have a value for each token, name "
                    "the column of those tokens as `tokens`."
                )
        return {}
    if not listed:
        raise DataError(
            f"None of `columns` holds lists in {table.name}, so `tokens` places nothing. Remove it."
        )
    places = [_token_places(table, row, spec) for row in table.rows]
    return {
        name: [
            _token_values(table, row, columns[name], own) for row, own in zip(table.rows, places, strict=True)
        ]
        for name in listed
    }


def _token_places(table: Table, row: Row, spec: FamilySpec) -> list[CharacterSpan]:
    response = as_shown(required(table, row, table.column(str(spec.response))))
    cell = row[table.column(str(spec.tokens))]
    given = (
        _parsed(cell)
        if isinstance(cell, str)
        else [each.written if isinstance(each, Trimmed) else each for each in cell]
    )
    if isinstance(given, list) and all(isinstance(each, str) for each in given):
        if "".join(given) == response:
            return list(pairwise(accumulate(map(len, given), initial=0)))
        given = list(map(_parsed, given))
    return checked_tokens(given, response, table.where(row))


def _token_values(table: Table, row: Row, column: str, places: list[CharacterSpan]) -> TokenValues:
    cell = row[column]
    texts = written_list(cell) if isinstance(cell, str) else cell
    if texts is None and isinstance(parsed := _parsed(cell), list):  # JSON's NaN and Infinity
        texts = tuple(map(to_text, parsed))
    if texts is None or len(texts) != len(places):
        found = "no list of numbers" if texts is None else f"{len(texts):,} value(s)"
        raise DataError(
            f"{table.where(row)}: column {column!r} has {found}, and the response has {len(places):,} "
            "`tokens`. Give a value for each, and none for the prompt or the end token."
        )
    try:
        values = [math.nan if is_missing(text) else float(text) for text in texts]
    except ValueError as error:
        raise DataError(f"{table.where(row)}: column {column!r} must list numbers ({error}).") from error
    return tuple((start, end, value) for (start, end), value in zip(places, values, strict=True))


def _parsed(cell: Any) -> Any:
    """As JSON, or as Python prints it. Anything else is left for the check to quote."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(str(cell))
    return str(cell)
