"""Probes, the text baseline and item difficulty in a study."""

import numpy as np
import pandas as pd
import pytest

import limen
from limen.errors import ConfigError
from limen.signals.outside import error_rate_of
from limen.study.config.compose import load_sweep
from limen.study.prereg.status import prepare
from tests.helpers import NO_SHUFFLES, QUESTIONS, STATEMENTS, statements, write_study

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")


def test_a_probe_reads_the_last_state_and_loses_to_words_that_decide(tmp_path, model_folders, limen_cli):
    frame, model = statements(240), model_folders["gpt2"]
    # Of one length and all different, or confidence and length would decide a random model's last state.
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (240, 12))
    words = np.resize(["fox", "owl"], 240)
    frame["text"] = [f"{word} {''.join(rest)}." for word, rest in zip(words, letters, strict=True)]
    read = limen.extract(model, [""] * 240, responses=list(frame.text), keep_states=True).trajectories
    layers = [round(read.model.layers / 2), read.model.layers]
    last = read.states[read.offsets[1:] - 1][:, layers]
    frame["label"] = (
        last[:, 0, 0] + np.random.default_rng(1).normal(0, last[:, 0, 0].std() / 2, 240)
        > last[:, 0, 0].mean()
    )
    frame["has_fox"] = frame.text.str.contains("fox").astype(int)
    strict = {"candidates": ["mass_mean_probe"], "baselines": ["default", "text_alone"], "outcome": "has_fox"}
    study = write_study(
        tmp_path,
        model,
        families=[STATEMENTS | {"columns": ["has_fox"]}],
        hypotheses=[{"name": "plain", "candidates": ["probe"]}, {"name": "strict", **strict}],
        features={"probe_depths": [0.5, 1]},
    )
    frame.to_csv(tmp_path / "statements.csv", index=False)
    run = limen.run_study(study)

    plain, strict = run.comparisons
    assert (plain["verdict"], plain["claim"]["grade"]) == ("useful", "stronger than its shuffles")
    assert (
        "labels" in plain["claim"]["wording"] and f"probe on layer {layers[0]} " in plain["claim"]["wording"]
    )
    methods, page = ((run.directory / name).read_text("utf-8") for name in ("methods.txt", "report.md"))
    assert f"layers {layers[0]} and {layers[1]}" in methods and "mean residualised" in methods
    assert "a linear probe (for plain); a mass-mean probe (for strict)" in methods and "TF-IDF" in methods
    assert "For strict, we predicted “has_fox”" in methods
    assert "trajectory" not in (methods + page).lower() and "Speed and angle" not in page
    assert strict["verdict"] == "negligible" and strict["steps"][-1]["name"] == "text_alone"
    assert "| + the words of the text |" in (run.directory / "report.md").read_text("utf-8")
    assert limen_cli("verify", run.directory).code == 0

    saved = pd.read_parquet(run.directory / "features.parquet")
    assert not [name for name in saved if "@token_input" in name]  # nothing tested needs that second pass
    in_file_order = saved.set_index(saved.text_alone.str.strip()).probe[frame.text]
    assert np.allclose([np.stack(each) for each in in_file_order], last, atol=1e-4)


def test_difficulty_is_the_other_models_error_rate(tmp_path, model_folders):
    hypothesis = {"name": "h", "candidates": ["tortuosity"], "baselines": ["default", "item_difficulty"]}
    models = [model_folders["gpt2"], model_folders["llama"]]
    run = limen.run_study(
        write_study(
            tmp_path, models, count=60, families=[QUESTIONS], hypotheses=[hypothesis], features=NO_SHUFFLES
        )
    )
    first, second = (
        rows.set_index("item")
        for _, rows in pd.read_parquet(run.directory / "features.parquet").groupby("table")
    )
    assert first.item_difficulty.equals(1 - second.correct) and second.item_difficulty.equals(
        1 - first.correct
    )
    assert run.comparisons[0]["steps"][-1]["columns"] == ["item_difficulty"]


def test_peers_count_alike_and_one_that_lacks_an_item_leaves_it_missing():
    rows = pd.DataFrame({"item": ["a", "b", "c"]})
    sampled = pd.DataFrame({"item": list("aaaabc"), "correct": [1, 1, 1, 0, 0, 1]})
    greedy = pd.DataFrame({"item": list("ba"), "correct": [1, 0]})
    assert error_rate_of([sampled, greedy], rows, ["item"], "correct") == pytest.approx(
        [0.625, 0.5, np.nan], nan_ok=True
    )


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"baselines": ["item_difficulty"]}, "other models"),
        ({"candidates": ["text_alone"]}, "`baselines`"),
        ({"controls": ["probe"]}, "`baselines`"),
    ],
)
def test_a_misplaced_signal_is_refused_before_any_model_runs(tmp_path, model_folders, roles, message):
    with pytest.raises(ConfigError, match=message):
        limen.run_study(write_study(tmp_path, model_folders["gpt2"], hypotheses=[{"name": "h", **roles}]))


def test_a_familys_own_column_keeps_its_name(tmp_path, model_folders):
    family, hypothesis = STATEMENTS | {"columns": ["probe"]}, {"name": "h", "candidates": ["probe"]}
    study = write_study(tmp_path, model_folders["gpt2"], families=[family], hypotheses=[hypothesis])
    statements().rename(columns={"score": "probe"}).to_csv(tmp_path / "statements.csv", index=False)
    assert prepare(load_sweep(study)).workload.analyses[0].design.foreign_candidates == ["probe"]


def test_a_probe_keeps_no_states_of_a_task_that_no_hypothesis_probes(tmp_path, model_folders, limen_cli):
    families = [STATEMENTS | {"name": "claims"}, QUESTIONS | {"name": "questions"}]
    hypotheses = [
        {"name": "probed", "families": ["claims"], "candidates": ["probe"]},
        {"name": "shape", "families": ["questions"], "candidates": ["tortuosity"]},
    ]
    run = limen.run_study(
        write_study(
            tmp_path,
            model_folders["gpt2"],
            count=60,
            families=families,
            hypotheses=hypotheses,
            features=NO_SHUFFLES,
        )
    )
    saved = pd.read_parquet(run.directory / "features.parquet")
    assert saved.probe.notna().groupby(saved.family).mean().to_dict() == {"claims": 1, "questions": 0}
    assert limen_cli("verify", run.directory).code == 0
