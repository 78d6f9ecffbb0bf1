"""The columns that a feature table will have, known before any model runs."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self, get_args

from limen.errors import ConfigError, suggest
from limen.prompts.kinds import KINDS, FamilyKind
from limen.records import Family
from limen.signals import Metric, Signal
from limen.signals.signal import Shuffle
from limen.study.config.schema import FeatureSettings
from limen.study.features.parts import STEP_CONTROLS
from limen.study.features.selection import (
    applicable,
    known_at,
    names_of,
    too_early,
    why_inapplicable,
    why_unknown,
)

Level = Literal["token", "step", "response"]
SPAN_LENGTH = "span_length"
IDENTITY_CONTROLS = ("input_token", "input_token_frequency", "emitted_answer")
OF_THE_END = ("response_length", "emitted_answer")  # controls that only a finished response has
_RESERVED = {
    *("model", "table", "seed", "item", "cluster", "confirmation", "correct", "label", "default"),
    *("family", "template", "subtask", "response_length", "prompt_length", "position"),
    *("speed_by_layer", "angle_by_layer"),
    *IDENTITY_CONTROLS,
}


def subtask_columns(family: Family) -> list[str]:
    """A built-in family's columns say which kind of question an item is; a user's can mean anything."""
    return list(family.items[0].columns) if "builtin" in family.source else []


def summaries_of(metric: Metric, settings: FeatureSettings) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*settings.summaries, *metric.summaries)))


class Catalogue:
    """Turns the names in a hypothesis into columns, for families of one task."""

    def __init__(
        self,
        kind: FamilyKind,
        own: Sequence[set[str]],
        controls: Sequence[str],
        signals: Sequence[Signal],
        settings: FeatureSettings,
        tokens: int | None = None,
    ) -> None:
        """`own` has the columns that each family carries. `tokens` are those read at an early point."""
        self.level, self.outcome, self._tokens = kind.level, kind.outcome, tokens
        self.controls = [name for name in controls if tokens is None or name not in OF_THE_END]
        # Scrambling a whole response would put later tokens before those of a part.
        is_cut = tokens is not None or kind.level == "step"
        self.shuffles = [name for name in get_args(Shuffle) if not (is_cut and name == "token_input")]
        if settings.span != "response":
            self.controls.append(SPAN_LENGTH)
        in_any, in_all, given = set.union(*own), set.intersection(*own), applicable(signals, kind)
        if settings.read_at and "read_at" in in_any:
            raise ConfigError("A column of a family is named 'read_at', as the reading point is. Rename it.")
        self._signals = known_at(given, tokens, settings)
        self._later = dict.fromkeys(OF_THE_END, "it is of the finished response") | {
            name: why_unknown(signal, tokens, settings) or "no token has been written"
            for signal in given
            for name in names_of(signal)
        }
        self._unavailable = {
            name: reason
            for signal in signals
            if (reason := why_inapplicable(signal, kind))
            for name in names_of(signal)
        }
        self._columns: dict[str, list[str]] = {}
        for signal in self._signals:
            for metric in signal.metrics:
                summarised = [f"{metric.name}_{summary}" for summary in summaries_of(metric, settings)]
                is_summarised = signal.level == "token" != self.level and not signal.fitted
                self._define(metric.name, summarised if is_summarised else [metric.name], "A metric")
        for name in sorted(in_any):
            self._define(name, [name], "A column of a family")
        for name in in_any - in_all:
            del self._columns[name]
        self.own_columns = sorted(in_all)
        self._columns |= {name: [name] for name in self.controls}

    @classmethod
    def of(
        cls,
        families: Sequence[Family],
        signals: Sequence[Signal],
        settings: FeatureSettings,
        tokens: int | None,
    ) -> Self:
        kind = KINDS[families[0].kind]
        controls = default_controls(
            kind,
            has_templates=any(item.template for family in families for item in family.items),
            has_subtasks=any(map(subtask_columns, families)),
        )
        return cls(
            kind, [set(family.items[0].columns) for family in families], controls, signals, settings, tokens
        )

    @property
    def known(self) -> dict[str, list[str]]:
        """The columns of each metric, and each column by its own name."""
        return {column: [column] for columns in self._columns.values() for column in columns} | self._columns

    def _define(self, name: str, columns: list[str], what: str) -> None:
        taken = {
            *_RESERVED,
            *self.controls,
            *self._columns,
            *(column for each in self._columns.values() for column in each),
        }
        if taken & {name, *columns} or "@" in name:
            raise ConfigError(f"{what} is named {name!r}, which LIMEN uses for something else. Rename it.")
        self._columns[name] = columns

    def _metrics(self, role: str) -> list[Metric]:
        chosen = (signal for signal in self._signals if signal.role == role and signal.in_default)
        return [metric for signal in chosen for metric in signal.metrics]

    def _columns_of(self, metrics: Iterable[Metric]) -> list[str]:
        return [column for metric in metrics for column in self._columns[metric.name]]

    def leaks(self, outcome: str) -> set[str]:
        """Columns that give the outcome away."""
        if (self.level, outcome) != ("token", "correct"):
            return {outcome}
        revealing = (metric for signal in self._signals for metric in signal.metrics if metric.reveals_token)
        return {outcome, *self._columns_of(revealing)}

    def confidence(self, outcome: str) -> list[str]:
        """Every column of confidence that does not leak the outcome."""
        leaks = self.leaks(outcome)
        return [name for name in self._columns_of(self._metrics("confidence")) if name not in leaks]

    def internal_columns(self) -> list[str]:
        """Those that are read from inside the model."""
        return self._columns_of(
            each for signal in self._signals if signal.reads_internals for each in signal.metrics
        )

    def by_signal(self, columns: Sequence[str]) -> list[tuple[Signal, list[str]]]:
        """The signals that give any of these columns, each with its own."""
        owned = ((signal, self._columns_of(signal.metrics)) for signal in self._signals)
        return [(signal, used) for signal, own in owned if (used := [n for n in columns if n in own])]

    def by_layer(self, columns: Sequence[str]) -> dict[str, list[str]]:
        """Those of these columns that describe one layer, by its number."""
        layers: dict[int, list[str]] = {}
        for metric in (each for signal in self._signals for each in signal.metrics):
            if metric.layer is not None and (own := [n for n in self._columns[metric.name] if n in columns]):
                layers.setdefault(metric.layer, []).extend(own)
        return {str(layer): layers[layer] for layer in sorted(layers)}

    def name_of(self, signal: Signal, columns: Sequence[str]) -> str:
        """For these of its columns: the signal's name if they are all, or else those of the parts."""
        if set(columns) == set(self._columns_of(signal.metrics)):
            return signal.name
        parts = []
        for metric in signal.metrics:
            used = [column for column in self._columns[metric.name] if column in columns]
            parts += [metric.name] if used == self._columns[metric.name] else used
        return ", ".join(parts)

    def default_baselines(self, outcome: str) -> list[str]:
        return [*self.confidence(outcome), *self._columns_of(self._metrics("baseline"))]

    def default_candidates(self) -> list[str]:
        return [metric.name for metric in self._metrics("candidate")]

    def resolve(self, names: Sequence[str], default: Sequence[str], where: str) -> dict[str, list[str]]:
        """Columns by metric. A name is `default`, a signal, a metric, or one summary of a metric."""
        members = {signal.name: [metric.name for metric in signal.metrics] for signal in self._signals}
        known, resolved = self.known, {}
        for name in (each for given in names for each in (default if given == "default" else [given])):
            for member in members.get(name, [name]):
                if member not in known and member in self._unavailable:
                    raise ConfigError(
                        f"{where} names {name!r}, which these families do not give: "
                        f"{self._unavailable[member]}. Remove the name, or give the hypothesis other "
                        "`families`."
                    )
                if member not in known and self._tokens is not None and member in self._later:
                    raise ConfigError(f"{where}: {too_early(name, self._tokens, self._later[member])}")
                if member not in known:
                    raise ConfigError(
                        f"{where} names {name!r}, which these families and features do not give at "
                        f"{self.level} level. {suggest(name, [*members, *known])} Optional metrics are "
                        "switched on under `features`, and your own columns under a family's `columns`."
                    )
                resolved[member] = known[member]
        return resolved


def default_controls(kind: FamilyKind, *, has_templates: bool, has_subtasks: bool) -> list[str]:
    controls = ["response_length", "prompt_length", "family", "input_token"]
    if kind.level == "step":
        controls[:1] = STEP_CONTROLS
    if has_templates:
        controls.append("template")
    if has_subtasks:
        controls.append("subtask")
    if kind.level == "token":
        controls += ["position", "input_token_frequency"]
    # In prose, the token that follows is what the outcome is about.
    if not kind.is_prose and kind.level != "step":
        controls.append("emitted_answer")
    return controls
