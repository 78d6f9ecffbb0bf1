"""One comparison: a hypothesis on one model's table. It is saved whole, so that anyone can recompute it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import pandas as pd

from limen.evaluation import Examination, Options, examine
from limen.evaluation.data.guards import Notes
from limen.evaluation.data.preparation import prepare
from limen.evaluation.detector import Detector, fit_detector, with_layer_numbers
from limen.evaluation.options import Roles
from limen.records import ReadingPoint
from limen.results.comparison import point_name
from limen.results.migrate.plans import without_retired
from limen.results.publishing import LEVEL
from limen.results.types import AnalysisRecord, SavedComparison
from limen.study.design.hypotheses import Design, build_learner, flat_columns
from limen.study.features.questions import ANSWER, QUESTION
from limen.study.features.table import shuffled_column

LEAST_REPEATED = 0.1  # of the rows repeat a question, in a study with several responses to an item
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
    answer: str | None = None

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
        """What analyses of different models share: hypothesis, swept choices and reading point."""
        return self.hypothesis, self.variant, self.read_at

    @property
    def candidates(self) -> list[str]:
        return flat_columns(self.design.metrics)

    @property
    def runs_own_code(self) -> bool:
        return not (self.options["learner"] or {}).get("_target_", "sklearn.").startswith("sklearn.")

    def without_learner(self) -> Self:
        """For one that is read from saved results, whose learner would run code that they name."""
        return replace(self, options=self.options | {"learner": None})

    def rows(self, features: pd.DataFrame) -> pd.DataFrame:
        chosen = (features["table"] == self.table) & features["family"].isin(self.families)
        return (features if chosen.all() else features[chosen]).reset_index(drop=True)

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
            "within": QUESTION if self.within == "item" else self.within,
            "options": Options(**self.options | {"learner": build_learner(self.options["learner"])}),
        }

    def arguments(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Of `examine`. With several responses to an item, they ask for both answers: pooled and within."""
        design, predictors = self.design, self.predictors()
        is_repeated = (
            design.level == "response"
            and QUESTION in rows
            and rows[QUESTION].duplicated().mean() >= LEAST_REPEATED
        )
        has_answers = ANSWER in rows and rows[ANSWER].notna().any()
        layers = {int(layer): list(columns) for layer, columns in design.by_layer.items()}
        for column, layer in ((name, each) for name, own in design.probe_layers.items() for each in own):
            layers.setdefault(layer, []).append(column)
        return predictors | {
            "controls": design.controls,
            "identity": design.identity,
            "also_within": QUESTION if is_repeated and not self.within else None,
            "answer": (self.answer or (ANSWER if has_answers else None))
            if is_repeated or self.within
            else None,
            "leave_out": "family" if self.leave_family_out else None,
            "confirmation": "confirmation" if self.confirmation else None,
            "groups": ["family", "seed"] if rows["seed"].notna().any() else ["family"],
            "metrics": design.metrics,
            "stronger": design.stronger,
            "layers": layers,
            "shuffles": {
                name: self._shuffled(rows, name, draws) for name, draws in self.shuffle_draws.items() if draws
            },
        }

    def examine(self, rows: pd.DataFrame, on_step: Callable[[], object] = lambda: None) -> Examination:
        return examine(rows, **self.arguments(rows), on_step=on_step)

    def detector(self, rows: pd.DataFrame) -> Detector:
        """Without the controls whose values mean something only in this run: identity and numbered labels."""
        arguments = self.predictors()
        options, controls = arguments.pop("options"), self.design.controls
        arguments["controls"] = [
            name for name in controls if not rows[name].astype(str).str.match(f"{LEVEL} ").any()
        ]
        data = prepare(rows, Roles.named(**arguments), options, Notes())
        return with_layer_numbers(fit_detector(data), self.design.probe_layers)

    def _shuffled(self, rows: pd.DataFrame, shuffle: str, draws: int) -> list[list[str]] | None:
        """Each draw's stand-ins for the candidates, or None where this shuffle can move none of them."""

        def stand_in(column: str, draw: int) -> str:
            twin = shuffled_column(column, shuffle, draw)
            return twin if twin in rows and rows[twin].notna().any() else column

        replaced = [[stand_in(column, draw) for column in self.candidates] for draw in range(draws)]
        return None if replaced[0] == self.candidates else replaced
