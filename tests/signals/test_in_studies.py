"""Signals as a study turns them on, refuses them and prices them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import limen
from limen.signals import Metric, Signal, built_in
from limen.study.config.compose import load_sweep
from limen.study.config.schema import FeatureSettings
from limen.study.features.selection import select_signals
from limen.study.prereg.status import prepare
from tests.helpers import QUESTIONS, STATEMENTS, write_study
from tests.study.features.test_table import MODEL, table, trajectories
from tests.tiny_models import save_tiny_model

HERE = "tests.signals.test_in_studies"
TEXT = {"path": "statements.csv", "text": "text"}


def early_entropy(layer=1, level="token"):
    return Signal(
        name="early",
        metrics=(Metric("early_entropy", "an early layer's spread", "an early doubt"),),
        compute=lambda trace: {"early_entropy": trace.by_layer("lens_entropy")[:, layer]},
        level=level,
        needs={"lens"},
        shuffles={"layers"},
    )


def changed(**keys):
    return replace(early_entropy(), **keys)


def own_probe():
    return replace(built_in("probe"), compute=lambda trace: {"probe": "mine"})


def own(**keys):
    return {"features": {"signals": [{"_target_": f"{HERE}.changed", **keys}]}}


def designs(path):
    return {each.hypothesis: each.design for each in prepare(load_sweep(path, ())).workload.analyses}


def test_naming_a_signal_turns_it_on_for_that_hypothesis_alone(tmp_path, model_folders):
    hypotheses = [{"name": "a", "candidates": ["prediction_depth", "effective_rank"]}, {"name": "b"}]
    found = designs(write_study(tmp_path, model_folders["gpt2"], hypotheses=hypotheses))
    assert list(found["a"].metrics) == ["prediction_depth", "effective_rank"]
    assert found["a"].foreign_candidates == [] and len(found["b"].metrics) == 7


def test_a_familys_own_column_keeps_its_name(tmp_path, model_folders):
    family, hypothesis = STATEMENTS | {"columns": ["lens"]}, {"name": "a", "candidates": ["lens"]}
    path = write_study(tmp_path, model_folders["gpt2"], families=[family], hypotheses=[hypothesis])
    pd.read_csv(tmp_path / "statements.csv").assign(lens=range(120)).to_csv(
        tmp_path / "statements.csv", index=False
    )
    assert designs(path)["a"].metrics == {"lens": ["lens"]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hypotheses": [{"name": "a", "candidates": ["eigenscore"]}]}, "can be sampled again"),
        ({"features": {"sets": ["eigenscore"]}}, "can be sampled again"),
        (
            {"families": [TEXT], "hypotheses": [{"name": "a", "candidates": ["attention_score"]}]},
            "one value for",
        ),
        ({"features": {"sets": ["effective_rank"], "span": "answer"}}, "covers a whole response"),
        (
            {"features": {"signals": [{"_target_": "tests.helpers.statements"}]}},
            "must return a limen.signals",
        ),
        (
            {"features": {"signals": [{"_target_": f"{HERE}.early_entropy", "level": "tokn"}]}},
            "Unknown level",
        ),
        (own(role="candiate"), "Unknown role"),
        (own(needs=["peers"]), "LIMEN's own"),
        (own(fitted="logit", shuffles=[]), "Unknown fitted"),
        (own(fitted="logistic"), "shuffled labels"),
        (own(level="response", shuffles=["token_rows"]), "no token rows"),
        (own(metrics=["early"]), "tuple of Metric"),
        (own(level="response") | {"families": [TEXT]}, "one value for"),
        ({"features": {"sets": ["trajectory", "coe"]}, "families": [TEXT]}, "'coe'"),
        ({"features": {"sets": ["trajectory", "item_difficulty"]}}, "the study has one"),
        ({"features": {"sets": ["trajectory", "text_alone"]}, "families": [TEXT]}, "one value for"),
    ],
)
def test_a_signal_that_cannot_be_had_is_refused_in_the_plan(
    tmp_path, model_folders, limen_cli, keys, message
):
    study = write_study(tmp_path, model_folders["gpt2"], **keys)
    assert message in limen_cli("plan", study, "--trust-code").err


def test_attention_of_a_model_that_has_none_is_refused_in_the_plan(tmp_path, limen_cli):
    model = str(save_tiny_model("mamba", tmp_path / "mamba"))
    assert (
        "no attention heads"
        in limen_cli("plan", write_study(tmp_path, model, features={"sets": ["lookback"]})).err
    )


def test_every_candidate_and_a_users_own_reach_the_report(tmp_path, model_folders, limen_cli):
    sets = ["lens", "attention_score", "lookback", "eigenscore", "token_curvature", "effective_rank"]
    mine = {"_target_": f"{HERE}.early_entropy", "layer": 4}
    features = {"sets": sets, "signals": [mine], "layer_shuffles": 1}
    path = write_study(tmp_path, model_folders["llama"], families=[QUESTIONS], features=features, count=60)
    before = limen_cli("plan", path, "--trust-code").out
    run = limen.run_study(path, trust_code=True)
    rows = pd.read_parquet(run.directory / "features.parquet")
    np.testing.assert_allclose(rows.early_entropy_mean, rows.entropy_mean, atol=1e-4)
    assert {"prediction_depth_mean@layers0", "lookback_2_mean@token_input0", "eigenscore"} <= set(rows)
    assert not np.allclose(rows.attention_score, rows["attention_score@token_input0"])
    assert run.results["analyses"][0]["design"]["foreign_candidates"] == []
    assert "an early doubt" in (run.directory / "report.md").read_text("utf-8")
    assert f"{HERE}.early_entropy" in run.results["config"]["code"]
    assert limen_cli("verify", run.directory).code == 0

    def counts(plan):
        return next(line.split()[-4:-1] for line in plan.splitlines() if "samples for their states" in line)

    assert counts(before) == ["60", "600", "0"] and counts(limen_cli("plan", path, "--trust-code").out) == [
        "60",
        "600",
        "600",
    ]


def test_values_of_the_wrong_level_are_refused(tmp_path, model_folders):
    mine = {"_target_": f"{HERE}.early_entropy", "level": "response"}
    features = {"signals": [mine], "token_input_shuffles": 0}
    with pytest.raises(limen.LimenError, match="one for each response"):
        limen.run_study(
            write_study(tmp_path, model_folders["gpt2"], features=features, count=30), trust_code=True
        )


@pytest.mark.parametrize(
    ("baseline", "name"),
    [
        ("consistency", "consistency"),
        ("agreement", "agreement"),
        ("self_certainty", "self_certainty"),
        ("self_certainty_max", "self_certainty_max"),
    ],
)
def test_a_stronger_baseline_is_named_for_no_more_than_was_used(tmp_path, model_folders, baseline, name):
    keys = {"families": [QUESTIONS], "features": {"summaries": ["mean", "max"]}}
    hypotheses = [{"name": "a", "baselines": ["default", baseline]}]
    found = designs(write_study(tmp_path, model_folders["gpt2"], hypotheses=hypotheses, **keys))
    assert list(found["a"].stronger) == [name]


def test_difficulty_is_refused_where_no_model_answers(tmp_path, model_folders, limen_cli):
    models, features = [model_folders["gpt2"], model_folders["llama"]], {"sets": ["coe", "item_difficulty"]}
    assert "own answer" in limen_cli("plan", write_study(tmp_path, models, features=features)).err


def test_a_users_signal_named_probe_keeps_its_own_values(tmp_path):
    settings = FeatureSettings(signals=[{"_target_": f"{HERE}.own_probe"}])
    [probe] = (each for each in select_signals(settings, MODEL, tmp_path, ["probe"]) if each.name == "probe")
    assert probe.compute(None) == {"probe": "mine"}


def test_a_token_row_holds_nothing_of_its_whole_response():
    rows = table("text", trajectories([3, 2]), sets=["trajectory", "coe", "text_alone"]).rows
    assert len(rows) == 5 and not {"text_alone", "coe_r"} & set(rows)
