"""The record of every opening of a confirmation split."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

from limen.errors import StorageError
from limen.storage import check_version, digest, write_atomically
from limen.study.compose import Sweep
from limen.study.provenance import now
from limen.study.split import cluster_hash

LEDGER_VERSION = 1


def ledger_path(sweep: Sweep) -> Path:
    """One for a folder of studies, so that a copy under another name is still seen."""
    return sweep.settings.ledger or sweep.folder / "limen.ledger.jsonl"


def read_ledger(path: Path) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else [], 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            entry = json.loads(line)
        except ValueError as error:
            raise StorageError(f"{where} is not valid JSON. Restore the ledger from a copy.") from error
        check_version(entry, where, LEDGER_VERSION)
        if entry.get("digest") != digest({key: value for key, value in entry.items() if key != "digest"}):
            raise StorageError(f"{where} was edited. Restore the ledger from a copy.")
        # Any earlier entry will do as the parent, so that ledgers from two clones can be merged.
        if entry["follows"] not in [None, *(each["digest"] for each in entries)]:
            raise StorageError(f"{where} follows an entry that was removed. Restore the ledger from a copy.")
        entries.append(entry)
    return entries


def earlier_looks(
    entries: list[dict[str, Any]], plan_digest: str, clusters: Iterable[str]
) -> list[dict[str, Any]]:
    """Other plans that opened some of these clusters before this plan first did."""
    hashes = set(map(cluster_hash, clusters))
    looks: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if entry["plan_digest"] == plan_digest:
            break
        if shared := hashes.intersection(entry["clusters"]):
            look = {key: entry[key] for key in ("study", "opened_at", "plan_digest")}
            looks.setdefault(entry["plan_digest"], look | {"shared_clusters": len(shared)})
    return list(looks.values())


def record_opening(path: Path, study: str, plan_digest: str, clusters: Iterable[str]) -> list[dict[str, Any]]:
    """Append an entry, and return the ledger with it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.busy")):
            entries = read_ledger(path)
            entry = {
                "format_version": LEDGER_VERSION,
                "opened_at": now(),
                "study": study,
                "plan_digest": plan_digest,
                "follows": entries[-1]["digest"] if entries else None,
                "clusters": sorted(map(cluster_hash, clusters)),
            }
            entries.append(entry | {"digest": digest(entry)})
            write_atomically(
                path, "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in entries)
            )
    except OSError as error:
        raise StorageError(
            f"Could not write the ledger {path}: {error.strerror}. Set ledger=PATH."
        ) from error
    return entries
