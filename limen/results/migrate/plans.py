"""Locks of earlier releases. An upgrade voids none of them, and their digests must hold.

So a lock is never converted. Today's plan is restated in the lock's terms, and a run says what it does
otherwise than the release that registered it.

Lock format 1 froze no data files of custom code. Formats 1 and 2 read every code page as cp1252, turned some
arguments into text, and named folds after clusters. A plan with no `outcome_rules` is from before responses
that give no answer were left out.

Formats 1 and 2 can also hold absolute paths, which still match. Their preregistration pages have no digest,
and are not checked. Format 1 recorded no prior exposure, so earlier runs are dated against `registered_at`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import yaml

from limen.errors import ModelError
from limen.records import Family, ModelIdentity
from limen.results.types import ROLES, Deviation, EarlierOpening, Lock, Settings

_RETIRED = {
    "features": ("probe", "probe_depth", "identity_levels"),
    "evaluation": ("misfit_check",),
    "analysis": ("probe",),
    "options": ("misfit_check", "learner_check", "max_levels"),
}
_OLD_DEFAULT_QUESTION = "Do trajectory metrics add held-out value over probability baselines?"
_OLD_TOKEN_LIMIT = 16  # what no max_new_tokens meant under the first outcome rules
_MISREAD_KEYS = ("where", "exclude", "label_values")  # a function's arguments were taken for these filters


def default_roles_of(lock: Lock, variant: str, hypothesis: str) -> Sequence[str]:
    """The roles whose list said `default`. Format 1 does not tell, so any may have."""
    return lock["default_roles"][variant][hypothesis] if "default_roles" in lock else ROLES


def exposure_at_registration(lock: Lock) -> tuple[list[EarlierOpening], int]:
    """Earlier openings, and the number of explored clusters. Format 1 recorded neither."""
    return lock.get("earlier_looks", []), lock.get("explored_clusters", 0)


def requires_frozen_files(lock: Lock) -> bool:
    """Whether custom code may read only the files that it froze. Older locks were accepted without."""
    return lock["format_version"] >= 3


def has_sealed_page(lock: Lock) -> bool:
    """Whether its preregistration page ends in a digest of the page."""
    return lock["format_version"] >= 3


def unsealed(page: str) -> str:
    """A preregistration page as it was written before pages had digests."""
    return page.rpartition("\n<!--")[0]


def predates_corrections(lock: Lock) -> bool:
    """If so, it froze each family's `uncorrected` items, and the split that follows from them."""
    return any("outcome_rules" not in variant for variant in lock["plan"]["variants"].values())


def default_question(lock: Lock, variant: str, today: str) -> str:
    """The question of a study that states none."""
    locked = lock["plan"]["variants"].get(variant, {}).get("question")
    return _OLD_DEFAULT_QUESTION if locked == _OLD_DEFAULT_QUESTION else today


def code_digest_as_locked(locked: str | None, digest_of: Callable[..., str | None]) -> str | None:
    """Format 1 counted hidden source files too, such as a notebook's checkpoints."""
    return locked if locked and digest_of(hidden=True) == locked else digest_of(hidden=False)


def identity_as_locked(
    identity: ModelIdentity, locked: Mapping[str, Any], resolve: Callable[..., ModelIdentity]
) -> ModelIdentity:
    """Format 1 counted a model folder's stray files too. `resolve` raises unless a revision fits it."""
    for key in ("revision", "tokenizer_revision"):
        current, known = getattr(identity, key), sorted({model[key] for model in locked.values()})
        for revision in known if current.startswith("sha256:") and current not in known else ():
            with suppress(ModelError):
                identity = replace(identity, **{key: getattr(resolve(**{key: revision}), key)})
    return identity


def without_retired(saved: Mapping[str, Any], section: str) -> dict[str, Any]:
    """Without the settings that only earlier versions of the method had."""
    return {key: value for key, value in saved.items() if key not in _RETIRED[section]}


def restate(variants: dict[str, Settings], lock: Lock) -> None:
    """Change today's variants in place, to say the same as the lock's release would have said it."""
    for label, variant in variants.items():
        if predates_corrections(lock):
            del variant["outcome_rules"]
        if not (locked := lock["plan"]["variants"].get(label)):
            continue
        for name in ("features", "evaluation"):  # retired settings decide no result any more
            variant[name] |= {key: value for key, value in locked[name].items() if key in _RETIRED[name]}
        if predates_corrections(lock):
            _restate_token_limits(variant, locked)
        if lock["format_version"] < 3:
            for section, key, stated in list(_misread_arguments(variant, locked)):
                section[key] = stated


def _restate_token_limits(variant: Settings, locked: Settings) -> None:
    for name, family in variant["families"].items():
        if variant["data"][name] == locked["data"].get(name):
            limit = locked["families"][name]["max_new_tokens"]
            if {limit, family["max_new_tokens"]} <= {None, _OLD_TOKEN_LIMIT}:
                family["max_new_tokens"] = limit


def _misread_arguments(now: Any, then: Any, is_call: bool = False) -> Iterator[tuple[Settings, str, Any]]:
    """Each as its section and key today, and its value in the lock."""
    if isinstance(now, list) and isinstance(then, list):
        for pair in zip(now, then, strict=False):
            yield from _misread_arguments(*pair, is_call)
    elif isinstance(now, dict) and isinstance(then, dict):
        is_call = is_call or "_target_" in now
        for key in now.keys() & then.keys():
            if not (is_call and key in _MISREAD_KEYS):
                yield from _misread_arguments(now[key], then[key], is_call)
            elif now[key] != then[key] and _is_misreading(now[key], then[key]):
                yield now, key, then[key]


def _is_misreading(now: Any, then: Any) -> bool:
    if isinstance(now, dict) and isinstance(then, dict):
        return now.keys() == then.keys() and all(_is_misreading(now[key], then[key]) for key in now)
    if isinstance(now, list) and isinstance(then, list):
        return len(now) == len(then) and all(map(_is_misreading, now, then))
    is_spelt = (
        isinstance(now, int | float) and isinstance(then, str) and re.fullmatch(r"[-+.]?\w[\w.:+-]*", then)
    )
    return bool(now == (yaml.safe_load(then) if is_spelt else then))


def advice_on_deviations(lock: Lock, deviations: Iterable[Deviation]) -> list[str]:
    """Where the upgrade itself may be their cause."""
    if lock["format_version"] >= 3 or not any(each["field"].endswith("_digest") for each in deviations):
        return []
    return [
        "This lock is from when every file that was not Unicode was read as cp1252. If yours is unchanged, "
        "`encoding: cp1252` reads it as it was registered."
    ]


def notes_on_folds(lock: Lock) -> list[str]:
    note = "Folds and draws now follow the hashes of clusters, not their names, as if by a new seed."
    return [note] if lock["format_version"] < 3 else []


def notes_on_arguments(lock: Lock, todays_variants: Callable[[], dict[str, Settings]]) -> list[str]:
    if lock["format_version"] >= 3:
        return []
    misread = _misread_arguments(todays_variants(), lock["plan"]["variants"])
    return [
        f"The argument {key!r} now reaches your function as the study has it. When the study was "
        "registered, LIMEN turned its numbers and booleans into text, so earlier results may differ."
        for key in sorted({key for _, key, _ in misread})
    ]


def notes_on_outcomes(lock: Lock, families: Iterable[tuple[Family, int | None]]) -> list[str]:
    """`families` are those in use, each with its study's max_new_tokens."""
    if not predates_corrections(lock):
        return []
    names: dict[str, dict[str, None]] = defaultdict(dict)  # by change, in order
    for family, max_new_tokens in families:
        for change in _changes(family, max_new_tokens):
            names[change][repr(family.name)] = None
    changes = [f"in {', '.join(each)}, {change}" for change, each in names.items()]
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
        is_logged = family.kind in ("logged", "logged_choice")
        yield f"{mended:,} items are {'replayed as the log shows that they ran' if is_logged else 'shuffled'}"
    if family.kind == "generate":
        if not (max_new_tokens or family.max_new_tokens):
            yield f"responses run until they end, not for {_OLD_TOKEN_LIMIT} tokens"
        if family.stop and family.stop_after_text:
            yield "the default stop waits for some text"
        yield (
            "responses end with the template's turn, those that are empty or cut off are left out and not "
            "graded wrong, and answers are told apart as the grader tells them"
        )
