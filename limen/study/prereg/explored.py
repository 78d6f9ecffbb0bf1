"""The record of items that unregistered runs have analysed, so that none is later passed off as unseen."""

from pathlib import Path

from limen.storage import exclusive, read_versioned_json, to_json, write_atomically
from limen.study.config.compose import Sweep
from limen.study.config.files import built_in_folder
from limen.study.prereg.looks import Fingerprints, ledger_path, shared_clusters

EXPLORED_VERSION = 1


def _path(sweep: Sweep) -> Path:
    return ledger_path(sweep).with_name(".limen.explored.json")


def _read(path: Path) -> set[str]:
    return set(read_versioned_json(path, EXPLORED_VERSION)["items"]) if path.exists() else set()


def record_exploration(sweep: Sweep, items: Fingerprints) -> None:
    path = _path(sweep)
    if path.parent.resolve() == built_in_folder("studies"):
        return  # running a built-in study must not write into the installation
    with exclusive(path):
        seen = _read(path).union(*items.values())
        write_atomically(path, to_json({"format_version": EXPLORED_VERSION, "items": sorted(seen)}))


def count_explored(sweep: Sweep, items: Fingerprints) -> int:
    return shared_clusters(items, _read(_path(sweep)))
