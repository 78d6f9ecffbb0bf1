"""Confounds that live in categories, or in a label repeated on rows."""

import numpy as np
import pytest
from scipy.special import expit

import limen
from benchmarks.worlds.catalogue import WORLDS
from benchmarks.worlds.runs import draw, judge
from limen.evaluation import Options

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")


def compare(world, frame=None, **changes):
    sample = draw(world, 0, 0)
    options = {"permutations": 999, "repeats": 1}
    return limen.compare(sample.frame if frame is None else frame, **sample.columns | options | changes)


@pytest.mark.parametrize(
    ("world", "repair", "without"),
    [
        ("repeated_label_mixed", "data.rows.FEW_MIXED", 0),
        ("repeated_label_tokens", "data.rows.MAX_SHARES", 0),
    ],
)
def test_a_null_world_gives_a_discovery_only_without_its_repair(world, repair, without, monkeypatch):
    assert compare(world).p_value > 0.01
    monkeypatch.setattr(f"limen.evaluation.{repair}", without)
    assert compare(world).p_value == 0.001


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
    monkeypatch.setattr("limen.evaluation.data.preparation.group_sizes", lambda *_: [])
    assert compare("informative_sizes").p_value < 0.01


def test_a_control_with_a_level_for_each_row_is_left_out_with_a_warning():
    frame = draw("effect_0.45", 0, 0).frame.assign(text=lambda frame: "answer " + frame.index.astype(str))
    with pytest.warns(limen.LimenWarning, match="level of its own for 600 of 600"):
        assert compare("effect_0.45", frame, controls=["text"]).controls == ()


@pytest.mark.parametrize("kind", [int, float, str])
@pytest.mark.parametrize("name", ["token", "token_id"])
def test_ids_are_controlled_one_by_one_however_they_are_written(make_frame, quick, kind, name):
    frame, rng = make_frame(1200), np.random.default_rng(3)
    token = rng.integers(0, 60, 1200)
    ease = rng.standard_normal(60)[token]
    frame = frame.assign(y=rng.random(1200) < expit(1.5 * ease), signal=frame["signal"] + 2 * ease)
    assert limen.compare(frame, **quick).verdict == "useful"
    assert limen.compare(frame.assign(**{name: token.astype(kind)}), **quick, controls=name).p_value > 0.05


def test_a_length_stays_a_quantity_and_one_stored_as_text_is_read_as_such(make_frame, make_table):
    frame = make_frame(1200).assign(length=np.arange(1200) % 300)
    frame["signal"] += frame["length"] / 100
    assert not make_table(frame, controls=["length"]).covariates.categories
    as_text = make_table(frame.assign(length=frame["length"].astype(str)), controls=["length"]).covariates
    assert "length" in [column.name for column in as_text.numeric]


def test_a_cluster_id_is_the_same_with_a_decimal_point(make_frame, quick):
    frame = make_frame(effect=0.5)
    spelt = frame["item"].astype(str).where(frame.index % 2 == 0, frame["item"].astype(float).astype(str))
    assert limen.compare(frame.assign(item=spelt), **quick, cluster="item").n_clusters == 100


def test_too_many_categories_are_refused(make_frame, quick):
    flags = {f"flag {index}": np.arange(400) % (index + 2) == 0 for index in range(51)}
    with pytest.raises(limen.LimenError, match="limit is 50"):
        limen.compare(make_frame().assign(**flags), **quick, controls=list(flags))


@pytest.mark.parametrize(
    "changes", [{"cluster": [["a"]]}, {"outcome": ["outcome"]}, {"candidates": [["metric_0"]]}]
)
def test_a_list_in_place_of_a_name_is_a_clear_error(changes):
    with pytest.raises(limen.LimenError, match="column's name"):
        compare("correlated", **changes)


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


def test_an_id_that_moves_the_candidate_only_a_little_is_found_out_by_the_outcome(make_frame, quick):
    found = []
    for seed in range(8):
        frame, rng = make_frame(600, seed=seed), np.random.default_rng(100 + seed)
        ease = rng.standard_normal(150)[frame["item"]]
        frame = frame.assign(y=rng.random(600) < expit(1.5 * ease), signal=frame["signal"] + 0.35 * ease)
        found.append(limen.compare(frame, **quick, controls="item"))
    assert sum(each.p_value <= 0.05 for each in found) <= 1
    assert sum(any(one.name == "labels" for one in each.safeguards) for each in found) >= 3


def test_a_candidate_that_varies_only_between_held_out_levels_says_why_it_adds_nothing(make_frame, quick):
    frame = make_frame(600)
    frame["signal"] = frame["family"].map({"a": 0, "b": 1, "c": 2})
    with pytest.warns(limen.LimenWarning, match="all but determine 'signal'"):
        result = limen.compare(frame, **quick | {"candidates": "signal"}, leave_out="family")
    assert result.controls == ("family",)


def test_a_label_repeated_on_tokens_is_averaged_although_the_baseline_is_the_responses(make_frame, quick):
    frame = make_frame(300, effect=1).assign(item=np.arange(300)).loc[np.arange(300).repeat(10)]
    frame["signal"] += np.random.default_rng(1).normal(0, 3, 3000)
    result = limen.compare(frame, **quick, cluster="item")
    assert (result.n_rows, result.verdict) == (300, "useful")
