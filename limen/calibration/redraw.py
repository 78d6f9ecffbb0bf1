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
from limen.evaluation.analysis import Analysis
from limen.evaluation.data.guards import Notes, require_enough
from limen.evaluation.data.preparation import prepare
from limen.evaluation.data.roles import Roles
from limen.evaluation.data.rows import count_groups
from limen.evaluation.inference.conditional import find
from limen.evaluation.inference.gain import POWER, units_needed
from limen.evaluation.options import Options
from limen.evaluation.regression.terms import Terms
from limen.records import Array

FIRST_GAINS = (0.5, 1.2)  # times the gain that the forecast expects to be found
MAX_PLANTED_GAIN = 0.5
HITS = 25  # that the permutations allow below alpha: more would hardly change a rate


def _rejects(truth: Truth, terms: Terms, options: Options, level: int, run: int, shift: Array) -> bool:
    rng = np.random.default_rng([options.seed, level, run])
    data = replace(truth.data, outcome=truth.outcome(shift, rng))
    try:
        require_enough(data.outcome, data.cluster, data.binary, Notes())
    except DataError:
        return False  # `compare` would refuse this draw, and so find nothing
    permutations = min(options.permutations, int(HITS / options.alpha))
    options = replace(options, seed=int(rng.integers(2**31)), permutations=permutations)
    with threadpool_limits(1):
        return find(data, terms, options).test.p_value <= options.alpha


@dataclass(frozen=True)
class Redraws:
    truth: Truth
    terms: Terms  # which read no outcome, and so serve every draw
    options: Options
    jobs: int
    progress: bool

    def rejections(self, level: int, gain: float, runs: int) -> dict[str, Any]:
        """With an effect of this relative gain planted in each candidate in turn. `level` picks the seeds."""
        truth = self.truth
        shifts = [each * (gain and truth.size_for(each, gain)) for each in truth.directions[:runs]]
        tasks = [
            (truth, self.terms, self.options, level, run, shifts[run % len(shifts)]) for run in range(runs)
        ]
        label = f"gain {gain:.2%}" if self.progress else None
        power, *interval = rate(run_all(_rejects, tasks, self.jobs, label))
        return {"relative_gain": gain, "power": power, "interval": interval, "runs": runs}

    def power_curve(self, findable: float, runs: int) -> list[dict[str, Any]]:
        gains = [factor * findable for factor in FIRST_GAINS]
        curve: list[dict[str, Any]] = []
        while gains or curve[-1]["power"] < POWER:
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

    `runs` outcomes are drawn from the baseline predictor, and a fifth as many for each size of an effect
    planted in each candidate in turn. Gains are relative.
    """
    require_whole("runs", runs, 1)
    notes, roles = (
        Notes(),
        Roles.named(outcome, baselines, candidates, controls, cluster, text=text, mass_mean=mass_mean),
    )
    with threadpool_limits(1):
        data = prepare(frame, roles, options, notes)
        analysis = Analysis(data, options, notes)
        redraws = Redraws(fitted_truth(analysis), analysis.terms, options, jobs, progress)
    assert analysis.finding.forecast is not None
    planted_runs, findable = max(runs // 5, 10), analysis.finding.forecast.findable(options.alpha)
    null, curve = redraws.rejections(0, 0.0, runs), redraws.power_curve(findable, planted_runs)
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
        "clusters_for_80_percent_power": smallest and units_needed(n_clusters, smallest, options.min_gain),
        "notes": notes.sentences,
    }
