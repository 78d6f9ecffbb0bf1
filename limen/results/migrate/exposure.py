"""Ledgers and exposure logs of format 1, read as today's. A saved ledger line is never rewritten.

Format 1 has no dates of registration or exposure, and lists `items` where today's records list `rows`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NotRequired

from typing_extensions import TypedDict

from limen._util.storage import digest
from limen.records import Family, Item
from limen.results.sealing import checked
from limen.results.types import Lock, Sealed


class _FirstOpening(Sealed):
    opened_at: str
    study: str
    plan_digest: str
    items: NotRequired[list[str]]


class _AnyVisit(TypedDict):
    items: NotRequired[list[str]]


class _AnyLog(Sealed):
    visits: list[_AnyVisit]


def upgrade_opening(saved: dict[str, Any], locks: Sequence[Lock], source: object) -> dict[str, Any]:
    """Format 1 does not say whether a run deviated. It did if its study then had only other plans locked."""
    if saved["format_version"] > 1:
        return saved
    line = checked(saved, _FirstOpening, source)
    plans = [
        lock["plan_digest"]
        for lock in locks
        if lock["format_version"] == 1
        and lock["study"] == line["study"]
        and lock["registered_at"] <= line["opened_at"]
    ]
    deviates = bool(plans) and line["plan_digest"] not in plans
    return {"deviates": deviates, "registered_at": None, "earlier_looks": [], "rows": [], **saved}


def upgrade_exposure_log(saved: dict[str, Any], source: object) -> dict[str, Any]:
    """Format 1 is one list of items, which becomes a visit with no date. A later file may begin with that."""
    if saved["format_version"] == 1:
        saved = {"visits": [{"at": "", "items": saved.get("items")}]}
    visits = checked(saved, _AnyLog, source)["visits"]
    return {"visits": [{"opening": None, "rows": [], **visit} for visit in visits]}


class ItemIndex:
    """A study's items as format 1 knew them: by their text, or by their cluster and answer."""

    def __init__(self, families: Sequence[Family]) -> None:
        self._families = families

    def clusters_in(self, record: Mapping[str, Any]) -> set[str]:
        """Of an opening or a visit. One of today's has none."""
        return {cluster for each in record.get("items", ()) for cluster in self._clusters.get(each, ())}

    @cached_property
    def _clusters(self) -> dict[str, set[str]]:
        clusters = defaultdict(set)
        for family in self._families:
            for item in family.items:
                for each in _hashes(item, is_by_token=family.kind in ("text", "spans")):
                    clusters[each].add(item.cluster)
        return clusters


def _hashes(item: Item, *, is_by_token: bool) -> Iterable[str]:
    scored = [text.strip() for text in (item.response or "", *item.choices)]
    texts = [item.prompt[item.fixed_prefix :], *scored]
    answer = None if is_by_token else [*scored, item.answers]
    return (digest(each)[:12] for each in ([item.cluster, answer], texts if any(texts) else item.file_keys))
