"""Choose rows by hashing their content, so that no seed and no row order has a say."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from limen.errors import DataError
from limen.prompts.examples import Example
from limen.prompts.spec import FamilySpec

Cluster = list[Example]


def rank(purpose: str, key: str) -> bytes:
    """A place in a fixed shuffle. Each purpose has its own, unrelated to the confirmation split's."""
    return hashlib.sha256(f"{purpose}\0{key}".encode()).digest()


def into_clusters(examples: Sequence[Example], counts: Counter[str]) -> list[Cluster]:
    """Distinct examples by cluster, in the order in which `limit` takes them."""
    ordered = sorted(examples, key=lambda example: (example.content, example.key, example.shown))
    distinct = {example.key: example for example in ordered}
    counts["duplicates"] = len(examples) - len(distinct)
    clusters: defaultdict[str, Cluster] = defaultdict(list)
    for example in distinct.values():
        clusters[example.cluster].append(example)
    return [clusters[name] for name in sorted(clusters, key=lambda name: rank("limit", name))]


def draw_shots(
    clusters: list[Cluster], spec: FamilySpec, counts: Counter[str]
) -> tuple[list[Example], list[Cluster]]:
    """One example from each of `shots` clusters, and the clusters that are left."""
    if spec.shots >= len(clusters):
        raise DataError(
            f"Family {spec.name!r} has {len(clusters)} cluster(s), and {spec.shots} shots would leave none "
            "to test. Lower `shots`, or add data."
        )
    candidates = sorted(clusters, key=lambda cluster: rank("shots", cluster[0].cluster))
    # Examples that all show one answer would teach that answer, so take each in turn.
    seen: Counter[str] = Counter()
    turns = []
    for cluster in candidates:
        turns.append(seen[cluster[0].shown])
        seen[cluster[0].shown] += 1
    chosen = sorted(sorted(range(len(candidates)), key=turns.__getitem__)[: spec.shots])
    taken = {candidates[index][0].cluster for index in chosen}
    counts["shots"] = len(chosen)
    counts["rows_in_shot_clusters"] = sum(len(candidates[index]) for index in chosen)
    rest = [cluster for cluster in clusters if cluster[0].cluster not in taken]
    return [candidates[index][0] for index in chosen], rest


def sample(
    clusters: list[Cluster], spec: FamilySpec, items_per_row: int, counts: Counter[str]
) -> list[Example]:
    """Whole clusters, each cut to `per_cluster` rows, for as long as they fit in `limit` items."""
    kept: list[Example] = []
    for cluster in clusters:
        rows = cluster[: spec.per_cluster]
        if spec.limit is not None and (len(kept) + len(rows)) * items_per_row > spec.limit:
            if not kept:
                raise DataError(
                    f"Family {spec.name!r}: its first cluster has {len(rows) * items_per_row} items, over "
                    f"the limit of {spec.limit}. Raise `limit`, or set `per_cluster` or `paraphrases`."
                )
            break
        kept += rows
    counts["rows_sampled"] = len(kept)
    counts["rows_not_sampled"] = sum(map(len, clusters)) - len(kept)
    return kept
