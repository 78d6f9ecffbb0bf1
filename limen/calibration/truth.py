"""A known truth fitted to a user's table, from which its outcome can be drawn again."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import entr, expit, log_ndtr, ndtr, ndtri

from limen.errors import DataError
from limen.evaluation.adjustment import Adjustment
from limen.evaluation.baseline import Baseline
from limen.evaluation.guards import Notes
from limen.evaluation.observations import Observations
from limen.evaluation.options import Options
from limen.evaluation.predictors import BASELINE, cross_fit
from limen.evaluation.splits import plan_splits
from limen.records import Array

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


@dataclass(frozen=True, eq=False)
class Truth:
    """The table's baseline predictor, taken as the truth, and the directions in which to plant an effect."""

    data: Observations
    linear: Array
    noise: Array  # held-out residuals
    correlation: float  # of the noise within a cluster
    directions: Array  # what the baseline leaves of each candidate, at unit variance

    def gain(self, shift: Array) -> float:
        """The relative gain of knowing `shift`, over the best predictor that knows only its distribution."""
        if not self.data.binary:
            return float(shift.var() / (shift.var() + self.noise.var()))
        linear = self.linear[:2000, None] + np.quantile(shift, (np.arange(50) + 0.5) / 50)
        p = expit(linear)
        blind = p.mean(axis=1)
        return float(1 - (entr(p) + entr(1 - p)).mean() / (entr(blind) + entr(1 - blind)).mean())

    @property
    def deviance(self) -> float:
        """Of all rows; for a continuous outcome, in units of the noise's variance."""
        p = expit(self.linear)
        return float(2 * (entr(p) + entr(1 - p)).sum() if self.data.binary else len(p))

    def size_for(self, direction: Array, gain: float) -> float:
        high = 1.0 if self.data.binary else self.noise.std()
        while self.gain(high * direction) < gain:
            high *= 2
        return brentq(lambda size: self.gain(size * direction) - gain, 0, high, rtol=1e-3)

    def outcome(self, shift: Array | float, rng: np.random.Generator) -> Array:
        """A Gaussian copula ties a cluster's rows together and leaves each row's own distribution alone."""
        cluster = self.data.cluster
        latent = np.sqrt(self.correlation) * rng.standard_normal(cluster[-1] + 1)[cluster]
        uniform = ndtr(latent + np.sqrt(1 - self.correlation) * rng.standard_normal(len(cluster)))
        if self.data.binary:
            return (uniform < expit(self.linear + shift)).astype(float)
        return self.linear + shift + np.quantile(self.noise, uniform)


def cluster_correlation(outcome: Array, held_out: Array, cluster: Array, binary: bool) -> float:
    """The copula's correlation: by moments, or for a binary outcome by a random-intercept likelihood."""
    sizes = np.bincount(cluster)
    if sizes.max() == 1:
        return 0.0
    if not binary:
        residual = outcome - held_out
        pairs = (np.bincount(cluster, residual) ** 2).sum() - residual @ residual
        return float(np.clip(pairs / (sizes @ (sizes - 1)) / residual.var(), 0, 0.99))
    threshold, sign = ndtri(np.clip(expit(held_out), 1e-9, 1 - 1e-9)), 2 * outcome - 1

    def deviance(correlation: float) -> float:
        margins = (threshold - np.sqrt(correlation) * NODES[:, None]) / np.sqrt(1 - correlation)
        by_node = np.array([np.bincount(cluster, row) for row in log_ndtr(sign * margins)])
        return -np.logaddexp.reduce(by_node + np.log(WEIGHTS)[:, None], axis=0).sum()

    return float(minimize_scalar(deviance, bounds=(0, 0.99), options={"xatol": 0.005}).x)


def fitted_truth(data: Observations, options: Options) -> Truth:
    rows = np.arange(len(data.outcome))
    fit = Baseline(data, data.given, rows)
    held_out = cross_fit(data, data.given, plan_splits(data, options, Notes()))[BASELINE].mean(axis=0)
    lines = Adjustment(data, Notes()).all_lines
    lines = lines[lines.var(axis=1) > 1e-3]
    if not len(lines):
        raise DataError(
            "Baselines and controls determine every candidate, so no effect can be planted in one. "
            "Name a candidate that varies apart from them."
        )
    noise = data.outcome - held_out
    return Truth(
        data,
        fit.in_outcome_units(fit.linear),
        noise - noise.mean(),
        cluster_correlation(data.outcome, held_out, data.cluster, data.binary),
        lines / lines.std(axis=1, keepdims=True),
    )
