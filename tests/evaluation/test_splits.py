import numpy as np
import pytest
from scipy.special import expit

from limen.errors import DataError, LimenWarning
from limen.evaluation import Options, compare
from limen.evaluation.crossfit.splits import plan_splits
from limen.evaluation.data.guards import Notes


def assert_sound(table, plan):
    for repeat in plan.repeats:
        np.testing.assert_array_equal(np.sort(np.concatenate([held for _, held in repeat])), plan.scored)
        for train, held_out in repeat:
            assert not set(table.cluster[train]) & set(table.cluster[held_out])


@pytest.mark.parametrize(("positive_clusters", "folds"), [(3, 3), (5, 5), (40, 5)])
def test_every_fold_has_both_classes_and_whole_clusters(make_frame, make_table, positive_clusters, folds):
    frame = make_frame()
    frame["y"] = (frame["item"] < positive_clusters) & (frame.index % 2 == 0)
    table = make_table(frame, cluster="item")
    plan = plan_splits(table, Options(repeats=10), Notes())
    assert_sound(table, plan)
    assert [len(repeat) for repeat in plan.repeats] == [folds] * 10
    assert all(set(table.outcome[held]) == {0, 1} for repeat in plan.repeats for _, held in repeat)
    assert len({tuple(repeat[0][1]) for repeat in plan.repeats}) == 10


def test_leaving_a_family_out_drops_its_clusters_from_training(make_frame, make_table):
    table = make_table(make_frame(), cluster="item", leave_out="family")  # items span families
    plan = plan_splits(table, Options(), Notes())
    assert_sound(table, plan)
    assert [set(table.leave_out.codes[held]) for _, held in plan.repeats[0]] == [{0}, {1}, {2}]


def test_leaving_a_family_out_exposes_an_effect_that_does_not_transfer(make_frame, quick):
    frame = make_frame(1500, effect=1.5)
    frame["family"] = np.where(frame.index < 1200, "a", "b")
    keywords = quick | {"controls": ["family"], "leave_out": "family"}
    shared = compare(frame, **keywords)
    assert (shared.split, shared.verdict) == ("leave_out", "useful")
    frame.loc[frame["family"] == "b", "signal"] = 1.4 * frame["confidence"] - frame["signal"]
    across, within = compare(frame, **keywords), compare(frame, **keywords | {"leave_out": None})
    assert across.gain < 0 < within.gain
    assert within.p_value == 0.001 < 0.05 < across.p_value


def test_confirmation_tests_only_its_own_rows(make_frame, quick):
    frame = make_frame(1200)
    frame["confirm"] = frame.index >= 600
    plain = compare(frame, **quick, confirmation="confirm")
    frame.loc[~frame["confirm"], "signal"] += 2 * frame["y"]  # an effect in the exploration rows alone
    picked = compare(frame, **quick, confirmation="confirm")
    assert (picked.split, picked.n_rows) == ("confirmation", 600)
    assert picked.p_value == plain.p_value > 0.05
    assert picked.gain < -0.05


def test_confirmation_finds_a_real_effect_and_fits_no_shared_cluster(make_frame, quick):
    frame = make_frame(1200, effect=1)
    frame["confirm"] = frame.index >= 602
    with pytest.warns(LimenWarning, match="2 exploration rows share a cluster"):
        result = compare(frame, **quick, cluster="item", confirmation="confirm")
    assert result.verdict == "useful"


@pytest.mark.parametrize(
    ("keyword", "values", "message"),
    [
        ("confirmation", False, "confirmation split has 0 usable rows"),
        ("confirmation", True, "exploration split has 0 usable rows"),
        ("confirmation", 0.5, "true or false in every row"),
        ("leave_out", "only", "has 1 level"),
    ],
)
def test_unusable_split_columns_are_refused(make_frame, quick, keyword, values, message):
    with pytest.raises(DataError, match=message):
        compare(make_frame().assign(side=values), **quick, **{keyword: "side"})


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
@pytest.mark.parametrize("value", [np.nan, 1.0])
def test_a_candidate_that_does_not_vary_on_the_confirmation_rows_is_not_negligible(make_frame, quick, value):
    frame = make_frame(1200, effect=1).assign(confirm=lambda frame: frame.index >= 800)
    frame.loc[frame["confirm"], "signal"] = value
    result = compare(frame, **quick | {"candidates": ["signal"]}, confirmation="confirm")
    assert (result.verdict, result.population_interval) == ("inconclusive", (0, 1))


def test_a_held_out_family_may_lie_anywhere_on_a_candidates_scale(make_frame, quick):
    frame = make_frame(1500, effect=1)
    frame["signal"] += 5 * frame["family"].map({"a": -1, "b": 0, "c": 1})
    assert compare(frame, **quick, leave_out="family").verdict == "useful"


def test_an_effect_transfers_although_its_size_differs_by_family(make_frame, quick):
    frame = make_frame(3000)
    effect = frame["family"].map({"a": 0.4, "b": 1, "c": 1.8}) * (frame["signal"] - 0.7 * frame["confidence"])
    frame["y"] = np.random.default_rng(1).random(3000) < expit(frame["confidence"] + effect)
    result = compare(frame, **quick, leave_out="family")
    assert result.verdict == "useful" and "slopes by level" in result.predictor_family


def test_a_majority_of_families_is_no_transfer_while_others_point_against_it(make_frame, quick):
    frame, family = make_frame(1600), np.arange(1600) % 8
    effect = np.where(family < 6, 1, -1) * (frame["signal"] - 0.7 * frame["confidence"])
    frame = frame.assign(family=family, y=np.random.default_rng(1).random(1600) < expit(effect))
    assert compare(frame, **quick, leave_out="family").p_value > 0.1


def test_a_product_with_a_baseline_transfers(make_frame, quick):
    frame = make_frame(1500)
    effect = frame["confidence"] * (frame["signal"] - 0.7 * frame["confidence"])
    frame["y"] = np.random.default_rng(1).random(1500) < expit(effect)
    assert compare(frame, **quick, leave_out="family").verdict == "useful"
