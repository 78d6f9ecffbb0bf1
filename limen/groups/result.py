"""The comparisons of all groups, and what they say together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from limen.evaluation import Comparison, Examination, adjust
from limen.groups.rows import Group, name_of
from limen.report.sentences import CORRECTIONS

Judged = Comparison | Examination


@dataclass(frozen=True, kw_only=True)
class GroupedComparison:
    """Every verdict is corrected over all groups, those that could not be evaluated included."""

    by: tuple[str, ...]
    correction: str
    results: Mapping[Group, Judged] = field(repr=False)
    not_evaluated: Mapping[Group, str]  # why not

    @property
    def comparisons(self) -> dict[Group, Comparison]:
        """By each group's values of `by`, as text."""
        return {
            group: each.comparison if isinstance(each, Examination) else each
            for group, each in self.results.items()
        }

    @property
    def n_groups(self) -> int:
        return len(self.results) + len(self.not_evaluated)

    @property
    def n_useful(self) -> int:
        return sum(each.verdict == "useful" for each in self.comparisons.values())

    @property
    def answer(self) -> str:
        verdicts = Counter(each.verdict for each in self.comparisons.values() if each.verdict != "useful")
        others = [f"{verdict} in {count}" for verdict, count in verdicts.most_common()]
        others += [f"not evaluated in {len(self.not_evaluated)}"] if self.not_evaluated else []
        return (
            f"After correction over all groups by {CORRECTIONS[self.correction]}, the candidates add a real "
            f"gain, large enough to matter, in {self.n_useful} of {self.n_groups}."
            + (f" The gain is {', '.join(others)}." if others else "")
        )

    @property
    def notes(self) -> list[str]:
        """Each once, with the groups that it is about unless that is all of them."""
        about = defaultdict(list)
        for group, comparison in self.comparisons.items():
            for note in comparison.notes:
                about[note].append(name_of(group, self.by))
        return [
            note if len(names) == len(self.results) else f"{'; '.join(names)}: {note}"
            for note, names in about.items()
        ]

    @property
    def problems(self) -> list[str]:
        return [
            f"{name_of(group, self.by)} was not evaluated: {error}"
            for group, error in self.not_evaluated.items()
        ]

    def corrected(self) -> "GroupedComparison":
        """Each comparison says so in a note, since it may be saved and read alone."""
        adjusted = adjust(self.comparisons.values(), method=self.correction, total=self.n_groups)
        method = CORRECTIONS[self.correction]
        note = (
            f"p and the verdict are adjusted over {self.n_groups:,} group(s) by {method}; intervals are not."
        )
        return self._with(adjusted).noting([note])

    def noting(self, notes: Sequence[str]) -> "GroupedComparison":
        return self._with(replace(each, notes=(*each.notes, *notes)) for each in self.comparisons.values())

    def _with(self, comparisons: Iterable[Comparison]) -> "GroupedComparison":
        results = {
            group: replace(old, comparison=new) if isinstance(old, Examination) else new
            for (group, old), new in zip(self.results.items(), comparisons, strict=True)
        }
        return replace(self, results=results)

    def to_frame(self) -> pd.DataFrame:
        """A row for each group."""
        rows = {group: _row(each) for group, each in self.comparisons.items()}
        rows |= {group: {"verdict": "not evaluated"} for group in self.not_evaluated}
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=self.by))

    def to_dict(self) -> dict[str, Any]:
        def heading(group: Group) -> dict[str, Any]:
            return {"model": name_of(group, self.by), "group": dict(zip(self.by, group, strict=True))}

        return {
            "answer": self.answer,
            "by": list(self.by),
            "correction": self.correction,
            "n_groups": self.n_groups,
            "n_useful": self.n_useful,
            "comparisons": [heading(group) | each.to_dict() for group, each in self.results.items()],
            "not_evaluated": [heading(group) | {"error": why} for group, why in self.not_evaluated.items()],
        }


def _row(comparison: Comparison) -> dict[str, Any]:
    def cells(*names: str) -> dict[str, Any]:
        return {name: getattr(comparison, name) for name in names}

    return (
        cells("n_rows", "gain", "relative_gain", "population_gain")
        | dict(zip(("population_low", "population_high"), comparison.population_interval, strict=True))
        | cells("p_value", "adjusted_p_value", "verdict")
    )
