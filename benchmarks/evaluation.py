"""How long one comparison takes: `python -m benchmarks evaluation`.

A simulated table has four baselines, seven candidates, a numeric control and a five-level category. Real
tables are timed too if LIMEN_TABLES lists them, as `benchmarks.plasmode` takes them.
"""

import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

from benchmarks.plasmode import ROLES, tables_in
from limen.evaluation import Comparison, compare

PERMUTATIONS = 9999
BASELINES = [f"baseline_{index}" for index in range(4)]
CANDIDATES = [f"metric_{index}" for index in range(7)]


def table(rows: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    confidence, own = rng.standard_normal(rows), rng.standard_normal((len(CANDIDATES), rows))
    return pd.DataFrame(
        {
            "correct": rng.random(rows) < expit(confidence + 0.8 * own[0]),
            "length": rng.integers(1, 40, rows),
            "family": pd.Categorical.from_codes(rng.integers(0, 5, rows), list("abcde")),
            **{name: confidence + 0.5 * rng.standard_normal(rows) for name in BASELINES},
            **dict(zip(CANDIDATES, 0.7 * confidence + own, strict=True)),
        }
    )


def one_comparison(frame: pd.DataFrame, candidates: list[str] = CANDIDATES) -> Comparison:
    categories = [name for name in frame if name.startswith("category")]
    return compare(
        frame,
        outcome="correct",
        baselines=BASELINES,
        candidates=candidates,
        controls=["length", "family", *categories],
        permutations=PERMUTATIONS,
    )


def refitted_score(frame: pd.DataFrame, order: np.ndarray | None) -> float:
    """Five-fold log-likelihood of a linear scikit-learn model; `order` None leaves the candidates out."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    given = pd.get_dummies(frame[[*BASELINES, "length", "family"]]).to_numpy(float)
    inputs = given if order is None else np.hstack([given, frame[CANDIDATES].to_numpy()[order]])
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    return cross_val_score(LogisticRegression(), inputs, frame["correct"], scoring="neg_log_loss").mean()


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return median(seconds)


def _measure(rows: int, width: int, categories: int) -> tuple[float, float]:
    one_comparison(table(600))
    frame, candidates = table(rows), CANDIDATES
    for index in range(categories):
        frame[f"category {index}"] = np.random.default_rng(index).integers(0, 100, rows).astype(str)
    if width:
        states = np.random.default_rng(1).standard_normal((rows, width), np.float32)
        states[:, :50] += frame[CANDIDATES[0]].to_numpy(np.float32)[:, None]
        frame["state"], candidates = list(states), ["state"]
    seconds = median_seconds(lambda: one_comparison(frame, candidates), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def seconds_and_memory(rows: int, width: int = 0, categories: int = 0) -> tuple[float, float]:
    """Memory is the peak in GB of a whole process, table included. A `width` makes the candidate a probe."""
    # From a fork server, as a child started any other way may inherit this process's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measure, rows, width, categories).result()


def _at_most(name: str, measured: float, limit: float, unit: str, detail: str) -> dict[str, Any]:
    return {
        "name": name,
        "measured": f"{measured:.3g} {unit}",
        "target": f"≤ {limit:g} {unit}",
        "met": bool(measured <= limit),
        "detail": detail,
    }


def _real_tables() -> list[dict[str, Any]]:
    rows = []
    for path in filter(None, os.environ.get("LIMEN_TABLES", "").split(os.pathsep)):
        for name, frame, roles in tables_in(Path(path)):
            work = partial(
                compare,
                frame.sample(min(2000, len(frame)), random_state=0),
                **{role: roles[role] for role in ROLES},
            )
            with warnings.catch_warnings(action="ignore"):
                detail = f"median of 5; p = {work().p_value:.2g}"
                rows.append(_at_most(f"2,000 rows of {name}", median_seconds(work, 5), 1, "s", detail))
    return rows


def run() -> list[dict[str, Any]]:
    small, large = table(600), table(100_000)
    ours = one_comparison(small).gain  # both warm up, and must find the same gain before they are timed
    theirs = refitted_score(small, np.arange(600)) - refitted_score(small, None)
    if abs(ours - theirs) > 0.3 * theirs:
        raise RuntimeError(f"The gains disagree: {ours:.4f} from LIMEN, {theirs:.4f} from scikit-learn.")

    by_table = [median_seconds(partial(one_comparison, table(600, seed)), 3) for seed in range(15)]
    seconds = median(by_table)
    rng = np.random.default_rng(0)
    with threadpool_limits(1):
        refit = median_seconds(lambda: refitted_score(small, rng.permutation(600)), 21)
    ratio = refit * PERMUTATIONS / seconds
    large_seconds = median_seconds(lambda: one_comparison(large), 3)
    million_seconds, memory = seconds_and_memory(1_000_000)
    probe_seconds, probe_memory = seconds_and_memory(20_000, 4096)
    many_seconds, many_memory = seconds_and_memory(2000, categories=20)
    return [
        *_real_tables(),
        _at_most("20 categories of 100 levels, 2,000 rows", many_seconds, 20, "s", "one run"),
        _at_most("Peak memory of that", many_memory, 1, "GB", "a process of its own"),
        _at_most(
            "One comparison, 600 rows", seconds, 1, "s", f"median of 15 tables; slowest {max(by_table):.2f} s"
        ),
        _at_most("One comparison, 100,000 rows", large_seconds, 10, "s", "median of 3"),
        _at_most("One comparison, 1,000,000 rows", million_seconds, 120, "s", "one run"),
        _at_most("Peak memory, 1,000,000 rows", memory, 4, "GB", "a process of its own, table included"),
        _at_most("Peak memory, a probe on 20,000 × 4,096", probe_memory, 4, "GB", f"{probe_seconds:.0f} s"),
        {
            "name": "Against refitting scikit-learn for each permutation",
            "measured": f"{ratio:,.0f}×",
            "target": "≥ 100×",
            "met": bool(ratio >= 100),
            "detail": f"600 rows; the median of 21 five-fold refits ({refit * 1000:.0f} ms), scaled to 9,999",
        },
    ]
