"""The record of every opening of a confirmation split."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from limen.errors import StorageError
from limen.prompts.kinds import KINDS
from limen.records import Family
from limen.storage import check_version, digest, exclusive, is_unedited, sealed, write_atomically
from limen.study.config.compose import Sweep
from limen.study.record.provenance import now

LEDGER_VERSION = 1
Fingerprints = dict[str, set[str]]  # by cluster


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
        if not is_unedited(entry):
            raise StorageError(f"{where} was edited. Restore the ledger from a copy.")
        # Any earlier entry will do as the parent, so that ledgers from two clones can be merged.
        if entry["follows"] not in [None, *(each["digest"] for each in entries)]:
            raise StorageError(f"{where} follows an entry that was removed. Restore the ledger from a copy.")
        entries.append(entry)
    return entries


def fingerprints(families: Iterable[Family], clusters: Collection[str]) -> Fingerprints:
    """What identifies these clusters' items in another study.

    A cluster's name alone would not: unrelated data sets both number their rows from 1. An item is known
    by its cluster and answer, which survives new wording, and by its text, which survives new clusters.
    """
    found: Fingerprints = {}
    for family in families:
        for item in (item for item in family.items if item.cluster in clusters):
            scored = [text.strip() for text in (item.response or "", *item.choices)]
            answer = None if KINDS[family.kind].level == "token" else [*scored, item.answers]
            marks = digest([item.cluster, answer]), digest([item.prompt[item.fixed_prefix :], *scored])
            found.setdefault(item.cluster, set()).update(mark[:12] for mark in marks)
    return found


def shared_clusters(items: Fingerprints, seen: set[str]) -> int:
    return sum(not marks.isdisjoint(seen) for marks in items.values())


def earlier_looks(
    entries: list[dict[str, Any]], plan_digest: str, items: Fingerprints
) -> list[dict[str, Any]]:
    """Other plans that opened some of these items before this plan first did."""
    looks: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if entry["plan_digest"] == plan_digest:
            break
        if shared := shared_clusters(items, set(entry["items"])):
            look = {key: entry[key] for key in ("study", "opened_at", "plan_digest")}
            looks.setdefault(entry["plan_digest"], look | {"shared_clusters": shared})
    return list(looks.values())


def record_opening(
    path: Path, study: str, plan_digest: str, items: Fingerprints, explored: int
) -> list[dict[str, Any]]:
    """Append an entry, and return the ledger with it."""
    with exclusive(path):
        entries = read_ledger(path)
        listed = {mark for each in entries if each["plan_digest"] == plan_digest for mark in each["items"]}
        entry = {
            "format_version": LEDGER_VERSION,
            "opened_at": now(),
            "study": study,
            "plan_digest": plan_digest,
            "explored_clusters": explored,
            "follows": entries[-1]["digest"] if entries else None,
            "items": sorted(set().union(*items.values()) - listed),
        }
        entries.append(sealed(entry))
        write_atomically(path, "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in entries))
    return entries
