"""How two frozen plans differ."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from limen.study.record.types import Deviation, Plan

_ABSENT = "(not set)"


def deviations(registered: Plan, current: Plan) -> list[Deviation]:
    """Field by field, how two frozen plans differ."""
    return list(_differences(_readable(registered), _readable(current), ()))


def _readable(plan: Plan) -> dict[str, Any]:
    """An unswept study's fields go by the names that they have in its file."""
    rest = {key: value for key, value in plan.items() if key != "variants"}
    variants = plan["variants"]
    return rest | (variants[""] if list(variants) == [""] else {"sweep": variants})


def _differences(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[Deviation]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted({*old, *new}):
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key))
    elif old != new:
        yield {"field": ".".join(path), "registered": old, "now": new}


def brief(value: Any) -> str:
    """One side of a deviation, short enough to read. results.json has it whole."""
    if isinstance(value, dict):
        return "(present)"
    text = value if isinstance(value, str) and value.isprintable() else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}…"


def describe_deviations(deviations: Sequence[Deviation]) -> str:
    return "\n".join(
        f"  {each['field']}: registered {brief(each['registered'])}, now {brief(each['now'])}"
        for each in deviations
    )
