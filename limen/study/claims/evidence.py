"""What a claim is graded on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from limen.study.design.analysis import Analysis
from limen.study.record.types import ComparisonRecord, CompleteCell, ControlRecord, SavedRecord


@dataclass(frozen=True)
class Evidence:
    result: ComparisonRecord
    analysis: Analysis
    rows: pd.DataFrame
    cells: Sequence[CompleteCell]

    @property
    def architecture(self) -> str:
        return self.cells[0]["model_type"]

    @property
    def saved(self) -> list[SavedRecord]:
        """Empty unless the model is saved states."""
        return [cell["saved"] for cell in self.cells if "saved" in cell]

    def uncontrolled(self, columns: Sequence[str]) -> list[str]:
        """Those that vary in the analysed rows, and that the baseline predictor was not given."""
        design = self.analysis.design
        given = {*design.baselines, *design.controls, *design.identity}
        return [name for name in columns if name not in given and self.rows[name].nunique() > 1]


@dataclass(frozen=True)
class Control:
    name: str
    met: bool
    evidence: str
    for_first_grade: bool = True  # the shuffles and a second architecture matter only to later grades
    basis: Literal["stated", "not run"] | None = None  # where LIMEN could not check it

    def to_dict(self) -> ControlRecord:
        record: ControlRecord = {"name": self.name, "met": self.met, "evidence": self.evidence}
        return {**record, "basis": self.basis} if self.basis else record
