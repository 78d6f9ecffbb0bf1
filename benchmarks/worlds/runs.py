"""Many seeded runs of a world, and how often each verdict comes."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.worlds.catalogue import WORLDS
from benchmarks.worlds.table import Sample
from limen._util.terminal import format_table
from limen.calibration import format_rate, rate, run_all
from limen.errors import require_one_of, require_whole
from limen.evaluation.comparison import Analysis
from limen.evaluation.data.guards import Notes
from limen.evaluation.data.preparation import prepare
from limen.evaluation.options import Options, Roles

VERDICTS = ("useful", "detectable", "negligible", "inconclusive")


def draw(name: str, seed: int, run: int) -> Sample:
    """A run's table, which depends on nothing else: not on the other worlds, the run count or the jobs."""
    return WORLDS[name].draw(np.random.default_rng([seed, zlib.crc32(name.encode()), run]))


def judge(sample: Sample, options: Options) -> Analysis:
    """The analysis that `compare` would make. Its held-out part runs only when asked for."""
    notes = Notes()
    return Analysis(prepare(sample.frame, Roles.named(**sample.columns), options, notes), options, notes)


def events_of(sample: Sample, truth: float | None, options: Options) -> tuple[dict[str, bool], float]:
    """What happened in one run, and the estimate."""
    with threadpool_limits(1):
        analysis = judge(sample, options)
        finding, verdict, (low, high) = analysis.finding, analysis.verdict(), analysis.interval
    events = {"rejects": finding.test.p_value <= options.alpha}
    if truth is not None:
        events["covers"] = low <= truth <= high
    return events | {each: verdict == each for each in VERDICTS}, finding.gain


def summary_of(runs: Sequence[tuple[dict[str, bool], float]]) -> dict[str, Any]:
    events, estimates = zip(*runs, strict=True)
    row = {"runs": len(events), "mean_estimate": float(np.mean(estimates))}
    for key in events[0]:
        row[key], row[f"{key}_low"], row[f"{key}_high"] = rate([each[key] for each in events])
    return row


def _one_run(name: str, seed: int, run: int) -> tuple[dict[str, bool], float]:
    return events_of(draw(name, seed, run), WORLDS[name].true_gain, Options(seed=run))


def calibrate_worlds(
    names: Iterable[str] | None = None,
    *,
    runs: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: bool = False,
) -> list[dict[str, Any]]:
    """How often `compare`, with its defaults, rejects and gives each verdict: one flat dict a world.

    Each rate has `_low` and `_high` beside it. `runs=None` takes each world's own number.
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
        arguments = [(name, seed, run) for run in range(runs or world.runs)]
        row = {
            "world": name,
            "description": world.description,
            "null": world.null,
            "true_gain": world.true_gain,
        }
        rows.append(row | summary_of(run_all(_one_run, arguments, jobs, name if progress else None)))
    return rows


def format_worlds(rows: Sequence[Mapping[str, Any]]) -> str:
    def cells(row: Mapping[str, Any]) -> list[str]:
        rates = [
            format_rate(row[k], row[f"{k}_low"], row[f"{k}_high"])
            for k in ("rejects", "useful", "negligible")
        ]
        sizes = [
            "–" if row.get(key) is None else format(row[key], spec)
            for key, spec in (("true_gain", ".2%"), ("mean_estimate", ".2%"), ("covers", ".1%"))
        ]
        return [row["world"], "null" if row["null"] else "effect", row["runs"], *rates, *sizes]

    header = [
        "world",
        "truth",
        "runs",
        "p ≤ α",
        "useful",
        "negligible",
        "true gain",
        "mean estimate",
        "covered",
    ]
    table = format_table(header, [cells(row) for row in rows], numeric=True)
    return f"{table}\n\nShares of runs at α = 0.05, with 95% Monte Carlo intervals."
