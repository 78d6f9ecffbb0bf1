"""A study's models, pinned to exact revisions without loading weights."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from limen.errors import ModelError
from limen.extraction import Meanings, resolve_model
from limen.features.settings import EntailmentSpec
from limen.records import BASE_REVISION, ModelIdentity
from limen.study.config.files import group_options
from limen.study.config.schema import ModelSpec
from limen.study.design.saved import SavedStates
from limen.study.record.publishing import public_name

FOLDER_KEY = "folder "  # how a lock's name for an unnamed folder begins


@dataclass(frozen=True)
class Model:
    name: str
    key: str  # its name in a lock, which a moved or renamed folder does not change
    identity: ModelIdentity
    source: str
    options: Mapping[str, Any]  # how to load exactly this revision
    saved: SavedStates | None = None  # in place of anything to load

    @classmethod
    def of_states(cls, saved: SavedStates) -> Self:
        name = saved.identity.name
        return cls(name, name, saved.identity, name, {"trust_remote_code": False}, saved)


def is_commit(revision: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}", revision.partition(BASE_REVISION)[0]) is not None


def resolve_models(specs: Sequence[ModelSpec], folder: Path, locked: Mapping[str, Any]) -> tuple[Model, ...]:
    """A model with no revision of its own takes the lock's, so a hub update cannot break a registration."""
    sources = [_locate(spec.id, folder) for spec in specs]
    short = [Path(source).name if Path(source).is_absolute() else source for source in sources]
    models: list[Model] = []
    for spec, source, name in zip(specs, sources, short, strict=True):
        if short.count(name) > 1:
            name = spec.id if spec.revision is None else f"{spec.id}@{spec.revision}"
        name = spec.name or name
        is_local = Path(source).is_absolute()
        pins = {} if is_local else locked.get(name, {})
        options: dict[str, Any] = {
            "revision": spec.revision or _commit_or_none(pins.get("revision")),
            "tokenizer": spec.tokenizer and _locate(spec.tokenizer, folder),
            "tokenizer_revision": spec.tokenizer_revision or _commit_or_none(pins.get("tokenizer_revision")),
            "trust_remote_code": spec.trust_remote_code,
        }
        identity = _as_locked(_identify(source, options), source, options, locked)
        options["revision"] = _commit_or_none(identity.revision)
        options["tokenizer_revision"] = _commit_or_none(identity.tokenizer_revision)
        own_revision = identity.revision.partition(BASE_REVISION)[0]
        key = f"{FOLDER_KEY}{own_revision[-12:]}" if is_local and not spec.name else name
        models.append(Model(public_name(name), key, identity, source, options))
    return tuple(models)


def resolve_entailment(spec: EntailmentSpec, folder: Path) -> dict[str, str]:
    source = _locate(spec.id, folder)
    return {"id": source, "revision": Meanings(source, spec.revision).identity.revision}


def _locate(name: str, folder: Path) -> str:
    path = folder / Path(name).expanduser()
    return str(path.resolve()) if path.is_dir() else name


def _commit_or_none(revision: str | None) -> str | None:
    return revision if revision and is_commit(revision) else None


def _as_locked(
    identity: ModelIdentity, source: str, options: dict[str, Any], locked: Mapping[str, Any]
) -> ModelIdentity:
    """The first release's revision of a folder counted stray files too. Such a lock still fits it."""
    for key in ("revision", "tokenizer_revision"):
        current, known = getattr(identity, key), sorted({model[key] for model in locked.values()})
        for revision in known if current.startswith("sha256:") and current not in known else ():
            with suppress(ModelError):
                identity = replace(
                    identity, **{key: getattr(resolve_model(source, **options | {key: revision}), key)}
                )
    return identity


def _identify(source: str, options: dict[str, Any]) -> ModelIdentity:
    try:
        return resolve_model(source, **options)
    except ModelError as error:
        if "/" in source:
            raise
        raise ModelError(f"{error} Built-in model names: {', '.join(group_options('model'))}.") from error
