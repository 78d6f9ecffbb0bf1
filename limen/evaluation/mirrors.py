"""Mirrors: predictions of a candidate from baselines and controls. The outcome is never their target.

A candidate can track a function of the baselines that the baseline predictor misses, such as a step or a
three-way product. Once its mirror is removed too, only what the candidate knows by itself is left.

A mirror is fitted on the very rows that it is removed from. What a posterior mean misses of the function is
unrelated to the data it came from, and so to what is left of the candidate; a held-out prediction would leave
the same error in candidate and outcome alike.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from limen.evaluation.baseline import Baseline
from limen.evaluation.clusters import renumbered
from limen.evaluation.columns import Numeric
from limen.evaluation.deficient import least_squares, row_space
from limen.evaluation.kernel import Smoothed, Smoother
from limen.evaluation.level_means import LevelMeans
from limen.evaluation.observations import Observations
from limen.evaluation.screen import Grid, Screen
from limen.records import Array

SUSPECT, CERTAIN = 3.3, 4.5  # standard errors of agreement on a grid: a mirror is tried, or kept in any case
AT_STAKE, MAX_AT_STAKE = 1.7, 3  # one is also tried for the few targets that go with the outcome this clearly
EVIDENCE = 5.0  # the fall in deviance that keeps a mirror
MAX_INPUTS = 16
LIKELY_INPUT, OTHER_INPUT, LIKELY_CATEGORY, OTHER_CATEGORY = 0.4, 0.05, 1.5, 0.2  # first guesses of weights
DOUBT_MARGIN = 2  # a mirror's estimate of its own error is noisy, and too small at a step
OF_CLUSTER = 0.98  # a target with this share of its variance between clusters is learned on one row for each
MIN_VISIBLE, MIN_NOISE = 0.2, 0.01


class MirrorLearner:
    def __init__(self, data: Observations) -> None:
        given, n = data.given, len(data.outcome)
        self._cluster = renumbered(data.cluster)
        self._scores = [column.scores for column in given.numeric]
        self._categories = given.categories
        self._screen = Screen(self._scores, given.categories, self._cluster)
        self._means = LevelMeans(given.categories, np.ones(n))
        linear = self._means.removed(
            np.array([np.ones(n), *self._scores, *(share.values for share in given.shares)])
        )
        self._linear = row_space(linear, 1e-4)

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
        straight = self.straightened(targets)
        grids, agreement = self._screen.search(np.vstack([leftovers, straight, residual]), columns)
        if not grids:
            return {}
        of_leftovers, of_targets, (of_outcome,) = np.split(agreement.T, [len(targets), 2 * len(targets)])
        at_stake, found = self._at_stake(leftovers, residual), {}
        for index, own in enumerate(of_leftovers):
            if leftovers[index].std() > 1e-5 and (own.max() > SUSPECT or index in at_stake):
                # A function that the candidate shows faintly may be plain to see in the outcome.
                hints = [each + np.maximum(of_outcome, 0) / 2 for each in (own, of_targets[index])]
                likely = [grids[hint.argmax()] for hint in hints]
                least = -np.inf if own.max() > CERTAIN else EVIDENCE
                mirror = self._mirror(targets[index], straight[index], likely, columns, least)
                if mirror and (mirror.evidence > EVIDENCE or visible_share(mirror) > 0.8):
                    found[index] = mirror
        return found

    def _at_stake(self, leftovers: Array, residual: Array) -> list[int]:
        sums = np.array([np.bincount(self._cluster, leftover * residual) for leftover in leftovers])
        clarity = np.abs(sums.sum(axis=1)) / np.sqrt((sums**2).sum(axis=1) + 1e-12)
        return [int(index) for index in np.argsort(-clarity)[:MAX_AT_STAKE] if clarity[index] > AT_STAKE]

    def _mirror(
        self, target: Array, straight: Array, likely: Sequence[Grid], columns: Sequence[int], least: float
    ) -> Smoothed | None:
        first_columns = [column for grid in likely for column in grid.columns]
        first_categories = {category for grid in likely for category in grid.categories}
        chosen = list(dict.fromkeys([*first_columns, *columns]))[:MAX_INPUTS]
        weights = [LIKELY_INPUT if column in first_columns else OTHER_INPUT for column in chosen]
        weights += [
            LIKELY_CATEGORY if i in first_categories else OTHER_CATEGORY for i in range(len(self._categories))
        ]
        inputs, codes = [self._scores[column] for column in chosen], [each.codes for each in self._categories]
        cluster = self._cluster
        sizes = np.bincount(cluster)

        def means(values: Array) -> Array:
            return np.bincount(cluster, values) / sizes

        if len(sizes) > len(cluster) / 1.5 or means(target)[cluster].var() < OF_CLUSTER * target.var():
            return Smoother(inputs, codes, cluster).fit(straight, weights, least)
        first = np.cumsum(sizes) - sizes
        smoother = Smoother(list(map(means, inputs)), [each[first] for each in codes], cluster[first])
        mirror = smoother.fit(means(straight), weights, least)
        return mirror and replace(mirror, fitted=mirror.fitted[cluster])

    def squared_bias(self, mirror: Smoothed, fit: Baseline) -> float:
        """The fall in deviance that the mirror's error could fake, in a candidate that knows nothing.

        All that the mirror missed is taken to be left in the candidate, as happens at a step, and the outcome
        to follow it as steeply as it follows what the mirror found.
        """
        working = fit.linear + fit.residual / fit.weights.mean()
        outcome, *found = self.straightened(
            np.array([working, mirror.fitted, Numeric("", mirror.fitted).scores ** 2])
        )
        followed = least_squares(np.transpose(found), outcome) @ found
        squared_slope = followed.var() / max(found[0].var(), 1e-12)
        missed = mirror.error**2 / max(mirror.error + mirror.noise, 1e-12)
        return float(DOUBT_MARGIN * squared_slope * missed * fit.weights.sum())


def visible_share(mirror: Smoothed) -> float:
    """Of a real effect. Fitted in sample, a mirror takes some of the candidate's own part with it."""
    if mirror.noise < MIN_NOISE:  # the candidate has no part of its own to speak of
        return 1.0
    absorbed = mirror.error / mirror.noise * (1 + mirror.error / max(float(mirror.fitted.var()), 1e-12))
    return max(1 - absorbed, MIN_VISIBLE)
