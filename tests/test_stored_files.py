"""Files that a release wrote must open in every later one. Add folders to tests/stored; never rewrite one."""

import shutil
from pathlib import Path

import pytest

from limen.extraction import cache_summary, check_cache
from limen.study.config.compose import load_sweep
from limen.study.design.workload import make_workload
from limen.study.prereg.explored import count_explored
from limen.study.prereg.ledger import read_ledger
from limen.study.prereg.prepared import prepare
from limen.study.prereg.standing import open_run, opened_items
from limen.study.record.lock import read_lock


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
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


@pytest.mark.hub
def test_the_study_still_matches_its_lock_and_needs_no_extraction(folder):
    sweep = load_sweep(folder / "study.yaml")
    prepared = prepare(sweep)
    assert open_run(prepared)["status"] == "confirmatory"
    assert all(cell.job.count_cached() == cell.job.size for cell in prepared.workload.cells)
    explored = opened_items(make_workload(prepared.materials, open_confirmation=False), 0)
    assert count_explored(sweep, explored) == len(explored) > 0
