"""One comparison: a hypothesis on one model's table. It is saved whole, so that anyone can recompute it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import pandas as pd

from limen.evaluation import Examination, Options, examine
from limen.records import ReadingPoint
from limen.results.comparison import point_name
from limen.results.migrate.plans import without_retired
from limen.results.types import AnalysisRecord, SavedComparison
from limen.study.design.hypotheses import Design, build_learner, flat_columns
from limen.study.features.table import shuffled_column

Question = tuple[str, str, ReadingPoint | None]
Key = tuple[str, str, str, ReadingPoint | None]


def analysis_key(record: SavedComparison) -> Key:
    """The `key` of the analysis that a saved comparison came from."""
    return record["hypothesis"], record["model"], record["variant"], record.get("read_at")


@dataclass(frozen=True)
class Analysis:
    hypothesis: str
    statement: str | None
    role: str
    variant: str
    model: str
    table: int
    families: list[str]
    design: Design
    shuffle_draws: dict[str, int]
    leave_family_out: bool
    confirmation: bool
    correction: str
    options: dict[str, Any]
    own_signals: list[dict[str, Any]] = field(default_factory=list)  # what the user's signals declare
    read_at: ReadingPoint | None = None
    within: str | None = None

    def to_dict(self) -> AnalysisRecord:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: AnalysisRecord) -> Self:
        current = without_retired(saved, "analysis")
        current.update(options=without_retired(saved["options"], "options"), design=Design(**saved["design"]))
        return cls(**current)

    @property
    def name(self) -> str:
        return " / ".join(filter(None, [self.hypothesis, self.model, self.variant, point_name(self.read_at)]))

    @property
    def key(self) -> Key:
        return self.hypothesis, self.model, self.variant, self.read_at

    @property
    def question(self) -> Question:
        """What analyses of different models share: the hypothesis, the swept choices and the reading point."""
        return self.hypothesis, self.variant, self.read_at

    @property
    def candidates(self) -> list[str]:
        return flat_columns(self.design.metrics)

    def rows(self, features: pd.DataFrame) -> pd.DataFrame:
        chosen = features[(features["table"] == self.table) & features["family"].isin(self.families)]
        return chosen.reset_index(drop=True)

    def predictors(self) -> dict[str, Any]:
        """The arguments that `compare` and `calibrate_table` share."""
        fitted = self.design.fitted
        return {
            "outcome": self.design.outcome,
            "baselines": [name for name in self.design.baselines if fitted.get(name) != "text"],
            **{kind: [name for name in fitted if fitted[name] == kind] for kind in ("text", "mass_mean")},
            "candidates": self.candidates,
            "controls": [*self.design.controls, *self.design.identity],
            "cluster": "cluster",
            "options": Options(**self.options | {"learner": build_learner(self.options["learner"])}),
        }

    def examine(self, rows: pd.DataFrame, on_step: Callable[[], object] = lambda: None) -> Examination:
        return examine(
            rows,
            **{**self.predictors(), "controls": self.design.controls},
            identity=self.design.identity,
            leave_out="family" if self.leave_family_out else None,
            confirmation="confirmation" if self.confirmation else None,
            groups=["family", "seed"] if rows["seed"].notna().any() else ["family"],
            metrics=self.design.metrics,
            stronger=self.design.stronger,
            shuffles={
                name: self._shuffled(rows, name, draws) for name, draws in self.shuffle_draws.items() if draws
            },
            on_step=on_step,
        )

    def _shuffled(self, rows: pd.DataFrame, shuffle: str, draws: int) -> list[list[str]] | None:
        """Each draw's stand-ins for the candidates, or None where this shuffle can move none of them."""

        def stand_in(column: str, draw: int) -> str:
            twin = shuffled_column(column, shuffle, draw)
            return twin if twin in rows and rows[twin].notna().any() else column

        replaced = [[stand_in(column, draw) for column in self.candidates] for draw in range(draws)]
        return None if replaced[0] == self.candidates else replaced
