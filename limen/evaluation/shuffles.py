"""Do the candidates beat copies that were measured on shuffled paths, or fitted to shuffled labels?"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from limen.evaluation.columns import Numeric, read_numbers
from limen.evaluation.guards import require_columns
from limen.evaluation.learned import Learned
from limen.evaluation.observations import Observations
from limen.evaluation.predictors import BASELINE, FULL
from limen.evaluation.trial import Trial
from limen.records import Array

LABELS = "labels"
Draws = Sequence[Sequence[str]]  # each a list of columns that replace the candidates


class ShuffleRivals:
    def __init__(self, frame: pd.DataFrame, data: Observations, shuffles: Mapping[str, Draws | None]) -> None:
        self._draws: dict[str, list[str]] = {}
        self.rivals: dict[str, Sequence[Numeric]] = {}
        by_shuffle = {name: _read(frame, data, draws or ()) for name, draws in shuffles.items()}
        if any(isinstance(column, Learned) for column in data.candidates):
            by_shuffle[LABELS] = [_with_labels_shuffled(data)]
        for name, draws in by_shuffle.items():
            read = {f"draw {i} {name}": draw for i, draw in enumerate(draws)}
            self._draws[name] = list(read)
            self.rivals |= read

    def results(self, trial: Trial) -> dict[str, dict[str, Any]]:
        loss = trial.contest.losses
        return {name: _against(trial, [loss[draw] for draw in draws]) for name, draws in self._draws.items()}


def _with_labels_shuffled(data: Observations) -> list[Numeric]:
    shuffled = np.random.default_rng(0).permutation(data.outcome)
    return [each.for_outcome(shuffled) if isinstance(each, Learned) else each for each in data.candidates]


def _read(frame: pd.DataFrame, data: Observations, draws: Draws) -> list[list[Numeric]]:
    """The draws, or none if not one of them moved a candidate: a tie with itself is no test."""

    def unmoved(column: Numeric) -> bool:
        return column.n_distinct < 2 or any(
            column.same_order_as(real) or np.allclose(column.values, real.values, 1e-5, 0, equal_nan=True)
            for real in data.candidates
        )

    require_columns(frame, [name for draw in draws for name in draw])
    probes = {column.name: column for column in data.candidates if isinstance(column, Learned)}
    read = [
        [
            probes.get(name) or Numeric(name, data.rows.numbers(read_numbers(frame[name], "shuffled column")))
            for name in sorted(draw, key=str)
        ]
        for draw in draws
    ]
    return [] if all(unmoved(column) for draw in read for column in draw) else read


def _against(trial: Trial, draws: Sequence[Array]) -> dict[str, Any]:
    if not draws:
        return {"status": "not applicable", "draws": 0, "gain": None, "difference": None, "interval": None}
    loss, bootstrap = trial.contest.losses, trial.bootstrap
    shuffled = np.mean(draws, axis=0)
    interval = bootstrap.interval(bootstrap.means(shuffled - loss[FULL]))
    return {
        # Doing less harm than a shuffle is not beating it.
        "status": "beaten" if interval[0] > 0 and trial.contest.gain > 0 else "not beaten",
        "draws": len(draws),
        "gain": float((loss[BASELINE] - shuffled).mean()),
        "difference": float((shuffled - loss[FULL]).mean()),
        "interval": interval,
    }
