"""What makes a large table cheap must leave its answer alone."""

import numpy as np
import pytest
from scipy.special import expit

from limen.evaluation import Options, compare, examine
from limen.evaluation.crossfit import splits
from limen.evaluation.data.guards import Notes
from limen.evaluation.examination import STEPS
from limen.evaluation.regression import basis


def test_chunks_in_single_precision_give_the_same_result(make_frame, quick, monkeypatch):
    frame, rng = make_frame(900), np.random.default_rng(1)
    token = rng.zipf(1.3, 900) % 150
    ease = rng.standard_normal(150)[token]
    frame = frame.assign(token=token.astype(str), y=rng.random(900) < expit(ease + frame["signal"]))
    keywords = quick | {"controls": ["token", "family"], "cluster": "item", "folds": 2}
    whole = compare(frame, **keywords)
    monkeypatch.setattr(basis, "CHUNK", 100)
    chunked = compare(frame, **keywords)
    for name in ("statistic", "population_gain", "population_interval", "gain", "interval"):
        assert getattr(chunked, name) == pytest.approx(getattr(whole, name), rel=1e-3)


@pytest.fixture
def little_is_ample(monkeypatch):
    for name, value in (("AMPLE_ROWS", 800), ("AMPLE_RARER_ROWS", 80), ("STEADY_CLUSTERS", 100)):
        monkeypatch.setattr(splits, name, value)


def test_fewer_training_rows_change_no_test_and_are_named(make_frame, quick, request):
    frame = make_frame(2400, effect=1)
    whole = compare(frame, **quick, cluster="item")
    request.getfixturevalue("little_is_ample")
    capped = compare(frame, **quick, cluster="item")
    assert (capped.statistic, capped.population_gain) == (whole.statistic, whole.population_gain)
    assert capped.n_rows == 2400 and capped.gain == pytest.approx(whole.gain, rel=0.1)
    assert any("fitted on 800 of its training rows" in note for note in capped.notes)


@pytest.mark.usefixtures("little_is_ample")
def test_training_rows_reach_every_cluster_and_enough_of_a_rare_outcome(make_frame, make_table):
    frame = make_frame(4000).assign(item=np.arange(4000) // 200)
    table = make_table(frame, cluster="item")
    train, held_out = splits.plan_splits(table, Options(), Notes()).repeats[0][0]
    assert len(train) == 800 and len({*table.cluster[train], *table.cluster[held_out]}) == 20
    rare = make_table(frame.assign(y=np.arange(4000) % 25 == 0), cluster="item")
    assert len(splits.plan_splits(rare, Options(), Notes()).repeats[0][0][0]) == 2000


def test_an_examination_reports_each_step(make_frame, roles):
    steps = []
    examine(
        make_frame(100), **roles, options=Options(repeats=1, permutations=99), on_step=lambda: steps.append(1)
    )
    assert len(steps) == STEPS
