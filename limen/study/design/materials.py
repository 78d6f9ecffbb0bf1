"""Everything a study needs, loaded and checked before any model runs, with the split of its clusters."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any, get_args

from scipy.cluster.hierarchy import DisjointSet

from limen._util.plugins import skips
from limen.errors import ConfigError
from limen.extraction.models.estimates import CHARACTERS_PER_TOKEN
from limen.prompts.family import build_family
from limen.prompts.kinds import KINDS
from limen.prompts.spec import ModelNeeds
from limen.records import TOKEN_LIMITS, Family, Item, ModelIdentity, ReadingPoint
from limen.signals import Metric, Signal
from limen.signals.signal import SHUFFLES, Need, Summary
from limen.study.config.compose import Sweep
from limen.study.config.schema import FeatureSettings, Hypothesis, Study, tokens_at
from limen.study.design.hypotheses import Design, complete_hypotheses, make_design
from limen.study.design.models import (
    Model,
    file_columns,
    find_states,
    require_supported,
    resolve_entailment,
    resolve_models,
)
from limen.study.features.columns import SPAN_LENGTH, default_controls
from limen.study.features.parts import require_cuttable
from limen.study.features.selection import (
    applicable,
    can_spare_paths,
    check_used,
    further_needs,
    is_asked_for,
    is_named,
    select_signals,
)

SKIPPED = "skipped_code"  # the signal that stands in for a study's own, where its code may not run

_LONG_RESPONSE = 64  # tokens

ColumnsByRole = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Variant:
    """One of a sweep's studies, with its names resolved."""

    label: str
    study: Study
    models: tuple[Model, ...]
    families: dict[str, Family]
    hypotheses: tuple[Hypothesis, ...]
    signals: dict[str, tuple[Signal, ...]]  # by model
    designs: dict[tuple[str, str, ReadingPoint | None], Design]  # by hypothesis, model and reading point
    entailment: dict[str, str] | None = None  # the pinned judge of meanings, where a signal needs one

    def families_of(self, hypothesis: Hypothesis) -> list[Family]:
        return [self.families[name] for name in hypothesis.families or ()]

    def signals_of(self, model: Model, family: Family) -> tuple[Signal, ...]:
        """One that a hypothesis turns on by naming it is computed only for that kind of task.

        Paths can outweigh all else that is stored, so their signals are left out where none is used.
        """
        task = KINDS[family.kind].task
        alike = [each for each in self.hypotheses if KINDS[self.families_of(each)[0].kind].task == task]
        named = _named_signals(alike, [])
        signals = tuple(each for each in self.signals[model.name] if each.in_default or is_named(each, named))
        designs = [
            self.designs[each.name, model.name, at]
            for each in alike
            for at in each.points(self.study.features)
        ]
        used = {name for each in designs for name in each.names}
        fewer = tuple(
            each for each in signals if each.target or "paths" not in each.needs or is_named(each, used)
        )
        is_spared = not model.saved and can_spare_paths(
            self.study.features, applicable(fewer, KINDS[family.kind])
        )
        return fewer if is_spared else signals

    @property
    def used_families(self) -> list[Family]:
        return _used(self.families, self.hypotheses)


@dataclass(frozen=True)
class Materials:
    """All of a sweep's variants, and the one split that they share."""

    sweep: Sweep
    variants: tuple[Variant, ...]
    reserved: frozenset[str]  # the confirmation clusters

    @property
    def families(self) -> list[Family]:
        return [family for variant in self.variants for family in variant.families.values()]

    def uncorrected(self) -> "Materials":
        """With each family's items at its file's face value, and the split that follows from them."""
        variants = tuple(
            replace(each, families={name: _uncorrected(family) for name, family in each.families.items()})
            for each in self.variants
        )
        return _with_split(self.sweep, variants)


def gather(sweep: Sweep, locked_models: Mapping[str, Any]) -> Materials:
    """Read the data, pin the models, and turn each hypothesis into columns."""
    specs = {spec.model_dump_json(): spec for study in sweep.variants.values() for spec in study.families}
    data_dir = sweep.settings.data_dir
    studies = sweep.variants.values()
    needs = ModelNeeds(
        file_columns(studies),
        any(not model.states for each in studies for model in each.models),
        any(each.features.read_at != ("prompt",) for each in studies),
    )
    loaded = [
        build_family(spec, folder=sweep.folder, data_dir=data_dir, needs=needs) for spec in specs.values()
    ]
    by_spec = dict(zip(specs, _with_merged_clusters(loaded), strict=True))
    resolved: dict[Any, tuple[Model, ...]] = {}
    variants = []
    for label, study in sweep.variants.items():
        chosen = [by_spec[spec.model_dump_json()] for spec in study.families]
        families = {family.name: family for family in sorted(chosen, key=lambda family: family.name)}
        hypotheses = complete_hypotheses(study, families)
        used = _used(families, hypotheses)
        for family in used:
            require_cuttable(study, family)
        saved = [spec for spec in study.models if spec.states]
        for spec in saved:
            require_supported(spec, used, study)
        key = study.models, tuple(map(id, used)) if saved else ()
        if key not in resolved:
            resolved[key] = _models(study, used, sweep.folder, locked_models)
        models = resolved[key]
        named = _named_signals(hypotheses, chosen)
        signals = {model.name: _signals(study, model, used, named, sweep.folder) for model in models}
        check_used(chain(*signals.values()), study.features, [KINDS[family.kind] for family in used])
        variant = Variant(label, study, models, families, hypotheses, signals, {})
        if any(
            "meanings" in further_needs(own, KINDS[each.kind])[1] for own in signals.values() for each in used
        ):
            variant = replace(variant, entailment=resolve_entailment(study.features.entailment, sweep.folder))
        variants.append(_with_designs(variant, {}))
    return _with_split(sweep, variants)


def with_registered_columns(
    materials: Materials, registered: Mapping[str, Mapping[str, ColumnsByRole]]
) -> Materials:
    """The same, with `default` cut down to the names registered for each variant and hypothesis."""
    variants = (_with_designs(each, registered.get(each.label, {})) for each in materials.variants)
    return replace(materials, variants=tuple(variants))


def _used(families: Mapping[str, Family], hypotheses: Sequence[Hypothesis]) -> list[Family]:
    names = {name for hypothesis in hypotheses for name in hypothesis.families or ()}
    return [family for name, family in families.items() if name in names]


def _models(
    study: Study, families: Sequence[Family], folder: Path, locked: Mapping[str, Any]
) -> tuple[Model, ...]:
    running = iter(resolve_models([spec for spec in study.models if not spec.states], folder, locked))
    models = tuple(
        Model.of_states(find_states(spec, families, study, folder)) if spec.states else next(running)
        for spec in study.models
    )
    if twins := [name for name, count in Counter(model.name for model in models).items() if count > 1]:
        raise ConfigError(f"Two models are named {twins[0]!r}. Remove one, or give each a `name`.")
    return models


def _named_signals(hypotheses: Sequence[Hypothesis], families: Sequence[Family]) -> set[str]:
    """A name means a family's own column, if there is one."""
    names = {name for each in hypotheses for name in (*each.candidates, *each.baselines, *each.controls)}
    return names.difference(*(family.items[0].columns for family in families))


def _signals(
    study: Study, model: Model, families: Sequence[Family], named: Collection[str], folder: Path
) -> tuple[Signal, ...]:
    """Without those of the preset that this study cannot give."""
    lacking: dict[Need, str] = {}
    if len(study.models) == 1:
        lacking["peers"] = "comes from other models, and the study has one. Add a model."
    if model.saved and (bare := [f.name for f in families if not any(item.response for item in f.items)]):
        lacking["text"] = (
            f"reads words, and saved states have none. Give the family {bare[0]!r} its `response`."
        )
    own = _skipped_signals(study.features, model.identity, named)
    signals = select_signals(study.features, model.identity, folder, named, not model.saved, own)
    for signal, need in product(signals, lacking):
        if need in signal.needs and is_asked_for(signal, study.features, named):
            raise ConfigError(f"{signal.name} {lacking[need]}")
    if model.saved:
        signals = tuple(_without_metrics(each, model.saved.lacking_baselines) for each in signals)
    is_long = any(_has_long_responses(study, model, family) for family in families)
    return tuple(
        signal
        for signal in signals
        if lacking.keys().isdisjoint(signal.needs)
        and (is_long or "long_response" not in signal.needs or is_asked_for(signal, study.features, named))
    )


def _has_long_responses(study: Study, model: Model, family: Family) -> bool:
    """Whether a tenth of them are, or may be, as far as can be told before any model runs."""
    kind = KINDS[family.kind]
    if kind.generates:
        unlimited = TOKEN_LIMITS[0] if "\n" in family.stop else TOKEN_LIMITS[-1]
        return (study.decoding.max_new_tokens or family.max_new_tokens or unlimited) > _LONG_RESPONSE
    if model.saved:
        lengths: list[float] = [file.tokens for file in model.saved.files[family.name].values()]
    else:
        lengths = [len(item.response or "") / CHARACTERS_PER_TOKEN for item in family.items]
    return kind.level == "response" and 10 * sum(each > _LONG_RESPONSE for each in lengths) >= len(lengths)


def _without_metrics(signal: Signal, names: Collection[str]) -> Signal:
    return replace(signal, metrics=tuple(each for each in signal.metrics if each.name not in names))


def _skipped_signals(
    settings: FeatureSettings, model: ModelIdentity, named: Collection[str]
) -> list[Signal] | None:
    """If the study's own signals are skipped: one that is taken to give whatever LIMEN's do not."""
    targets = [each.target for each in settings.signals] + [each.target for each in settings.custom]
    skipped = list(filter(skips, targets))
    if not skipped:
        return None
    summaries: dict[str, list[Summary]] = {}
    for name in sorted(unknown_names(settings, model, {*named, *(each.name for each in settings.custom)})):
        stem, _, last = name.rpartition("_")
        if summary := [each for each in get_args(Summary) if stem and each == last]:
            summaries.setdefault(stem, []).extend(summary)
        else:
            summaries.setdefault(name, [])
    metrics = tuple(Metric(name, "", "", summaries=tuple(own)) for name, own in summaries.items())
    return [
        Signal(
            name=SKIPPED,
            metrics=metrics or (Metric(SKIPPED, "", ""),),
            compute=lambda _: {},
            level="token",
            needs={"paths"},
            shuffles=SHUFFLES,
            target=skipped[0],
        )
    ]


def unknown_names(settings: FeatureSettings, model: ModelIdentity, names: Collection[str]) -> set[str]:
    """Those that no signal or control of LIMEN's has."""
    known = select_signals(settings, model, Path(), names, own=[])
    controls = (default_controls(kind, has_templates=True, has_subtasks=True) for kind in KINDS.values())
    others = set(names).difference(["default", SPAN_LENGTH], *controls)
    return {name for name in others if not any(is_named(signal, [name]) for signal in known)}


def _with_designs(variant: Variant, registered: Mapping[str, ColumnsByRole]) -> Variant:
    designs = {}
    for hypothesis in variant.hypotheses:
        families = variant.families_of(hypothesis)
        points = hypothesis.points(variant.study.features)
        for (model, signals), point in product(variant.signals.items(), points):
            designs[hypothesis.name, model, point] = make_design(
                hypothesis,
                families,
                signals,
                variant.study,
                registered.get(hypothesis.name, {}),
                tokens_at(point),
            )
    return replace(variant, designs=designs)


def _with_split(sweep: Sweep, variants: Sequence[Variant]) -> Materials:
    families = {id(family): family for variant in variants for family in variant.families.values()}
    split = sweep.settings.confirmation
    reserved = reserved_clusters(families.values(), split.fraction) if split else frozenset()
    return Materials(sweep, tuple(variants), reserved)


def reserved_clusters(families: Iterable[Family], fraction: float) -> frozenset[str]:
    clusters = {item.cluster for family in families for item in family.items}
    return frozenset(cluster for cluster in clusters if is_reserved_hash(cluster_hash(cluster), fraction))


def cluster_hash(cluster: str) -> str:
    """It decides the cluster's side of the split."""
    # No salt and no seed: a split that could be drawn again could be drawn until it gave a finding.
    return hashlib.sha256(f"limen split {cluster}".encode()).hexdigest()[:12]


def is_reserved_hash(hashed: str, fraction: float) -> bool:
    return int(hashed, 16) < fraction * 16**12


def _with_merged_clusters(families: Sequence[Family]) -> list[Family]:
    """First by the uncorrected items, so that leaving one out moves no other across the split."""
    merged = []
    for family, stated in zip(
        families, merge_identical_prompts(list(map(_uncorrected, families))), strict=True
    ):
        clusters = {item.id: item.cluster for item in stated.items}
        items = tuple(_in_cluster(item, clusters[item.id]) for item in family.items)
        merged.append(replace(family, items=items, uncorrected=stated.items))
    return merge_identical_prompts(merged)


def merge_identical_prompts(families: Sequence[Family]) -> list[Family]:
    """Join the clusters of items that ask the same thing, within and across families."""
    clusters = DisjointSet(item.cluster for family in families for item in family.items)
    first_seen: dict[tuple[str | None, ...], str] = {}
    for family in families:
        varying = family.varying_templates()  # after a fixed lead-in, the item is its scored text
        for item in family.items:
            question = item.prompt[item.fixed_prefix :].strip()
            is_question = KINDS[family.kind].generates or (question and item.template in varying)
            key = (question,) if is_question else (question, item.response, *item.choices)
            if is_question or item.response or item.choices:  # saved states may come without any text
                clusters.merge(first_seen.setdefault(key, item.cluster), item.cluster)
    names = {cluster: name for subset in clusters.subsets() for name in [min(subset)] for cluster in subset}
    return [
        replace(family, items=tuple(_in_cluster(item, names[item.cluster]) for item in family.items))
        for family in families
    ]


def _in_cluster(item: Item, cluster: str) -> Item:
    return item if item.cluster == cluster else replace(item, cluster=cluster)


def _uncorrected(family: Family) -> Family:
    return replace(family, items=family.uncorrected)
