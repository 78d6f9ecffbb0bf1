"""Files that a release wrote must open in every later one. Add folders to tests/stored; never rewrite one."""

import shutil
from pathlib import Path

import pytest

from limen.extraction import cache_summary, check_cache
from limen.prompts import FamilySpec
from limen.records import ModelIdentity
from limen.results.exposure import read_ledger
from limen.results.lock import read_lock
from limen.results.migrate.results import method_of
from limen.study.config.compose import load_sweep
from limen.study.config.schema import FeatureSettings, Hypothesis, Study
from limen.study.design.workload import make_workload
from limen.study.prereg.exposure import ExposureCheck, read_history
from limen.study.prereg.status import open_run, prepare
from limen.version import METHOD_VERSION
from tests.helpers import edit_results, read_results

pytestmark = pytest.mark.usefixtures("without_plots")
STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=sorted(run.parent for run in STORED.glob("*/run")), ids=lambda path: path.name)
def folder(request, tmp_path):
    """A small study on distilgpt2 that was explored, registered and confirmed."""
    return shutil.copytree(request.param, tmp_path / "stored")


def test_results_verify_and_render(folder, limen_cli):
    assert limen_cli("verify", folder / "run").code == 0
    assert limen_cli("report", folder / "run").code == 0
    assert "confirmatory" in (folder / "run/report.html").read_text()


def test_lock_ledger_and_cache_open(folder):
    [opening] = read_ledger(folder / "limen.ledger.jsonl")
    assert opening["plan_digest"] == read_lock(folder / "study.lock.json")["plan_digest"]
    assert not check_cache(folder / "cache") and cache_summary(folder / "cache")[0]["entries"] > 0


@pytest.fixture
def offline(monkeypatch):
    """The hub would name the model that the stored run names."""
    [model] = read_results(STORED / "0.1.0/run")["models"]
    monkeypatch.setattr("limen.study.design.models.resolve_model", lambda *_, **__: ModelIdentity(**model))


@pytest.fixture
def later_schema(monkeypatch):
    class LaterFeatures(FeatureSettings):
        lens: bool = False

    class LaterFamily(FamilySpec):
        roles: tuple[str, ...] = ()

    class LaterHypothesis(Hypothesis):
        sides: int = 2

    class LaterStudy(Study):
        hypotheses: tuple[LaterHypothesis, ...] = ()
        samples: int = 1
        features: LaterFeatures = LaterFeatures()
        families: tuple[LaterFamily, ...]

    monkeypatch.setattr("limen.study.config.schema.Study", LaterStudy)
    monkeypatch.setattr("limen.study.design.hypotheses.Hypothesis", LaterHypothesis)


def test_new_keys_at_their_defaults_leave_a_rerun_confirmatory(folder, offline, later_schema, limen_cli):
    assert limen_cli("verify", folder / "study.yaml", "samples=1").code == 0
    registration = open_run(prepare(load_sweep(folder / "study.yaml")))
    assert (registration["status"], registration["openings"]) == ("confirmatory", 2)
    assert registration["plan_digest"] == read_lock(folder / "study.lock.json")["plan_digest"]


@pytest.mark.parametrize(
    ("override", "field"),
    [
        ("samples=3", "samples"),
        ("features.lens=true", "features.lens"),
        ("family.roles=[user]", "families.agreement.roles"),
    ],
)
def test_a_new_key_that_is_set_deviates(folder, offline, later_schema, override, field):
    deviations = prepare(load_sweep(folder / "study.yaml", [override])).deviations
    assert [each["field"] for each in deviations] == [field]


def test_a_rerun_under_a_later_method_stays_confirmatory_and_says_so(folder, offline, monkeypatch):
    monkeypatch.setattr("limen.study.prereg.status.METHOD_VERSION", METHOD_VERSION + 1)
    registration = open_run(prepare(load_sweep(folder / "study.yaml")))
    assert registration["status"] == "confirmatory"
    assert any(f"run under version {METHOD_VERSION + 1}" in note for note in registration["notes"])


def test_an_older_methods_results_are_checked_but_not_recomputed(folder, limen_cli, monkeypatch):
    results = read_results(folder / "run")
    monkeypatch.setattr("limen.study.run.verify.METHOD_VERSION", method_of(results) + 1)
    outcome = limen_cli("verify", folder / "run")
    assert outcome.code == 0 and f"LIMEN {results['provenance']['limen']} recomputes" in outcome.out
    edit_results(folder / "run", lambda r: r["comparisons"][0].update(p_value=0.001), reseal=False)
    assert limen_cli("verify", folder / "run").code == 1
    edit_results(folder / "run", lambda r: r["analyses"][0]["design"]["metrics"].pop("tortuosity"))
    outcome = limen_cli("verify", folder / "run")
    assert outcome.code == 1 and "planned candidates" in outcome.out


@pytest.mark.validate
def test_the_study_still_matches_its_lock_and_needs_no_extraction(folder):
    sweep = load_sweep(folder / "study.yaml")
    prepared = prepare(sweep)
    assert open_run(prepared)["status"] == "confirmatory"
    assert all(cell.job.count_cached() == cell.job.size for cell in prepared.workload.cells)


def test_what_a_release_explored_and_opened_stays_seen(folder, offline):
    sweep = load_sweep(
        folder / "study.yaml", ["confirmation.fraction=0.99", "family.prompt='So {subject} {modifier}'"]
    )
    registered = read_lock(folder / "study.lock.json")["plan"]["split"]
    workload = make_workload(prepare(sweep).materials, open_confirmation=True)
    for _ in range(2):  # before and after today's LIMEN adds to the files
        exposure = ExposureCheck(workload, "another plan", read_history(sweep)).before_lock(None)
        assert [each["shared_clusters"] for each in exposure.openings] == [
            registered["confirmation_clusters"]
        ]
        assert exposure.explored == len(workload.confirmation) - registered["confirmation_clusters"] > 0
        open_run(prepare(load_sweep(folder / "study.yaml")))


def test_lock_ledger_and_exposure_log_of_format_2_match_and_keep_their_rows_seen(tmp_path, offline):
    study = shutil.copytree(STORED / "prereg-2", tmp_path / "stored") / "study.yaml"
    prepared = prepare(load_sweep(study))
    split = prepared.lock["plan"]["split"]
    other = load_sweep(study, ["confirmation.fraction=0.9999", "family.prompt=So", "family.cluster=text"])
    exposure = ExposureCheck(prepare(other).workload, "another plan", read_history(other)).before_lock(None)
    assert [each["shared_clusters"] for each in exposure.openings] == [split["confirmation_clusters"]]
    assert exposure.explored == split["exploration_clusters"]
    registration = open_run(prepared)
    assert (registration["status"], registration["openings"]) == ("confirmatory", 2)
    study.with_name("weights.txt").write_text("2")
    assert [each["field"] for each in prepare(load_sweep(study)).deviations] == ["files.weights.txt"]


def test_results_manifest_lock_and_exposure_log_without_paths_open(tmp_path, offline, limen_cli, monkeypatch):
    folder = shutil.copytree(STORED / "results-2", tmp_path / "stored")
    for name in ("study.yaml", "confirmed", "compared"):
        assert limen_cli("verify", folder / name).code == 0
    (folder / "confirmed/methods.txt").write_text("Another method.")
    assert limen_cli("verify", folder / "confirmed").code == 1
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
    (tmp_path / "other.yaml").write_bytes((folder / "study.yaml").read_bytes())
    other = load_sweep(tmp_path / "other.yaml", ["confirmation=null"])
    assert (
        ExposureCheck(prepare(other).workload, "another plan", read_history(other)).before_lock(None).explored
    )


def test_a_ledgers_earlier_lines_are_never_rewritten(folder, offline):
    earlier = (folder / "limen.ledger.jsonl").read_bytes()
    open_run(prepare(load_sweep(folder / "study.yaml")))
    assert (folder / "limen.ledger.jsonl").read_bytes().startswith(earlier)
    first, second = read_ledger(folder / "limen.ledger.jsonl")
    assert second["follows"] == first["digest"]
