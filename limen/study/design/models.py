"""A study's models, pinned to exact revisions without loading weights. Saved states count as a model."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Self

from limen._util.storage import digest
from limen.errors import ConfigError, DataError, ModelError
from limen.extraction.entailment import Meanings
from limen.extraction.models.identity import resolve_model
from limen.io.states.trajectories import SavedFile, SavedItem, Survey, survey
from limen.prompts.kinds import KINDS
from limen.prompts.writing.templates import Template
from limen.records import BASE_REVISION, UNSTATED, Axis, Family, Item, ModelIdentity
from limen.results.migrate.plans import identity_as_locked
from limen.results.publishing import public_name
from limen.results.types import SavedRecord
from limen.signals.confidence import BASELINE_NAMES
from limen.study.config.files import group_options
from limen.study.config.schema import EntailmentSpec, ModelSpec, Study

_FAMILY_FIELD = "family"
FOLDER_KEY = "folder "  # how a lock's name for an unnamed folder begins


@dataclass(frozen=True, eq=False)
class SavedStates:
    """The files that stand in for a model, one for each response."""

    identity: ModelIdentity
    axes: tuple[Axis, ...]
    arrays: frozenset[str]
    files: Mapping[str, Mapping[str, SavedFile]]  # by family and item
    notes: tuple[str, ...]

    @property
    def digest(self) -> str:
        """Of every file's content and of the item that it belongs to, wherever the files lie."""
        return digest(
            {name: {id: file.digest for id, file in own.items()} for name, own in self.files.items()}
        )

    @property
    def lacking_baselines(self) -> list[str]:
        return [] if "logits" in self.arrays else [name for name in BASELINE_NAMES if name not in self.arrays]

    def items(self, family: Family) -> tuple[SavedItem, ...]:
        files = self.files[family.name]
        return tuple(
            SavedItem(
                files[item.id], item.prompt, item.response or "", None if item.spans is None else item.gap
            )
            for item in family.items
        )

    def record(self, family: Family) -> SavedRecord:
        has_prompts = any(item.prompt for item in family.items)
        of_prompt = [] if "prompt_ids" in self.arrays else ["prompt_length", "input_token"]
        lacking = self.lacking_baselines + ([] if has_prompts else of_prompt)
        if "token_ids" not in self.arrays:
            lacking += ["log_probability"] if "logits" in self.arrays else []
            lacking += [] if any(item.response for item in family.items) else ["emitted_answer"]
        return {
            "digest": self.digest,
            "has_logits": "logits" in self.arrays,
            "from_text": of_prompt if has_prompts else [],
            "lacking": lacking,
        }


@dataclass(frozen=True)
class Model:
    """One of a study's models."""

    name: str
    key: str  # its name in a lock, which a moved or renamed folder does not change
    identity: ModelIdentity
    source: str
    options: Mapping[str, Any]  # how to load exactly this revision
    saved: SavedStates | None = None  # in place of anything to load
    server: str | None = None  # the address of what writes its responses

    @classmethod
    def of_states(cls, saved: SavedStates) -> Self:
        name = saved.identity.name
        return cls(name, name, saved.identity, name, {"trust_remote_code": False}, saved)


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
        resolve = partial(resolve_model, source, **options)
        identity = identity_as_locked(_identify(source, options), locked, resolve)
        options["revision"] = _commit_or_none(identity.revision)
        options["tokenizer_revision"] = _commit_or_none(identity.tokenizer_revision)
        own_revision = identity.revision.partition(BASE_REVISION)[0]
        key = f"{FOLDER_KEY}{own_revision[-12:]}" if is_local and not spec.name else name
        models.append(Model(public_name(name), key, identity, source, options, server=spec.server))
    return tuple(models)


def resolve_entailment(spec: EntailmentSpec, folder: Path) -> dict[str, str]:
    source = _locate(spec.id, folder)
    return {"id": source, "revision": Meanings(source, spec.revision).identity.revision}


def _locate(name: str, folder: Path) -> str:
    path = folder / Path(name).expanduser()
    return str(path.resolve()) if path.is_dir() else name


def _identify(source: str, options: dict[str, Any]) -> ModelIdentity:
    try:
        return resolve_model(source, **options)
    except ModelError as error:
        if "/" in source:
            raise
        raise ModelError(f"{error} Built-in model names: {', '.join(group_options('model'))}.") from error


def _commit_or_none(revision: str | None) -> str | None:
    is_commit = revision and re.fullmatch(r"[0-9a-f]{40}", revision.partition(BASE_REVISION)[0])
    return revision if is_commit else None


def file_columns(studies: Iterable[Study]) -> list[str]:
    """The columns of a family that name its files."""
    patterns = (model.states for study in studies for model in study.models if model.states)
    return sorted(
        {field for pattern in patterns for field in Template.parse(pattern).fields} - {_FAMILY_FIELD}
    )


def require_supported(spec: ModelSpec, families: Sequence[Family], study: Study) -> None:
    """Refuse what saved states cannot give."""
    name = spec.name or spec.id
    for family in families:
        if not KINDS[family.kind].takes_saved_states:
            raise ConfigError(
                f"{name} is saved states, and the family {family.name!r}, of kind {family.kind}, needs a "
                "model that runs. Give a family with a row and a `label` for each saved response, or a `log`."
            )
        if spec.layout == "vllm" and not all(item.logged_tokens for item in family.items):
            raise ConfigError(
                f"vLLM's files do not say where a response begins, nor how likely it was. Give the family "
                f"{family.name!r} the output of the job that wrote those of {name}, as its `log`."
            )
    if study.features.state == "after":
        raise ConfigError(
            f"{name} is saved states, whose rows hold what predicts each token. Leave features.state out."
        )
    if study.features.span != "response":
        raise ConfigError(
            f"{name} is saved states, which do not say where reasoning ends. Leave features.span out, and "
            f"save only the rows of the {study.features.span}."
        )


def find_states(spec: ModelSpec, families: Sequence[Family], study: Study, folder: Path) -> SavedStates:
    """Find and check each response's file."""
    name = spec.name or spec.id
    pattern = Template.parse(str(spec.states))
    owners: dict[Path, tuple[Family, Item]] = {}
    for family in families:
        for item in family.uncorrected:
            path = _file_of(pattern, family, item)
            if (first := owners.setdefault(path, (family, item)))[1] is not item:
                raise ConfigError(
                    f"{path} would hold the states of both {_place(*first)} and {_place(family, item)}. Each "
                    "response needs a file of its own: put in `states` a column that tells them apart, such "
                    "as {repeat}, or {family}."
                )
    bases = [base for base in (folder, study.data_dir) if base is not None]
    base = next((base for base in bases if any((base / path).is_file() for path in owners)), folder)
    owners = {base / path: owner for path, owner in sorted(owners.items())}
    # A response that was left out needs no file. If it has one, that is frozen too.
    used = {(family.name, item.id) for family in families for item in family.items}
    owners = {path: own for path, own in owners.items() if (own[0].name, own[1].id) in used or path.is_file()}
    if missing := [path for path in owners if not path.is_file()]:
        raise DataError(
            f"{name} lacks the files of {len(missing):,} of {len(owners):,} responses, such as {missing[0]} "
            f"for {_place(*owners[missing[0]])}. Save them, correct `states`, or leave those rows out with "
            "`exclude`."
        )
    logged = {path: item.logged_tokens for path, (_, item) in owners.items() if item.logged_tokens}
    found = survey(list(owners), spec.axes, name, logged if spec.layout == "vllm" else None)
    has_spans = any(family.items[0].spans is not None for family in families)
    if has_spans and not found.arrays >= {"token_ids", "char_offsets"}:
        raise DataError(
            f"To label tokens by `spans`, the files of {name} need `token_ids`, and `char_offsets` with each "
            "token's start and end in its response. Save both."
        )
    files: dict[str, dict[str, SavedFile]] = defaultdict(dict)
    for path, (family, item) in owners.items():
        files[family.name][item.id] = found.files[path]
    revision = spec.revision or UNSTATED
    identity = ModelIdentity(
        name=name,
        revision=revision,
        tokenizer_revision=spec.tokenizer_revision or revision,
        model_type=spec.architecture or UNSTATED,
        layers=found.points - 1,
        width=found.width,
    )
    _require_no_copies(found, owners, name)
    is_coarse = set(found.precisions) - {"float32", "float64"}
    note = f"{name}: the states were saved in low precision. If the logits were too, that flatters geometry."
    saved = SavedStates(identity, spec.axes, found.arrays, dict(files), (note,) if is_coarse else ())
    if lacking := ", ".join(saved.lacking_baselines):
        note = f"{name}: the baselines lack {lacking}, so a gain may be confidence that they missed."
        return replace(saved, notes=(*saved.notes, note))
    return saved


def _file_of(pattern: Template, family: Family, item: Item) -> Path:
    values = {**item.file_keys, _FAMILY_FIELD: family.name}
    for field in pattern.fields:
        if (part := PurePath(values[field])).is_absolute() or ".." in part.parts or "\0" in values[field]:
            raise DataError(
                f"{_place(family, item)}: {values[field]!r:.60} in column {field!r} names no file within the "
                "folder of `states`. Put the folder in `states`, and only a name in the column."
            )
    return Path(pattern.render(values)).expanduser()


def _place(family: Family, item: Item) -> str:
    return f"{item.origin.place if item.origin else item.id} of {family.name!r}"


def _require_no_copies(found: Survey, owners: Mapping[Path, tuple[Family, Item]], name: str) -> None:
    clusters = defaultdict(set)
    for path, (_, item) in owners.items():
        clusters[found.files[path].states_digest].add(item.cluster)
    if copies := [file for file in found.files.values() if len(clusters[file.states_digest]) > 1]:
        raise DataError(
            f"Of {name}, {len(copies):,} files, such as {copies[0].path.name}, hold the very states of a "
            "file in another cluster. Copies across a split give false gains: save them again, or set "
            "`cluster`."
        )
