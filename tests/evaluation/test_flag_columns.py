import pandas as pd
import pytest

from limen.errors import DataError
from limen.evaluation import compare
from limen.io.tables import read_table


def test_words_for_true_and_false_compare_as_ones_and_zeros(make_frame, quick):
    frame = make_frame(200, effect=1)
    numbers = frame.assign(confidence=(frame.confidence > 0) * 1.0, signal=(frame.signal > 0) * 1.0)
    words = numbers.assign(
        confidence=numbers.confidence.map({1: "Yes", 0: "no"}),
        signal=numbers.signal.map({1: "true", 0: "FALSE"}),
    )
    assert compare(words, **quick) == compare(numbers, **quick)
    with pytest.raises(DataError, match="not numbers, such as 'n'"):
        compare(frame.assign(signal=frame.signal.astype(object).mask(frame.index == 3, "n")), **quick)


def test_a_file_gives_them_as_numbers_only_if_the_whole_column_is_such_words(tmp_path):
    (tmp_path / "t.csv").write_text("flag,score\nTRUE,1\nno,n\n,2\n")
    table = read_table(tmp_path / "t.csv")
    expected = pd.DataFrame({"flag": [1.0, 0.0, float("nan")]})
    pd.testing.assert_frame_equal(table.to_frame(outcome=None, numeric=["flag"]), expected)
    with pytest.raises(DataError, match="'n' in column 'score' is not a number"):
        table.to_frame(outcome=None, numeric=["score"])
