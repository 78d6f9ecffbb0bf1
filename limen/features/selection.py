"""Which signals a study computes for a model, and which of them apply to a kind of family."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from limen.errors import ConfigError
from limen.features.settings import FeatureSettings
from limen.prompts.kinds import FamilyKind
from limen.records import ModelIdentity
from limen.signals import BUILT_IN, Signal, built_in
from limen.signals.confidence import ANSWER_PROBABILITIES, NEXT_PROBABILITIES
from limen.signals.custom import custom_signal
from limen.signals.geometry import ENDPOINT_NORMS, window
from limen.signals.probes import probe


def select_signals(settings: FeatureSettings, model: ModelIdentity, folder: Path) -> tuple[Signal, ...]:
    """A user's functions are tried on made-up paths here, so a faulty one fails before any model runs."""
    always = [name for name in BUILT_IN if built_in(name).role == "confidence" and name not in settings.sets]
    signals = [built_in(name) for name in (*always, *settings.sets)]
    signals += [window(start, end, model.layers) for start, end in settings.windows]
    if settings.span == "reasoning":
        signals.append(ANSWER_PROBABILITIES)
    if settings.state == "after":
        signals.append(NEXT_PROBABILITIES)
    if settings.endpoint_norms:
        signals.append(ENDPOINT_NORMS)
    if settings.probe:
        signals.append(probe(settings.probe_depth, model.layers))
    has_states = keeps_states(settings, signals)
    signals += [custom_signal(spec, model, folder, has_states) for spec in settings.custom]
    signals = [signal.for_depth(model.layers) for signal in signals]
    counts = Counter(name for signal in signals for name in _names(signal))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ConfigError(f"features defines {repeated[0]!r} twice. Remove one, or give it another name.")
    return tuple(signals)


def _names(signal: Signal) -> set[str]:
    """Those that a hypothesis can use."""
    return set() if signal.role == "comparator" else {signal.name, *(each.name for each in signal.metrics)}


def keeps_states(settings: FeatureSettings, signals: Iterable[Signal]) -> bool:
    signals = list(signals)
    # The cache has the mean path of a whole response only.
    averages_paths = any(each.path == "response_mean" for each in settings.custom) or any(
        signal.level == "response" and signal.reads_internals for signal in signals
    )
    return (
        settings.keep_states
        or any("states" in signal.needs for signal in signals)
        or (averages_paths and settings.span != "response")
    )


def applicable(signals: Iterable[Signal], kind: FamilyKind) -> list[Signal]:
    """Only multiple choice has options."""
    return [signal for signal in signals if kind.has_options or "options" not in signal.needs]
