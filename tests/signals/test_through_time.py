"""Paths through time, windows of confidence and the deep-thinking ratio, against plain definitions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax

import limen
from limen.records import Stretches
from limen.signals import Trace, built_in
from limen.signals.time_path import menger_curvature
from limen.signals.windows import window_summaries
from limen.study.config.compose import load_sweep
from limen.study.prereg.status import prepare
from tests.extraction.reference import score
from tests.helpers import QUESTIONS, STATEMENTS, statements, write_study
from tests.study.features.test_table import trajectories
from tests.tiny_models import tiny_model


def heron(a, b, c):
    sides = [np.linalg.norm(each) for each in (a - b, b - c, a - c)]
    half = sum(sides) / 2
    return 4 * np.sqrt(half * np.prod([half - side for side in sides])) / np.prod(sides)


def test_menger_curvature_is_one_over_the_radius_and_passes_over_repeats():
    angles = np.array([0, 0.3, 1, 1, 1.2, 2.5])
    assert menger_curvature(4 * np.column_stack([np.cos(angles), np.sin(angles)])) == pytest.approx(0.25)
    assert menger_curvature(np.outer([0, 1, 3], [1.0, 2])) == pytest.approx(0, abs=1e-12)
    assert np.isnan(menger_curvature(np.eye(2)))


@pytest.mark.parametrize("state", ["before", "after"])
@pytest.mark.parametrize(
    ("keep", "ends"),
    [
        ({"every": 5}, [5, 10, 15, 20, 23]),
        ({"every": 5, "pool": "last"}, [5, 10, 15, 20, 23]),
        ({"split": "\n\n"}, [6, 12, 20, 23]),  # a delimiter that follows no text ends nothing
        ({"split": "。"}, [18, 23]),  # three tokens
    ],
)
def test_a_time_path_is_that_of_the_pooled_states(state, keep, ends):
    model, tokenizer = tiny_model("llama")
    text = "\n\nab\n\n\n\ncd\n\nabc。\n\nfg."
    options = {"tokenizer": tokenizer, "keep": keep, "state": state, "reading_depth": 0.75}
    run = limen.extract(model, ["Q:", "R:"], responses=["x", text], **options).trajectories
    response = tokenizer.encode(text, add_special_tokens=False)
    states = score(model, tokenizer.encode("R:"), [*response, 0])[0][:, 3].astype(float)
    parts = np.split(states[1:] if state == "after" else states[:-1], ends[:-1])
    path = np.array([each[-1] if keep.get("pool") else each.mean(axis=0) for each in parts])
    expected = {f"time_{name}": float(value) for name, value in limen.trajectory_metrics(path).items()}
    expected["time_menger_curvature"] = np.mean([*map(heron, path, path[1:], path[2:])] or np.nan)
    found = built_in("time_path").compute(Trace(run))
    assert {name: each[1] for name, each in found.items()} == pytest.approx(expected, 1e-4, nan_ok=True)
    assert np.isnan([each[0] for each in found.values()]).all()


def test_the_shuffle_reorders_segments_and_a_huge_one_is_left_out():
    run, values = trajectories([8]), np.random.default_rng(0).normal(size=(4, 16))
    run.paths[3] *= 1000
    run = replace(run, stretches={"segments": Stretches(np.array([[0, 2], [2, 4], [4, 6], [6, 8]]), values)})
    (real,) = Trace(run).time_paths()
    np.testing.assert_array_equal(real, values[[0, 2, 3]])
    for draw in range(10):
        (shuffled,) = Trace(run, segment_draw=draw).time_paths()
        assert sorted(shuffled[:, 0]) == sorted(real[:, 0]) and shuffled[1, 0] != real[1, 0]


def plain_windows(values, window):
    means = [np.mean(values[start : start + window]) for start in range(max(len(values) - window, 0) + 1)]
    return np.mean(values[-window:]), min(means), np.mean(sorted(means)[: max(len(means) // 10, 1)])


@pytest.mark.parametrize(
    ("length", "given", "window"),
    [(5, None, 16), (100, None, 16), (400, None, 50), (17000, None, 2048), (90, 7, 7)],
)
def test_windows_are_those_of_a_plain_loop(length, given, window):
    values = np.random.default_rng(0).normal(size=length)
    assert window_summaries(values, given) == pytest.approx(plain_windows(values, window))


def test_window_baselines_and_deepconf_agree_with_the_logits():
    model, tokenizer = tiny_model("gpt2")
    text = "a long enough response, to have some windows"
    run = limen.extract(model, ["Q:"], responses=[text], tokenizer=tokenizer, readings=["top_k"]).trajectories
    response = tokenizer.encode(text)
    logits = score(model, tokenizer.encode("Q:"), response)[2].astype(float)
    own = limen.probability_baselines(logits, np.array(response))
    top = -np.sort(log_softmax(logits, axis=1))[:, -20:].mean(axis=1)
    expected = {
        "deepconf": [top.mean(), *plain_windows(top, 6)],
        "confidence_windows": [
            *plain_windows(own["log_probability"], 6),
            *-np.array(plain_windows(-own["entropy"], 6)),
        ],
    }
    for name, values in expected.items():
        found = built_in(name).compute(Trace(run, window=6))
        assert [each[0] for each in found.values()] == pytest.approx(values, 1e-4)


def test_a_token_thinks_deeply_if_it_first_settles_in_the_last_layers():
    settling = np.array([1, 16, 17, 20, 3])
    divergences = np.where(np.arange(21) >= settling[:, None], 0.5, 0.6)
    divergences[4, 10:19] = 0.69  # it is the first time that counts
    run = trajectories([5])
    run = replace(run, model=replace(run.model, layers=20), readings={"lens_divergence": divergences})
    assert built_in("deep_thinking").compute(Trace(run))["deep_thinking_ratio"].tolist() == [0, 0, 1, 1, 0]
    shuffled = Trace(run, layer_order=np.array([0, *range(19, 0, -1), 20]))
    assert built_in("deep_thinking").compute(shuffled)["deep_thinking_ratio"].tolist() == [0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("family", "is_long"),
    [
        (STATEMENTS, False),
        (STATEMENTS | {"response": "long"}, True),
        (QUESTIONS | {"max_new_tokens": 200}, True),
        (QUESTIONS, False),
    ],
)
def test_the_strong_baselines_have_windows_for_long_responses(
    tmp_path, model_folders, monkeypatch, family, is_long
):
    monkeypatch.setattr(
        "limen.study.design.materials.resolve_entailment", lambda *_: {"id": "", "revision": ""}
    )
    path = write_study(
        tmp_path, model_folders["gpt2"], families=[family], features={"strong_baselines": True}
    )
    statements().assign(long=lambda rows: rows.text * 20).to_csv(tmp_path / "statements.csv", index=False)
    with (sweep := load_sweep(path)).running():
        (design,) = prepare(sweep).materials.variants[0].designs.values()
    assert (
        ("log_probability_tail" in design.baselines) == ("confidence_windows" in design.stronger) == is_long
    )
