"""Where a held-out gain comes from: which metric brings it, and in which rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from limen.errors import ConfigError, suggest
from limen.evaluation.columns import Numeric, read_labels
from limen.evaluation.observations import Observations
from limen.evaluation.predictors import BASELINE, FULL
from limen.evaluation.resampling import Bootstrap
from limen.evaluation.roles import names_of
from limen.evaluation.trial import Trial


class MetricRivals:
    """Each metric's columns alone, and all the others without them."""

    def __init__(
        self, data: Observations, candidates: Sequence[str], metrics: Mapping[str, Sequence[str]] | None
    ) -> None:
        self._names: list[str] = []
        self.rivals: dict[str, Sequence[Numeric]] = {}
        for name, given in (metrics or {name: [name] for name in candidates}).items():
            members = names_of(given)
            for unknown in set(members) - set(candidates):
                raise ConfigError(
                    f"{unknown!r} of metric {name!r} is no candidate. {suggest(unknown, candidates)}"
                )
            # A metric with no usable column is in the notes already, and gets no row.
            if columns := [column for column in data.candidates if column.name in members]:
                self._names.append(name)
                self.rivals[f"alone {name}"] = columns
                self.rivals[f"without {name}"] = [
                    column for column in data.candidates if column not in columns
                ]

    def results(self, trial: Trial) -> list[dict[str, Any]]:
        loss = trial.contest.losses
        return [
            {
                "name": name,
                "alone": trial.bootstrap.gain(loss[BASELINE], loss[f"alone {name}"]),
                "left_out": trial.bootstrap.gain(loss[f"without {name}"], loss[FULL]),
            }
            for name in self._names
        ]


def by_group(trial: Trial, column: pd.Series) -> list[dict[str, Any]]:
    scored, loss = trial.scored, trial.contest.losses
    codes, labels = read_labels(column)
    codes = trial.data.rows.codes(codes)[trial.splits.scored]
    rows = []
    for code in np.unique(codes):
        inside = codes == code
        bootstrap = Bootstrap(scored.cluster[inside], trial.options.seed)
        rows.append(
            {
                "level": labels[code] if code >= 0 else None,
                "n_rows": int(inside.sum()),
                "outcome_mean": float(scored.outcome[inside].mean()),
                **bootstrap.gain(loss[BASELINE][inside], loss[FULL][inside]),
            }
        )
    return rows
