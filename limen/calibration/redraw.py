"""Error rates on a user's own table: its rows stay, and its outcome is drawn again."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize_scalar
from scipy.special import entr, expit, log_ndtr, ndtr, ndtri
from threadpoolctl import threadpool_limits

from limen.calibration.runs import rate, run_all
from limen.errors import DataError
from limen.evaluation.basis import candidate_terms
from limen.evaluation.conditional import Conditional
from limen.evaluation.guards import Notes, require_enough
from limen.evaluation.options import Options, require_whole
from limen.evaluation.predictors import BASELINE, Baseline, cross_fit
from limen.evaluation.splits import grouped_folds
from limen.evaluation.table import Table, prepare
from limen.records import Array

POWER = 0.8
NONCENTRALITIES = (5, 11, 20, 36)  # of the planted effects: from rarely found to nearly always
MAX_PLANTED_GAIN = 0.5
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


@dataclass(frozen=True, eq=False)
class Truth:
    """The table's baseline predictor, taken as the truth, and the directions in which to plant an effect."""

    table: Table
    linear: Array
    noise: Array  # held-out residuals
    correlation: float  # of the noise within a cluster
    directions: Array  # what the baseline leaves of each candidate, at unit variance

    def gain(self, shift: Array) -> float:
        """The relative gain of knowing `shift`, over the best predictor that knows only its distribution."""
        if not self.table.binary:
            return float(shift.var() / (shift.var() + self.noise.var()))
        linear = self.linear[:2000, None] + np.quantile(shift, (np.arange(50) + 0.5) / 50)
        p = expit(linear)
        blind = p.mean(axis=1)
        return float(1 - (entr(p) + entr(1 - p)).mean() / (entr(blind) + entr(1 - blind)).mean())

    def size_for(self, direction: Array, gain: float) -> float:
        high = 1.0 if self.table.binary else self.noise.std()
        while self.gain(high * direction) < gain:
            high *= 2
        return brentq(lambda size: self.gain(size * direction) - gain, 0, high, rtol=1e-3)

    def outcome(self, shift: Array | float, rng: np.random.Generator) -> Array:
        """A Gaussian copula ties a cluster's rows together and leaves each row's own distribution alone."""
        cluster = self.table.cluster
        latent = np.sqrt(self.correlation) * rng.standard_normal(cluster[-1] + 1)[cluster]
        uniform = ndtr(latent + np.sqrt(1 - self.correlation) * rng.standard_normal(len(cluster)))
        if self.table.binary:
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


def _held_out_baseline(table: Table, options: Options, repeats: int) -> Array:
    folds = grouped_folds(table, np.arange(len(table.outcome)), options.folds, repeats, options.seed)
    return cross_fit(table, table.given, folds)[BASELINE]


def _truth(table: Table, options: Options) -> Truth:
    rows = np.arange(len(table.outcome))
    fit, held_out = Baseline(table, table.given, rows), _held_out_baseline(table, options, options.repeats)
    leftover = fit.leftover(candidate_terms(table.candidates, rows, len(rows))[::2])
    leftover = leftover[leftover.var(axis=1) > 1e-3]
    if not len(leftover):
        raise DataError(
            "Baselines and controls determine every candidate, so no effect can be planted in one. "
            "Name a candidate that varies apart from them."
        )
    noise = table.outcome - held_out
    return Truth(
        table,
        fit.in_outcome_units(fit.linear),
        noise - noise.mean(),
        cluster_correlation(table.outcome, held_out, table.cluster, table.binary),
        leftover / leftover.std(axis=1, keepdims=True),
    )


def _rejects(truth: Truth, options: Options, level: int, run: int, which: int, size: float) -> bool:
    rng = np.random.default_rng([options.seed, level, run])
    table = replace(truth.table, outcome=truth.outcome(size * truth.directions[which], rng))
    try:
        require_enough(table.outcome, table.cluster, table.binary, Notes())
    except DataError:
        return False  # `compare` would refuse this draw, and so find nothing
    options = replace(options, seed=int(rng.integers(2**31)))
    with threadpool_limits(1):
        held_out = _held_out_baseline(table, options, 1)
        test = Conditional(table, table.given, np.arange(len(held_out)), held_out, options).main_effects()
    return test.p_value <= options.alpha


def gain_at_power(gains: Array, powers: Array, runs: int) -> float | None:
    """The gain found with 80% power, from a weighted line of probit power on the gain's square root."""
    if powers.max() < POWER:
        return None
    shares = (powers * runs + 0.5) / (runs + 1)
    probits = ndtri(shares)
    precision = np.exp(-(probits**2) / 2) / np.sqrt(shares * (1 - shares))
    precision[powers == 1] /= 10  # such a point says only "at least this high"
    if len(gains) > 1 and powers.min() < POWER:
        slope, intercept = np.polyfit(np.sqrt(gains), probits, 1, w=precision)
        if slope > 0:
            return float(np.clip((ndtri(POWER) - intercept) / slope, *np.sqrt(gains[[0, -1]])) ** 2)
    return float(gains[powers >= POWER][0])


def calibrate_table(
    frame: pd.DataFrame,
    *,
    outcome: str,
    baselines: Iterable[str],
    candidates: Iterable[str],
    controls: Iterable[str] = (),
    cluster: str | None = None,
    options: Options = Options(),  # noqa: B008 (frozen)
    runs: int = 200,
    jobs: int = 1,
    progress: bool = False,
) -> dict[str, Any]:
    """The false-positive rate and power of `p_value` at `options.alpha` on this table's own rows.

    `runs` outcomes are drawn from the baseline predictor, and a quarter as many for each size of an effect
    planted in each candidate in turn. Each draw is tested on one round of folds. Gains are relative.
    """
    require_whole("runs", runs, 1)
    notes = Notes()
    with threadpool_limits(1):
        table = prepare(
            frame,
            notes,
            outcome=outcome,
            baselines=baselines,
            candidates=candidates,
            controls=controls,
            cluster=cluster,
            transform=options.transform,
        )
        truth = _truth(table, options)

    def measure(level: int, gain: float, count: int) -> dict[str, Any]:
        sizes = [truth.size_for(direction, gain) if gain else 0.0 for direction in truth.directions[:count]]
        tasks = [
            (truth, options, level, run, run % len(sizes), sizes[run % len(sizes)]) for run in range(count)
        ]
        power, *interval = rate(run_all(_rejects, tasks, jobs, f"gain {gain:.2%}" if progress else None))
        return {"relative_gain": gain, "power": power, "interval": interval, "runs": count}

    null, planted_runs = measure(0, 0.0, runs), max(runs // 4, 10)
    p = expit(truth.linear)
    deviance = len(p) * (2 * (entr(p) + entr(1 - p)).mean() if table.binary else 1)
    gains = [float(noncentrality / deviance) for noncentrality in NONCENTRALITIES]
    curve: list[dict[str, Any]] = []
    # Clustering, or a strict alpha, can call for larger effects than those first planned.
    while gains or curve[-1]["power"] < 0.9:
        gain = min(gains.pop(0) if gains else 2 * curve[-1]["relative_gain"], MAX_PLANTED_GAIN)
        curve.append(measure(len(curve) + 1, gain, planted_runs))
        if gain == MAX_PLANTED_GAIN:
            break

    points = np.array([(point["relative_gain"], point["power"]) for point in curve])
    smallest = gain_at_power(points[:, 0], points[:, 1], planted_runs)
    n_clusters = len(np.unique(table.cluster))
    return {
        "outcome": outcome,
        "n_rows": len(table.outcome),
        "n_clusters": n_clusters,
        "alpha": options.alpha,
        "min_gain": options.min_gain,
        "runs": runs,
        "cluster_correlation": truth.correlation,
        "false_positive_rate": null["power"],
        "false_positive_interval": null["interval"],
        "power_curve": curve,
        "smallest_detectable_gain": smallest,
        # The test's noncentrality is proportional to clusters × gain.
        "clusters_for_80_percent_power": (
            None if smallest is None else max(int(np.ceil(n_clusters * smallest / options.min_gain)), 20)
        ),
        "notes": notes.sentences,
    }
