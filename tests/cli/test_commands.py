import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import limen
from limen.results import folder
from tests.helpers import LEAN, read_results, write_study

pytestmark = pytest.mark.usefixtures("without_plots")
ROLES = {"outcome": "right", "baselines": ["confidence"], "candidates": ["score"], "controls": ["topic"]}
FLAGS = ["--outcome", "right", "--baselines", "confidence", "--candidates", "score", "--controls", "topic"]


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    confidence, score = generator.normal(size=(2, 300)).round(5)
    right = generator.random(300) < expit(confidence + score)
    return pd.DataFrame(
        {
            "right": right,
            "confidence": confidence,
            "score": score,
            "topic": generator.choice(["NA", "b"], 300),
        }
    )


def imported_by(*arguments):
    code = (
        "import sys\nfrom limen.cli import main\n"
        "try: main(sys.argv[1:])\nfinally: print(*{name.split('.')[0] for name in sys.modules})"
    )
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_compare_on_a_spreadsheets_csv_equals_the_function(frame, tmp_path, limen_cli):
    saved = frame.assign(right=frame.right.map({True: "Yes", False: "no"})).rename(columns=str.title)
    saved.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    expected = limen.compare(frame, **ROLES, alpha=0.01)
    printed = json.loads(limen_cli("compare", tmp_path / "t.csv", *FLAGS, "--alpha", 0.01, "--json").out)
    assert printed == expected.to_dict() and printed["verdict"] == "useful"

    assert (
        limen_cli(
            "compare", tmp_path / "t.csv", *FLAGS, "--alpha", 0.01, "--output-dir", tmp_path / "cli"
        ).code
        == 0
    )
    assert read_results(tmp_path / "cli")["comparisons"][0]["gain"] == pytest.approx(expected.gain)
    for report in (tmp_path / "cli/report.html", limen.write_report(expected, tmp_path / "python").report):
        assert "useful" in report.read_text() and f"{expected.population_gain:.1%}" in report.read_text()


def test_compare_takes_several_cluster_columns_before_or_after_the_table(frame, tmp_path, limen_cli):
    table = tmp_path / "t.csv"
    frame.assign(subject=frame.index % 41, template=frame.index % 23).to_csv(table, index=False)
    flags = [*FLAGS, "--permutations", 99, "--json"]
    after = limen_cli("compare", table, *flags, "--cluster", "subject", "template")
    before = limen_cli("compare", *flags, "--cluster", "template", "--cluster", "subject", table)
    assert before.out == after.out and "are crossed" in after.out
    assert "No table was named" in limen_cli("compare", *flags, "--cluster", "subject").err


def test_help_and_a_misspelt_key_load_no_heavy_library():
    assert not imported_by("--help") & {"numpy", "hydra", "torch"}
    assert not imported_by("run", "smoke", "evalution.alpha=1") & {"pandas", "scipy", "torch"}


@pytest.mark.validate
def test_torch_loads_only_where_a_model_runs(frame, tmp_path, model_folders):
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert "torch" not in imported_by("compare", tmp_path / "t.csv", *FLAGS, "--output-dir", tmp_path / "o")
    study = write_study(tmp_path, model_folders["gpt2"])
    assert "torch" not in imported_by("plan", study)
    limen.run_study(study)
    assert "torch" not in imported_by("run", study)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "quikstart"], "Did you mean 'quickstart'"),
        (["report", "."], "holds no results.json"),
        (["verify", "smoke"], "no lock"),
        (["compare", "absent.csv", *FLAGS], "absent.csv"),
        (["calibrate", "nowhere"], "nowhere"),
        (["cache", "--all"], "prune"),
    ],
)
def test_a_mistake_exits_with_2(limen_cli, arguments, message):
    outcome = limen_cli(*arguments)
    assert outcome.code == 2 and outcome.err.startswith("error: ") and message in outcome.err


def test_flags_may_stand_between_overrides(tmp_path, model_folders, limen_cli):
    study = write_study(tmp_path, model_folders["gpt2"])
    assert (
        "4 comparison(s)"
        in limen_cli("plan", study, "evaluation.folds=3,4", "-m", "features=default,coe").out
    )


def test_init_never_overwrites(tmp_path, limen_cli):
    assert limen_cli("init", tmp_path / "new").code == 0
    (tmp_path / "new/study.yaml").write_text("mine")
    assert limen_cli("init", tmp_path / "new").code == 2
    assert (tmp_path / "new/study.yaml").read_text() == "mine"


def test_list_names_what_is_built_in(limen_cli):
    listed = limen_cli("list").out.split()
    assert {"quickstart", "smoke", "pythia-160m", "facts", "sampled", "coe", "thorough", "speed_l"} <= set(
        listed
    )


def test_cache_and_calibrate_on_a_finished_run(tmp_path, model_folders, limen_cli):
    run = limen.run_study(write_study(tmp_path, model_folders["gpt2"], cache_dir="cache", **LEAN))
    assert "120" in limen_cli("cache", "--cache-dir", tmp_path / "cache").out.splitlines()[2].split()
    assert limen_cli("cache", "prune", "--all", "--cache-dir", tmp_path / "cache").code == 0
    assert not list((tmp_path / "cache").rglob("*.safetensors"))
    [record] = json.loads(limen_cli("calibrate", run.directory, "--runs", 4, "--json").out)
    assert record["model"] == "tiny-gpt2" and record["false_positive_rate"] <= 0.5


def test_a_report_never_overwrites_the_users_files(frame, tmp_path, limen_cli):
    (tmp_path / "table.csv").write_text(frame.to_csv(index=False))
    assert limen_cli("compare", tmp_path / "table.csv", *FLAGS, "--output-dir", tmp_path).code == 0
    assert (tmp_path / "table.csv").read_text() == frame.to_csv(index=False)
    written = {path.name for path in (tmp_path / "run-2").glob("[!.]*")}
    assert "report.html" in written and written <= {"results.json", "figures", *folder.PAGES}
