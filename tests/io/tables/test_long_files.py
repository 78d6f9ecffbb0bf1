"""A long file, whose columns are packed, reads as a short one does."""

import math

import numpy as np
import pandas as pd
import pytest

from limen.cli.arguments import parse_arguments
from limen.cli.compare import read_frames
from limen.errors import DataError
from limen.io.tables import read_table
from limen.io.tables.values import Placeholder, StoredNumber, is_missing, parse_number, parse_numbers

ROWS = 5000
LONG = "word,n\n" + "".join(f"w{number},{number}\n" for number in range(ROWS))


def test_what_is_odd_far_into_a_file_is_still_seen(tmp_path):
    (tmp_path / "t.csv").write_text("Title\n" + LONG + '\nword,n\nNA,1\n"NA",2\n" a\nb ",3\nlast,4\n')
    table = read_table(tmp_path / "t.csv")
    *plain, bare, quoted, spaced, last = table.rows
    assert [row["word"] for row in plain] == table.texts("word")[:ROWS] == [f"w{n}" for n in range(ROWS)]
    assert (type(bare["word"]), type(quoted["word"])) == (Placeholder, str)
    assert (spaced["word"], spaced["word"].written) == ("a\nb", " a\nb ")
    assert last == table.rows[-1] and last.number == ROWS + 9
    assert len(table.notes) == 3 and table.numbers("n") == [*range(ROWS), 1, 2, 3, 4]


@pytest.mark.parametrize("line", ["x,1,2", "x", '"x,1'])
def test_a_broken_line_far_into_a_file_is_named(tmp_path, line):
    (tmp_path / "t.csv").write_text(f"{LONG}{line}\ny,2\n")
    with pytest.raises(DataError, match=f"line {ROWS + 2}"):
        read_table(tmp_path / "t.csv")


def test_a_long_file_is_typed_without_making_its_rows_and_errors_name_their_line(tmp_path, monkeypatch):
    draw = np.random.default_rng(0)
    saved = pd.DataFrame(
        {
            "y": draw.integers(0, 2, ROWS).astype(float),
            "score": np.where(draw.random(ROWS) < 0.1, np.nan, draw.lognormal(0, 20, ROWS)),
            "token": draw.choice(["NA", 'a "b", c', "d"], ROWS),
            "typo": ["1"] * (ROWS - 1) + ["l"],
        }
    )
    saved.to_csv(tmp_path / "t.csv")
    table = read_table(tmp_path / "t.csv")
    with monkeypatch.context() as patch:
        patch.setattr(type(table.rows), "__iter__", None)
        frame = table.to_frame(outcome="y", numeric=["score"], either=["token"])
        command = f"compare {tmp_path / 't.csv'} --outcome y --baselines score --candidates score"
        assert len(read_frames(parse_arguments(command.split()))["t"]) == ROWS
    pd.testing.assert_frame_equal(frame, saved.drop(columns="typo"), check_exact=True)
    with pytest.raises(DataError, match=f"line {ROWS + 1}: 'l' in column 'typo'"):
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
