"""`limen verify` on a finished run, after edits that were sealed again so that the digest hides them."""

import shutil
from copy import deepcopy
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest

import limen
from limen._util.storage import file_digest, jsonable
from limen.cli import main
from limen.results.run import read_features, write_features
from limen.signals import Metric, Signal
from limen.study.claims.conclusions import conclude
from limen.study.design.analysis import Analysis
from limen.study.run.verify import _recomputation_problems, plan_problems
from tests.helpers import NO_SHUFFLES, STATEMENTS, edit_results, read_results, write_study

pytestmark = pytest.mark.usefixtures("shared_evaluations")


@pytest.fixture(scope="module")
def original(tmp_path_factory, model_folders, shared_evaluations):
    lab = tmp_path_factory.mktemp("verify")
    shutil.copytree(model_folders["gpt2"], lab / "model")
    hypothesis = {"name": "h", "candidates": ["tortuosity", "speed_cv"]}
    study = write_study(lab, "model", hypotheses=[hypothesis], confirmation={"fraction": 0.5})
    assert main(["register", str(study)]) == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("limen.report.files.render_report", lambda *_: None)
        run = limen.run_study(study)
    shutil.rmtree(lab / "model")
    return run.directory


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_a_run_verifies_without_its_model_whatever_its_sentences_say(folder, limen_cli):
    def reword(results):
        [comparison] = results["comparisons"]
        comparison["notes"] = ["Put another way."]
        comparison["claim"].update(wording="In other words.", missing=["More."])
        comparison["claim"]["controls"][0].update(name="Revisions", evidence="Known.")

    edit_results(folder, reword)
    assert limen_cli("verify", folder).code == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r["comparisons"][0].update(p_value=0.001), "comparisons.0.p_value"),
        (lambda r: r["comparisons"][0].update(verdict="useful"), "comparisons.0.verdict"),
        (lambda r: r["comparisons"][0]["claim"].update(grade="replicated"), "claim.grade"),
        (lambda r: r["comparisons"][0]["claim"]["controls"][7].update(met=True), "controls.7.met"),
        (lambda r: r["registration"].update(lock_digest="0"), "confirmatory"),
        (lambda r: r["analyses"][0]["options"].update(alpha=0.9), "planned alpha"),
        (lambda r: r["cells"][0].update(model_type="llama"), "planned model_type"),
        (lambda r: r["cells"][0].update(revision="a" * 40), "planned revision"),
        (lambda r: r["cells"][0].update(location="normed"), "planned location"),
        (lambda r: r["models"][0].update(model_type="llama"), "planned model_type"),
        (lambda r: r.update(method_version=99), "versions"),
    ],
)
def test_an_edited_number_or_choice_is_named(folder, limen_cli, change, message):
    edit_results(folder, change)
    outcome = limen_cli("verify", folder)
    assert outcome.code == 1 and message in outcome.out


@pytest.mark.parametrize(
    ("change", "choice"),
    [
        (lambda a: a["design"].update(metrics={"tortuosity": ["tortuosity_mean"]}), "candidates"),
        (lambda a: a["design"]["metrics"].update(speed_cv=["speed_cv_mean@layers0"]), "candidates"),
        (lambda a: a.update(confirmation=False), "confirmation split"),
        (lambda a: a["shuffle_draws"].update(layers=0), "shuffles"),
        (lambda a: a["design"].update(shuffles=["layers"]), "shuffles"),
        (lambda a: a["design"].update(expected_baselines=[]), "expected baselines"),
        (lambda a: a["design"].update(expected_identity=[]), "expected identity"),
        (lambda a: a["design"].update(stronger={"p_true": ["margin_mean"]}), "stronger baselines"),
    ],
)
def test_an_unplanned_analysis_is_named(original, change, choice):
    results = read_results(original)
    change(results["analyses"][0])
    assert f"planned {choice}" in next(iter(plan_problems(results, read_features(original), original)))


def test_another_analysis_fails_though_its_numbers_follow(folder, limen_cli):
    def analyse_again(results):
        results["analyses"][0]["design"]["baselines"].pop()
        analyses = [Analysis.from_dict(each) for each in results["analyses"]]
        results.update(jsonable(conclude(read_features(folder), analyses, results["cells"])))

    edit_results(folder, analyse_again)
    outcome = limen_cli("verify", folder)
    [problem] = outcome.out.splitlines()[1:]
    assert outcome.code == 1 and "planned baselines" in problem


def test_edited_features_fail(folder, limen_cli):
    features = pd.read_parquet(folder / "features.parquet")
    write_features(folder / "features.parquet", features.assign(confirmation=~features.confirmation))
    assert "features.parquet" in limen_cli("verify", folder).out
    edit_results(folder, lambda r: r.update(features_sha256=file_digest(folder / "features.parquet")))
    assert "planned split" in limen_cli("verify", folder).out


def test_results_that_were_not_sealed_again_get_no_report(folder, limen_cli):
    edit_results(folder, lambda r: r.update(question="Another?"), reseal=False)
    assert "edited" in limen_cli("verify", folder).out and limen_cli("report", folder).code == 2


def first_step(path):
    return {"step": np.linalg.norm(path[1] - path[0])}


def peak():
    return Signal(
        name="peak",
        metrics=(Metric("size", "a state's size", "effort", summaries=("max",)),),
        compute=lambda trace: trace.of_token_paths(
            lambda paths: {"size": np.linalg.norm(paths[:, 1], axis=1)}
        ),
        level="token",
        needs={"paths"},
        shuffles={"layers"},
    )


@pytest.fixture(scope="module")
def varied(tmp_path_factory, model_folders):
    """A run with candidates and baselines of every origin."""
    hypotheses = [
        {"name": "own", "candidates": ["peak", "step_mean"], "baselines": ["default", "score"]},
        {"name": "outside", "candidates": ["log_probability", "score"], "baselines": ["entropy"]},
        {"name": "fitted", "candidates": ["mass_mean_probe"], "baselines": ["default", "self_certainty"]},
    ]
    features = {
        key: [{"_target_": f"{__name__}.{name}"}]
        for key, name in (("custom", "first_step"), ("signals", "peak"))
    }
    study = write_study(
        tmp_path_factory.mktemp("varied"),
        model_folders["gpt2"],
        count=60,
        families=[STATEMENTS | {"columns": ["score"]}],
        hypotheses=hypotheses,
        features=features | NO_SHUFFLES | {"layer_shuffles": 1},
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("limen.report.files.render_report", lambda *_: None)
        return limen.run_study(study, trust_code=True).directory


def test_an_honest_run_of_every_kind_of_signal_verifies_without_the_users_code(
    varied, limen_cli, monkeypatch
):
    monkeypatch.delattr("limen.signals.custom.load_target")
    outcome = limen_cli("verify", varied)
    assert outcome.code == 0, outcome.out


@pytest.mark.parametrize(
    ("index", "change", "choice"),
    [
        (0, lambda a: a["design"]["metrics"].update(size=["size_mean"]), "candidates"),
        (0, lambda a: a["design"].update(shuffles=["layers"]), "shuffles"),
        (0, lambda a: a["own_signals"][0].update(target="other.signal"), "signals"),
        (1, lambda a: a["design"].update(foreign_candidates=[]), "foreign candidates"),
        (2, lambda a: a["design"].update(fitted={"mass_mean_probe": "logistic"}), "fits"),
    ],
)
def test_what_a_grade_rests_on_is_worked_out_again(varied, index, change, choice):
    results = read_results(varied)
    change(results["analyses"][index])
    [problem] = plan_problems(results, read_features(varied), varied)
    assert f"planned {choice}" in problem


def is_mismatch(run, place, factor, monkeypatch):
    """Whether the run fails where another machine recomputes that number `factor` times as large."""
    results = read_results(run)
    results["comparison_sets"] += [  # a ranking of each pair
        {"variant": "", "members": [{"name": name, "gain": 0.0, "p_value": 0.0} for name in pair]}
        for pair in (("own", "outside"), ("own", "fitted"))
    ]
    recomputed = {key: deepcopy(results[key]) for key in ("comparisons", "replications", "comparison_sets")}
    for each, value in ((results, 0.5), (recomputed, 0.5 * factor)):
        reduce(getitem, place[:-1], each)[place[-1]] = value
    monkeypatch.setattr("limen.study.run.verify.conclude", lambda *_: recomputed)
    return bool(list(_recomputation_problems(results, None)))


@pytest.mark.parametrize(
    ("run", "place", "is_wide"),
    [
        ("original", ("comparisons", 0, "gain"), False),
        ("original", ("comparisons", 0, "adjusted_p_value"), False),
        ("original", ("comparisons", 0, "nulls", "conditional", "edges", 0), True),
        ("varied", ("comparisons", 0, "gain"), False),
        ("varied", ("comparisons", 0, "p_value"), False),
        ("varied", ("comparisons", 0, "adjusted_p_value"), True),
        ("varied", ("comparisons", 2, "gain"), True),
        ("varied", ("replications", 0, "p_value"), False),
        ("varied", ("replications", 2, "p_value"), True),
        ("varied", ("comparison_sets", -2, "members", 0, "gain"), False),
        ("varied", ("comparison_sets", -2, "members", 0, "p_value"), True),
        ("varied", ("comparison_sets", -1, "members", 0, "gain"), True),
    ],
)
def test_only_what_rests_on_a_coarse_fit_has_the_wide_tolerance(request, monkeypatch, run, place, is_wide):
    folder = request.getfixturevalue(run)
    found = [is_mismatch(folder, place, 1 + error, monkeypatch) for error in (5e-6, 5e-4, 5e-3)]
    assert found == [False, not is_wide, True]
