"""Read what counts as right: accepted answers, choices and labels."""

import ast
import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase

from limen.errors import DataError, suggest
from limen.prompts.graders import find
from limen.prompts.spec import FamilySpec, GraderSpec
from limen.tables import Row, Table
from limen.tables.values import as_name, parse_number, to_text

Options = tuple[str, ...]


def required(table: Table, row: Row, column: str) -> str:
    if text := table.text(row, column):
        return str(text)
    raise _blank(table, row, column)


def _blank(table: Table, row: Row, column: str) -> DataError:
    return DataError(
        f"{table.where(row)}: column {column!r} is empty. "
        f"Fill it in, or leave such rows out with `exclude: {{{column}: ''}}`."
    )


def listed(table: Table, row: Row, column: str, separator: str | None) -> Options:
    """A cell's values. CSV files and workbooks hold a list as JSON, as pandas prints it, or separated."""
    cell = row[column]
    if isinstance(cell, str):
        cell = tuple(map(to_text, cell.split(separator))) if separator else _written_list(cell) or (cell,)
    if not any(cell):
        raise _blank(table, row, column)
    return cell


def _written_list(text: str) -> Options | None:
    if not re.fullmatch(r"""\[\s*["'].*["']\s*\]""", text, re.DOTALL):
        return None
    # NumPy prints no commas, and Python would join such neighbours into one string.
    strings = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", text)
    try:
        return tuple(map(to_text, json.loads(text)))
    except (ValueError, RecursionError):
        try:
            return tuple(to_text(ast.literal_eval(string)) for string in strings)
        except (ValueError, SyntaxError):
            return None


def accepted_answers(table: Table, spec: FamilySpec) -> list[tuple[str, Options]]:
    """For each row: the answer as a few-shot example shows it, and all that the grader accepts."""
    if spec.answer is None:
        return [("", ())] * len(table)
    column = table.column(spec.answer)
    method = spec.grader.method if isinstance(spec.grader, GraderSpec) else None
    shown, accepted = [], []
    for row in table.rows:
        answers = [answer for answer in listed(table, row, column, spec.list_separator) if answer]
        shown.append(str(answers[0]))
        if spec.answer_pattern:
            answers = [extracted(table, row, "answer_pattern", spec.answer_pattern, one) for one in answers]
        if method == "regex":
            _check_patterns(table, row, answers)
        accepted.append(answers)
    if method == "numeric":
        accepted = _as_numbers(table, column, accepted)
        if not spec.answer_pattern:
            shown = [answers[0] for answers in accepted]
    return [(one, tuple(map(str, answers))) for one, answers in zip(shown, accepted, strict=True)]


def extracted(table: Table, row: Row, key: str, pattern: str, text: str) -> str:
    if found := (find(pattern, text) or "").strip():
        return found
    raise DataError(
        f"{table.where(row)}: {key} {pattern!r} finds nothing in {text[-80:]!r}. "
        "Correct the row or the pattern."
    )


def _check_patterns(table: Table, row: Row, patterns: Sequence[str]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise DataError(
                f"{table.where(row)}: {pattern!r} is not a regular expression ({error}). "
                "Correct it, or choose another grader."
            ) from error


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
                f"{table.where(row)}: the numeric grader needs a plain number, not {row[column]!r}."
            )
    remaining = iter(numbers)
    return [[to_text(next(remaining)) for _ in aliases] for aliases in answers]


def choices_and_gold(table: Table, spec: FamilySpec) -> list[tuple[Options, int]]:
    columns = [table.column(name) for name in spec.choices]
    options = [_options(table, row, columns, spec) for row in table.rows]
    column = table.column(str(spec.answer))
    answers = [required(table, row, column) for row in table.rows]
    readings = {
        style: [_index(answer, offered, style) for answer, offered in zip(answers, options, strict=True)]
        for style in ([spec.answer_format] if spec.answer_format else ["index0", "index1", "letter", "text"])
    }
    complete = {style: golds for style, golds in readings.items() if None not in golds}
    if len({tuple(golds) for golds in complete.values()}) > 1:
        raise DataError(
            f"{table.name}: column {column!r} can be read as {' or as '.join(complete)}. Set `answer_format`."
        )
    style, golds = min(readings.items(), key=lambda reading: reading[1].count(None))
    result = []
    for row, answer, offered, gold in zip(table.rows, answers, options, golds, strict=True):
        if gold is None:
            raise DataError(
                f"{table.where(row)}: the answer {answer[:60]!r}, read as {style}, names none of the "
                f"{len(offered)} choices. Correct it, or set `answer_format`."
            )
        result.append((offered, gold))
    return result


def _options(table: Table, row: Row, columns: Sequence[str], spec: FamilySpec) -> Options:
    if len(columns) == 1:
        options = list(listed(table, row, columns[0], spec.list_separator))
        if len(options) == 1 and re.fullmatch(r"\[[-\d., ]+\]", options[0]):  # a written list of numbers
            options = options[0][1:-1].replace(",", " ").split()
    else:
        options = [table.text(row, column) for column in columns]
    while options and not options[-1]:  # a question may have fewer choices than the file has columns
        options.pop()
    if len(options) < 2 or not all(options):
        raise DataError(
            f"{table.where(row)}: a question needs two or more choices, with no blank among them. "
            "Fill them in, or set `list_separator` if one cell holds them all."
        )
    if spec.lettered and len(options) > len(ascii_uppercase):
        raise DataError(f"{table.where(row)} has more choices than there are letters. Remove `lettered`.")
    return tuple(map(str, options))


def _index(answer: str, options: Options, style: str) -> int | None:
    if style == "text":
        folded = [option.casefold() for option in options]
        if answer in options:
            return options.index(answer)
        return folded.index(answer.casefold()) if answer.casefold() in folded else None
    if style == "letter":
        letter = answer.strip("().").upper()
        index = ascii_uppercase.find(letter) if len(letter) == 1 else -1
    else:
        number = parse_number(answer.replace(",", "."))
        index = int(number) - (style == "index1") if number is not None and number.is_integer() else -1
    return index if 0 <= index < len(options) else None


def labels(table: Table, spec: FamilySpec) -> list[float]:
    column = table.column(str(spec.label))
    if spec.label_values:
        table = replace(table, rows=tuple(_relabelled(table, row, column, spec) for row in table.rows))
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


def _relabelled(table: Table, row: Row, column: str, spec: FamilySpec) -> Row:
    text = required(table, row, column)
    for word, value in spec.label_values.items():
        if same_value(text, word):
            return Row(row.number, {column: to_text(value)})
    raise DataError(f"{table.where(row)}: `label_values` lacks {text!r}. {suggest(text, spec.label_values)}")


def same_value(cell: str, wanted: str) -> bool:
    """Whether a cell holds a value written in a study file, where YAML reads yes as true and 1.0 as 1."""
    cell, wanted = as_name(cell), as_name(wanted)
    if wanted in ("true", "false"):
        return cell.casefold() in (("true", "yes") if wanted == "true" else ("false", "no"))
    return wanted.casefold() in (cell.casefold(), re.sub(r"^(-?\d+)[.,]0$", r"\1", cell))
