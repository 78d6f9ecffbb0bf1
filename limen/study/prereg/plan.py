"""A study's frozen form: the settings, data and code that decide its results, and nothing else.

A plan always spells out the keys of the first release. Any later key appears only when it is not at its
default. That default must therefore do what LIMEN did before the key existed, and must never change.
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
from limen.records import Family
from limen.results.migrate.plans import keep_retired
from limen.results.publishing import map_texts, names_in, public_name
from limen.results.types import Lock, Plan, Settings
from limen.study.config.schema import RUNTIME_KEYS, Study
from limen.study.design.corrections import OUTCOME_RULES, predates_corrections
from limen.study.design.materials import SKIPPED, Materials, Variant, cluster_hash, unknown_names
from limen.study.prereg.spelling import arguments_as_locked, spell_as_locked

_FILE_KEYS = "path url sha256 format encoding delimiter header sheet records decimal"
# By section. Never add to this: it would change the digest of every plan.
_FIRST_KEYS = {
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


def stated_settings(study: Study) -> dict[str, Any]:
    settings = study.model_dump(mode="json", by_alias=True, exclude=set(RUNTIME_KEYS))
    _drop_later_defaults(study, settings, ())
    return settings


def _drop_later_defaults(section: Any, dumped: Any, path: tuple[str, ...]) -> None:
    if isinstance(section, tuple):
        for entry, dumped_entry in zip(section, dumped, strict=True):
            _drop_later_defaults(entry, dumped_entry, path)
    elif isinstance(section, BaseModel):
        first_keys = _FIRST_KEYS.get(".".join(path), "").split()
        for name, field in type(section).model_fields.items():
            key, value = field.alias or name, getattr(section, name)
            if key not in first_keys and value == field.get_default(call_default_factory=True):
                dumped.pop(key, None)
            elif key in dumped:
                _drop_later_defaults(value, dumped[key], (*path, key))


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


def freeze(materials: Materials, lock: Lock | None = None, *, registering: bool = False) -> Plan:
    """With a lock, what decides no result is stated as it is there, so that both have one digest."""
    is_earlier = lock is not None and predates_corrections(lock["plan"])
    materials = materials.uncorrected() if is_earlier else materials
    clusters = {item.cluster for family in materials.families for item in family.items}
    variants = jsonable({variant.label: _freeze_variant(variant) for variant in materials.variants})
    for settings in () if is_earlier else variants.values():
        settings["outcome_rules"] = OUTCOME_RULES
    for variant in materials.variants:
        if lock and (locked := lock["plan"]["variants"].get(variant.label)):
            spell_as_locked(variants[variant.label], locked)
            keep_retired(variants[variant.label], locked)
            if lock["format_version"] < 3:
                arguments_as_locked(variants[variant.label], locked)
            if any(signal.name == SKIPPED for each in variant.signals.values() for signal in each):
                _own_columns_as_locked(variant, variants[variant.label], locked)
    folder = materials.sweep.folder
    plan: Plan = {
        "variants": variants,
        "split": {
            "exploration_clusters": len(clusters - materials.reserved),
            "confirmation_clusters": len(materials.reserved),
            "digest": digest(sorted(map(cluster_hash, materials.reserved))),
        },
        "code": code_digests(variants, folder, lock),
    }
    names = files_to_freeze(plan, materials) if registering else files_read(plan, folder)
    locked_texts = set(names_in(lock["plan"])) if lock else set()
    state = partial(public_name, locked=locked_texts)
    if lock:  # it has a file that was named by an absolute path under its public name alone
        declared = (name for each in materials.variants for name in each.study.frozen_files)
        places = {state(name): name for name in (*names, *declared)}
        names = {places.get(name, name) for name in lock["plan"].get("files", ())}
    return cast(Plan, map_texts(state, with_files(plan, names, folder)))


def _freeze_variant(variant: Variant) -> Settings:
    plan = stated_settings(variant.study.model_copy(update={"hypotheses": variant.hypotheses}))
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
        for model in variant.models
    }
    plan["families"] = {
        spec["name"]: {**_without_paths(spec), **variant.families[spec["name"]].respelt}
        for spec in plan["families"]
    }
    plan["data"] = {name: _data(family) for name, family in variant.families.items()}
    plan["hypotheses"] = {hypothesis.pop("name"): hypothesis for hypothesis in plan["hypotheses"]}
    for title, hypothesis in plan["hypotheses"].items():
        designs = [variant.designs[title, model.name] for model in variant.models]
        hypothesis |= {
            "level": designs[0].level,
            "outcome": designs[0].outcome,
            "candidates": sorted({name for design in designs for name in design.metrics}),
            "baselines": sorted({name for design in designs for name in design.baselines}),
            "controls": sorted({name for design in designs for name in (*design.controls, *design.identity)}),
        }
    return plan


def _own_columns_as_locked(variant: Variant, plan: Settings, locked: Settings) -> None:
    """What only the skipped code could tell is taken from the lock, wherever the rest agrees with it."""
    features = variant.study.features
    carried = {name for family in variant.families.values() for name in family.items[0].columns}

    def known(names: list[str]) -> set[str]:
        unknown = (unknown_names(features, model.identity, names) for model in variant.models)
        return set(names) - (set.intersection(*unknown) - carried)

    for hypothesis in variant.hypotheses:
        now, then = plan["hypotheses"][hypothesis.name], locked["hypotheses"].get(hypothesis.name)
        for role in ("candidates", "baselines", "controls") if then else ():
            may_be_own = "default" in getattr(hypothesis, role) or known(now[role]) != set(now[role])
            dropped = {each.name for each in features.custom} & set(then[role]) - set(now[role])
            if may_be_own and not dropped and known(now[role]) == known(then[role]):
                now[role] = then[role]
    if versions := locked.get("signal_versions"):
        own = {name: versions[name] for name in versions.keys() - known(list(versions))}
        plan["signal_versions"] = plan.get("signal_versions", {}) | own
    if "entailment_revision" in locked:
        plan.setdefault("entailment_revision", locked["entailment_revision"])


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
        ),
    }


def _without_paths(family: dict[str, Any]) -> dict[str, Any]:
    """Where a file lies is no part of the plan; the digests of its items are."""
    kept = {key: value for key, value in family.items() if key not in ("path", "log")}
    return kept | {"templates": _without_paths(kept["templates"])} if kept.get("templates") else kept


def locked_models(plan: Plan) -> dict[str, Any]:
    return {key: model for variant in plan["variants"].values() for key, model in variant["models"].items()}


def reserved_fraction(plan: Plan) -> float:
    """The share of clusters that a plan reserves. All its variants have the same."""
    split = next(iter(plan["variants"].values()))["confirmation"]
    return split["fraction"] if split else 0.0
