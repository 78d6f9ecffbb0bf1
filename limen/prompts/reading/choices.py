"""Read a question's choices, and which of them is right."""

from collections.abc import Sequence
from string import ascii_uppercase

from limen._util.booleans import truth_value
from limen.errors import DataError
from limen.io.tables import Row, Table
from limen.io.tables.table import column_key
from limen.io.tables.values import ClassNumber, as_shown, parse_number
from limen.prompts.reading.cells import Values, blank_error, list_column
from limen.prompts.spec import FamilySpec

_Golds = list[int | None]  # for each row, the place of the right choice; None where a reading finds none


def with_choices_unpacked(table: Table, name: str) -> Table:
    """An object such as {"A": "cork"} is a column for each key. List its values, and its keys as `label`."""
    depth = name.count(".") + 1
    inner = {
        column
        for column in table.columns
        if column.count(".") >= depth and column_key(".".join(column.split(".")[:depth])) == column_key(name)
    }
    namesakes = [column for column in table.columns if column_key(column) == column_key(name)]
    if not inner or any(row[column] for row in table.rows for column in namesakes):
        return table
    entries = [{column: cell for column, cell in row.cells.items() if column in inner} for row in table.rows]
    if any(isinstance(cell, tuple) for cells in entries for cell in cells.values()):
        return table
    rows = []
    for row, cells in zip(table.rows, entries, strict=True):
        # Parquet gives every row the keys that any has, and leaves the others empty.
        filled = {column: table.text(row, column) for column, cell in cells.items() if cell}
        keys = tuple((row.own_spellings or {}).get(column, column).split(".", depth)[-1] for column in filled)
        rows.append(Row(row.number, {**row.cells, name: tuple(filled.values()), f"{name}.label": keys}))
    return table.with_rows(rows, more_columns=(name, f"{name}.label"))


def choices_and_gold(table: Table, spec: FamilySpec) -> list[tuple[Values, int]]:
    columns = [table.column(name) for name in spec.choices]
    column = table.column(str(spec.answer))
    if columns == [column] and f"{column}.label" in table.columns:  # each choice is a key, with 1 or 0
        columns = [f"{column}.label"]
    options = _options(table, columns, spec)
    answers = _answers(table, column, options, spec.list_separator if len(columns) == 1 else None)
    style, golds = _best_reading(table, column, answers, options, _own_labels(table, columns, column), spec)
    result = []
    for row, answer, offered, gold in zip(table.rows, answers, options, golds, strict=True):
        if gold is None:
            raise DataError(
                f"{table.where(row)}: the answer {str(answer)[:60]!r}, read as {style}, names none of the "
                f"{len(offered)} choices. Correct it, or set `answer_format`."
            )
        result.append((offered, gold))
    return result


def _options(table: Table, columns: Sequence[str], spec: FamilySpec) -> list[Values]:
    if len(columns) == 1:
        listed = list_column(table, columns[0], spec.list_separator, numbers=True)
    else:
        listed = [tuple(table.text(row, column) for column in columns) for row in table.rows]
    result = []
    for row, given in zip(table.rows, listed, strict=True):
        options = list(map(as_shown, given))
        while options and not options[-1]:  # a question may have fewer choices than the file has columns
            options.pop()
        if not options and len(columns) == 1:
            raise blank_error(table, row, columns[0])
        if len(options) < 2 or not all(options):
            raise DataError(
                f"{table.where(row)}: a question needs two or more choices, with no blank among them. "
                "Fill them in, or set `list_separator` if one cell holds them all."
            )
        if spec.lettered and len(options) > len(ascii_uppercase):
            raise DataError(f"{table.where(row)} has more choices than there are letters. Remove `lettered`.")
        result.append(tuple(options))
    return result


def _answers(table: Table, column: str, options: Sequence[Values], separator: str | None) -> list[str | int]:
    """Each row's answer; as a place among the choices where the cell marks each of them with 1 or 0."""
    answers: list[str | int] = []
    listed = list_column(table, column, None, numbers=True)
    for row, values, offered in zip(table.rows, listed, options, strict=True):
        cell = row[column]
        if separator and values == (cell,) and values[0].count(separator) == len(offered) - 1:
            marks = tuple(map(str.strip, values[0].split(separator)))
            values = marks if sorted(marks) == ["0"] * (len(offered) - 1) + ["1"] else values
        if not any(values):
            raise blank_error(table, row, column)
        if isinstance(cell, str) and cell in offered:  # a choice may itself look like a list
            answers.append(cell)
        else:
            answers.append(
                values[0] if len(values) == 1 else _marked(table, row, column, values, len(offered))
            )
    return answers


def _marked(table: Table, row: Row, column: str, values: Values, count: int) -> int:
    marks = [parse_number(value) if truth_value(value) is None else truth_value(value) for value in values]
    if len(marks) != count or marks.count(1) != 1 or marks.count(0) != count - 1:
        raise DataError(
            f"{table.where(row)}: column {column!r} must name one right choice, or mark one of the {count} "
            f"with 1 and the others with 0; it holds {', '.join(values)[:60]}. For questions with several "
            "right choices, save each choice as a row with a `response` and a `label`."
        )
    return marks.index(1)


def _own_labels(table: Table, choices: Sequence[str], answer: str) -> list[Values] | None:
    """What the file calls its choices, as `choices.label` beside `choices.text`."""
    candidates = (f"{choices[0]}.label", choices[0].rpartition(".")[0] + ".label")
    column = next((column for column in candidates if column in table.columns), None)
    if len(choices) > 1 or column is None or column in (answer, *choices):
        return None
    return list_column(table, column, None, numbers=True)


def _best_reading(
    table: Table,
    column: str,
    answers: Sequence[str | int],
    options: Sequence[Values],
    labels: Sequence[Values] | None,
    spec: FamilySpec,
) -> tuple[str, _Golds]:
    """The one way of naming choices that fits every row, or else the way that fits most."""

    def read(style: str, among: Sequence[Values] = options) -> _Golds:
        return [_place(answer, offered, style) for answer, offered in zip(answers, among, strict=True)]

    styles: list[str] = [spec.answer_format] if spec.answer_format else ["index0", "index1", "letter", "text"]
    if not spec.answer_format and any(isinstance(answer, ClassNumber) for answer in answers):
        styles = ["index0"] if None in read("text") else ["text"]
    readings = {style: read(style) for style in styles}
    is_aligned = labels is not None and list(map(len, labels)) == list(map(len, options))
    is_settled = spec.answer_format and None not in readings[spec.answer_format]
    if labels and is_aligned and not is_settled and None not in (by_label := read("text", labels)):
        return "label", by_label
    if all(None in golds for golds in readings.values()):  # some files mix letters with numbers
        for style in (style for style in styles if style.startswith("index")):
            mixed = [a if a is not None else b for a, b in zip(read(style), read("letter"), strict=True)]
            readings[style] = readings[style] if None in mixed else mixed
    complete = {style: golds for style, golds in readings.items() if None not in golds}
    if len({tuple(golds) for golds in complete.values()}) > 1:
        raise DataError(
            f"{table.name}: column {column!r} can be read as {' or as '.join(complete)}. Set `answer_format`."
        )
    return min(readings.items(), key=lambda reading: reading[1].count(None))


def _place(answer: str | int, options: Values, style: str) -> int | None:
    if isinstance(answer, int):
        return answer
    if style == "text":
        folded = [option.casefold() for option in options]
        for text in (as_shown(answer), answer):
            if text.casefold() in folded:
                return options.index(text) if text in options else folded.index(text.casefold())
        return None
    if style == "letter":
        letter = as_shown(answer).strip("().").upper()
        index = ascii_uppercase.find(letter) if len(letter) == 1 else -1
    else:
        number = parse_number(answer.replace(",", "."))
        index = int(number) - (style == "index1") if number is not None and number.is_integer() else -1
    return index if 0 <= index < len(options) else None
