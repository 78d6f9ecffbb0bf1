"""Patterns, label words and filters give what the same table would, had it been prepared by hand."""

import json

import numpy as np
import pandas as pd
import pytest

import limen
from tests.helpers import QUICK

FLAGS = [part for name, value in QUICK.items() for part in (f"--{name}", value)]
WORDS = ["--label-values", "supported=1", "Refuted=0", "not sure="]


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        rng.normal(size=(480, 4)).round(4), columns=["score_conf", "score_a", "score_b", "size"]
    )
    rows = rows.assign(
        item=range(480), question=np.arange(480) // 4, task=np.resize(["math", "code", "talk"], 480)
    )
    rows["y"] = (rows.score_conf + 2 * rows.score_a + rng.logistic(size=480) > 0) * 1.0
    rows.loc[::50, "y"] = np.nan
    rows["verdict"] = rows.y.map({1: "Supported", 0: "refuted"}).fillna("not sure")
    rows.to_csv("t.csv", index=False)
    return rows


def compared(limen_cli, *arguments):
    return limen_cli("compare", "t.csv", "--baselines", "score_conf", *FLAGS, *arguments)


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
def test_patterns_words_filters_and_attached_rows_line_up(frame, limen_cli):
    np.save("extra.npy", frame["size"] ** 2)
    frame[["item"]].assign(split=frame["item"] % 5 > 0)[frame.task != "talk"].to_csv("more.csv", index=False)
    where = ["--where", "task=math", "task=code", "size > -1", "split!=false", "--join", "more.csv"]
    candidates = ["--candidates", "SCORE_*", "ext*", "--attach", "extra", "extra.npy", "--fitted"]
    printed = compared(limen_cli, "--outcome", "verdict", *WORDS, *where, *candidates, "--json")
    kept = frame[(frame.task != "talk") & (frame["size"] > -1) & (frame["item"] % 5 > 0)]
    roles = {"outcome": "y", "baselines": ["score_conf"], "candidates": ["score_a", "score_b", "extra"]}
    expected, found = (
        limen.compare(kept.assign(extra=kept["size"] ** 2), **roles, **QUICK),
        json.loads(printed.out),
    )
    assert (found["candidates"], found["n_rows"], found["gain"]) == (
        roles["candidates"],
        expected.n_rows,
        expected.gain,
    )
    assert "--where keeps" in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--candidates", "probe_*"], "matches no column"),
        (["--where", "task=maths"], "'math'"),
        (["--where", "task"], "no condition"),
        (["--where", "size<big"], "needs a number"),
        (["--where", "size>9"], "meets all the conditions"),
        (["--outcome", "verdict", *WORDS[:3]], "lacks 'not sure'"),
        (["--outcome", "verdict", "--label-values", "supported"], "gives no word a number"),
        (["--each", "--by", "task"], "one set of rows"),
        (["--signal", "a", "score_b"], "--each"),
    ],
)
def test_a_mistake_is_named(frame, limen_cli, arguments, message):
    printed = compared(limen_cli, "--outcome", "y", "--candidates", "score_a", *arguments)
    assert printed.code == 2 and message in printed.err


def test_signals_within_questions_get_one_table_and_figure(frame, limen_cli, tmp_path, without_plots):
    signals = ["--candidates", "size", "--each", "--signal", "scores", "score_?", "--within", "question"]
    printed = compared(limen_cli, "--outcome", "y", *signals, "--output-dir", "out")
    table = pd.read_csv("out/table.csv")
    assert list(table.group) == ["scores", "size"] and table.full_auroc[0] > table.baseline_auroc[0]
    assert pd.read_csv("out/differences.csv").low[0] > 0 and "within questions" in printed.out
    assert (tmp_path / "out/figures/gains.svg").is_file() and limen_cli("verify", "out").code == 0
    (tmp_path / "out/table.tex").write_text("edited")
    assert "table.tex" in limen_cli("verify", "out").out
