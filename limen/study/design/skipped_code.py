"""Planning a study without running its code, which alone can tell what columns its own signals give."""

from collections.abc import Collection
from pathlib import Path
from typing import get_args

from limen.features.columns import SPAN_LENGTH, default_controls
from limen.features.selection import is_named, select_signals
from limen.features.settings import FeatureSettings
from limen.plugins import skips
from limen.prompts.kinds import KINDS
from limen.records import ModelIdentity
from limen.signals import Metric, Signal
from limen.signals.signal import SHUFFLES, Summary

SKIPPED = "skipped_code"


def skipped_signals(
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
