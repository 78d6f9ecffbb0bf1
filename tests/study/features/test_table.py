"""Feature tables from made-up trajectories, against values worked out directly."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from limen import LimenError, trajectory_metrics
from limen.records import Family, Item, ModelIdentity, Trajectories
from limen.signals.confidence import BASELINE_NAMES
from limen.signals.geometry import chain_of_embedding
from limen.study.config.schema import FeatureSettings
from limen.study.features.outcomes import normalised_answer, with_identity_controls
from limen.study.features.selection import select_signals
from limen.study.features.table import cell_table, layer_order, summarise

MODEL = ModelIdentity("m", "a" * 40, "a" * 40, "gpt2", layers=5, width=16)


def trajectories(lengths, log_probability=None, sinks=()):
    generator, rows, count = np.random.default_rng(0), sum(lengths), len(lengths)
    baselines = {name: generator.random(rows) for name in BASELINE_NAMES}
    if log_probability is not None:
        baselines["log_probability"] = np.array(log_probability)
    return Trajectories(
        MODEL,
        "residual",
        np.cumsum([0, *lengths]),
        ("x",) * count,
        np.full(count, 3),
        np.zeros(count, int),
        np.zeros(count, bool),
        generator.normal(size=(count, 6, 6)),
        token_id=np.arange(rows),
        input_token_id=np.arange(rows),
        top1_token_id=np.arange(rows) // 2 * 2,
        is_sink=np.isin(np.arange(rows), sinks),
        baselines=baselines,
        paths=generator.normal(size=(rows, 6, 6)),
        answers=("x",) * count,
    )


def table(kind, run, items=None, family=(), **settings):
    items = items or [Item(str(i), str(i), "p", response="r", label=i % 2) for i in range(len(run))]
    features = FeatureSettings(**settings)
    return cell_table(
        Family("f", kind, tuple(items), **dict(family)),
        run,
        [],
        select_signals(features, MODEL, Path()),
        features,
    )


def test_summaries_leave_out_what_is_not_finite():
    values, response = np.array([np.nan, 1, 5, np.inf, np.nan, 2]), np.array([0, 0, 0, 0, 1, 3])
    found = summarise(values, response, 4, ["mean", "max", "min", "sum", "std", "first", "last"])
    assert {name: each[0] for name, each in found.items()} == {
        "mean": 3,
        "max": 5,
        "min": 1,
        "sum": 6,
        "std": 2,
        "first": 1,
        "last": 5,
    }
    assert all(np.isnan(each[1:3]).all() and np.isfinite(each[3]) for each in found.values())


def test_a_response_is_one_row_without_its_sink_and_non_finite_values_are_counted():
    run = trajectories([3, 2], sinks=[0])
    run.paths[4, -1] = run.paths[4, 0]
    tortuosity = trajectory_metrics(run.paths)["tortuosity"]
    built = table("given", run)
    assert built.rows.tortuosity_mean.tolist() == pytest.approx([tortuosity[1:3].mean(), tortuosity[3]])
    assert built.rows.response_length.tolist() == [3, 2]
    assert (built.counts["non_finite"], built.counts["first_tokens_left_out"]) == ({"tortuosity": 1}, 1)
    assert table("given", run, include_first_token=True).rows.tortuosity_mean[0] == pytest.approx(
        tortuosity[:3].mean()
    )


def test_a_huge_state_stays_out_of_every_mean():
    run = trajectories([4, 3])
    run.paths[1] *= 1000
    lengths = trajectory_metrics(run.paths)["path_length"]
    built = table("given", run.without_huge_means(), sets=["trajectory", "coe"])
    assert built.rows.path_length_mean.tolist() == pytest.approx(
        [lengths[[0, 2, 3]].mean(), lengths[4:].mean()]
    )
    assert built.rows.coe_r.isna().tolist() == [True, False]
    assert (built.counts["huge_states"], built.counts["non_finite"]["coe_r"]) == (1, 1)
    with_states = table("given", replace(run, states=run.paths).without_huge_means(), sets=["coe"])
    expected = chain_of_embedding(run.paths[[0, 2, 3]].mean(axis=0)[None])["coe_r"]
    assert with_states.rows.coe_r[0] == pytest.approx(expected[0])


def test_shuffles_move_only_what_they_should():
    run = trajectories([40, 40], sinks=[0, 40])
    rows = table("text", run).rows
    assert (
        rows.correct.tolist() == [position % 2 == 0 for position in rows.position]
        and rows.position.min() == 1
    )
    assert np.allclose(rows["displacement@layers0"], rows.displacement)
    assert not np.isclose(rows["path_length@layers0"], rows.path_length).any()
    for _, passage in rows.groupby("item"):
        assert sorted(passage["tortuosity@token_rows0"]) == sorted(passage.tortuosity)
        assert (passage["tortuosity@token_rows0"] != passage.tortuosity).mean() > 0.8
    by_response = table("given", run, summaries=["mean", "last"]).rows
    assert "tortuosity_last@token_rows0" in by_response and "tortuosity_mean@token_rows0" not in by_response


def test_layer_orders_fix_the_ends_and_never_change_nothing():
    assert layer_order(3, 0) is None
    assert all(layer_order(4, draw).tolist() == [0, 2, 1, 3] for draw in range(10))
    assert len({tuple(layer_order(13, draw)) for draw in range(10)}) == 10


@pytest.mark.parametrize(
    ("normalised", "picked", "probability"), [(False, 0, 0.4 / 0.65), (True, 1, 0.5 / 0.9)]
)
def test_multiple_choice_analyses_the_likeliest_option(normalised, picked, probability):
    run = trajectories([1, 2, 1, 1], np.log([0.4, 0.5, 0.5, 0.1, 0.3]))
    items = [Item(str(i), str(i), "p", choices=(" A", " B"), gold=1) for i in range(2)]
    rows = table("choice", run, items, {"length_normalised": normalised}).rows
    assert rows.correct.tolist() == [picked, 1] and rows.emitted_answer.tolist() == ["ab"[picked], "b"]
    assert rows.choice_probability.tolist() == pytest.approx([probability, 0.75])
    assert rows.path_length_mean[1] == pytest.approx(trajectory_metrics(run.paths[4])["path_length"])


def test_unshared_answers_are_pooled_only_in_a_family_that_has_mostly_those():
    table = pd.DataFrame(
        {
            "family": ["free"] * 5 + ["few"] * 4,
            "cluster": list("aabcdefgh"),
            "emitted_answer": ["one", "one", "two", "three", "yes", "yes", "no", "no", "maybe"],
            "input_token": ["1"] * 6 + ["2"] * 2 + ["3"],
        }
    )
    rows, notes = with_identity_controls(table)
    [note] = notes["emitted_answer"]
    assert rows.emitted_answer.tolist() == ["(unshared)"] * 4 + ["yes", "yes", "no", "no", "maybe"]
    assert "free" in note and "4 of 5" in note and rows.input_token.equals(table.input_token)
    assert np.exp(rows.input_token_frequency.unique()) == pytest.approx([6, 2, 1])


def first_step(path):
    return np.linalg.norm(path[1] - path[0])


def first_step_of_many(paths):
    return np.linalg.norm(paths[..., 1, :] - paths[..., 0, :], axis=-1)


def first_coordinate(path):
    return path[-1, 0]


def outliers(path):
    return (np.abs(path) > 100).sum()


def whole_path(path):
    return path


@pytest.mark.parametrize("function", [first_step, first_step_of_many])
def test_custom_metrics_get_one_value_per_path(function, monkeypatch):
    monkeypatch.setattr("limen.signals.custom.load_target", lambda *_: function)
    run = trajectories([6, 6])
    rows = table("text", run, sets=[], custom=[{"_target_": "mine.step"}]).rows
    assert rows.step.tolist() == pytest.approx([first_step(path) for path in run.paths])


@pytest.mark.parametrize(
    ("function", "message"),
    [(first_coordinate, "keep_states"), (outliers, "keep_states"), (whole_path, "one number")],
)
def test_faulty_custom_metrics_are_found_without_a_model(function, message, monkeypatch):
    monkeypatch.setattr("limen.signals.custom.load_target", lambda *_: function)
    with pytest.raises(LimenError, match=message):
        select_signals(FeatureSettings(custom=[{"_target_": "mine.metric"}]), MODEL, Path())


def test_answers_are_named_alike_whatever_their_case_and_spacing_and_long_ones_by_a_hash():
    assert normalised_answer(" New\n York ") == normalised_answer("new york") == "new york"
    one, same, other = (normalised_answer("word " * 500 + end) for end in ("a", "A ", "b"))
    assert one == same != other and len(one) < 60
