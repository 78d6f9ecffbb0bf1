"""The part of a plan that is the user's own: code, and the files that it reads."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from limen.errors import ConfigError
from limen.plugins import target_digest, target_files
from limen.storage import digest, file_digest
from limen.study.config.schema import Study
from limen.study.design.materials import Materials
from limen.study.record.publishing import public_name
from limen.study.record.types import Lock, Plan, Settings


def code_digests(variants: dict[str, Settings], folder: Path, lock: Lock | None) -> dict[str, str]:
    digests = {}
    for spec in _own_targets(variants):
        target = spec["_target_"]
        locked = lock["plan"]["code"].get(target) if lock else None
        # The first release counted hidden files too, such as a notebook's checkpoints.
        if locked and target_digest(spec, folder, hidden=True) in (locked, None):
            digests[target] = locked
        else:
            digests[target] = target_digest(spec, folder) or "(not read)"
    return digests


def files_read(plan: Plan, folder: Path) -> set[str]:
    """So far in this process. Loading a study imports its code and tries its metrics."""
    return {name for spec in _own_targets(plan["variants"]) for name in target_files(spec, folder)}


def files_to_freeze(plan: Plan, materials: Materials) -> set[str]:
    folder = materials.sweep.folder
    for family in materials.families:
        item = next((each for each in family.items if each.cluster not in materials.reserved), None)
        if family.grade and not family.grading and item:
            # It is called only to see what it opens, and no model wrote this answer.
            with suppress(Exception):
                family.grade(next(iter(item.answers), "answer"), item)
    declared = {name for study in materials.sweep.variants.values() for name in study.frozen_files}
    if missing := sorted(name for name in declared if not (folder / name).exists()):
        raise ConfigError(f"frozen_files names {missing[0]!r}, which is not in {folder}. Correct the path.")
    return declared | files_read(plan, folder)


def with_files(plan: Plan, names: Iterable[str], folder: Path) -> Plan:
    digests = {name: _contents(folder / name) for name in sorted(names)}
    return {**plan, "files": digests} if digests else plan


def unfrozen_files(lock: Lock, variants: Iterable[Study], folder: Path) -> list[str]:
    frozen = lock["plan"].get("files", {})
    settings = [study.model_dump(by_alias=True, mode="json") for study in variants]
    read = {name for spec in _own_targets(settings) for name in target_files(spec, folder)}
    declared = (name for each in settings for name in each["frozen_files"])
    covered = [*frozen, *(name for name in (*read, *declared) if public_name(name, frozen) in frozen)]
    return sorted(name for name in read if not any(Path(name).is_relative_to(each) for each in covered))


def _contents(path: Path) -> str:
    if path.is_file():
        return file_digest(path)
    if not path.is_dir():
        return "(missing)"
    shown = (each for each in path.iterdir() if not each.name.startswith((".", "__pycache__")))
    return digest({each.name: _contents(each) for each in shown})


def _own_targets(value: Any) -> Iterator[dict[str, Any]]:
    """Every `_target_` but scikit-learn's, whose version is on record instead."""
    if isinstance(value, dict):
        if not value.get("_target_", "sklearn.").startswith("sklearn."):
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _own_targets(item)
