"""Confounds that live in categories, or in a label repeated on rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import limen
from limen.calibration.runs import draw

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")


def compare(world, frame=None, **changes):
    sample = draw(world, 0, 0)
    options = {"permutations": 999, "repeats": 1, "misfit_check": False, "learner_check": False}
    return limen.compare(sample.frame if frame is None else frame, **sample.columns | options | changes)


@pytest.mark.parametrize(
    ("world", "repair", "without"),
    [
        ("many_families", "basis.SHORT_SLOPES", 0),
        ("crossed_categories", "basis.MAX_CROSSED_CELLS", 0),
        ("repeated_label_mixed", "level.FEW_MIXED", 0),
        ("repeated_label_tokens", "level.MAX_SHARES", 0),
    ],
)
def test_a_null_world_gives_a_discovery_only_without_its_repair(world, repair, without, monkeypatch):
    assert compare(world).p_value > 0.01
    monkeypatch.setattr(f"limen.evaluation.{repair}", without)
    assert compare(world).p_value == 0.001


def test_an_effect_that_differs_by_family_is_not_negligible():
    result = compare("effect_by_family")
    assert result.upper_bound < result.min_gain and result.verdict != "negligible"


def test_controls_of_the_wrong_type_are_pointed_out():
    frame = draw("correlated", 0, 0).frame
    frame["size"], frame["token_id"] = frame.margin.astype(str), np.arange(len(frame)) % 50
    with pytest.raises(limen.LimenError, match="numbers stored as text"):
        compare("correlated", frame, controls=["size"])
    assert any("quantity" in note for note in compare("correlated", frame, controls=["token_id"]).notes)


@pytest.mark.parametrize(
    "changes", [{"cluster": ["a"]}, {"outcome": ["outcome"]}, {"candidates": [["metric_0"]]}]
)
def test_a_list_in_place_of_a_name_is_a_clear_error(changes):
    with pytest.raises(limen.LimenError, match="column's name"):
        compare("correlated", **changes)


@pytest.mark.parametrize(("slopes", "verdict"), [((1, 1), "useful"), ((1, -1), "detectable")])
def test_making_a_worse_than_chance_predictor_less_bad_is_not_useful(slopes, verdict):
    generator = np.random.default_rng(0)
    (c, s), family = generator.normal(size=(2, 3000)), np.arange(3000) % 2
    right = generator.random(3000) < expit(np.array(slopes)[family] * c + 0.9 * s)
    frame = pd.DataFrame({"right": right, "c": c, "s": s, "family": family.astype(str)})
    result = limen.compare(frame, outcome="right", baselines=["c"], candidates=["s"], leave_out="family")
    assert result.relative_gain > 0.01 and max(result.p_value, result.held_out_p_value) < 0.05
    assert (result.verdict, result.beats_constant) == (verdict, verdict == "useful")
