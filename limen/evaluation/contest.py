"""The held-out contest: a baseline predictor against itself plus the candidates."""

from collections.abc import Mapping, Sequence

from limen.evaluation.columns import Numeric
from limen.evaluation.observations import Given, Observations
from limen.evaluation.options import Options
from limen.evaluation.predictors import BASELINE, FULL, candidate_sets, cross_fit
from limen.evaluation.resampling import swap_test, unit_starts
from limen.evaluation.ridge import losses
from limen.evaluation.splits import Splits
from limen.records import Array

Rivals = Mapping[str, Sequence[Numeric]]  # further sets of columns, each added to the same baseline fits


class Contest:
    def __init__(
        self, data: Observations, given: Given, splits: Splits, rivals: Rivals | None = None
    ) -> None:
        self.predictions = cross_fit(
            data, given, splits, [candidate_sets({FULL: data.candidates, **(rivals or {})})]
        )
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
