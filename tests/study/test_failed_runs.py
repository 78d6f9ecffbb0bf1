"""A run that showed no result spends nothing, and `register` refuses one that is bound to fail."""

import pandas as pd
import pytest

import limen
from limen.results.folder import write_own
from tests.helpers import (
    LEAN,
    QUESTIONS,
    QUICK,
    STATEMENTS,
    edit_study,
    read_results,
    statements,
    write_study,
)


@pytest.fixture
def study(tmp_path, model_folders):
    return write_study(tmp_path, model_folders["gpt2"], confirmation={"fraction": 0.5}, **LEAN)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"families": [STATEMENTS | {"instruction": "word " * 400}]}, "120 item"),
        ({"families": [QUESTIONS | {"max_new_tokens": 5000}]}, "5000"),
        ({"confirmation": {"fraction": 0.1}}, "confirmation split"),
        ({"confirmation": {"fraction": 0.9}}, "exploration split"),
        ({"families": [STATEMENTS | {"cluster": "label"}], "confirmation": None}, "2 clusters"),
        ({"device": "cuda:99"}, "device=auto"),
        ({"evaluation": QUICK | {"permutations": 9}}, "9 permutations"),
        (
            {"evaluation": QUICK | {"permutations": 29}, "hypotheses": [{"name": "a"}, {"name": "b"}]},
            "2 comparison",
        ),
    ],
)
def test_register_refuses_what_is_bound_to_fail(study, limen_cli, keys, message):
    edit_study(study, **keys)
    outcome = limen_cli("register", study)
    assert outcome.code == 2 and message in outcome.err and not study.with_suffix(".lock.json").exists()


def test_register_names_the_row_that_is_too_long_unless_it_may_be_cut(study, limen_cli):
    data = statements()
    data.loc[7, "text"] = "word " * 400
    data.to_csv(study.with_name("statements.csv"), index=False)
    assert "line 9" in limen_cli("register", study).err
    assert limen_cli("register", study, "truncate=true").code == 0


def test_a_clusters_device_is_not_looked_for_here(study, limen_cli):
    assert limen_cli("register", study, "device=cuda:99", "hydra/launcher=submitit_slurm").code == 0


def test_failed_runs_are_mended_and_the_study_is_still_confirmatory(study, limen_cli, tmp_path):
    assert limen_cli("run", study, "confirmation=null", "device=cuda:99", f"cache_dir={tmp_path}/c").code == 2
    edit_study(study, families=[QUESTIONS | {"grader": "exact", "answer": "score"}], output_dir="failed")
    assert limen_cli("register", study).code == 0 and limen_cli("run", study).code == 2
    failed = read_results(tmp_path / "failed")
    assert pd.read_parquet(tmp_path / "failed/features.parquet").empty
    assert not (tmp_path / "failed/examples.html").exists()
    assert failed["cells"][0]["outcome_mean"] is None and limen_cli("verify", tmp_path / "failed").code == 0
    assert not study.with_name("limen.ledger.jsonl").exists()
    edit_study(study, families=[STATEMENTS])
    assert limen_cli("register", study, "--replace").code == 0
    assert limen.run_study(study).results["registration"]["status"] == "confirmatory"


def test_results_appear_only_after_the_whole_report(tmp_path, monkeypatch):
    def interrupted(*_):
        assert not (tmp_path / "results.json").exists()
        write_own(tmp_path, {"table.csv": "half"})
        raise KeyboardInterrupt

    class Result:
        def to_dict(self):
            return {"outcome": "y"}

    monkeypatch.setattr("limen.report.files.render_report", interrupted)
    with pytest.raises(KeyboardInterrupt):
        limen.write_report(Result(), tmp_path)
    monkeypatch.setattr("limen.report.files.render_report", lambda *_: None)
    assert limen.write_report(Result(), tmp_path).directory == tmp_path
    assert not (tmp_path / "table.csv").exists()
