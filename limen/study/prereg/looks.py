"""Whether a study's items were seen before, under another name or plan."""

from collections.abc import Collection, Iterable
from pathlib import Path

from limen.prompts.kinds import KINDS
from limen.records import Family
from limen.storage import digest
from limen.study.config.compose import Sweep
from limen.study.record.types import EarlierLook, Opening

Fingerprints = dict[str, set[str]]  # by cluster


def ledger_path(sweep: Sweep) -> Path:
    """One for a folder of studies, so that a copy under another name is still seen."""
    return sweep.settings.ledger or sweep.folder / "limen.ledger.jsonl"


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


def earlier_looks(entries: list[Opening], plan_digest: str, items: Fingerprints) -> list[EarlierLook]:
    """Other plans that opened some of these items before this plan first did."""
    looks: dict[str, EarlierLook] = {}
    for entry in entries:
        if entry["plan_digest"] == plan_digest:
            break
        shared = shared_clusters(items, set(entry["items"]))
        if shared and entry["plan_digest"] not in looks:
            looks[entry["plan_digest"]] = {
                "study": entry["study"],
                "opened_at": entry["opened_at"],
                "plan_digest": entry["plan_digest"],
                "shared_clusters": shared,
            }
    return list(looks.values())
