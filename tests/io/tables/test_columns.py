"""Typing columns, and writing them out again."""

import csv
import io

import numpy as np
import pytest

from limen.errors import LimenError
from limen.io.tables import read_table, to_safe_csv


@pytest.fixture
def table(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "t.csv", **options)

    return read


def test_frame_is_named_as_asked_and_typed_by_role(table):
    scores = table("Is Right,Path Length,kind,n,item\nyes,1.5,NA,3,007\nFALSE,NA,b,,7\n1,,b,5,7\n")
    frame = scores.to_frame(outcome="is_right", numeric=["path length"], either=["Kind", "n"], text=["item"])
    assert list(frame) == ["is_right", "path length", "Kind", "n", "item"]
    assert frame["is_right"].tolist() == [1, 0, 1]
    np.testing.assert_array_equal(frame["path length"], [1.5, np.nan, np.nan])
    np.testing.assert_array_equal(frame["n"], [3, np.nan, 5])
    assert frame["Kind"].tolist() == ["NA", "b", "b"]
    assert frame["item"].tolist() == ["007", "7", "7"]


def test_one_column_cannot_take_two_roles_under_two_spellings(table):
    with pytest.raises(LimenError, match="same column"):
        table("y,x\n1,2\n").to_frame(outcome="y", numeric=["Y"])


def test_unknown_and_repeated_columns(table):
    scores = table("entropy,x,x\n1,2,3\n")
    with pytest.raises(LimenError, match="Did you mean 'entropy'"):
        scores.numbers("entrpy")
    with pytest.raises(LimenError, match="2 columns called 'x'"):
        scores.numbers("x")


@pytest.mark.parametrize("method", ["numbers", "labels", "numbers_or_categories"])
def test_a_typo_is_named_with_its_line(table, method):
    with pytest.raises(LimenError, match=r"t\.csv, line 3: '1O' in column 'x'"):
        getattr(table("x,y\n1,a\n1O,b\n0,c\n"), method)("x")


def test_categories_may_include_numerals(table):
    assert table("x,y\n1,a\nlow,b\nhigh,c\n").numbers_or_categories("x") == ["1", "low", "high"]


def test_names_that_look_alike_are_one_cluster(table):
    frame = table("y,c\n1,São Paulo\n0,Sa\u0303o\u00a0Paulo\n").to_frame(outcome="y", text=["c"])
    assert frame["c"].nunique() == 1


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x,y\n1.234,a\n", {}, [1.234]),
        ("x;y\n1,234;a\n0,5;b\n", {}, [1.234, 0.5]),
        ("x;y\n1,234;0,5\n", {}, [1.234]),
        ("x;y\n1.234,5;a\n2.000;b\n", {}, [1234.5, 2000]),
        ('x,y\n"1,234.5",a\n"2,000",b\n', {}, [1234.5, 2000]),
        ("x;y\n1,234;a\n", {"decimal": "."}, [1234]),
        ("x;y\n1,234;a\n", {"decimal": ","}, [1.234]),
        ("x,y\n−2,a\n1e-3,b\n50%,c\n1 000,d\n", {}, [-2, 0.001, 0.5, 1000]),
    ],
)
def test_decimal_marks(table, text, options, expected):
    assert table(text, **options).numbers("x") == expected


@pytest.mark.parametrize("text", ["x;y\n1,234;a\n", "x;y\n1.234;a\n", "x\ty\n1.234\t0,5\n"])
def test_a_mark_with_two_readings_is_not_guessed(table, text):
    with pytest.raises(LimenError, match=r"line 2.*Set `decimal`"):
        table(text).numbers("x")


def test_a_column_that_mixes_decimal_marks_is_refused(table):
    with pytest.raises(LimenError, match="line 4: '0,5'"):
        table("x;y\n1.5;a\n2.5;b\n0,5;c\n").numbers("x")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-x", "@SUM(A1)", "  =1", "\t1", "\r1"])
def test_exported_text_cannot_start_a_formula(text):
    rows = list(csv.reader(io.StringIO(to_safe_csv([{text: text}]), newline="")))
    assert rows == [[f"'{text}"], [f"'{text}"]]


def test_exported_numbers_and_plain_text_are_unchanged():
    rows = [{"a": -0.5, "b": "x;=1"}, {"a": np.float64(-2.5), "c": None, "b": float("nan")}]
    assert to_safe_csv(rows) == '"a","b","c"\n-0.5,"x;=1",""\n-2.5,"",""\n'


@pytest.mark.parametrize("role", ["numeric", "either"])
@pytest.mark.parametrize("spelling", ["inf", "Inf", "Infinity", "1e999", "∞", ".inf", "1.#INF"])
def test_an_infinity_stays_one_however_it_is_spelt(tmp_path, spelling, role):
    (tmp_path / "t.csv").write_text(f"id,s\na,{spelling}\nb,-{spelling}\nc,1.5\n", encoding="utf-8")
    frame = read_table(tmp_path / "t.csv").to_frame(outcome=None, **{role: ["s"]})
    assert list(frame.s) == [np.inf, -np.inf, 1.5]
