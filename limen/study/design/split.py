"""Clusters, and their stable split into exploration and confirmation."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from limen.prompts.kinds import KINDS
from limen.records import Family


def cluster_hash(cluster: str) -> str:
    # No salt and no seed: a split that could be drawn again could be drawn until it gave a finding.
    return hashlib.sha256(f"limen split {cluster}".encode()).hexdigest()[:12]


def is_reserved(cluster: str, fraction: float) -> bool:
    return is_reserved_hash(cluster_hash(cluster), fraction)


def is_reserved_hash(hashed: str, fraction: float) -> bool:
    return int(hashed, 16) < fraction * 16**12


def reserved_clusters(families: Iterable[Family], fraction: float) -> frozenset[str]:
    clusters = {item.cluster for family in families for item in family.items}
    return frozenset(cluster for cluster in clusters if is_reserved(cluster, fraction))


def without_clusters(family: Family, clusters: frozenset[str]) -> Family:
    return replace(family, items=tuple(item for item in family.items if item.cluster not in clusters))


def merge_identical_prompts(families: Sequence[Family]) -> list[Family]:
    """Join the clusters of items that ask the same thing, within and across families."""
    clusters = DisjointSet(item.cluster for family in families for item in family.items)
    first_seen: dict[tuple[str | None, ...], str] = {}
    for family in families:
        # A prompt that names no column is a fixed lead-in, and the item is then its scored text.
        wordings = Counter(
            template for template, _ in {(item.template, item.prompt) for item in family.items}
        )
        for item in family.items:
            question = item.prompt[item.fixed_prefix :].strip()
            is_question = KINDS[family.kind].generates or (question and wordings[item.template] > 1)
            key = (question,) if is_question else (question, item.response, *item.choices)
            if is_question or item.response or item.choices:  # saved states may come without any text
                clusters.merge(first_seen.setdefault(key, item.cluster), item.cluster)
    names = {cluster: name for subset in clusters.subsets() for name in [min(subset)] for cluster in subset}
    return [
        replace(family, items=tuple(replace(item, cluster=names[item.cluster]) for item in family.items))
        for family in families
    ]
