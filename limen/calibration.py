"""Error rates and power on a user's table: its rows stay, and its outcome is drawn from a known truth."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize_scalar
from scipy.special import betaincinv, entr, expit, log_ndtr, ndtr, ndtri
from threadpoolctl import threadpool_limits

from limen._util.terminal import format_table, with_progress
from limen.errors import DataError, require_whole
from limen.evaluation.comparison import Analysis
from limen.evaluation.data.guards import Notes, require_enough
from limen.evaluation.data.observations import Observations
from limen.evaluation.data.preparation import prepare
from limen.evaluation.data.rows import count_groups
from limen.evaluation.inference.conditional import find
from limen.evaluation.inference.gain import POWER, units_needed
from limen.evaluation.options import Options, Roles
from limen.evaluation.regression.outcome import fit_outcome
from limen.evaluation.regression.terms import Terms
from limen.records import Array

__all__ = ["calibrate_table"]

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
WEIGHTS = WEIGHTS / WEIGHTS.sum()

FIRST_GAINS = (0.5, 1.2)  # times the gain that the forecast expects to be found
MAX_PLANTED_GAIN = 0.5
HITS = 25  # that the permutations allow below alpha: more would hardly change a rate


def rate(hits: Sequence[bool]) -> tuple[float, float, float]:
    """The share of hits, and its 95% Clopper–Pearson interval."""
    k, n = int(np.sum(hits)), len(hits)
    low = float(betaincinv(k, n - k + 1, 0.025)) if k else 0.0
    high = float(betaincinv(k + 1, n - k, 0.975)) if k < n else 1.0
    return k / n, low, high


def run_all(task: Callable[..., Any], arguments: Sequence[tuple], jobs: int, label: str | None) -> list[Any]:
    """`task` on each tuple, in order. `label` names a progress bar."""
    from joblib import Parallel, delayed

    if jobs != -1:
        require_whole("jobs", jobs, 1)
    results = Parallel(jobs, return_as="generator")(delayed(task)(*each) for each in arguments)
    return list(with_progress(results, label, len(arguments), "run"))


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
        gain = 1 - (entr(p) + entr(1 - p)).mean() / (entr(blind) + entr(1 - blind)).mean()
        return float(gain / self.data.row_share**2)  # a question's number of successes takes part of the loss

    def size_for(self, direction: Array, gain: float) -> float:
        high = 1.0 if self.data.binary else self.noise.std()
        while self.gain(high * direction) < gain:
            high *= 2
        return brentq(lambda size: self.gain(size * direction) - gain, 0, high, rtol=1e-3)

    def outcome(self, shift: Array | float, rng: np.random.Generator) -> Array:
        """A question that comes out with one outcome is drawn again, since the table has none such."""
        outcome, questions = self._drawn(shift, rng), self.data.questions
        while questions and not (varies := questions.varies(outcome)).all():
            outcome = np.where(varies[questions.codes], outcome, self._drawn(shift, rng))
        return outcome

    def _drawn(self, shift: Array | float, rng: np.random.Generator) -> Array:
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
    data, terms = analysis.scored, analysis.terms
    fit, held_out = fit_outcome(data, terms), analysis.held_out.mean(analysis.held_out.baseline)
    lines = np.array([*terms.lines.T, *(probe.cross_fitted(fit.residual) for probe in terms.probes.values())])
    lines = lines[lines.var(axis=1) > 1e-2]
    if not len(lines) or analysis.finding.forecast is None:
        raise DataError(
            "Baselines and controls determine every candidate, so no effect can be planted in one. "
            "Name a candidate that varies apart from them."
        )
    noise, directions = data.outcome - held_out, lines / lines.std(axis=1, keepdims=True)
    if data.questions:  # whose fixed effects overstate the slopes, and leave the residuals too small
        linear = data.questions.with_effects(data.outcome, data.row_share * held_out, data.binary)
        return Truth(
            data, linear if data.binary else held_out, noise / np.sqrt(data.row_share), 0, directions
        )
    return Truth(
        data,
        fit.linear if data.binary else data.outcome.mean() + data.outcome.std() * fit.linear,
        noise - noise.mean(),
        cluster_correlation(data.outcome, held_out, data.cluster, data.binary),
        directions,
    )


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
    within: str | Iterable[str] | None = None,
    options: Options = Options(),  # noqa: B008 (frozen)
    runs: int = 200,
    jobs: int = 1,
    progress: bool = False,
) -> dict[str, Any]:
    """Simulate the false-positive rate and the power of `p_value` on a table's own rows.

    The rows stay, and the outcome is drawn again from the table's baseline predictor: first with no effect,
    and then with one planted in each candidate in turn. This is a plasmode simulation (Franklin et al. 2014).
    The drawn outcomes keep the correlation within clusters that the real ones show.

    Parameters
    ----------
    frame, outcome, baselines, candidates, controls, cluster, text, mass_mean, within : various
        As in `limen.compare`.
    options : limen.evaluation.Options, optional
        The settings of each simulated comparison.
    runs : int, default 200
        Outcomes drawn with no effect. Each planted gain gets a fifth as many, and at least 10.
    jobs : int, default 1
        Worker processes, or -1 for one on each core.
    progress : bool, default False
        Whether to show a progress bar.

    Returns
    -------
    dict
        `false_positive_rate` with its `false_positive_interval`, a `power_curve`, the
        `smallest_detectable_gain` at 80% power, and the `clusters_for_80_percent_power` at `min_gain`. Gains
        are shares of the baseline predictor's loss. The last two are None where these rows cannot tell them.
        The number of clusters is rough, since it is scaled from the smallest gain. It is for `p_value`, so
        allow more for the verdict `useful`.

    References
    ----------
    - Franklin, Schneeweiss, Polinski and Rassen (2014). Plasmode simulation for the evaluation of
      pharmacoepidemiologic methods in complex healthcare databases. Computational Statistics & Data
      Analysis 72.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> roles = dict(outcome="correct", baselines=["confidence"], candidates=["signal"])
    >>> found = limen.calibration.calibrate_table(rows, **roles, runs=20)
    >>> found["false_positive_rate"] < 0.2, found["power_curve"][-1]["power"] >= 0.8
    (True, True)
    """
    require_whole("runs", runs, 1)
    roles = Roles.named(
        outcome, baselines, candidates, controls, cluster, text=text, mass_mean=mass_mean, within=within
    )
    notes = Notes()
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


def format_rate(value: float, low: float, high: float) -> str:
    return f"{value:.1%} ({100 * low:.1f}–{100 * high:.1f})"


def format_table_calibration(result: Mapping[str, Any]) -> str:
    false_positives = format_rate(result["false_positive_rate"], *result["false_positive_interval"])
    curve = []
    for point in result["power_curve"]:
        power = format_rate(point["power"], *point["interval"])
        curve.append([f"{point['relative_gain']:.2%}", str(point["runs"]), power])
    if (smallest := result["smallest_detectable_gain"]) is None:
        reach = ["No planted gain reached 80% power. Add clusters."]
    else:
        needed = result["clusters_for_80_percent_power"]
        size = f"about {needed:,}" if needed else "over ten times as many, which these rows cannot foretell"
        reach = [
            f"Smallest gain detected with 80% power: {smallest:.2%} of the loss.",
            f"Clusters for 80% power at a gain of {result['min_gain']:.2%}: {size}.",
        ]
    return "\n".join(
        [
            f"{result['outcome']}: {result['n_rows']:,} rows in {result['n_clusters']:,} clusters.",
            f"False positives at α = {result['alpha']:g}: {false_positives} of {result['runs']} redraws.",
            format_table(["planted gain", "runs", "power"], curve, numeric=True),
            *reach,
            "Power is that of p_value. The verdict `useful` asks for more, and needs a larger sample.",
        ]
    )
