"""What a study can state in other words than its lock, and still match it."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from limen.prompts.spec import GraderSpec
from limen.results.types import Settings
from limen.study.config.files import COMPARED_WITH_CELLS

# These only say where items come from and how they are read. The items' digests decide.
_READING_KEYS = (
    *("url", "sha256", "dataset", "format", "encoding", "delimiter", "header", "sheet", "records", "decimal"),
    *("answer_format", "list_separator", "label_values"),
)
_IMPLIED = {"grader": GraderSpec().model_dump(mode="json")}
_EARLIER_LIMITS = {None, 16}  # of max_new_tokens, which were one limit under the first outcome rules


def spell_as_locked(variant: Settings, locked: Settings) -> None:
    """Where a family gives the same items as in the lock, take over the lock's words for it."""
    for name, family in variant["families"].items():
        if variant["data"][name] == locked["data"].get(name):
            _take_over(family, locked["families"][name])
            limit = locked["families"][name]["max_new_tokens"]
            if "outcome_rules" not in locked and {limit, family["max_new_tokens"]} <= _EARLIER_LIMITS:
                family["max_new_tokens"] = limit


def _take_over(section: dict[str, Any], locked: dict[str, Any]) -> None:
    for key in section.keys() & locked.keys():
        is_implied = key in _IMPLIED and all(each[key] in (None, _IMPLIED[key]) for each in (section, locked))
        if key in _READING_KEYS or is_implied:
            section[key] = locked[key]
        elif key == "templates" and section[key] and locked[key]:
            _take_over(section[key], locked[key])


def arguments_as_locked(variant: Settings, locked: Settings) -> None:
    """Before lock format 3, numbers became text under an argument that had the name of a family's filter."""
    for section, key, stated in list(misread_arguments(variant, locked)):
        section[key] = stated


def misread_arguments(now: Any, then: Any, is_call: bool = False) -> Iterator[tuple[Settings, str, Any]]:
    """Each as its section and key today, and its value in the lock."""
    if isinstance(now, list) and isinstance(then, list):
        for pair in zip(now, then, strict=False):
            yield from misread_arguments(*pair, is_call)
    elif isinstance(now, dict) and isinstance(then, dict):
        is_call = is_call or "_target_" in now
        for key in now.keys() & then.keys():
            if not (is_call and key in COMPARED_WITH_CELLS):
                yield from misread_arguments(now[key], then[key], is_call)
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
