"""A study's frozen form: all that decides its results, and nothing else."""

from dataclasses import asdict
from typing import Any

from limen.records import Family
from limen.storage import digest, jsonable
from limen.study.design.corrections import OUTCOME_RULES, predates_corrections
from limen.study.design.materials import Materials, Variant
from limen.study.design.split import cluster_hash
from limen.study.prereg.code import code_digests, files_read, with_files
from limen.study.prereg.settings import stated_settings
from limen.study.prereg.spelling import spell_as_locked
from limen.study.record.retired import keep_retired
from limen.study.record.types import Lock, Plan, Settings


def freeze(materials: Materials, lock: Lock | None = None) -> Plan:
    """With a lock, what decides no result is stated as it is there, so that both have one digest."""
    is_earlier = lock is not None and predates_corrections(lock["plan"])
    materials = materials.uncorrected() if is_earlier else materials
    clusters = {item.cluster for family in materials.families for item in family.items}
    variants = jsonable({variant.label: _freeze_variant(variant) for variant in materials.variants})
    for variant in () if is_earlier else variants.values():
        variant["outcome_rules"] = OUTCOME_RULES
    for label, locked in lock["plan"]["variants"].items() if lock else ():
        if label in variants:
            spell_as_locked(variants[label], locked)
            keep_retired(variants[label], locked)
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
    return with_files(plan, lock["plan"].get("files", ()) if lock else files_read(plan, folder), folder)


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
