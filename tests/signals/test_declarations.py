"""What a signal declares is true of it, and is all that the rest of LIMEN needs."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import limen
from limen.records import Stretches
from limen.signals import BUILT_IN, Metric, Signal, Trace, built_in
from limen.signals.signal import caveats_of
from limen.study.features.table import layer_order
from tests.helpers import write_study
from tests.study.features.test_table import MODEL, trajectories


def made_up_run():
    """Four responses of ten tokens in all, with every reading."""
    generator, points = np.random.default_rng(0), MODEL.layers + 1
    shapes = {"lens_divergence": (10, points), "lookback": (10, MODEL.layers, 2), "token_curvature": 10}
    shapes |= {"self_attention": (4, MODEL.layers, 2), "effective_rank": 4, "sample_states": (4, 10, 16)}
    readings = {name: generator.random(shape) for name, shape in shapes.items()}
    readings["lens_top_token"] = generator.integers(2, size=(10, points))
    readings |= {"self_certainty": generator.random(10), "p_true": generator.random(4)}
    readings["top_k"] = generator.random(10)
    readings["meanings"] = generator.integers(3, size=(4, 10))
    readings["sample_texts"] = readings["sample_answers"] = generator.choice(["x", "y"], (4, 10))
    segments = Stretches.of_rows(np.arange(10), generator.random((10, 16)))
    return replace(trajectories([3, 2, 4, 1]), readings=readings, stretches={"segments": segments})


@pytest.mark.parametrize(
    "name", [name for name in BUILT_IN if not (built_in(name).fitted or "peers" in built_in(name).needs)]
)
def test_a_built_in_signal_gives_what_it_declares(name):
    signal, run = built_in(name).for_depth(MODEL.layers), made_up_run()
    shares = [np.array([0.2, 0.8])] * 2
    values = signal.compute(Trace(run, shares))
    assert signal.name == name and set(values) == {metric.name for metric in signal.metrics}
    size = {"token": 10, "response": 4, "item": 2}[signal.level]
    assert {each.shape for each in values.values()} == {(size,)}
    shuffled = signal.compute(Trace(run, shares, layer_order(MODEL.layers + 1, 0)))
    moved = any(not np.allclose(shuffled[metric], values[metric], equal_nan=True) for metric in values)
    # In so shallow a model only the last layer is deep, and that one stays in place.
    assert moved == ("layers" in signal.shuffles and name != "deep_thinking")


def test_the_list_gives_each_signals_source_variant_and_caveat(limen_cli):
    shown = "".join(limen_cli("list", "signals").out.split())
    for signal in map(built_in, BUILT_IN):
        for text in (signal.source, signal.variant, signal.caveat):
            assert text and "".join(text.split()) in shown, signal.name


def test_a_name_gets_a_caveat_only_if_it_is_that_metric_or_one_of_its_summaries():
    signals = [built_in("trajectory"), built_in("profiles").for_depth(3)]
    found = caveats_of(["tortuosity_max", "angle_1", "angle_2", "angle_spread", "tortuosity_rank"], signals)
    assert [each.label for each in found] == ["tortuosity", "angle_l", "angle_spread", "tortuosity_rank"]
    assert found[2].describes == "the study's own measure"


def attention_angle_spread(path):
    """How far the second state lies from the first."""
    return np.linalg.norm(path[1] - path[0])


def test_one_declaration_and_one_line_add_a_signal(tmp_path, model_folders, monkeypatch, limen_cli):
    toy = Signal(
        name="toy",
        metrics=(Metric("toy_step", "the first step", "a first thought"),),
        compute=lambda trace: trace.of_token_paths(
            lambda paths: {"toy_step": np.linalg.norm(paths[:, 1] - paths[:, 0], axis=-1)}
        ),
        level="token",
        needs={"paths"},
        shuffles={"token_input"},
    )
    monkeypatch.setitem(sys.modules, "limen.signals.toys", SimpleNamespace(TOY=toy))
    monkeypatch.setitem(BUILT_IN, "toy", "toys")
    own = {
        "_target_": "tests.signals.test_declarations.attention_angle_spread",
        "no_evidence_of": "attention",
    }
    run = limen.run_study(
        write_study(tmp_path, model_folders["gpt2"], features={"sets": ["toy"], "custom": [own]}),
        trust_code=True,
    )

    assert run.comparisons[0]["candidates"] == ["toy_step_mean", "attention_angle_spread_mean"]
    assert run.results["analyses"][0]["design"]["foreign_candidates"] == []
    features = pd.read_parquet(run.directory / "features.parquet")
    assert np.allclose(features.toy_step_mean, features.attention_angle_spread_mean, rtol=1e-4)
    assert [name for name in features if name.startswith("toy_step_mean@")] == ["toy_step_mean@token_input0"]
    report = (run.directory / "report.md").read_text("utf-8")
    assert "| toy_step | the first step | a first thought |" in report
    assert "| attention_angle_spread | How far the second state lies from the first | attention |" in report
    assert "a first thought" in limen_cli("list", "signals").out
