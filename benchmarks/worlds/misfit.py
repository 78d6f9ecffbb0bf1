"""Null tables in which a candidate tracks a function of the baselines that a predictor easily misses."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from benchmarks.worlds.table import ROWS, Sample, following, sample_of
from limen.records import Array

Function = Callable[[Array, Array, Array], Array]  # of two standard normals a and b, and a level from 0 to 2

# The ten null worlds of the baseline-increment project (Apache-2.0), as its preregistration defines them.
OUTSIDE: dict[str, tuple[str, Function]] = {
    "line": ("a", lambda a, b, task: a),
    "sum": ("a + b", lambda a, b, task: a + b),
    "product": ("ab", lambda a, b, task: a * b),
    "signed_product": (
        "ab in one task and −ab in the others",
        lambda a, b, task: np.where(task, -a * b, a * b),
    ),
    "step": ("2[a > 0.5] − 0.7", lambda a, b, task: 2.0 * (a > 0.5) - 0.7),
    "gate": ("[a > 0.5]·b", lambda a, b, task: (a > 0.5) * b),
    "exponential": ("exp(a)/2", lambda a, b, task: np.exp(a) / 2),
    "xor": ("sign(ab)", lambda a, b, task: np.sign(a * b)),
    "wave": ("sin 2a + b² − 1", lambda a, b, task: np.sin(2 * a) + b**2 - 1),
    "task_slope": ("a, plus b in one task", lambda a, b, task: a + (task == 0) * b),
}

BY_LEVEL: dict[str, tuple[str, Function]] = {
    "bowl": ("a² − b², with a sign by level", lambda a, b, task: (-1.0) ** task * (a**2 - b**2) / 2),
    "ripple": (
        "a wave in a + b, shifted by level",
        lambda a, b, task: 1.4 * np.sin(1.5 * (a + b) + 2 * task),
    ),
    "ring": (
        "a ring whose radius differs by level",
        lambda a, b, task: 1.4 * np.cos(np.hypot(a, b) * (2 + task / 2)),
    ),
}


def table_of_function(rng: Generator, rows: int, function: Function) -> Sample:
    """Pairs of items share a task, a and b. The log-odds are 1.2·f, and the one candidate is f plus noise."""
    group = np.arange(rows) // 2
    (a, b), task = rng.standard_normal((2, rows // 2))[:, group], rng.integers(0, 3, rows // 2)[group]
    f = function(a, b, task)
    frame = pd.DataFrame({"a": a, "b": b, "task": task.astype(str), "item": group})
    frame["metric_0"] = f + 0.3 * rng.standard_normal(rows)
    frame["outcome"] = (rng.random(rows) < expit(1.2 * f)).astype(float)
    roles = {"baselines": ["a", "b"], "candidates": ["metric_0"], "controls": ["task"], "cluster": "item"}
    return Sample(frame, {"outcome": "outcome", **roles})


def tracked_surface(rng: Generator, rows: int, three_way: bool) -> Sample:
    c, u, v = rng.standard_normal((3, rows))
    hidden = c * u * v if three_way else 2.0 * ((c > 0.3) & (u > -0.3))
    candidates = following(rng, 0.7 * c)
    candidates[0] = hidden + 0.3 * rng.standard_normal(rows)
    return sample_of(rng, c, 0.7 * c + hidden, candidates, length=u, position=v)


def behind_idle_baselines(rng: Generator) -> Sample:
    """Confidence × length, with 22 baselines of pure noise whose names come first."""
    c, tokens = rng.standard_normal(ROWS), rng.integers(1, 41, ROWS)
    product = c * (tokens - 20.5) / 11.5
    idle = {f"baseline_{index}": values for index, values in enumerate(rng.standard_normal((22, ROWS)))}
    return sample_of(rng, c, c + product, following(rng, product, 0.5), baselines=idle, length=tokens)


def sparse_cells(rng: Generator, levels: tuple[int, ...]) -> Sample:
    """Each combination of the categories' levels has its own ease, and few rows."""
    c, codes = rng.standard_normal(ROWS), [rng.integers(0, count, ROWS) for count in levels]
    ease = rng.standard_normal(levels)[tuple(codes)]
    categories = {f"category_{index}": each.astype(str) for index, each in enumerate(codes)}
    return sample_of(rng, c, c + 1.5 * ease, following(rng, ease, 0.5, 1), **categories)  # type: ignore[arg-type]


def largest_baseline(rng: Generator) -> Sample:
    c, *others = rng.standard_normal((10, ROWS))
    largest = np.max([c, *others], axis=0)
    baselines = {f"baseline_{index}": values for index, values in enumerate(others)}
    return sample_of(rng, c, 2.5 * largest - 4, largest[None], baselines=baselines)
