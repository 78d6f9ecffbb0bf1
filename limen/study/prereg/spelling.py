"""Keys of a family that can be written another way without changing any result."""

from typing import Any

from limen.prompts.sections import GraderSpec
from limen.study.record.types import Settings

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
