import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from limen.errors import DataError, LimenWarning
from limen.evaluation import compare


@pytest.mark.parametrize(
    ("spoil", "keywords", "message"),
    [
        (lambda f: f, {"candidates": ["signol"]}, "Did you mean 'signal'"),
        (lambda f: f, {"candidates": ["y"]}, "leaks"),
        (lambda f: f, {"candidates": ["confidence"]}, "both a baseline and a candidate"),
        (lambda f: f, {"candidates": ["family"]}, "not numbers, such as"),
        (lambda f: f, {"outcome": "family"}, "Use numbers, true/false or yes/no"),
        (lambda f: f.assign(y=1), {}, "one class"),
        (lambda f: f.assign(y=f["y"].mask(f.index < 30, -1)), {}, "-1 in 30 rows"),
        (lambda f: f.assign(y=f["y"].mask(f.index < 2, 99)), {}, "99 in 2 rows"),
        (lambda f: f.assign(y=(f["y"] + 1).mask(f.index < 9, -1)), {}, "1 and 2, and -1 in 9 rows"),
        (lambda f: f.assign(y=f["noise"].mask(f.index < 2, np.inf) + f["signal"]), {}, "infinite in 2 rows"),
        (lambda f: f.assign(y=f.index < 3), {}, "3 rows with the rarer outcome"),
        (lambda f: f.assign(y=f["signal"]), {"candidates": ["noise"], "transform": "log"}, "no logarithm"),
        (lambda f: f.assign(item=f.index % 2), {"cluster": "item"}, "in 2 clusters"),
        (lambda f: f[:10], {}, "10 usable rows"),
        (lambda f: f[:0], {}, "it is empty"),
        (lambda f: f.assign(confidence=np.nan), {}, "400 missing confidence"),
        (lambda f: f.assign(confidence=1.0), {}, "Every baseline"),
        (lambda f: f.assign(signal=1.0, noise=np.nan), {}, "constant or mostly missing"),
        (lambda f: f.assign(signal=f["y"] + f["noise"] / 100), {}, "candidate 'signal' .* leaks"),
        (lambda f: f.assign(confidence=-f["y"]), {}, "baseline 'confidence' .* leaks"),
        (lambda f: f.assign(y=np.exp(f["signal"])), {}, "candidate 'signal' .* leaks"),
        (lambda f: f.assign(family=f["y"] > 0), {"controls": ["family"]}, "fixes the outcome"),
        (lambda f: pd.concat([f, f["noise"]], axis=1), {}, "more than one column named 'noise'"),
        (lambda f: f.to_numpy(), {}, "must be a pandas DataFrame"),
    ],
)
def test_refusals_name_the_cause(make_frame, quick, spoil, keywords, message):
    with pytest.raises(DataError, match=message):
        compare(spoil(make_frame()), **quick | keywords)


@pytest.mark.parametrize(
    ("spoil", "keywords", "message"),
    [
        (lambda f: f.assign(noise=2.0), {}, "constant: the candidate 'noise'"),
        (lambda f: f.assign(noise=f["noise"].where(f.index < 100)), {}, "more than half of the rows"),
        (lambda f: f.assign(y=f.index < 10), {}, "only 10 rows with the rarer outcome"),
        (lambda f: f.assign(item=f.index % 12), {"cluster": "item"}, "only 12 clusters"),
        (
            lambda f: f.assign(y=f["y"].where(f["family"] != "b", 1)),
            {"controls": ["family"]},
            "never varies in 1",
        ),
        (lambda f: f.assign(y=np.exp(3 * (f["noise"] + f["signal"]))), {}, "most of the variance"),
        (lambda f: f, {"permutations": 9}, "No p-value can reach"),
    ],
)
def test_repairs_warn_and_are_recorded(make_frame, quick, spoil, keywords, message):
    with pytest.warns(LimenWarning, match=message) as caught:
        result = compare(spoil(make_frame()), **quick | keywords)
    assert str(caught[0].message) in result.notes


def test_rows_without_a_baseline_or_control_are_left_out_and_counted(make_frame, quick):
    frame = make_frame(effect=1)
    spoilt = frame.copy()
    spoilt.loc[0:4, "y"], spoilt.loc[5:7, "confidence"], spoilt.loc[7:9, "family"] = np.nan, np.nan, None
    with pytest.warns(LimenWarning, match="Left out 10 of 400 rows"):
        result = compare(spoilt, **quick, controls=["family"])
    assert result.excluded == {"missing y": 5, "missing confidence": 3, "missing family": 2}
    assert result.gain == compare(frame[10:], **quick, controls=["family"]).gain


@pytest.mark.parametrize("column", ["signal", "confidence"])
def test_an_infinity_ranks_beyond_the_other_values(make_frame, quick, column):
    frame = make_frame(effect=1)
    is_top = frame[column] > frame[column].quantile(0.7)
    infinite, large = (
        compare(frame.assign(**{column: frame[column].mask(is_top, value)}), **quick)
        for value in (np.inf, frame[column][~is_top].max() + 1e-5)
    )
    assert (infinite.n_rows, infinite.verdict) == (400, "useful")
    assert infinite.population_gain == pytest.approx(large.population_gain, rel=1e-3)


def test_missingness_that_follows_the_outcome_is_no_gain(make_frame, quick):
    frame = make_frame(1000)
    frame.loc[(frame["y"] == 0) & (frame.index % 2 == 0), "signal"] = np.nan
    with pytest.warns(LimenWarning, match="Missing candidates"):
        result = compare(frame, **quick)
    assert result.n_rows == 1000
    assert result.p_value > 0.05
    assert result.scores["auroc"]["baseline"] > 0.82  # confidence alone gives 0.74


def test_a_duplicate_candidate_counts_once(make_frame, quick):
    frame = make_frame(effect=0.4)
    frame["speed"] = (frame["signal"] / 12).astype(np.float32)
    result = compare(frame, **quick | {"candidates": ["signal", "noise", "speed"]})
    plain = compare(frame, **quick)
    assert (result.gain, result.p_value) == (plain.gain, plain.p_value)
    assert any("'speed' duplicates the ranking of 'signal'" in note for note in result.notes)


def test_a_candidate_that_restates_a_baseline_adds_nothing(make_frame, quick):
    frame = make_frame()
    with pytest.warns(LimenWarning, match="all but determine"):
        result = compare(
            frame.assign(signal=np.exp(-frame["confidence"])), **quick | {"candidates": ["signal"]}
        )
    assert result.p_value > 0.5
    assert abs(result.relative_gain) < 1e-4


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
@pytest.mark.parametrize("near", ["confidence", "noise"])
def test_an_effect_in_a_small_difference_from_another_column_is_never_negligible(make_frame, quick, near):
    frame = make_frame(3000, effect=1.5)
    frame["signal"] = frame[near] + 0.04 * (frame["signal"] - 0.7 * frame["confidence"])
    assert compare(frame, **quick).upper_bound > 0.05


def test_the_first_screen_counts_the_higher_of_two_labels(make_frame, quick):
    frame = make_frame()
    assert f"{frame['y'].mean():.0%} have “y” = 2" in str(compare(frame.assign(y=frame["y"] + 1), **quick))


def test_repeated_rows_share_a_cluster(make_frame, quick):
    with pytest.warns(LimenWarning, match="800 rows repeat"):
        result = compare(pd.concat([make_frame(200)] * 5), **quick)
    assert (result.n_rows, result.n_clusters) == (1000, 200)


def test_a_label_repeated_on_token_rows_is_analysed_at_its_own_level(make_frame, quick):
    frame = make_frame(1200)
    mean = frame.groupby("item")["confidence"].transform("mean")
    frame["y"] = (np.random.default_rng(3).random(300)[frame["item"]] < expit(4 * mean)).astype(int)
    frame["signal"] = mean + frame["signal"] / 10
    with pytest.warns(LimenWarning, match="constant in every cluster"):
        result = compare(frame, **quick, cluster="item")
    by_item = frame.drop(columns="family").groupby("item", as_index=False).mean()
    assert result.n_rows == 300
    assert result.gain == pytest.approx(compare(by_item, **quick, cluster="item").gain)
    assert result.p_value > 0.05


def test_common_and_rare_levels_are_controlled(make_frame, quick):
    frame, rng = make_frame(1500), np.random.default_rng(2)
    token = np.where(frame.index < 1200, rng.integers(0, 20, 1500), frame.index)
    ease = np.append(rng.standard_normal(20), np.zeros(1500))[token]
    frame = frame.assign(token=token.astype(str), signal=ease, y=rng.random(1500) < expit(1.5 * ease))
    assert compare(frame, **quick).verdict == "useful"
    controlled = compare(frame, **quick, controls=["token"])
    assert controlled.p_value > 0.05
    assert any("300 of 1500 rows are alone in their level" in note for note in controlled.notes)


@pytest.mark.parametrize("kind", [bool, "boolean", "Int64", "category", object, "words"])
def test_the_outcomes_storage_type_does_not_matter(make_frame, quick, kind):
    frame = make_frame(200, effect=1)
    outcome = frame["y"].map({0: "No", 1: " YES"}) if kind == "words" else frame["y"].astype(kind)
    assert compare(frame.assign(y=outcome), **quick) == compare(frame, **quick)


def test_categorical_and_boolean_controls_are_categories(make_frame, make_table):
    frame = make_frame()
    frame = frame.assign(code=(frame["item"] % 3).astype("category"), flag=frame["item"] < 30)
    given = make_table(frame, controls=["family", "code", "flag", "item"]).covariates
    assert [(c.name, len(c.counts)) for c in given.categories] == [("code", 3), ("family", 3), ("flag", 2)]
    assert [column.name for column in given.numeric] == ["confidence", "item"]


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
def test_as_many_baselines_as_rows_never_make_a_gain_negligible(make_frame, quick):
    wide = {f"b{i}": np.random.default_rng(i).standard_normal(30) for i in range(40)}
    result = compare(make_frame(30, effect=2).assign(**wide), **quick | {"baselines": list(wide)})
    assert result.verdict != "negligible" and result.population_interval[1] > 0.1


def test_a_tuple_names_one_column_of_a_frame_with_two_header_rows(make_frame, quick):
    frame = make_frame()
    plain = compare(frame, **quick, cluster="item")
    frame.columns = pd.MultiIndex.from_product([["run"], frame.columns])
    roles = {
        "outcome": ("run", "y"),
        "baselines": [("run", "confidence")],
        "candidates": [("run", "signal"), ("run", "noise")],
    }
    assert compare(frame, **quick | roles, cluster=("run", "item")).p_value == plain.p_value


@pytest.mark.parametrize(("hazard", "controls"), [(0.15, ["step"]), (0.15, []), (0.6, ["step"])])
def test_steps_that_end_at_the_first_error_do_not_give_it_away(hazard, controls):
    rng = np.random.default_rng(0)
    first = rng.geometric(hazard / (1 + hazard), 300)
    sizes = np.minimum(first, 8 if hazard < 0.5 else 100)
    trace = np.repeat(np.arange(300), sizes)
    frame = pd.DataFrame({"trace": trace, "step": pd.Series(trace).groupby(trace).cumcount() + 1})
    frame["y"], (frame["sure"], noise) = frame.step != first[trace], rng.normal(size=(2, len(frame)))
    roles = {"outcome": "y", "baselines": ["sure"], "candidates": ["late"], "cluster": "trace"}
    result = compare(
        frame.assign(late=frame.step + noise), **roles, controls=controls, permutations=199, repeats=1
    )
    assert result.verdict != "useful" and result.scores["auroc"]["full"] < 0.6
