"""Many seeded runs, and rates with their Monte Carlo intervals."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import betaincinv
from threadpoolctl import threadpool_limits

from limen.calibration.samples.table import Sample
from limen.calibration.worlds import WORLDS
from limen.checks import require_one_of, require_whole
from limen.evaluation.guards import Notes
from limen.evaluation.options import Options
from limen.evaluation.preparation import prepare
from limen.evaluation.roles import Roles
from limen.evaluation.trial import Trial
from limen.progress import with_progress

VERDICTS = ("useful", "detectable", "negligible", "inconclusive")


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


def draw(name: str, seed: int, run: int) -> Sample:
    """A run's table, which depends on nothing else: not on the other worlds, the run count or the jobs."""
    return WORLDS[name].draw(np.random.default_rng([seed, zlib.crc32(name.encode()), run]))


def judge(sample: Sample, options: Options) -> Trial:
    """The trial that `compare` would hold. Its held-out part runs only when asked for."""
    notes = Notes()
    return Trial(prepare(sample.frame, Roles.named(**sample.columns), options, notes), options, notes)


def _one_run(name: str, seed: int, run: int, held_out: bool) -> tuple[dict[str, bool], float]:
    """What happened, and the estimate."""
    options, truth = Options(seed=run), WORLDS[name].true_gain
    with threadpool_limits(1):
        trial = judge(draw(name, seed, run), options)
        verdict, (low, high) = trial.verdict(), trial.interval
        events = {"rejects": trial.finding.test.p_value <= options.alpha}
        if held_out:
            events["held_out_rejects"] = trial.contest.test(options)[0] <= options.alpha
            events["interval_below_zero"] = (
                trial.bootstrap.interval(trial.bootstrap.means(trial.contest.gains))[1] < 0
            )
    if truth is not None:
        events["covers"] = low <= truth <= high
    return events | {each: verdict == each for each in VERDICTS}, trial.finding.gain


def calibrate_worlds(
    names: Iterable[str] | None = None,
    *,
    runs: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: bool = False,
    held_out: bool = True,
) -> list[dict[str, Any]]:
    """How often `compare`, with its defaults, rejects and gives each verdict: one flat dict a world.

    Each rate has `_low` and `_high` beside it. `runs=None` takes each world's own number. `held_out=False`
    leaves out the two rates of the held-out gain, which no verdict depends on, and takes half the time.
    """
    chosen = [names] if isinstance(names, str) else list(names or WORLDS)
    for name in chosen:
        require_one_of("world", name, list(WORLDS))
    if runs is not None:
        require_whole("runs", runs, 1)
    require_whole("seed", seed, 0)
    rows = []
    for name in chosen:
        world = WORLDS[name]
        arguments = [(name, seed, run, held_out) for run in range(runs or world.runs)]
        events, estimates = zip(*run_all(_one_run, arguments, jobs, name if progress else None), strict=True)
        row = {"world": name, "description": world.description, "null": world.null, "runs": len(events)}
        row |= {"true_gain": world.true_gain, "mean_estimate": float(np.mean(estimates))}
        for key in events[0]:
            row[key], row[f"{key}_low"], row[f"{key}_high"] = rate([each[key] for each in events])
        rows.append(row)
    return rows
