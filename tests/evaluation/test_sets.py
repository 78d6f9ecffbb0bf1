"""Signals head to head, and curves over steps and layers."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import limen
from limen.errors import ConfigError, DataError
from limen.evaluation import Options, adjust, examine
from limen.evaluation.simultaneous import comparison_set
from limen.report.verdicts import set_answers
from tests.helpers import QUICK

ROLES = {"outcome": "y", "baselines": ["confidence"], **QUICK}


def test_each_signal_is_its_own_comparison_corrected_and_ranked(make_frame):
    frame = make_frame(rows=600, effect=1).assign(flat=1.0)
    frame["twin"] = frame.signal + np.random.default_rng(1).normal(0, 0.1, 600)
    signals = {"idle": ["noise"], "real": ["signal"], "twin": "twin", "flat": ["flat"]}
    with pytest.warns(limen.LimenWarning, match="flat"):
        board = limen.compare_signals(frame, signals=signals, **ROLES)
    alone = adjust(
        [limen.compare(frame, candidates=signals[name], **ROLES) for name in board.results], total=4
    )
    for found, expected in zip(board.comparisons.values(), alone, strict=True):
        assert (found.gain, found.population_gain, found.adjusted_p_value) == (
            expected.gain,
            expected.population_gain,
            expected.adjusted_p_value,
        )
    table, pairs = board.to_frame(), board.differences.set_index(["first", "second"])
    assert list(table.index[2:]) == ["idle", "flat"] and list(table.verdict[:2]) == ["useful"] * 2
    twins = pairs.loc[tuple(table.index[:2])]
    assert pairs.low["real", "idle"] > 0 > twins.low
    assert twins.high - twins.low < np.ptp(alone[0].population_interval) / 2  # which pairing buys
    assert json.dumps(board.to_dict(), allow_nan=False) and board.to_latex().count(r"\\") == 5
    assert [label.get_text() for label in board.plot().axes[0].get_yticklabels()] == list(table.index)


@pytest.mark.parametrize(("copies", "tail"), [(False, (1 - 0.95 ** (1 / 5)) / 2), (True, 0.025)])
def test_bands_widen_as_sidak_says_and_not_at_all_for_copies(make_frame, quick, copies, tail):
    one = replace(
        limen.compare(make_frame(), **quick),
        adjusted_p_value=0.01,
        population_gain=0.09,
        population_interval=(0.04, 0.16),
    )
    parts = np.ones((5, 5)) if copies else np.eye(5)
    members = {str(place): replace(one, influence=pd.Series(each)) for place, each in enumerate(parts)}
    reach = 0.1 * ndtri(tail) / ndtri(0.025)
    for member in comparison_set(members, "step", paired=False)["members"]:
        np.testing.assert_allclose(np.sqrt(member["band"]), [0.3 - reach, 0.3 + reach], atol=0.003)


@pytest.fixture
def steps():
    """The signal knows the outcome from step 8 on, and few traces reach step 16."""
    rng, step = np.random.default_rng(0), np.tile([16, 8, 10, 1, 4], 200)
    frame = pd.DataFrame(
        {"trace": np.arange(1000) // 5, "step": step, "y": np.repeat(rng.random(200) < 0.5, 5)}
    )
    frame["confidence"], frame["signal"] = rng.normal(size=(2, 1000)).round(4)
    frame["signal"] += 2 * frame.y * (frame.step >= 8)
    return frame[(frame.step < 16) | (frame.trace < 10)]


def test_a_late_signal_is_useful_late_and_not_early(steps):
    curve = limen.compare_groups(
        steps[steps.step < 16], along="step", candidates=["signal"], cluster="trace", **ROLES
    )
    assert [key for key, each in curve.comparisons.items() if each.verdict == "useful"] == [("8",), ("10",)]
    assert "useful from step 8 on." in curve.answer
    assert list(curve.plot().axes[0].lines[0].get_xdata()) == [1, 4, 8, 10]
    with pytest.raises(DataError, match="runs along numbers"):
        limen.compare_groups(steps.assign(step="s"), along="step", candidates=["signal"], **ROLES)


@pytest.mark.parametrize(
    ("verdicts", "answer"),
    [
        ("nnuu", "useful from token 64 on."),
        ("uuuu", "useful from the prompt on."),
        ("unun", "useful at the prompt and at token 64."),
        ("nuu-", "useful from token 16 to token 64."),
        ("nu-u", "useful at token 16 and at the end."),
        ("nnnn", "useful at none of them."),
    ],
)
def test_a_curves_answer_claims_only_its_useful_points(verdicts, answer):
    names = {"n": "negligible", "u": "useful", "-": "not evaluated"}
    points = zip(["prompt", "16", "64", "end"], verdicts, strict=True)
    members = [{"name": name, "verdict": names[each]} for name, each in points]
    assert answer in set_answers([{"along": "read_at", "members": members}])[0]


def test_the_layer_that_holds_the_outcome_is_found_by_curve_and_detector(make_frame):
    frame, states = make_frame(effect=1.5), np.random.default_rng(1).standard_normal((400, 3, 8))
    states[:, 1, 0] = frame.signal
    roles = {"outcome": "y", "baselines": ["confidence"], "candidates": ["state"]}
    result = examine(frame.assign(state=list(states)), **roles, options=Options(**QUICK))
    assert [each["verdict"] == "useful" for each in result.layers["members"]] == [False, True, False]
    alone = limen.compare(frame.assign(state=list(states[:, 1])), **roles, **QUICK)
    assert result.layers["members"][1]["gain"] == pytest.approx(alone.population_gain)
    assert result.detector().layers == {"state": 1} and result.plot("layers")


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
def test_one_signals_gaps_leave_another_alone(make_frame):
    frame = make_frame(effect=1).rename(columns={"signal": 5, "noise": 1})
    frame[1] = frame[1].mask(frame[5] > 0.5)
    board = limen.compare_signals(frame, signals=[5, 1], **ROLES)
    for name, found in board.comparisons.items():
        assert found.population_gain == pytest.approx(
            limen.compare(frame, candidates=[name], **ROLES).population_gain
        )
    assert "“5” gains clearly more" in " ".join(str(board).split())


def test_signals_need_columns_and_enough_draws(make_frame):
    with pytest.raises(ConfigError, match="has no columns"):
        limen.compare_signals(make_frame(), signals={"a": []}, **ROLES)
    with pytest.raises(ConfigError, match="can reach"):
        limen.compare_signals(make_frame(), signals=["signal", "noise"], **ROLES, alpha=0.005)
