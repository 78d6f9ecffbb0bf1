"""Studies with several responses to an item, several hypotheses on the same rows, and their detectors."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import limen
from limen.errors import ConfigError
from limen.extraction import prune_cache
from limen.study.design.analysis import Analysis
from tests.helpers import LEAN, NO_SHUFFLES, QUESTIONS, edit_study, statements, write_study

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
FAMILY = {"path": "samples.csv", "prompt": "{question}", "response": "text", "label": "label"}


@pytest.fixture(scope="module")
def samples(tmp_path_factory, model_folders):
    folder, rng = tmp_path_factory.mktemp("samples"), np.random.default_rng(0)
    rows = statements(400).assign(question=[f"Question {each // 4}:" for each in range(400)])
    rows["hard"], rows["good"] = rng.normal(size=100).repeat(4), rng.normal(size=400)
    rows["label"] = 2 * rows.hard + 1.5 * rows.good + rng.logistic(size=400) > 0
    rows["given"] = np.where(rows.label, "secret", rng.choice(["x", "y"], 400))
    rows.to_csv(folder / "samples.csv", index=False)
    known = {"baselines": ["entropy"], "controls": ["response_length"], "answer": "given"}
    hypotheses = [{"name": name, "candidates": [name], **known} for name in ("hard", "good")]
    hypotheses.append({"name": "pick", "candidates": ["good"], "within": "item", **known})
    family = FAMILY | {"columns": ["hard", "good", "given"]}
    keys = {"families": [family], "hypotheses": hypotheses, "features": NO_SHUFFLES, "cache_dir": "cache"}
    study = write_study(folder, model_folders["gpt2"], **keys)
    return rows, study, limen.run_study(study)


def test_both_answers_are_given_unasked_and_the_sentence_says_which_holds(samples):
    rows, _, run = samples
    hard, good, pick = run.comparisons
    assert (hard["verdict"], hard["companion"]["verdict"]) == ("useful", "negligible")
    assert "Only the pooled gain holds" in hard["claim"]["wording"] and "within questions" in str(run)
    assert pick["population_gain"] == good["companion"]["population_gain"] and pick["verdict"] == "useful"
    assert pick["companion"]["population_gain"] == good["population_gain"]
    assert pick["selection"]["oracle"] == rows.groupby("question").label.max().mean()
    votes = [Counter(each.given) for _, each in rows.groupby("question")]
    shares = [
        np.mean([name == "secret" for name, n in each.items() if n == max(each.values())]) for each in votes
    ]
    assert pick["selection"]["majority"] == pytest.approx(np.mean(shares))
    assert run.plot("selection", hypothesis="pick") and run.plot("risk_coverage")


def test_hypotheses_on_the_same_rows_are_ranked(samples):
    *_, run = samples
    [ranking], gains = run.results["comparison_sets"], [each["population_gain"] for each in run.comparisons]
    assert {each["name"] for each in ranking["members"]} == {"hard", "good"}
    assert ranking["differences"][0]["difference"] == pytest.approx(abs(gains[0] - gains[1]))
    assert "Head to head" in run.report.read_text() and run.plot("ranking")


def test_a_run_exports_a_detector_for_its_features(samples, limen_cli, tmp_path):
    *_, run = samples
    assert "hard, good, pick" in limen_cli("detector", run.directory, tmp_path / "d.json").err
    assert limen_cli("detector", run.directory, tmp_path / "d.json", "--hypothesis", "hard").code == 0
    features = pd.read_parquet(run.directory / "features.parquet")
    found = roc_auc_score(features.label, limen.load_detector(tmp_path / "d.json").predict(features))
    assert found == pytest.approx(run.comparisons[0]["scores"]["auroc"]["full"], abs=0.03)


def test_a_rerun_computes_no_comparison_and_verify_computes_all(samples, limen_cli, monkeypatch):
    _, study, run = samples
    made, examine = [], Analysis.examine
    monkeypatch.setattr("limen.study.claims.conclusions.cpu_count", lambda: 1)
    monkeypatch.setattr(Analysis, "examine", lambda *given: made.append(1) or examine(*given))
    again = limen.run_study(study)
    assert not made and all(
        again.results[key] == run.results[key] for key in ("comparisons", "comparison_sets")
    )
    assert limen_cli("verify", again.directory).code == 0 and len(made) == 3
    assert prune_cache(study.parent / "cache", everything=True) and not list(study.parent.glob("cache/*/*"))


def test_within_is_part_of_a_registered_plan(samples, tmp_path, model_folders, limen_cli):
    samples[0].assign(text=lambda rows: rows.text + " too").to_csv(tmp_path / "samples.csv", index=False)
    hypothesis = {"name": "pick", "candidates": ["tortuosity"]}
    keys = {"families": [FAMILY], "features": NO_SHUFFLES, "confirmation": {"fraction": 0.5}}
    study = write_study(tmp_path, model_folders["gpt2"], hypotheses=[hypothesis | {"within": "item"}], **keys)
    assert limen_cli("register", study).code == 0
    assert "share their item" in (tmp_path / "study.preregistration.md").read_text("utf-8")
    [found] = limen.run_study(study).comparisons
    assert (
        found["split"] == "confirmation"
        and found["selection"]["questions"] == found["companion"]["n_clusters"]
    )
    edit_study(study, hypotheses=[hypothesis])
    assert "within" in limen_cli("verify", study).out


def test_sampled_seeds_are_one_items_responses(tmp_path, model_folders):
    keys = {"families": [QUESTIONS], "seeds": [0, 1, 2], "decoding": "sampled", **LEAN}
    run = limen.run_study(write_study(tmp_path, model_folders["gpt2"], count=50, **keys))
    outcomes = pd.read_parquet(run.directory / "features.parquet").groupby("item").correct
    selection = run.comparisons[0]["companion"]["selection"]
    assert selection["oracle"] == outcomes.max().mean() and selection["majority"] is not None


@pytest.mark.parametrize(
    ("key", "message"), [({"within": "item"}, "each item has one"), ({"within": "topic"}, "lack")]
)
def test_within_is_checked_before_any_model_runs(tmp_path, model_folders, key, message):
    study = write_study(
        tmp_path, model_folders["gpt2"], families=[QUESTIONS], hypotheses=[{"name": "h", **key}]
    )
    with pytest.raises(ConfigError, match=message):
        limen.run_study(study)
