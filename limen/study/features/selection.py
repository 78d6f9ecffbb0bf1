"""Which signals a study computes for a model, and which of them apply to a kind of family."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from limen.errors import ConfigError
from limen.prompts.kinds import FamilyKind
from limen.records import ModelIdentity, Reduction
from limen.signals import BUILT_IN, STRONG_BASELINES, Signal, built_in
from limen.signals.confidence import ANSWER_PROBABILITIES, NEXT_PROBABILITIES
from limen.signals.custom import custom_signal
from limen.signals.geometry import ENDPOINT_NORMS, window
from limen.signals.probes import PROBES, at_depths
from limen.signals.signal import Summary
from limen.signals.time_path import FEWEST_SEGMENTS, TIME_PATH
from limen.signals.windows import SMALLEST_WINDOW
from limen.study.config.schema import FeatureSettings

_OF_SAMPLES = {"samples", "sample_states", "meanings"}
_FOLLOW_UPS = {*_OF_SAMPLES, "self_evaluation"}
_OF_A_RUNNING_MODEL = {*get_args(Reduction), *_FOLLOW_UPS}
_OF_WHOLE_ANSWERS = {*_FOLLOW_UPS, "options", "whole_response"}


def select_signals(
    settings: FeatureSettings,
    model: ModelIdentity,
    folder: Path,
    named: Collection[str] = (),
    runs: bool = True,
    own: Sequence[Signal] | None = None,
) -> tuple[Signal, ...]:
    """`named` are the names that hypotheses use. A model that never `runs` is saved states.

    A user's functions are tried on made-up paths here, so a faulty one fails before any model runs.
    `own` takes their place, and none of the user's code is then imported.
    """
    always = [name for name in BUILT_IN if built_in(name).role == "confidence" and name not in settings.sets]
    signals = [built_in(name) for name in (*always, *settings.sets)]
    if settings.strong_baselines:
        strong = (built_in(name) for name in STRONG_BASELINES if name not in settings.sets)
        signals += [signal for signal in strong if runs or _OF_A_RUNNING_MODEL.isdisjoint(signal.needs)]
    signals += [window(start, end, model.layers) for start, end in settings.windows]
    if settings.segments and TIME_PATH.name not in settings.sets:
        signals.append(TIME_PATH)
    if settings.span == "reasoning":
        signals.append(ANSWER_PROBABILITIES)
    if settings.state == "after":
        signals.append(NEXT_PROBABILITIES)
    if settings.endpoint_norms:
        signals.append(ENDPOINT_NORMS)
    signals += _load_own(settings, model, folder, signals) if own is None else own
    signals = [signal.for_depth(model.layers) for signal in signals]
    signals += _also_named(named, signals, model.layers)
    signals = [
        at_depths(each, settings.probe_depths, model.layers) if _is_probe(each) else each for each in signals
    ]
    for signal in signals:
        _require_supported(signal, settings, model, runs)
    counts = Counter(name for signal in signals for name in names_of(signal))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ConfigError(f"features defines {repeated[0]!r} twice. Remove one, or give it another name.")
    return tuple(signals)


def _load_own(
    settings: FeatureSettings, model: ModelIdentity, folder: Path, others: Sequence[Signal]
) -> list[Signal]:
    declared = [spec.load(folder) for spec in settings.signals]
    has_states = keeps_states(settings, [*others, *declared])
    return declared + [custom_signal(spec, model, folder, has_states) for spec in settings.custom]


def _is_probe(signal: Signal) -> bool:
    return signal.name in PROBES and not signal.target


def _also_named(named: Collection[str], signals: Iterable[Signal], blocks: int) -> list[Signal]:
    """A built-in signal that a hypothesis names is computed too, but joins no `default`."""
    taken = {name for signal in signals for name in names_of(signal)}
    others = (built_in(name).for_depth(blocks) for name in BUILT_IN)
    return [
        replace(signal, in_default=False)
        for signal in others
        if is_named(signal, named) and names_of(signal).isdisjoint(taken)
    ]


def is_named(signal: Signal, named: Collection[str]) -> bool:
    """Itself, one of its metrics, or a summary of one."""
    names = names_of(signal)
    summarised = {f"{name}_{summary}" for name in names for summary in get_args(Summary)}
    return not (names | summarised).isdisjoint(named)


def _require_supported(signal: Signal, settings: FeatureSettings, model: ModelIdentity, runs: bool) -> None:
    if not runs and not _OF_A_RUNNING_MODEL.isdisjoint(signal.needs):
        raise ConfigError(
            f"The signal {signal.name!r} needs a model that runs, and {model.name} is saved states. Leave "
            "the signal out, or compute it yourself and give it as a column of the family."
        )
    if "segments" in signal.needs and not settings.segments:
        raise ConfigError(
            f"The signal {signal.name!r} needs features.segments, to say how a response is cut. Set that to "
            '{every: 10} or {split: "\\n\\n"}.'
        )
    if not runs and settings.segments and settings.segments.split:
        raise ConfigError(
            f"{model.name} is saved states, with no tokenizer to find a `split` with. Give features.segments "
            "`every` instead."
        )
    if settings.span != "response" and "whole_response" in signal.needs:
        raise ConfigError(
            f"The signal {signal.name!r} covers a whole response, so it cannot be limited to the "
            f"{settings.span}. Leave out either the signal or features.span."
        )


def names_of(signal: Signal) -> set[str]:
    """Those that a hypothesis can use."""
    return {signal.name, *(each.name for each in signal.metrics)}


def keeps_states(settings: FeatureSettings, signals: Sequence[Signal]) -> bool:
    # The cache has the mean path of a whole response only.
    averages_paths = any(each.path == "response_mean" for each in settings.custom) or any(
        signal.level == "response" and "paths" in signal.needs for signal in signals
    )
    return (
        settings.keep_states
        or any("states" in signal.needs for signal in signals)
        or (averages_paths and settings.span != "response")
    )


def can_spare_paths(settings: FeatureSettings, signals: Sequence[Signal]) -> bool:
    """Only where a cache serves just this kind of study anyway. Any other is shared, so it has paths."""
    keeps_some = any({"probed_states", "segments"}.intersection(signal.needs) for signal in signals)
    # A user's signal may read them, whatever it declares.
    reads_paths = any("paths" in signal.needs or signal.target for signal in signals)
    return keeps_some and not reads_paths and not keeps_states(settings, signals)


def kept_of_states(settings: FeatureSettings, signals: Sequence[Signal], kind: FamilyKind) -> dict[str, Any]:
    """What these signals read of the states: the Extractor's `keep`."""
    keep: dict[str, Any] = {"points": settings.early_points} if settings.early_points else {}
    is_cut, has_all = bool(keep) or kind.level == "step", keeps_states(settings, signals)
    used = applicable(signals, kind)
    for signal in used:
        if "probed_states" in signal.needs and not has_all:
            keep |= {"layers": signal.layers, "rows": "every" if kind.level == "token" else settings.span}
        if "paths" in signal.needs and signal.level != "token" and is_cut:
            keep["means"] = True
        if "segments" in signal.needs and settings.segments:
            keep |= settings.segments.model_dump()
    if can_spare_paths(settings, used):
        keep["paths"] = False
    return keep


def known_at(signals: Iterable[Signal], tokens: int | None, settings: FeatureSettings) -> list[Signal]:
    """With those of their metrics that this many tokens of a response give. None stands for all tokens."""
    known = []
    for signal in signals:
        metrics = tuple(each for each in signal.metrics if tokens != 0 or not each.reveals_token)
        if metrics and not why_unknown(signal, tokens, settings):
            known.append(replace(signal, metrics=metrics))
    return known


def why_unknown(signal: Signal, tokens: int | None, settings: FeatureSettings) -> str | None:
    if tokens is None:
        return None
    if not _OF_WHOLE_ANSWERS.isdisjoint(signal.needs):
        return "it reads finished answers"
    fewest = {
        "across_tokens": 3,
        "long_response": (settings.confidence_window or SMALLEST_WINDOW) + 1,
        "segments": FEWEST_SEGMENTS * ((settings.segments and settings.segments.every) or 1),
    }
    needed = max((fewest.get(need, 0) for need in signal.needs), default=0)
    return f"it needs {needed:,} tokens" if tokens < needed else None


def too_early(name: str, tokens: int, reason: str) -> str:
    point = f"after {tokens:,} tokens" if tokens else "at the prompt"
    return f"{name!r} is not known {point}: {reason}. Leave it out, or take that point out of `read_at`."


def applicable(signals: Iterable[Signal], kind: FamilyKind) -> list[Signal]:
    return [signal for signal in signals if not why_inapplicable(signal, kind)]


def why_inapplicable(signal: Signal, kind: FamilyKind) -> str | None:
    if "options" in signal.needs and not kind.has_options:
        return "only multiple choice has options"
    if "peers" in signal.needs and not kind.has_model_answer:
        return "only a model's own answer can differ from those of other models"
    if not _OF_SAMPLES.isdisjoint(signal.needs) and not kind.generates:
        return "only answers that the model generates in the study can be sampled again"
    # Repeated on each of a response's tokens, it would count as many observations.
    if kind.level == "token" and signal.level != "token":
        return "it has one value for a whole response"
    if kind.level == "step" and not {*_OF_WHOLE_ANSWERS, "segments"}.isdisjoint(signal.needs):
        return "it reads a whole response, and a row is one step"
    return None


def is_asked_for(signal: Signal, settings: FeatureSettings, named: Collection[str] = ()) -> bool:
    """By name, and not as one of those that a preset turns on where they apply."""
    return bool(signal.target) or signal.name in settings.sets or not names_of(signal).isdisjoint(named)


def check_used(signals: Iterable[Signal], settings: FeatureSettings, kinds: Collection[FamilyKind]) -> None:
    """Refuse a signal that is asked for and that no family gives, or not at every reading point."""
    for signal in (each for each in signals if is_asked_for(each, settings)):
        reasons = [why_inapplicable(signal, kind) for kind in kinds]
        if all(reasons):
            raise ConfigError(
                f"No family gives the signal {signal.name!r}: {reasons[0]}. Take it out of `features`."
            )
        for tokens in settings.early_points:
            if reason := why_unknown(signal, tokens, settings):
                raise ConfigError(f"The signal {too_early(signal.name, tokens, reason)}")


def further_needs(signals: Iterable[Signal], kind: FamilyKind) -> tuple[list[str], list[str]]:
    """What extraction must reduce in its pass over such a family, and what takes further passes."""
    needs = {need for signal in applicable(signals, kind) for need in signal.needs}
    return sorted(needs & set(get_args(Reduction))), sorted(needs & _FOLLOW_UPS)
