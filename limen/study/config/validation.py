"""Schema errors as messages that name the key and the fix."""

from collections.abc import Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from limen.errors import ConfigError, suggest
from limen.study.config.schema import Study


def validate_study(config: dict[str, Any], source: str) -> Study:
    try:
        return Study.model_validate(config)
    except ValidationError as error:
        found = error.errors()
        # A list whose only entry is faulty is also reported as too short, which misleads.
        causes = [
            each
            for each in found
            if not any(
                other is not each and other["loc"][:-1][: len(each["loc"])] == each["loc"] for other in found
            )
        ]
        lines = [_describe(each) for each in causes or found]
        raise ConfigError(f"{source}: " + "\n  ".join(lines)) from None


def _describe(error: Any) -> str:
    location = error["loc"]
    key = ".".join(map(str, location))
    if error["type"] == "extra_forbidden":
        return f"unknown key {key!r}. {suggest(location[-1], _keys_at(location[:-1]))}"
    if error["type"] == "missing":
        return f"{key!r} is missing. Add it."
    prefix = f"{key}: " if key else ""
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
        return prefix + (message if message.endswith((".", "?")) else f"{message}.")
    if error["type"] == "tuple_type":
        return f"{prefix}needs a list, not {error['input']!r:.80}. Put it in square brackets."
    return f"{prefix}{error['msg']}, not {error['input']!r:.80}."


def _keys_at(location: Sequence[str | int]) -> list[str]:
    section: type[BaseModel] = Study
    for part in location:
        if isinstance(part, str) and part in section.model_fields:
            section = _section_in(section.model_fields[part].annotation) or section
    return [field.alias or name for name, field in section.model_fields.items()]


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(_section_in, inner)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
