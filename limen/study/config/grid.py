"""A study's lists of models, families and seeds, with names expanded into config-group entries."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from limen.errors import ConfigError, suggest
from limen.prompts.spec import default_name
from limen.study.config.files import group_options, read_mapping
from limen.study.config.schema import GRID_KEYS


def select_entries(plural: str, value: Any, declared: list[Any], folder: Path) -> list[Any]:
    """A name on the command line means the study's own entry of that name, if it has one."""
    entries = value if isinstance(value, list) else [value]
    if plural == "seeds":
        return entries
    own = {_entry_name(entry): entry for entry in declared}
    chosen = [own.get(entry, entry) if isinstance(entry, str) else entry for entry in entries]
    if plural == "models":
        # A folder typed on the command line lies below the working folder, not the study's.
        chosen = [
            str(Path(each).absolute()) if isinstance(each, str) and Path(each).is_dir() else each
            for each in chosen
        ]
    return [_expand(plural, entry, folder, list(own)) for entry in chosen]


def _entry_name(entry: dict[str, Any]) -> str:
    source = entry.get("path") or entry.get("url") or entry.get("log") or entry.get("dataset") or ""
    return str(entry.get("name") or entry.get("builtin") or entry.get("id") or default_name(source))


def expand_grid(content: dict[str, Any], folder: Path) -> None:
    for plural in GRID_KEYS.values():
        if plural in content:
            entries = content[plural] if isinstance(content[plural], list) else [content[plural]]
            content[plural] = entries if plural == "seeds" else [_expand(plural, e, folder) for e in entries]


def _expand(plural: str, entry: Any, folder: Path, also_known: Sequence[str] = ()) -> dict[str, Any]:
    """A mapping stands as it is; a name is an option of the config group, or else a model's id."""
    if isinstance(entry, dict):
        return entry
    if not isinstance(entry, str):
        raise ConfigError(f"{plural} holds {entry!r:.80}. Each entry is a name or a mapping.")
    options = group_options("model" if plural == "models" else "family", folder)
    if plural == "models":
        is_option = entry in options and not (folder / entry).is_dir()
        return read_mapping(options[entry]) if is_option else {"id": entry}
    if entry not in options and Path(entry).suffix:
        raise ConfigError(f"To read {entry!r}, map its columns: {{path: {entry}, prompt: …, answer: …}}.")
    if entry not in options:
        raise ConfigError(f"There is no family {entry!r}. {suggest(entry, [*also_known, *options])}")
    return {"name": entry} | read_mapping(options[entry])
