"""Locks from before the corrections to what counts as an outcome. They hold, and runs say what changed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from limen.prompts.kinds import KINDS
from limen.records import TOKEN_LIMITS, Family
from limen.study.design.materials import Materials

OUTCOME_RULES = 2  # a plan states this for each variant; one that does not had the first


def predates_corrections(plan: Mapping[str, Any]) -> bool:
    return any("outcome_rules" not in variant for variant in plan["variants"].values())


def correction_notes(materials: Materials) -> list[str]:
    """What a run does otherwise than the release that registered it. The counts are in the cells' notes."""
    families: dict[str, dict[str, None]] = defaultdict(dict)  # by change, in order
    for variant in materials.variants:
        for family in variant.used_families:
            for change in _changes(family, variant.study.decoding.max_new_tokens):
                families[change][repr(family.name)] = None
    changes = [f"in {', '.join(names)}, {change}" for change, names in families.items()]
    changes.append("huge states stay out of means")
    return [
        "This study was registered before LIMEN corrected what counts as an outcome. It keeps its lock, "
        "and its results may differ from those of that release. "
        f"What changed: {'; '.join(changes)}."
    ]


def _changes(family: Family, max_new_tokens: int | None) -> Iterator[str]:
    stated = {item.id: item for item in family.uncorrected}
    if lost := len(stated) - len(family.items):
        yield f"{lost:,} of the {len(stated):,} registered items are left out"
    if mended := sum(
        replace(item, cluster="", cut_at=None) != replace(stated[item.id], cluster="")
        for item in family.items
    ):
        how = (
            "are replayed as the log shows that they ran" if KINDS[family.kind].is_logged else "are shuffled"
        )
        yield f"{mended:,} items {how}"
    if KINDS[family.kind].generates:
        if not (max_new_tokens or family.max_new_tokens):
            yield f"responses run until they end, not for {TOKEN_LIMITS[0]} tokens"
        if family.stop and family.stop_after_text:
            yield "the default stop waits for some text"
        yield (
            "responses end with the template's turn, those that are empty or cut off are left out and not "
            "graded wrong, and answers are told apart as the grader tells them"
        )
