"""A long file, which is read by columns, gives what reading it by rows gives."""

import math
import random

import numpy as np
import pandas as pd
import pytest

from limen.cli.arguments import parse_arguments
from limen.cli.compare import read_frames
from limen.errors import DataError
from limen.io.tables import read, read_table, regular
from limen.io.tables.table import ColumnRows
from limen.io.tables.values import StoredNumber, is_missing, parse_number, parse_numbers

ODD_CELLS = [
    *("", " ", "\u00a0", "NA", '"NA"', " b ", "é", "\0", "Total", "x", "\ufeffx", "y", "# note", "sep="),
    *('""', '"a,b"', '"a;\tb"', '"a\nb"', '"a""b"', ' "a"', '"a" ', '"a"b', 'a"b', '"', '"\n"', ",", "\n"),
    *("1.5 ", '"1,5"', "1.234", "\u00a02", "−2", "5%"),
]


def typed(table, name):
    try:
        return repr((table.texts(name), table.numbers_or_categories(name)))
    except DataError as error:
        return table.texts(name), str(error)


def outcome(path, by_columns, monkeypatch):
    monkeypatch.setattr(regular, "FEWEST_LINES", 0 if by_columns else math.inf)
    try:
        table = read_table(path)
    except DataError as error:
        return str(error), False
    texts = [typed(table, name) for name in table.columns if table.columns.count(name) == 1]
    found = (table.columns, table.notes, table.delimiter, len(table), texts, list(table.rows))
    return found, isinstance(table.rows, ColumnRows)


def test_odd_files_are_read_alike_both_ways(tmp_path, monkeypatch):
    choose, path, quick = random.Random(0), tmp_path / "t.csv", 0
    for _ in range(200):
        width, delimiter = choose.randint(1, 3), choose.choice(",;\t|")
        grid = [["x", "y", "z"][:width], *([str(n)] * width for n in (1, 2, 3, 6))]
        for row in choose.sample(grid, choose.randint(1, 2)):
            row[choose.randrange(width)] = choose.choice(ODD_CELLS)
        grid[3:3] = choose.choice([[], [], [], [], [grid[0]], [[" "] * width], [[]]])
        text = "\n".join(map(delimiter.join, grid)) + "\n" * choose.randint(0, 2)
        path.write_text(text, encoding="utf-8")
        monkeypatch.setattr(read, "sniff_delimiter", lambda _, known=delimiter: known)
        found, by_columns = outcome(path, True, monkeypatch)
        assert found == outcome(path, False, monkeypatch)[0], repr(text)
        quick += by_columns
    assert 30 < quick < 170


def test_a_long_file_is_typed_without_making_its_rows_and_errors_name_their_line(tmp_path, monkeypatch):
    draw, count = np.random.default_rng(0), regular.FEWEST_LINES
    saved = pd.DataFrame(
        {
            "y": draw.integers(0, 2, count).astype(float),
            "score": np.where(draw.random(count) < 0.1, np.nan, draw.lognormal(0, 20, count)),
            "token": draw.choice(["NA", 'a "b", c', "d"], count),
            "typo": ["1"] * (count - 1) + ["l"],
        }
    )
    saved.to_csv(tmp_path / "t.csv")
    table = read_table(tmp_path / "t.csv")
    with monkeypatch.context() as patch:
        patch.setattr(read, "split_lines", None)
        frame = table.to_frame(outcome="y", numeric=["score"], either=["token"])
        command = f"compare {tmp_path / 't.csv'} --outcome y --baselines score --candidates score"
        assert len(read_frames(parse_arguments(command.split()))["t"]) == count
    pd.testing.assert_frame_equal(frame, saved.drop(columns="typo"), check_exact=True)
    with pytest.raises(DataError, match=f"line {count + 1}: 'l' in column 'typo'"):
        table.numbers("typo")


@pytest.mark.parametrize("mark", ".,")
def test_numbers_read_in_bulk_are_those_read_one_by_one(mark):
    texts = [
        *("0", "-0", "007", "+1", "1.", ".5", "1.234", "1,234", "1,5e3", "1.5E-3", "1e999", "1e-999", "1e"),
        *("9" * 400, "0.1" + "0" * 30 + "1", "1\n", "1_0", "٣", "−2", "5%", "inf", "NA", "", "\ud800"),
        *(StoredNumber("1.234"), "1.234"),
    ]
    alone = [math.nan if is_missing(text) else parse_number(text, mark) for text in texts]
    assert list(map(repr, parse_numbers(texts, mark))) == list(map(repr, alone))
