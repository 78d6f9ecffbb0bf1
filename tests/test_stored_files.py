"""Files that a release wrote must open in every later one. Add folders to tests/stored; never rewrite one."""

import shutil
from pathlib import Path

import pytest

from limen.extraction import cache_summary, check_cache
from limen.study.compose import load_sweep
from limen.study.explored import count_explored
from limen.study.ledger import read_ledger
from limen.study.lock import read_lock
from limen.study.plan import make_plan
from limen.study.prepared import prepare
from limen.study.standing import open_run, opened_items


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
    assert all(cell.job.count_cached() == cell.job.size for cell in prepared.plan.cells)
    explored = opened_items(make_plan(prepared.materials, open_confirmation=False), 0)
    assert count_explored(sweep, explored) == len(explored) > 0
