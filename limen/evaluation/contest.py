"""The held-out contest: a baseline predictor against itself plus the candidates."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from limen.evaluation.columns import Category, Numeric
from limen.evaluation.deficient import least_squares
from limen.evaluation.learned import Learned
from limen.evaluation.level_means import LevelMeans
from limen.evaluation.observations import Given, Observations
from limen.evaluation.options import Options
from limen.evaluation.predictors import BASELINE, FULL, candidate_sets, cross_fit
from limen.evaluation.resampling import swap_test, unit_starts
from limen.evaluation.ridge import losses
from limen.evaluation.splits import Splits
from limen.records import Array

Rivals = Mapping[str, Sequence[Numeric]]  # further sets of columns, each added to the same baseline fits


def _without_offsets(columns: Iterable[Numeric], given: Given, left_out: Category) -> dict[Numeric, Numeric]:
    """A held-out level may lie anywhere on a candidate's scale. Finding where needs no outcome."""
    means = LevelMeans([left_out], np.ones(len(left_out.codes)))
    scores = np.reshape([column.scores for column in given.numeric], (-1, len(left_out.codes)))
    within, shifted = means.removed(scores), {}
    for column in columns:
        slopes = least_squares(within.T, column.scores)
        values = means.removed((column.scores - slopes @ scores)[None])[0] + slopes @ scores
        shifted[column] = Numeric(column.name, np.where(np.isnan(column.values), np.nan, values))
    return shifted


class Contest:
    def __init__(
        self, data: Observations, given: Given, splits: Splits, rivals: Rivals | None = None
    ) -> None:
        sets = {FULL: data.candidates, **(rivals or {})}
        if data.leave_out is not None:
            fixed = {column for each in sets.values() for column in each if not isinstance(column, Learned)}
            shifted = _without_offsets(fixed, given, data.leave_out)
            sets = {name: [shifted.get(each, each) for each in columns] for name, columns in sets.items()}
        self.predictions = cross_fit(data, given, splits, candidate_sets(sets))
        outcome = data.outcome[splits.scored]
        self.losses = {
            name: losses(outcome, repeats.mean(axis=0), data.binary)
            for name, repeats in self.predictions.items()
        }
        self.gains = self.losses[BASELINE] - self.losses[FULL]  # of each scored row
        self.gain = float(self.gains.mean())
        self.relative_gain = self.gain / max(float(self.losses[BASELINE].mean()), 1e-300)
        self._starts = unit_starts(data.cluster[splits.scored])

    def test(self, options: Options) -> tuple[float, Array]:
        """The p-value of the held-out gain, and its null distribution."""
        return swap_test(self.gains, self._starts, options.permutations, options.seed)
