"""`compare_groups` and `limen compare --by`, against single comparisons and corrections made by hand."""

import json

import numpy as np
import pandas as pd
import pytest

import limen
from limen.errors import ConfigError, DataError
from limen.evaluation.groups import difficulty_from_others
from tests.helpers import QUICK, read_results

ROLES = {"outcome": "right", "baselines": ["confidence"], "candidates": ["score"], **QUICK}
FLAGS = ["--outcome", "right", "--baselines", "confidence", "--candidates", "score"]
FLAGS += [part for name, value in QUICK.items() for part in (f"--{name}", value)]
ITEMS = 200


@pytest.fixture
def frame():
    """The score tells of model a's errors, and of no other's."""
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"model": np.repeat(["a", "b", "c"], ITEMS), "item": np.tile(range(ITEMS), 3)})
    rows["confidence"], rows["score"] = generator.normal(size=(2, len(rows))).round(5)
    odds = rows.confidence + 2 * rows.score * (rows.model == "a") + generator.normal(size=ITEMS)[rows["item"]]
    return rows.assign(right=odds + generator.logistic(size=len(rows)) > 0)


def holm(p_values, total):
    steps = np.maximum.accumulate(np.sort(p_values) * (total - np.arange(len(p_values))))
    return np.minimum(steps, 1)[np.argsort(np.argsort(p_values))]


def test_each_group_is_its_own_comparison_and_the_answer_is_corrected(frame):
    result = limen.compare_groups(frame, by="model", **ROLES)
    alone = [limen.compare(rows, **ROLES) for _, rows in frame.groupby("model")]
    table = result.to_frame()
    assert list(table.gain) == [each.gain for each in alone]
    np.testing.assert_allclose(table.adjusted_p_value, holm([each.p_value for each in alone], 3))
    assert [group for group, each in result.comparisons.items() if each.verdict == "useful"] == [("a",)]
    assert "in 1 of 3" in result.answer


def test_a_group_that_cannot_be_analysed_still_counts_against_the_others(frame):
    frame.loc[frame.model != "a", "right"] = True
    alone = limen.compare(frame[frame.model == "a"], **ROLES, alpha=0.01)
    with pytest.warns(limen.LimenWarning, match="was not evaluated: .* one class"):
        result = limen.compare_groups(frame, by="model", **ROLES, alpha=0.01, correction="bh")
    assert alone.verdict == "useful" and result.n_useful == 0
    assert result.comparisons["a",].adjusted_p_value == pytest.approx(3 * alone.p_value)
    assert list(result.to_frame().verdict[1:]) == ["not evaluated"] * 2


def test_difficulty_is_the_other_models_error_rate_whatever_the_order_of_rows(frame):
    others = (frame.groupby("item").right.transform("sum") - frame.right) / 2
    by_hand = frame.assign(item_difficulty=1 - others)[frame.model == "b"]
    expected = limen.compare(by_hand, **ROLES | {"baselines": ["confidence", "item_difficulty"]})
    shuffled = frame.sample(frac=1, random_state=0)
    found = limen.compare_groups(shuffled, by="model", difficulty="item", **ROLES).comparisons["b",]
    assert (found.gain, found.p_value) == (pytest.approx(expected.gain), expected.p_value)


def test_difficulty_keeps_tasks_apart_and_never_holds_a_models_own_rows():
    def rows(*right, items=(1, 2)):
        return pd.DataFrame({"item": items, "right": right})

    tasks = {("a", "x"): rows(1, 0), ("a", "y"): rows(0, 0), ("b", "x"): rows(1, 1, items=("1.0", "2,0"))}
    tasks["b", "y"] = rows(0, 1, 1, items=(1.0, 1.0, np.nan))
    found = difficulty_from_others(tasks, model=0, item="item", outcome="right")
    np.testing.assert_equal(
        [found[group] for group in tasks], [[0, 0], [0.5, np.nan], [0, 1], [1, 1, np.nan]]
    )

    seeds = {("a", "1"): rows(1, 1), ("a", "2"): rows(1, 0), ("b", "3"): rows(0, 0)}
    found = difficulty_from_others(seeds, model=0, item="item", outcome="right")
    np.testing.assert_equal(list(found.values()), [[1, 1], [1, 1], [0, 0.5]])


def test_answers_to_one_item_become_a_cluster(frame):
    result = limen.compare_groups(
        frame.assign(item=frame["item"] // 2), by="model", difficulty="item", **ROLES
    )
    assert {each.n_clusters for each in result.comparisons.values()} == {ITEMS // 2}


@pytest.mark.parametrize(
    ("change", "arguments", "error", "message"),
    [
        ({}, {"by": None}, ConfigError, "Nothing tells the groups apart"),
        ({}, {"by": "right"}, ConfigError, "the same in all rows of a group"),
        ({}, {"by": "modle"}, DataError, "Did you mean 'model'"),
        ({}, {"by": "item"}, ConfigError, "none of 200 groups can reach"),
        ({"right": True}, {}, DataError, "None of the 3 group"),
        (
            {"model": lambda rows: rows.model.where(rows.index > 1)},
            {},
            DataError,
            r"2 row\(s\) have no value",
        ),
        ({"task": "x"}, {"by": ["task", "model"], "difficulty": "item"}, ConfigError, "Say which of"),
        ({"item": lambda rows: rows.index}, {"difficulty": "item"}, DataError, "cannot come from the other"),
        (
            {"right": lambda rows: rows["item"] % 2},
            {"difficulty": "item"},
            DataError,
            "a and b have the same",
        ),
    ],
)
def test_mistakes_are_named(frame, change, arguments, error, message):
    with pytest.raises(error, match=message):
        limen.compare_groups(frame.assign(**change), **{"by": "model", **ROLES, **arguments})


def test_the_command_gives_the_functions_answer_from_one_table_or_several(frame, tmp_path, limen_cli):
    expected = limen.compare_groups(frame, by="model", difficulty="item", **ROLES).to_dict()
    frame.to_csv(tmp_path / "all.csv", index=False)
    flags = [*FLAGS, "--difficulty", "item", "--json"]
    assert json.loads(limen_cli("compare", tmp_path / "all.csv", "--by", "model", *flags).out) == expected

    for name, rows in frame.groupby("model"):
        rows.drop(columns="score").to_csv(tmp_path / f"{name}.csv", index=False)
        np.save(tmp_path / f"{name}.npy", rows.score)
    tables, arrays = ([tmp_path / f"{name}.{kind}" for name in "abc"] for kind in ("csv", "npy"))
    done = limen_cli("compare", *tables, "--attach", "score", *arrays, *flags, "--fitted")
    for found, wanted in zip(json.loads(done.out)["comparisons"], expected["comparisons"], strict=True):
        assert all(found[key] == wanted[key] for key in ("model", "gain", "adjusted_p_value", "fitted"))
    by_default = json.loads(limen_cli("compare", *tables, "--attach", "score", *arrays, *flags).out)
    assert [each["fitted"] for each in by_default["comparisons"]] == [["score"]] * 3
    assert (
        "2 file(s) for 3 table(s)"
        in limen_cli("compare", *tables, "--attach", "score", *arrays[1:], *flags).err
    )
    assert "named twice" in limen_cli("compare", *tables, tables[0], *flags).err


def test_each_group_gets_a_report_that_says_it_is_one_of_several(frame, tmp_path, limen_cli):
    frame = frame.assign(model=frame.model.map({"a": "../=a", "b": "=b", "c": "c"}))
    frame.assign(right=frame.right | (frame.model != "../=a")).to_csv(tmp_path / "t.csv", index=False)
    done = limen_cli("compare", tmp_path / "t.csv", "--by", "model", *FLAGS, "--output-dir", tmp_path / "out")
    assert done.code == 2 and "c was not evaluated" in done.err
    assert "in 1 of 3. The gain is not evaluated in 2 groups." in " ".join(done.out.split())
    table = pd.read_csv(tmp_path / "out/table.csv")
    assert list(table.group) == ["../=a", "'=b", "c"] and "one class" in table.error[2]
    assert table.report[0] == "1-a/report.html"
    assert "adjusted over 3 group(s)" in (tmp_path / "out" / table.report[0]).read_text()
    [saved] = read_results(tmp_path / "out/1-a")["comparisons"]
    assert saved["adjusted_p_value"] == pytest.approx(3 * saved["p_value"]) == table.adjusted_p_value[0]
