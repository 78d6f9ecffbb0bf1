"""Confounds that live in categories, or in a label repeated on rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import limen
from limen.calibration import WORLDS
from limen.calibration.runs import draw, judge
from limen.evaluation import Options

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")


def compare(world, frame=None, **changes):
    sample = draw(world, 0, 0)
    options = {"permutations": 999, "repeats": 1, "misfit_check": False, "learner_check": False}
    return limen.compare(sample.frame if frame is None else frame, **sample.columns | options | changes)


@pytest.mark.parametrize(
    ("world", "repair", "without"),
    [
        ("repeated_label_mixed", "level.FEW_MIXED", 0),
        ("repeated_label_tokens", "level.MAX_SHARES", 0),
    ],
)
@pytest.mark.slow
def test_a_null_world_gives_a_discovery_only_without_its_repair(world, repair, without, monkeypatch):
    assert compare(world).p_value > 0.01
    monkeypatch.setattr(f"limen.evaluation.{repair}", without)
    assert compare(world).p_value == 0.001


@pytest.mark.slow
def test_rare_answers_are_controlled_one_by_one():
    frame = draw("rare_answers", 0, 0).frame
    assert compare("rare_answers").p_value > 0.05
    assert compare("rare_answers", controls=[]).p_value == 0.001
    frame["metric_0"] += 0.3 * frame["outcome"]
    assert compare("rare_answers", frame).p_value == 0.001


@pytest.mark.parametrize("world", ["recurring_answers", "subject_by_template"])
def test_a_second_cluster_column_counts_in_either_order(world):
    both = compare(world, cluster=["item", "group"])
    assert both == compare(world, cluster=["group", "item"])
    assert both.p_value > 0.05
    assert both.p_value > 3 * compare(world, cluster="item").p_value


def test_a_grouping_inside_another_is_the_outer_one():
    frame = draw("prompts_150", 0, 0).frame.assign(passage=lambda frame: frame["item"] // 3)
    nested = compare("prompts_150", frame, cluster=["item", "passage"])
    assert (nested.n_clusters, nested.p_value) == (
        50,
        compare("prompts_150", frame, cluster="passage").p_value,
    )


def test_cluster_size_is_controlled(monkeypatch):
    assert compare("informative_sizes").p_value > 0.05
    monkeypatch.setattr("limen.evaluation.clusters.group_sizes", lambda *_: [])
    assert compare("informative_sizes").p_value < 0.01


def test_a_control_with_a_level_for_each_row_is_left_out_with_a_warning():
    frame = draw("effect_0.45", 0, 0).frame.assign(text=lambda frame: "answer " + frame.index.astype(str))
    with pytest.warns(limen.LimenWarning, match="level of its own for 600 of 600"):
        assert compare("effect_0.45", frame, controls=["text"]).controls == ()


def test_controls_of_the_wrong_type_are_pointed_out():
    frame = draw("correlated", 0, 0).frame
    frame["size"], frame["token_id"] = frame.margin.astype(str), np.arange(len(frame)) % 50
    with pytest.raises(limen.LimenError, match="numbers stored as text"):
        compare("correlated", frame, controls=["size"])
    assert any("quantity" in note for note in compare("correlated", frame, controls=["token_id"]).notes)


@pytest.mark.parametrize(
    "changes", [{"cluster": [["a"]]}, {"outcome": ["outcome"]}, {"candidates": [["metric_0"]]}]
)
def test_a_list_in_place_of_a_name_is_a_clear_error(changes):
    with pytest.raises(limen.LimenError, match="column's name"):
        compare("correlated", **changes)


def test_a_baseline_that_does_not_transfer_falls_back_to_a_constant():
    generator = np.random.default_rng(0)
    (c, s), family = generator.normal(size=(2, 3000)), np.arange(3000) % 4
    right = generator.random(3000) < expit(1.5 * (-1) ** family * c)
    frame = pd.DataFrame({"right": right, "c": c, "s": s, "family": family.astype(str)})
    result = limen.compare(frame, outcome="right", baselines=["c"], candidates=["s"], leave_out="family")
    assert result.scores["log_loss"]["baseline"] == pytest.approx(np.log(2), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "world", ["rare_answers_curved", "sparse_pairs", "sparse_triples", "largest_baseline"]
)
def test_what_a_candidate_holds_of_levels_and_many_baselines_is_no_finding(world):
    options = Options(permutations=199)
    p_values = [judge(draw(world, 0, run), options).finding.test.p_value for run in range(6)]
    assert sorted(p_values)[2] > 0.05


@pytest.mark.parametrize("world", ["cluster_level", "within_rare_answers"])
def test_a_gain_is_not_lost_among_clusters_or_levels(world):
    options = Options(permutations=199)
    upper_ends = [judge(draw(world, 0, run), options).finding.interval[1] for run in range(5)]
    assert np.median(upper_ends) > WORLDS[world].gain
