"""A known truth fitted to a user's table, from which its outcome can be drawn again."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import entr, expit, log_ndtr, ndtr, ndtri

from limen.errors import DataError
from limen.evaluation.analysis import Analysis
from limen.evaluation.data.observations import Observations
from limen.evaluation.regression.outcome import fit_outcome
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


def fitted_truth(analysis: Analysis) -> Truth:
    data, terms = analysis.data, analysis.terms
    fit, held_out = fit_outcome(data, terms), analysis.held_out.baseline.mean(axis=0)
    lines = np.array([*terms.lines.T, *(probe.cross_fitted(fit.residual) for probe in terms.probes.values())])
    lines = lines[lines.var(axis=1) > 1e-2]
    if not len(lines) or analysis.finding.forecast is None:
        raise DataError(
            "Baselines and controls determine every candidate, so no effect can be planted in one. "
            "Name a candidate that varies apart from them."
        )
    noise = data.outcome - held_out
    return Truth(
        data,
        fit.linear if data.binary else data.outcome.mean() + data.outcome.std() * fit.linear,
        noise - noise.mean(),
        cluster_correlation(data.outcome, held_out, data.cluster, data.binary),
        lines / lines.std(axis=1, keepdims=True),
    )
