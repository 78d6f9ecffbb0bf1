import logging
import shutil

import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

import limen
from limen.errors import StorageError
from limen.study.config.compose import load_sweep
from limen.study.design.cells import CellJob
from limen.study.prereg.status import prepare
from tests.helpers import (
    LEAN,
    NO_SHUFFLES,
    ONE_METRIC,
    QUESTIONS,
    QUICK,
    STATEMENTS,
    key_numbers,
    read_results,
    statements,
    write_study,
)


def loads(caplog):
    return [record for record in caplog.records if "Loading weights" in record.getMessage()]


def fill_cache(study):
    for cell in prepare(load_sweep(study)).workload.cells:
        cell.job.fill_cache(lambda _: None)


def test_a_run_writes_its_files_and_a_second_loads_nothing(tmp_path, model_folders, limen_cli, caplog):
    caplog.set_level(logging.INFO, "limen.extraction")
    models = [shutil.copytree(folder, tmp_path / name).name for name, folder in model_folders.items()]
    features = NO_SHUFFLES | {"sets": ["coe"]}
    study = write_study(
        tmp_path, models, count=60, families=[STATEMENTS, QUESTIONS], features=features, cache_dir="cache"
    )
    first = limen_cli("run", study)
    assert (
        first.code == 0 and "baseline AUROC" in first.out and str(tmp_path / "out/report.html") in first.out
    )
    assert len(loads(caplog)) == 2
    results = read_results(tmp_path / "out")
    assert (results["format_version"], results["status"], len(results["comparisons"])) == (2, "complete", 4)
    labelled = [each for each in results["comparisons"] if each["outcome"] == "label"]
    assert len(labelled) == 2 and all("response_length" in each["controls"] for each in labelled)
    assert str(tmp_path) not in (tmp_path / "out/results.json").read_text()
    features = pd.read_parquet(tmp_path / "out/features.parquet")
    assert len(features) == 4 * 60 and not features.duplicated(["model", "family", "item"]).any()

    caplog.clear()
    saved = (tmp_path / "out/results.json").read_bytes()
    assert limen_cli("run", study, "batch_size=3").code == 0
    assert not loads(caplog)
    assert (tmp_path / "out/results.json").read_bytes() == saved
    assert read_results(tmp_path / "out/run-2")["comparisons"] == results["comparisons"]


def test_a_studys_numbers_are_those_of_extract_and_compare(tmp_path, model_folders):
    hypothesis = {
        "name": "h",
        "candidates": ["tortuosity"],
        "baselines": ["entropy"],
        "controls": ["response_length"],
    }
    run = limen.run_study(write_study(tmp_path, model_folders["gpt2"], hypotheses=[hypothesis]))
    data = statements()
    tokens = limen.extract(model_folders["gpt2"], [""] * len(data), responses=list(data.text)).to_frame()
    expected = tokens[tokens.position > 0].groupby("prompt_index").tortuosity.mean()
    features = pd.read_parquet(run.directory / "features.parquet")
    assert sorted(features.tortuosity_mean) == pytest.approx(sorted(expected), rel=1e-4)
    assert features.sort_values("tortuosity_mean").label.tolist() == data.label[expected.argsort()].tolist()
    direct = limen.compare(
        features,
        outcome="label",
        baselines=["entropy_mean"],
        candidates=["tortuosity_mean"],
        controls=["response_length"],
        cluster="cluster",
        **QUICK,
    )
    assert key_numbers(run.results) == pytest.approx(
        [direct.gain, direct.p_value, direct.held_out_p_value, 120]
    )


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
@pytest.mark.parametrize(
    ("correction", "method"), [pytest.param("holm", "holm", marks=pytest.mark.validate), ("bh", "fdr_bh")]
)
def test_a_sweep_is_corrected_as_one_and_greedy_seeds_are_one_run(
    tmp_path, model_folders, correction, method
):
    study = write_study(tmp_path, model_folders["gpt2"], count=60, families=[QUESTIONS], **LEAN)
    run = limen.run_study(
        study, ["seed=0,1,2", "decoding.temperature=0,1", f"evaluation.correction={correction}"]
    )
    assert [cell["seed"] for cell in run.results["cells"]] == [None, 0, 1, 2]
    greedy, sampled = run.comparisons
    assert [(each["n_rows"], each["n_clusters"]) for each in run.comparisons] == [(60, 60), (180, 60)]
    assert "seed" not in greedy["groups"] and len(sampled["groups"]["seed"]) == 3
    expected = multipletests([each["p_value"] for each in run.comparisons], method=method)[1]
    assert [each["adjusted_p_value"] for each in run.comparisons] == pytest.approx(expected)


def test_a_failed_cell_is_named_and_still_counted(tmp_path, model_folders, limen_cli):
    too_long = STATEMENTS | {"name": "long", "instruction": "word " * 400}
    hypotheses = [ONE_METRIC | {"name": name, "families": [name]} for name in ("long", "statements")]
    study = write_study(
        tmp_path,
        model_folders["gpt2"],
        count=60,
        families=[too_long, STATEMENTS],
        hypotheses=hypotheses,
        features=NO_SHUFFLES,
    )
    outcome = limen_cli("run", study)
    results = read_results(tmp_path / "out")
    assert outcome.code != 0 and results["status"] == "incomplete"
    assert [cell["status"] for cell in results["cells"]] == ["failed", "complete"]
    [works] = results["comparisons"]
    assert works["adjusted_p_value"] == pytest.approx(min(1, 2 * works["p_value"]))
    for text in (
        outcome.err,
        *((tmp_path / "out" / name).read_text() for name in ("report.md", "report.html")),
    ):
        assert "incomplete" in text and "tiny-gpt2 / long" in text and "1024" in text.replace(",", "")
    assert limen_cli("verify", tmp_path / "out").code == 0


def test_a_model_that_gets_nothing_right_is_a_clear_error(tmp_path, model_folders, limen_cli):
    study = write_study(
        tmp_path, model_folders["gpt2"], families=[QUESTIONS | {"grader": "exact", "answer": "score"}], **LEAN
    )
    outcome = limen_cli("run", study)
    assert outcome.code == 2 and "not evaluated" in outcome.err and "Traceback" not in outcome.err
    with pytest.raises(limen.LimenError, match="incomplete"):
        limen.run_study(study)


TEXT = {"path": "statements.csv", "text": "text", "passages": {"min_characters": 0}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"families": [STATEMENTS | {"where": {"label": 1}}]}, "only one class"),
        ({"hypotheses": [{"name": "h", "candidates": ["tortuousity"]}]}, "Did you mean 'tortuosity'"),
        ({"hypotheses": [{"name": "h", "outcome": "correct"}]}, "families lack"),
        ({"hypotheses": [{"name": "h", "families": ["statement"]}]}, "Did you mean 'statements'"),
        ({"hypotheses": [{"name": "h", "candidates": ["entropy"]}]}, "two roles"),
        ({"hypotheses": [{"name": "h", "split": "leave_family_out"}]}, "only one"),
        ({"families": [STATEMENTS, QUESTIONS], "hypotheses": [{"name": "h"}]}, "different kinds"),
        (
            {"families": [TEXT], "hypotheses": [{"name": "h", "baselines": ["log_probability"]}]},
            "gives it away",
        ),
        (
            {"families": [TEXT | {"columns": ["score"]}], "hypotheses": [{"name": "h", "outcome": "score"}]},
            "repeat",
        ),
        ({"evaluation": {"learner": {"_target_": "os.getcwd"}}}, "scikit-learn estimator"),
        ({"evaluation": {"learner": {"_target_": "sklearn.svm.SVC"}}}, "no probabilities"),
        ({"evaluation": {"learner": {"_target_": "sklearn.linear_model.Ridge", "alpha": -1}}}, "be fitted"),
        (
            {
                "families": [STATEMENTS | {"columns": ["text"]}],
                "hypotheses": [{"name": "h", "outcome": "text"}],
            },
            "needs numbers",
        ),
        *(
            (
                {
                    "families": [STATEMENTS | {"columns": ["text"]}],
                    "hypotheses": [{"name": "h", role: ["text"]}],
                },
                "under `controls`",
            )
            for role in ("baselines", "candidates")
        ),
        ({"features": {"custom": [{"_target_": "numpy.max"}]}}, "keep_states"),
        ({"features": {"custom": [{"_target_": "nowhere.metric"}]}}, "Could not import"),
    ],
)
def test_what_can_be_known_early_stops_before_extraction(tmp_path, model_folders, limen_cli, keys, message):
    study = write_study(tmp_path, model_folders["gpt2"], cache_dir="cache", **keys)
    outcome = limen_cli("run", study, "--trust-code")
    assert outcome.code == 2 and message in outcome.err
    assert not (tmp_path / "cache").exists() and not (tmp_path / "out").exists()


def test_a_column_of_true_and_false_is_a_baseline_of_ones_and_zeros(tmp_path, model_folders):
    hypothesis = {"name": "h", "candidates": ["tortuosity"], "baselines": ["entropy", "flag"]}
    study = write_study(
        tmp_path,
        model_folders["gpt2"],
        families=[STATEMENTS | {"columns": ["flag"]}],
        hypotheses=[hypothesis],
        features=NO_SHUFFLES,
    )
    data = statements()
    data.assign(flag=(data.score > 0).mask(data.index == 0)).to_csv(tmp_path / "statements.csv", index=False)
    run = limen.run_study(study)
    [found] = run.results["comparisons"]
    assert "flag" in found["baselines"] and found["excluded"] == {"missing flag": 1}


def test_a_continuous_outcome_of_each_token(tmp_path, model_folders):
    hypothesis = ONE_METRIC | {"outcome": "log_probability"}
    run = limen.run_study(
        write_study(tmp_path, model_folders["gpt2"], count=60, families=[TEXT], hypotheses=[hypothesis])
    )
    [result] = run.comparisons
    assert (result["level"], result["outcome_type"], result["n_clusters"]) == ("token", "continuous", 60)
    assert {"position", "input_token"} <= set(result["controls"]) and "log_probability" not in result[
        "baselines"
    ]
    assert result["n_rows"] == run.results["cells"][0]["tokens"] > 500
    assert [each["draws"] for each in result["shuffles"].values()] == [1, 1, 1]


def test_a_new_metric_runs_on_the_cache_and_gets_the_shuffles(tmp_path, model_folders, monkeypatch):
    fill_cache(write_study(tmp_path, model_folders["llama"]))
    monkeypatch.setattr("limen.extraction.runner.Runner.run", lambda *_: pytest.fail("the model ran"))
    (tmp_path / "my_steps.py").write_text(
        "import numpy as np\ndef longest(path, power):\n    return np.linalg.norm(np.diff(path, "
        "axis=0), axis=1).max() ** power"
    )
    features = {
        "sets": ["coe"],
        "custom": [{"_target_": "my_steps.longest", "power": 2}],
        "endpoint_norms": True,
    }
    [result] = limen.run_study(write_study(tmp_path, model_folders["llama"], features=features)).comparisons
    assert (
        result["candidates"] == ["coe_r", "coe_c", "longest_mean"] and "last_norm_mean" in result["baselines"]
    )
    assert result["shuffles"]["layers"]["draws"] == 5 and result["shuffles"]["token_input"]["draws"] == 1
    assert result["shuffles"]["token_rows"]["status"] == "not applicable"


def test_full_states_a_named_learner_and_left_out_families(tmp_path, model_folders, limen_cli):
    statements(80, seed=1).to_csv(tmp_path / "more.csv", index=False)
    study = write_study(
        tmp_path,
        model_folders["gpt2"],
        families=[
            STATEMENTS | {"columns": ["score"]},
            STATEMENTS | {"path": "more.csv", "columns": ["score"]},
        ],
        features={"keep_states": True, "custom": [{"_target_": "numpy.max"}], "summaries": ["mean", "last"]},
        evaluation=QUICK | {"learner": {"_target_": "sklearn.linear_model.Ridge", "alpha": 2.0}},
        hypotheses=[{"name": "h", "outcome": "score", "candidates": ["max"], "split": "leave_family_out"}],
    )
    [result] = limen.run_study(study, trust_code=True).comparisons
    assert (result["split"], result["candidates"]) == ("leave_out", ["max_mean", "max_last"])
    assert "Ridge" in result["robustness"]["learner"]
    assert result["shuffles"]["token_rows"]["draws"] == 3
    assert limen_cli("verify", tmp_path / "out").code == 0


def test_plan_counts_the_cache_and_warns_of_an_unreachable_alpha(tmp_path, model_folders, limen_cli):
    study = write_study(tmp_path, model_folders["gpt2"], cache_dir="cache")
    before = limen_cli("plan", study, "evaluation.permutations=9")
    assert "cannot reach" in before.out and not (tmp_path / "cache").exists()
    fill_cache(study)
    rows = [text.splitlines()[3].split()[3:6] for text in (before.out, limen_cli("plan", study).out)]
    assert rows == [["120", "240", "0"], ["120", "240", "240"]]


def test_a_built_in_familys_templates_and_subtasks_are_controls(tmp_path, model_folders):
    family = {"builtin": "facts", "limit": 90, "shots": 0, "max_new_tokens": 2, "grader": QUESTIONS["grader"]}
    study = write_study(tmp_path, model_folders["gpt2"], families=[family], **LEAN)
    [result] = limen.run_study(study).comparisons
    assert {"template", "subtask", "prompt_length"} <= set(result["controls"])


def test_the_grader_is_told_of_foreign_candidates_and_dropped_wording_controls(tmp_path, model_folders):
    def design(family, candidates):
        hypothesis = {"name": "h", "candidates": candidates, "controls": ["family"]}
        study = write_study(tmp_path, model_folders["gpt2"], families=[family], hypotheses=[hypothesis])
        [analysis] = prepare(load_sweep(study)).workload.analyses
        return analysis.design

    with_score = design(STATEMENTS | {"columns": ["score"]}, ["tortuosity_mean", "score"])
    assert with_score.foreign_candidates == ["score"]
    assert {"template", "subtask"} <= set(design("lookup", ["tortuosity_mean"]).expected_identity)


def test_an_interrupted_run_resumes_in_place_and_redoes_only_what_is_lost(
    tmp_path, model_folders, monkeypatch
):
    families = [STATEMENTS | {"name": name, "prompt": name} for name in "ab"]
    study = write_study(
        tmp_path, model_folders["gpt2"], count=40, families=families, cache_dir="cache", **LEAN
    )
    fill, filled = CellJob.fill_cache, []
    faults = {2: KeyboardInterrupt(), 3: StorageError("No space left.")}

    def fill_or_fail(job, progress):
        filled.append(job.name[-1])
        if fault := faults.get(len(filled)):
            raise fault
        fill(job, progress)

    monkeypatch.setattr(CellJob, "fill_cache", fill_or_fail)
    for fault in faults.values():
        with pytest.raises(type(fault)):
            limen.run_study(study)
    run = limen.run_study(study)
    assert (run.directory, run.status, filled) == (tmp_path / "out", "complete", ["a", "b", "b", "b"])
