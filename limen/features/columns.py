"""The columns that a feature table will have, known before any model runs."""

from collections.abc import Sequence
from typing import Literal

from limen.errors import ConfigError, suggest
from limen.features.outcomes import CHOICE_BASELINES
from limen.features.sets import MetricSet
from limen.features.settings import FeatureSettings
from limen.metrics import BASELINE_NAMES
from limen.records import Family, Kind

Level = Literal["token", "response"]
IDENTITY_CONTROLS = ("input_token", "input_token_frequency", "emitted_answer")
_RESERVED = {
    *("model", "table", "seed", "item", "cluster", "confirmation", "correct", "label", "default"),
    *("family", "template", "subtask", "response_length", "prompt_length", "position"),
    *("speed_by_layer", "angle_by_layer", "probe_state"),
    *IDENTITY_CONTROLS,
}


def level_of(kind: Kind) -> Level:
    return "token" if kind == "text" else "response"


def subtask_columns(family: Family) -> list[str]:
    """A built-in family's columns say which kind of question an item is; a user's can mean anything."""
    return list(family.items[0].columns) if "builtin" in family.source else []


def baseline_summaries(name: str, settings: FeatureSettings) -> tuple[str, ...]:
    """Confidence gets every summary that the metrics get, and the response's own probability too."""
    extra = ("sum", "min") if name == "log_probability" else ()
    return tuple(dict.fromkeys((*settings.summaries, *extra)))


class Catalogue:
    """Turns the names in a hypothesis into columns, for families of one kind."""

    def __init__(
        self, families: Sequence[Family], sets: Sequence[MetricSet], settings: FeatureSettings
    ) -> None:
        kind = families[0].kind
        self.level = level_of(kind)
        self.outcome = "label" if kind in ("given", "pairs") else "correct"
        self._sets = [each for each in sets if not (self.level == "token" and each.on_mean_path)]
        self.metric_sets = [each.name for each in self._sets]
        self._confidence = [*BASELINE_NAMES, *(CHOICE_BASELINES if kind == "choice" else ())]
        self._columns = {name: [name] for name in self._confidence}
        for name in BASELINE_NAMES:
            self._columns[name] = self._summarised(name, baseline_summaries(name, settings))
        self.controls = ["response_length", "prompt_length", "family", "input_token"]
        if any(item.template for family in families for item in family.items):
            self.controls.append("template")
        if any(subtask_columns(family) for family in families):
            self.controls.append("subtask")
        if self.level == "token":
            self.controls += ["position", "input_token_frequency"]
        if kind == "choice" or (kind == "generate" and any(family.closed for family in families)):
            self.controls.append("emitted_answer")
        for each in self._sets:
            for name in each.metrics:
                columns = [name] if each.on_mean_path else self._summarised(name, settings.summaries)
                self._define(name, columns, "A metric")
        own = [set(family.items[0].columns) for family in families]
        for name in sorted(set.union(*own)):
            self._define(name, [name], "A column of a family")
        for name in set.union(*own) - set.intersection(*own):
            del self._columns[name]
        self.own_columns = sorted(set.intersection(*own))
        self._columns |= {name: [name] for name in self.controls}

    def _summarised(self, name: str, summaries: Sequence[str]) -> list[str]:
        return [name] if self.level == "token" else [f"{name}_{summary}" for summary in summaries]

    def _define(self, name: str, columns: list[str], what: str) -> None:
        taken = {*_RESERVED, *self._columns, *(column for each in self._columns.values() for column in each)}
        if taken & {name, *columns} or "@" in name:
            raise ConfigError(f"{what} is named {name!r}, which LIMEN uses for something else. Rename it.")
        self._columns[name] = columns

    def leaks(self, outcome: str) -> set[str]:
        """Columns that give the outcome away."""
        return {outcome, "log_probability"} if (self.level, outcome) == ("token", "correct") else {outcome}

    def confidence(self, outcome: str) -> list[str]:
        """Every probability baseline that does not leak the outcome."""
        columns = (column for name in self._confidence for column in self._columns[name])
        return [column for column in columns if column not in self.leaks(outcome)]

    def default_baselines(self, outcome: str) -> list[str]:
        others = [name for each in self._sets if not each.is_candidate for name in each.metrics]
        return [*self.confidence(outcome), *(column for name in others for column in self._columns[name])]

    def default_candidates(self) -> list[str]:
        return [name for each in self._sets if each.is_candidate for name in each.metrics]

    def resolve(self, names: Sequence[str], default: Sequence[str], where: str) -> dict[str, list[str]]:
        """Columns by metric. A name is `default`, a set, a metric, or one summary of a metric."""
        members = {each.name: each.metrics for each in self._sets}
        single = {column: [column] for columns in self._columns.values() for column in columns}
        known = single | self._columns
        resolved = {}
        for name in (each for given in names for each in (default if given == "default" else [given])):
            for member in members.get(name, [name]):
                if member not in known:
                    raise ConfigError(
                        f"{where} names {name!r}, which these families and features do not give at "
                        f"{self.level} level. {suggest(name, [*members, *known])} Optional metrics are "
                        "switched on under `features`, and your own columns under a family's `columns`."
                    )
                resolved[member] = known[member]
        return resolved
