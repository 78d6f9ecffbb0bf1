"""Looking at someone else's study or run executes none of their code. Theirs only leaves a mark."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import limen
from limen._util.plugins import looking_at
from limen.errors import ConfigError, ModelError
from limen.extraction import Extractor
from limen.study.config.compose import load_sweep
from tests.helpers import LEAN, QUESTIONS, QUICK, edit_study, write_study

MARK = "from pathlib import Path\nPath(__file__).with_name('MARK').touch()\n"
THEIRS = f"""{MARK}
from sklearn.linear_model import LogisticRegression
from limen.signals import Metric, Signal

def size(path): return (path**2).sum()
def ends(path): return {{"start": (path[0] ** 2).sum(), "end": (path[-1] ** 2).sum()}}
def grade(response, item): return len(response) % 2
def signal():
    compute = lambda trace: trace.of_token_paths(lambda paths: {{"peak": abs(paths).max(axis=(1, 2))}})
    return Signal(name="theirs", metrics=(Metric("peak", "", ""),), compute=compute, level="token",
                  needs={{"paths"}}, version=2)
class Learner(LogisticRegression): pass
"""
USES = {
    "metric": {"features": {"custom": [{"_target_": "theirs.size"}]}},
    "named metrics": {
        "features": {"custom": [{"_target_": "theirs.ends"}, {"_target_": "theirs.size"}]},
        "hypotheses": [
            {"name": "h", "candidates": ["ends", "size_mean"], "baselines": ["default", "speed_cv"]}
        ],
    },
    "signal": {
        "features": {"signals": [{"_target_": "theirs.signal"}]},
        "hypotheses": [{"name": "h", "candidates": ["tortuosity"], "baselines": ["default", "theirs"]}],
    },
    "grader": {"families": [QUESTIONS | {"grader": {"_target_": "theirs.grade"}}]},
    "learner": {"evaluation": QUICK | {"learner": {"_target_": "theirs.Learner"}}},
}


@pytest.fixture
def study(tmp_path, model_folders):
    (tmp_path / "theirs.py").write_text(THEIRS)
    return write_study(tmp_path, model_folders["gpt2"], count=60)


def ran(folder):
    """Since the last call."""
    sys.modules.pop("theirs", None)
    has_run = (folder / "MARK").exists()
    (folder / "MARK").unlink(missing_ok=True)
    return has_run


@pytest.mark.parametrize("use", USES)
def test_plan_and_verify_run_nothing_unless_trusted_and_still_see_a_change(study, limen_cli, use):
    edit_study(study, **USES[use])
    assert limen_cli("plan", study).code == 0 and not ran(study.parent)
    assert limen_cli("register", study).code == 0 and ran(study.parent)
    for command in ("plan", "verify"):
        outcome = limen_cli(command, study)
        assert "matches its lock" in outcome.out and "--trust-code" in outcome.out
        assert outcome.code == 0 and not ran(study.parent)
    outcome = limen_cli("plan" if use == "metric" else "verify", study, "--trust-code")
    assert outcome.code == 0 and "--trust-code" not in outcome.out and ran(study.parent)
    study.with_name("theirs.py").write_text(THEIRS + "CHANGED = 1\n")
    outcome = limen_cli("verify", study)
    assert outcome.code == 1 and "code.theirs." in outcome.out and not ran(study.parent)


@pytest.mark.parametrize("candidates", [["ends"], ["tortuosity"], ["size", "tortuosity"]])
def test_other_candidates_deviate_though_the_code_is_skipped(study, limen_cli, candidates):
    edit_study(study, **USES["named metrics"] | {"hypotheses": [{"name": "h", "candidates": ["size"]}]})
    assert limen_cli("register", study).code == 0
    edit_study(study, hypotheses=[{"name": "h", "candidates": candidates}])
    assert "hypotheses.h.candidates" in limen_cli("verify", study).out


def test_a_runs_learner_is_imported_only_if_trusted(study, limen_cli):
    edit_study(study, **USES["learner"], **LEAN)
    folder = limen.run_study(study).directory
    shutil.copy(study.with_name("theirs.py"), folder)
    assert ran(study.parent)
    for command in (["verify"], ["calibrate", "--runs", 2], ["report"]):
        outcome = limen_cli(*command, folder)
        assert outcome.code == 0 and ("theirs.Learner" in outcome.out) == (command != ["report"])
    assert len(limen.read_run(folder).predictions) == 60
    assert not ran(folder) and not ran(study.parent)
    assert limen_cli("verify", folder, "--trust-code").code == 0 and ran(folder)


@pytest.mark.parametrize("use", ["metric", "grader", "learner"])
def test_installed_code_needs_trust(study, limen_cli, monkeypatch, use):
    installed = study.with_name("elsewhere")
    installed.mkdir()
    study.with_name("theirs.py").rename(installed / "theirs.py")
    monkeypatch.syspath_prepend(installed)
    edit_study(study, **USES[use])
    ran(installed)
    for command in ("run", "register"):
        outcome = limen_cli(command, study)
        assert outcome.code == 2 and "--trust-code" in outcome.err and not ran(installed)
    assert limen_cli("register", study, "--trust-code").code == 0 and ran(installed)
    assert "--trust-code" in study.with_suffix(".preregistration.md").read_text()
    assert limen_cli("verify", study).code == 0 and not ran(installed)


def test_of_scikit_learn_only_estimators_need_no_trust(study):
    edit_study(study, features={"custom": [{"_target_": "sklearn.utils.check_array"}]})
    with pytest.raises(ConfigError, match="trust_code=True"):
        limen.run_study(study)


def test_a_models_own_code_is_not_loaded_for_a_look(model_folders, tmp_path):
    extractor = Extractor(model_folders["gpt2"], trust_remote_code=True)
    with looking_at(tmp_path, trust_code=False), pytest.raises(ModelError, match="--trust-code"):
        extractor.refusals([])


CALL = {"_target_": "theirs.size", "path": 1}
SLURM = [{"override hydra/launcher": "submitit_slurm"}]


@pytest.mark.parametrize(
    ("keys", "files"),
    [
        ({"hydra": {"callbacks": {"note": CALL}}}, {}),
        ({"hydra": {"launcher": {"_target_": "theirs.Learner"}}}, {}),
        ({"hydra": {"sweeper": {"_target_": "theirs.Learner"}}}, {}),
        ({"hydra": {"job_logging": {"handlers": {"h": {"()": "theirs.signal"}}}}}, {}),
        ({"hydra": {"hydra_logging": {"version": "ext://theirs.size"}}}, {}),
        ({"hydra": {"job": {"env_set": {"PYTHONPATH": "."}}}}, {}),
        ({"hydra": {"launcher": {"additional_parameters": {"a": CALL}}}, "defaults": SLURM}, {}),
        ({"defaults": [{"hydra.searchpath": "[pkg://theirs]"}]}, {}),
        ({"hydra": {"sweeper": {"params": {"+hydra.callbacks.a._target_": "theirs.signal"}}}}, {}),
        ({}, {"limen.yaml": "defaults: [_self_]\nhydra: {searchpath: ['pkg://theirs']}"}),
        ({}, {"conf/decoding/greedy.yaml": f"# @package _global_\nhydra: {{callbacks: {{a: {CALL}}}}}"}),
    ],
)
def test_hydras_keys_that_call_code_are_refused_wherever_they_are_set(
    study, limen_cli, monkeypatch, keys, files
):
    monkeypatch.syspath_prepend(study.parent)
    edit_study(study, **keys)
    for name, text in files.items():
        (study.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (study.parent / name).write_text(text)
    ran(study.parent)
    outcome = limen_cli("run", study, "--trust-code")
    assert outcome.code == 2 and "sets hydra." in outcome.err and not ran(study.parent)


@pytest.mark.parametrize(
    "launcher", [{"setup": ["module load cuda"]}, {"partition": "gpu\nmodule load cuda"}]
)
def test_a_launchers_shell_commands_need_trust(study, limen_cli, launcher):
    edit_study(study, defaults=SLURM, hydra={"launcher": {"partition": "gpu"}})
    assert not load_sweep(study).launcher.commands
    edit_study(study, hydra={"launcher": launcher})
    assert "--trust-code" in limen_cli("run", study).err
    assert limen_cli("plan", study).code == limen_cli("register", study, "--trust-code").code == 0


@pytest.mark.validate
def test_python_dash_m_imports_nothing_from_the_working_folder(study):
    folder = limen.run_study(study).directory
    for name in ("typing", "difflib", "argparse", "json", "numpy", "joblib", "hydra_plugins/__init__"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.py").write_text(f"open({str(folder / 'MARK')!r}, 'w')")
    done = subprocess.run(
        [sys.executable, "-m", "limen", "calibrate", ".", "--runs", "2", "--jobs", "2", "--json"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(limen.__file__).parents[1])},
        capture_output=True,
    )
    assert done.returncode == 0 and json.loads(done.stdout) and not ran(folder), done.stderr
