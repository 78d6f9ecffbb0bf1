"""Every draw that a family makes: its few-shot examples, its sample, and the order of lettered options.

Draws hash the rows' content, so they depend on no seed and on no order of rows.
"""

import hashlib
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate

from limen.errors import DataError
from limen.io.tables import Table
from limen.io.tables.table import column_key
from limen.prompts.reading.examples import Example, lettered
from limen.prompts.spec import FamilySpec

Cluster = list[Example]

# Options are shuffled if at least this many rows have the right one in one place in this share of them.
_FEWEST_ROWS = 10
_LARGEST_SHARE = 0.9
_NAMES_OPTIONS = re.compile(
    r"(?<!\w)\(?[A-J]\)?(?:,| and| or| nor| &) \(?[A-J]\b|\b(?:option|answer|choice)s? \(?[A-J]\)?(?! ?\w)"
    r"|\b(?:of the|the options?|the answers?) (?:above|below|preceding)\b",
    re.IGNORECASE,
)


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
    """Whole clusters, each cut to `per_cluster` rows: after those that fit in `skip` items, up to `limit`."""
    cut = [cluster[: spec.per_cluster] for cluster in clusters]

    def fitting(among: list[Cluster], items: int) -> int:
        return bisect_right(list(accumulate(len(rows) * items_per_row for rows in among)), items)

    left = cut[fitting(cut, spec.skip) :]
    if cut and not left:
        raise DataError(
            f"Family {spec.name!r} has {sum(map(len, cut)) * items_per_row:,} items, so `skip: {spec.skip}` "
            "leaves none. Lower it."
        )
    taken = left if spec.limit is None else left[: fitting(left, spec.limit)]
    if left and not taken:
        raise DataError(
            f"Family {spec.name!r}: its first cluster has {len(left[0]) * items_per_row} items, over "
            f"the limit of {spec.limit}. Raise `limit`, or set `per_cluster` or `paraphrases`."
        )
    kept = [row for rows in taken for row in rows]
    counts["rows_sampled"] = len(kept)
    counts["rows_not_sampled"] = sum(map(len, clusters)) - len(kept)
    return kept


def needs_shuffling(
    examples: Sequence[Example], table: Table, spec: FamilySpec, fields: Sequence[str]
) -> bool:
    """Whether the right option is nearly always in one place. Raises if the options cannot be moved."""
    lists_options = not set(map(column_key, spec.choices)).isdisjoint(map(column_key, fields))
    if spec.lettered or lists_options:
        keys: list[object] = [example.gold for example in examples]
    else:  # a choice that is scored on its own has no place, unless it is itself a letter
        keys = [
            each.shown
            for each in examples
            if re.fullmatch(r"\(?[A-Ja-j][.)]?", each.shown) and not each.responses
        ]
    count = max(Counter(keys).values(), default=0)
    if len(examples) < _FEWEST_ROWS or count < _LARGEST_SHARE * len(examples):
        return False
    problem = (
        f"In {count:,} of the {len(examples):,} rows of {table.name} the right option is in the same place, "
        "so being right would only mean naming that place."
    )
    if lists_options or not spec.lettered:
        raise DataError(
            f"{problem} Shuffle the options in the file. Or name their columns as `choices`, set `lettered`, "
            "and put {options} in the prompt."
        )
    for example in examples:
        if any(map(_NAMES_OPTIONS.search, example.options)):
            raise DataError(
                f"{problem} They cannot be shuffled, since an option on {table.unit} {example.row} names "
                "others by letter or place. Shuffle them in the file, or `exclude` such rows."
            )
    return True


def shuffled(example: Example, place: int | None = None) -> Example:
    """In an order that follows from its content. `place` is where the right option must go."""
    assert example.gold is not None
    order = sorted(range(len(example.options)), key=lambda old: rank(f"option {old}", example.content))
    if place is not None:
        order.remove(example.gold)
        order.insert(place % len(example.options), example.gold)
    return lettered(example, tuple(example.options[old] for old in order), order.index(example.gold))


def shuffled_shots(shots: Sequence[Example]) -> list[Example]:
    """Examples that all show one letter would teach it, so they take the places in turn, in a drawn order."""
    places = sorted(range(len(shots)), key=lambda number: rank("place", shots[number].content))
    return list(map(shuffled, shots, places))
