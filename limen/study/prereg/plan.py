"""A study's plan: the settings, data and code that decide its results, and nothing else.

A plan spells out the keys in `_ALWAYS_STATED`. Any other key appears only when it is not at its default, so
that a new key voids no lock. That default must do what LIMEN did before the key existed, and never change.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel

from limen._util.plugins import target_digest, target_files
from limen._util.storage import digest, file_digest, jsonable
from limen.errors import ConfigError
from limen.prompts.spec import GraderSpec
from limen.records import Family
from limen.results.migrate import plans as migrate
from limen.results.publishing import map_texts, names_in, public_name
from limen.results.types import ROLES, Lock, Plan, Settings
from limen.study.config.schema import RUNTIME_KEYS, Study
from limen.study.design.materials import SKIPPED, Materials, Variant, cluster_hash, unknown_names

_OUTCOME_RULES = 2  # the version of the rules for what counts as an outcome
_FILE_KEYS = "path url sha256 format encoding delimiter header sheet records decimal"
# By section. Never add to this: it would change the digest of every plan.
_ALWAYS_STATED = {
    "": "question models families seeds hypotheses confirmation decoding features evaluation dtype truncate",
    "models": "id name revision tokenizer tokenizer_revision trust_remote_code",
    "families": f"{_FILE_KEYS} name kind builtin dataset prompt templates paraphrases instruction shots "
    "shot_separator chat replace normalise_text answer answer_pattern list_separator grader stop "
    "max_new_tokens closed choices answer_format lettered length_normalised response label label_values "
    "good bad text passages where exclude cluster cluster_pattern columns per_cluster limit",
    "families.templates": f"{_FILE_KEYS} column slots",
    "families.dataset": "id config split revision",
    "families.grader": "method pattern tolerance number",
    "families.passages": "max_characters min_characters split title_pattern skip_pattern",
    "hypotheses": "name statement role families outcome transform candidates baselines controls split "
    "alpha min_gain",
    "confirmation": "fraction",
    "decoding": "temperature top_k top_p max_new_tokens",
    "features": "sets windows custom summaries endpoint_norms keep_states location "
    "include_first_token layer_shuffles token_row_shuffles token_input_shuffles",
    "features.custom": "name path",
    "evaluation": "alpha min_gain permutations folds repeats seed correction learner",
}
# These only say where items come from and how they are read. The items' digests decide.
_READING_KEYS = (*_FILE_KEYS.split(), "dataset", "answer_format", "list_separator", "label_values", "join_on")
_DEFAULT_GRADER = GraderSpec().model_dump(mode="json")


def freeze(materials: Materials, lock: Lock | None = None, *, registering: bool = False) -> Plan:
    """With a lock, what decides no result is stated as it is there, so that both have one digest."""
    if lock and migrate.predates_corrections(lock):
        materials = materials.uncorrected()
    folder, variants = materials.sweep.folder, _freeze_variants(materials, lock)
    clusters = {item.cluster for family in materials.families for item in family.items}
    plan: Plan = {
        "variants": variants,
        "split": {
            "exploration_clusters": len(clusters - materials.reserved),
            "confirmation_clusters": len(materials.reserved),
            "digest": digest(sorted(map(cluster_hash, materials.reserved))),
        },
        "code": {spec["_target_"]: _code_digest(spec, folder, lock) for spec in _own_targets(variants)},
    }
    names = _files_to_freeze(variants, materials) if registering else _files_read(variants, folder)
    public = partial(public_name, locked=set(names_in(lock["plan"])) if lock else set())
    if lock:  # it has a file that was named by an absolute path under its public name alone
        declared = (name for each in materials.variants for name in each.study.frozen_files)
        places = {public(name): name for name in (*names, *declared)}
        names = {places.get(name, name) for name in lock["plan"].get("files", ())}
    if names:
        plan["files"] = {name: _contents(folder / name) for name in sorted(names)}
    return cast(Plan, map_texts(public, plan))


def locked_models(plan: Plan) -> dict[str, Any]:
    """The pinned revisions of all its models, by their keys."""
    return {key: model for variant in plan["variants"].values() for key, model in variant["models"].items()}


def reserved_fraction(plan: Plan) -> float:
    """The share of clusters that a plan reserves. All its variants have the same."""
    split = next(iter(plan["variants"].values()))["confirmation"]
    return split["fraction"] if split else 0.0


def unfrozen_files(lock: Lock, variants: Iterable[Study], folder: Path) -> list[str]:
    """Those that custom code has read so far, and that the lock has no digest of."""
    frozen = lock["plan"].get("files", {})
    settings = [study.model_dump(by_alias=True, mode="json") for study in variants]
    read = _files_read(settings, folder)
    declared = (name for each in settings for name in each["frozen_files"])
    covered = [*frozen, *(name for name in (*read, *declared) if public_name(name, frozen) in frozen)]
    return sorted(name for name in read if not any(Path(name).is_relative_to(each) for each in covered))


def _freeze_variants(materials: Materials, lock: Lock | None) -> dict[str, Settings]:
    variants = jsonable({variant.label: _freeze_variant(variant) for variant in materials.variants})
    if lock:
        migrate.restate(variants, lock)
        for variant in materials.variants:
            if locked := lock["plan"]["variants"].get(variant.label):
                _reading_as_locked(variants[variant.label], locked)
                if any(signal.name == SKIPPED for each in variant.signals.values() for signal in each):
                    _own_columns_as_locked(variant, variants[variant.label], locked)
    return variants


def _freeze_variant(variant: Variant) -> Settings:
    plan = _stated_settings(variant.study.model_copy(update={"hypotheses": variant.hypotheses}))
    # Only a custom metric is given the full states, so only then can keeping them change a result.
    plan["features"]["keep_states"] &= bool(plan["features"]["custom"])
    signals = [signal for each in variant.signals.values() for signal in each]
    if revised := {signal.name: signal.version for signal in signals if signal.version > 1}:
        plan["signal_versions"] = revised
    plan["features"].pop("entailment", None)  # as for the models, its contents count and not its place
    if variant.entailment:
        plan["entailment_revision"] = variant.entailment["revision"]
    plan["seeds"] = sorted(plan["seeds"])
    plan["models"] = {
        model.key: {
            "revision": model.identity.revision,
            "tokenizer_revision": model.identity.tokenizer_revision,
            "model_type": model.identity.model_type,
            "trust_remote_code": model.options["trust_remote_code"],
        }
        | ({"states": model.saved.digest, "axes": model.saved.axes} if model.saved else {})
        | ({"server": True} if model.server else {})  # its address decides no result
        for model in variant.models
    }
    plan["families"] = {
        spec["name"]: {**_without_paths(spec), **variant.families[spec["name"]].respelt}
        for spec in plan["families"]
    }
    plan["data"] = {name: _data(family) for name, family in variant.families.items()}
    plan["hypotheses"] = {hypothesis.pop("name"): hypothesis for hypothesis in plan["hypotheses"]}
    for title, hypothesis in plan["hypotheses"].items():
        designs = [design for key, design in variant.designs.items() if key[0] == title]
        hypothesis |= {
            "level": designs[0].level,
            "outcome": designs[0].outcome,
            "candidates": sorted({name for design in designs for name in design.metrics}),
            "baselines": sorted({name for design in designs for name in design.baselines}),
            "controls": sorted({name for design in designs for name in (*design.controls, *design.identity)}),
        }
    return plan | {"outcome_rules": _OUTCOME_RULES}


def _stated_settings(study: Study) -> dict[str, Any]:
    settings = study.model_dump(mode="json", by_alias=True, exclude=set(RUNTIME_KEYS))
    _drop_defaults(study, settings, ())
    return settings


def _drop_defaults(section: Any, dumped: Any, path: tuple[str, ...]) -> None:
    if isinstance(section, tuple):
        for entry, dumped_entry in zip(section, dumped, strict=True):
            _drop_defaults(entry, dumped_entry, path)
    elif isinstance(section, BaseModel):
        always_stated = _ALWAYS_STATED.get(".".join(path), "").split()
        for name, field in type(section).model_fields.items():
            key, value = field.alias or name, getattr(section, name)
            if key not in always_stated and value == field.get_default(call_default_factory=True):
                dumped.pop(key, None)
            elif key in dumped:
                _drop_defaults(value, dumped[key], (*path, key))


def _without_paths(family: dict[str, Any]) -> dict[str, Any]:
    """Where a file lies is no part of the plan; the digests of its items are."""
    kept = {key: value for key, value in family.items() if key not in ("path", "log", "requests", "join")}
    return kept | {"templates": _without_paths(kept["templates"])} if kept.get("templates") else kept


def _data(family: Family) -> dict[str, Any]:
    items = sorted(family.items, key=lambda item: item.id)
    return {
        "kind": family.kind,
        "items": len(items),
        "clusters": len({item.cluster for item in items}),
        "prompt_digest": digest(
            [(item.prompt, item.fixed_prefix, item.template, item.response, item.choices) for item in items]
        ),
        "data_digest": digest(
            [(item.cluster, item.answers, item.gold, item.label, item.columns) for item in items]
            + [asdict(item.logged) for item in items if item.logged]
            + [item.spans for item in items if item.spans is not None]
            + [(item.steps, item.first_error) for item in items if item.steps]
        ),
    }


def _reading_as_locked(variant: Settings, locked: Settings) -> None:
    """Where a family gives the same items as in the lock, take over the lock's words for reading it."""
    for name, family in variant["families"].items():
        if variant["data"][name] == locked["data"].get(name):
            _take_over(family, locked["families"][name])


def _take_over(section: dict[str, Any], locked: dict[str, Any]) -> None:
    for key in section.keys() & locked.keys():
        is_implied = key == "grader" and all(
            each[key] in (None, _DEFAULT_GRADER) for each in (section, locked)
        )
        if key in _READING_KEYS or is_implied:
            section[key] = locked[key]
        elif key == "templates" and section[key] and locked[key]:
            _take_over(section[key], locked[key])


def _own_columns_as_locked(variant: Variant, plan: Settings, locked: Settings) -> None:
    """What only the skipped code could tell is taken from the lock, wherever the rest agrees with it."""
    features = variant.study.features
    carried = {name for family in variant.families.values() for name in family.items[0].columns}

    def known(names: list[str]) -> set[str]:
        unknown = (unknown_names(features, model.identity, names) for model in variant.models)
        return set(names) - (set.intersection(*unknown) - carried)

    for hypothesis in variant.hypotheses:
        now, then = plan["hypotheses"][hypothesis.name], locked["hypotheses"].get(hypothesis.name)
        for role in ROLES if then else ():
            may_be_own = "default" in getattr(hypothesis, role) or known(now[role]) != set(now[role])
            dropped = {each.name for each in features.custom} & set(then[role]) - set(now[role])
            if may_be_own and not dropped and known(now[role]) == known(then[role]):
                now[role] = then[role]
    if versions := locked.get("signal_versions"):
        own = {name: versions[name] for name in versions.keys() - known(list(versions))}
        plan["signal_versions"] = plan.get("signal_versions", {}) | own
    if "entailment_revision" in locked:
        plan.setdefault("entailment_revision", locked["entailment_revision"])


def _own_targets(value: Any) -> Iterator[dict[str, Any]]:
    """Every `_target_` but scikit-learn's, whose version is on record instead."""
    if isinstance(value, dict):
        if not value.get("_target_", "sklearn.").startswith("sklearn."):
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _own_targets(item)


def _code_digest(spec: dict[str, Any], folder: Path, lock: Lock | None) -> str:
    """Code that this command may not import is taken to be as locked."""
    locked = lock["plan"]["code"].get(spec["_target_"]) if lock else None
    found = migrate.code_digest_as_locked(locked, partial(target_digest, spec, folder))
    return found or locked or "(not read)"


def _files_read(settings: Any, folder: Path) -> set[str]:
    """So far in this process. Loading a study imports its code and tries its metrics."""
    return {name for spec in _own_targets(settings) for name in target_files(spec, folder)}


def _files_to_freeze(variants: dict[str, Settings], materials: Materials) -> set[str]:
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
    return declared | _files_read(variants, folder)


def _contents(path: Path) -> str:
    if path.is_file():
        return file_digest(path)
    if not path.is_dir():
        return "(missing)"
    shown = (each for each in path.iterdir() if not each.name.startswith((".", "__pycache__")))
    return digest({each.name: _contents(each) for each in shown})
