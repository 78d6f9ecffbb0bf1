"""Results and locks are held against their types as they are read."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from limen._util.storage import sealed
from limen.errors import StorageError
from limen.results.lock import lock_path, read_lock
from limen.results.run import read_results, table_results, write_results
from limen.results.types import Lock, StudyResults
from tests.helpers import edit_results

ROOT = Path(__file__).parents[2]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/0.1.0/run", tmp_path / "run")


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("reports/*/results.json")), ids=lambda file: file.parent.name
)
def test_published_results_are_read_whole_and_have_no_untyped_key(file):
    results = read_results(file.parent)
    assert results == json.loads(file.read_bytes()) and set(results) <= set(StudyResults.__annotations__)


@pytest.mark.parametrize("file", sorted(ROOT.glob("studies/*.lock.json")), ids=lambda file: file.stem)
def test_published_locks_are_read_whole_and_have_no_untyped_key(file):
    lock = read_lock(file)
    assert lock == json.loads(file.read_bytes()) and set(lock) <= set(Lock.__annotations__)


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (lambda r: r.pop("cells"), "at cells"),
        (lambda r: r["registration"].update(openings="1"), "at registration.openings"),
        (lambda r: r["cells"][0].pop("revision"), "at cells.0"),
    ],
)
def test_malformed_results_are_named_by_verify_and_report(folder, limen_cli, change, place):
    edit_results(folder, change)
    verified, reported = limen_cli("verify", folder), limen_cli("report", folder)
    assert (verified.code, reported.code) == (1, 2) and place in verified.out and place in reported.err


def test_a_malformed_lock_is_named(folder):
    lock = json.loads((folder / "lock.json").read_bytes())
    del lock["digest"], lock["plan"]["split"]
    (folder / "lock.json").write_text(json.dumps(sealed(lock)))
    with pytest.raises(StorageError, match=r"at plan\.split"):
        read_lock(folder / "lock.json")


def test_a_tables_results_read_back(tmp_path):
    saved = write_results(tmp_path, table_results({"outcome": "y"}, "mine"))
    assert read_results(tmp_path) == saved


def test_the_wheel_has_exactly_the_studies_that_are_not_registered():
    """Without its ledger and exposure log, a registered one could be called confirmatory."""
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    shipped = {ROOT / name for name in wheel["force-include"] if name.startswith("studies")}
    assert shipped == {path for path in ROOT.glob("studies/*.yaml") if not lock_path(path).exists()}
