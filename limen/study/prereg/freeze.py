"""A study's frozen form: all that decides its results, and nothing else."""

from dataclasses import asdict
from functools import partial
from typing import Any, cast

from limen.records import Family
from limen.storage import digest, jsonable
from limen.study.design.corrections import OUTCOME_RULES, predates_corrections
from limen.study.design.materials import Materials, Variant
from limen.study.design.skipped_code import SKIPPED, unknown_names
from limen.study.design.split import cluster_hash
from limen.study.prereg.code import code_digests, files_read, files_to_freeze, with_files
from limen.study.prereg.settings import stated_settings
from limen.study.prereg.spelling import arguments_as_locked, spell_as_locked
from limen.study.record.publishing import map_texts, names_in, public_name
from limen.study.record.retired import keep_retired
from limen.study.record.types import Lock, Plan, Settings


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
