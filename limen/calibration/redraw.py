"""Error rates on a user's own table: its rows stay, and its outcome is drawn again."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from limen.calibration.runs import rate, run_all
from limen.calibration.truth import Truth, fitted_truth
from limen.checks import require_whole
from limen.errors import DataError
from limen.evaluation.adjustment import Adjustment
from limen.evaluation.clusters import count_groups
from limen.evaluation.findings import conditional_test
from limen.evaluation.guards import Notes, require_enough
from limen.evaluation.options import Options
from limen.evaluation.preparation import prepare
from limen.evaluation.roles import Roles
from limen.records import Array

POWER = 0.8
NONCENTRALITIES = (5, 11, 20, 36)  # of the planted effects: from rarely found to nearly always
MAX_PLANTED_GAIN = 0.5


def _rejects(truth: Truth, options: Options, level: int, run: int, which: int, size: float) -> bool:
    rng = np.random.default_rng([options.seed, level, run])
    data = truth.data.with_outcome(truth.outcome(size * truth.directions[which], rng))
    try:
        require_enough(data.outcome, data.cluster, data.binary, Notes())
    except DataError:
        return False  # `compare` would refuse this draw, and so find nothing
    options = replace(options, seed=int(rng.integers(2**31)))
    with threadpool_limits(1):
        return conditional_test(Adjustment(data, Notes()), options).p_value <= options.alpha


@dataclass(frozen=True)
class Redraws:
    truth: Truth
    options: Options
    jobs: int
    progress: bool

    def rejections(self, level: int, gain: float, runs: int) -> dict[str, Any]:
        """With an effect of this relative gain planted in each candidate in turn. `level` picks the seeds."""
        truth = self.truth
        sizes = [truth.size_for(direction, gain) if gain else 0.0 for direction in truth.directions[:runs]]
        tasks = [
            (truth, self.options, level, run, run % len(sizes), sizes[run % len(sizes)])
            for run in range(runs)
        ]
        power, *interval = rate(
            run_all(_rejects, tasks, self.jobs, f"gain {gain:.2%}" if self.progress else None)
        )
        return {"relative_gain": gain, "power": power, "interval": interval, "runs": runs}

    def power_curve(self, runs: int) -> list[dict[str, Any]]:
        gains = [noncentrality / self.truth.deviance for noncentrality in NONCENTRALITIES]
        curve: list[dict[str, Any]] = []
        # Clustering, or a strict alpha, can call for larger effects than those first planned.
        while gains or curve[-1]["power"] < 0.9:
            gain = min(gains.pop(0) if gains else 2 * curve[-1]["relative_gain"], MAX_PLANTED_GAIN)
            curve.append(self.rejections(len(curve) + 1, gain, runs))
            if gain == MAX_PLANTED_GAIN:
                break
        return curve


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
    cluster: str | Iterable[str] | None = None,
    text: Iterable[str] = (),
    mass_mean: Iterable[str] = (),
    options: Options = Options(),  # noqa: B008 (frozen)
    runs: int = 200,
    jobs: int = 1,
    progress: bool = False,
) -> dict[str, Any]:
    """The false-positive rate and power of `p_value` at `options.alpha` on this table's own rows.

    `runs` outcomes are drawn from the baseline predictor, and a quarter as many for each size of an effect
    planted in each candidate in turn. Gains are relative.
    """
    require_whole("runs", runs, 1)
    notes, roles = (
        Notes(),
        Roles.named(outcome, baselines, candidates, controls, cluster, text=text, mass_mean=mass_mean),
    )
    with threadpool_limits(1):
        data = prepare(frame, roles, options, notes)
        redraws = Redraws(fitted_truth(data, options), options, jobs, progress)
    planted_runs = max(runs // 4, 10)
    null, curve = redraws.rejections(0, 0.0, runs), redraws.power_curve(planted_runs)
    points = np.array([(point["relative_gain"], point["power"]) for point in curve])
    smallest = gain_at_power(points[:, 0], points[:, 1], planted_runs)
    n_clusters = count_groups(data.cluster)
    return {
        "outcome": outcome,
        "n_rows": len(data.outcome),
        "n_clusters": n_clusters,
        "alpha": options.alpha,
        "min_gain": options.min_gain,
        "runs": runs,
        "cluster_correlation": redraws.truth.correlation,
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
