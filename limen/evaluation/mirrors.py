"""Mirrors: predictions of a candidate from baselines and controls. The outcome is never their target.

A candidate can track a function of the baselines that the baseline predictor misses, such as a step or a
three-way product. Once its mirror is removed too, only what the candidate knows by itself is left.

A mirror is fitted on the very rows that it is removed from. What a posterior mean misses of the function is
unrelated to the data it came from, and so to what is left of the candidate; a held-out prediction would leave
the same error in candidate and outcome alike.
"""

from collections.abc import Sequence

import numpy as np

from limen.evaluation.baseline import Baseline
from limen.evaluation.clusters import renumbered
from limen.evaluation.columns import Numeric
from limen.evaluation.kernel import Smoothed, Smoother
from limen.evaluation.level_means import LevelMeans
from limen.evaluation.observations import Observations
from limen.evaluation.screen import Grid, Screen
from limen.records import Array

SUSPECT, CERTAIN = 3.3, 4.5  # standard errors of agreement on a grid: a mirror is tried, or kept in any case
AT_STAKE, MAX_AT_STAKE = 1.7, 3  # one is also tried for the few targets that go with the outcome this clearly
EVIDENCE = 5.0  # the fall in deviance that keeps a mirror
MAX_INPUTS = 6
LIKELY_INPUT, OTHER_INPUT, LIKELY_CATEGORY, OTHER_CATEGORY = 0.5, 0.05, 1.0, 0.2  # first guesses of weights
MISJUDGED = 0.5  # the share of a mirror's error that may be left in the candidate after all
MIN_VISIBLE, MIN_NOISE = 0.2, 0.01


class MirrorLearner:
    def __init__(self, data: Observations) -> None:
        given, n = data.given, len(data.outcome)
        self._cluster = renumbered(data.cluster)
        self._scores = [column.scores for column in given.numeric]
        self._categories = given.categories
        self._screen = Screen(self._scores, given.categories, self._cluster)
        self._means = LevelMeans(given.categories, np.ones(n))
        linear = self._means.removed(np.array([np.ones(n), *self._scores, *given.shares]))
        _, sizes, directions = np.linalg.svd(linear, full_matrices=False)
        self._linear = directions[sizes > 1e-4]

    def straightened(self, terms: Array) -> Array:
        """Less the levels' means and the columns' straight lines."""
        terms = self._means.removed(terms)
        return terms - (terms @ self._linear.T) @ self._linear

    def mirrors(
        self, targets: Array, leftovers: Array, residual: Array, columns: Sequence[int]
    ) -> dict[int, Smoothed]:
        """By the target's index, for those that have one.

        `leftovers` and `residual` are what the baseline's terms leave of the targets and of the outcome.
        `columns` ranks the numeric columns.
        """
        grids, agreement = self._screen.search(np.vstack([leftovers, residual]), columns)
        if not grids:
            return {}
        *of_targets, of_outcome = agreement.T
        at_stake, found = self._at_stake(leftovers, residual), {}
        for index, (target, own) in enumerate(zip(self.straightened(targets), of_targets, strict=True)):
            if target.std() > 1e-4 and (own.max() > SUSPECT or index in at_stake):
                # A function that the candidate shows faintly may be plain to see in the outcome.
                order = np.argsort(-own - np.maximum(of_outcome, 0) / 2, kind="stable")
                mirror = self._mirror(target, [grids[at] for at in order[:20]], columns)
                if mirror.evidence > EVIDENCE or (own.max() > CERTAIN and visible_share(mirror) > 0.8):
                    found[index] = mirror
        return found

    def _at_stake(self, leftovers: Array, residual: Array) -> list[int]:
        sums = np.array([np.bincount(self._cluster, leftover * residual) for leftover in leftovers])
        clarity = np.abs(sums.sum(axis=1)) / np.sqrt((sums**2).sum(axis=1) + 1e-12)
        return [int(index) for index in np.argsort(-clarity)[:MAX_AT_STAKE] if clarity[index] > AT_STAKE]

    def _mirror(self, target: Array, best: Sequence[Grid], columns: Sequence[int]) -> Smoothed:
        inputs = list(dict.fromkeys([*(c for grid in best for c in grid.columns), *columns]))[:MAX_INPUTS]
        likely = {*best[0].columns, *inputs[:2]}
        weights = [LIKELY_INPUT if column in likely else OTHER_INPUT for column in inputs]
        weights += [
            LIKELY_CATEGORY if i == best[0].category else OTHER_CATEGORY for i in range(len(self._categories))
        ]
        codes = [category.codes for category in self._categories]
        return Smoother(np.array([self._scores[c] for c in inputs]), codes, self._cluster).fit(
            target, weights
        )

    def squared_bias(self, mirror: Smoothed, fit: Baseline) -> float:
        """The fall in deviance that the mirror's error could fake, in a candidate that knows nothing.

        The outcome is taken to follow what the mirror missed as steeply as it follows what the mirror found.
        """
        working = fit.linear + fit.residual / fit.weights.mean()
        outcome, *found = self.straightened(
            np.array([working, mirror.fitted, Numeric("", mirror.fitted).scores ** 2])
        )
        followed = np.linalg.lstsq(np.transpose(found), outcome)[0] @ found
        squared_slope = followed.var() / max(found[0].var(), 1e-12)
        missed = (MISJUDGED * mirror.error) ** 2 / max(mirror.error + mirror.noise, 1e-12)
        return float(squared_slope * missed * fit.weights.sum())


def visible_share(mirror: Smoothed) -> float:
    """Of a real effect. Fitted in sample, a mirror takes some of the candidate's own part with it."""
    if mirror.noise < MIN_NOISE:  # the candidate has no part of its own to speak of
        return 1.0
    absorbed = mirror.error / mirror.noise * (1 + mirror.error / max(float(mirror.fitted.var()), 1e-12))
    return max(1 - absorbed, MIN_VISIBLE)
