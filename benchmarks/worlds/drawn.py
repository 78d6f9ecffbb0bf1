"""Null tables whose very shape is drawn at random, so that no list of worlds can be learned."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from benchmarks.worlds.table import Sample, shared
from limen.records import Array


def _standard(values: Array) -> Array:
    return (values - values.mean()) / (values.std() or 1.0)


def _one_of(rng: Generator, options: Sequence[Callable[[], Array]]) -> Array:
    return options[int(rng.integers(len(options)))]()


def _curve(rng: Generator, x: Array) -> Array:
    shift, speed = rng.uniform(-0.8, 0.8), rng.uniform(1, 2.5)
    return _one_of(
        rng,
        [
            lambda: x,
            lambda: (x - shift) ** 2 - 1,
            lambda: np.abs(x - shift) - 0.8,
            lambda: np.tanh(speed * (x - shift)),
            lambda: np.sin(speed * x + 4 * shift),
            lambda: np.exp(-speed * (x - shift) ** 2),
            lambda: np.sign(x - shift),
            lambda: (x > shift) * 1.0,
            lambda: np.floor(speed * x / 2 + shift),
        ],
    )


def _surface(rng: Generator, columns: Array) -> Array:
    """A smooth or stepped function of two or three columns, at unit variance."""
    curves = np.array([_curve(rng, x) for x in columns])
    slant = _standard(rng.standard_normal(len(columns)) @ columns)
    return _standard(
        _one_of(
            rng,
            [
                lambda: curves.prod(axis=0),
                lambda: curves[0] * curves[1] + curves[-1],
                lambda: curves.max(axis=0),
                lambda: _curve(rng, slant),
                lambda: _curve(rng, _standard(np.linalg.norm(columns, axis=0))),
                lambda: np.where(columns[0] > rng.uniform(-0.6, 0.6), curves[1], -curves[-1]),
            ],
        )
    )


def _levels(rng: Generator, count: int) -> tuple[Array, int]:
    """Two to five common levels and, in half of the tables, forty rare ones."""
    common = int(rng.integers(2, 6))
    is_rare = rng.random(count) < rng.choice([0, 0.2])
    return np.where(is_rare, common + rng.integers(0, 40, count), rng.integers(0, common, count)), common


def drawn_null(rng: Generator) -> Sample:
    rows, size = int(rng.choice([600, 600, 1500])), int(rng.choice([1, 2, 5]))
    item = np.arange(rows) // size
    columns = shared(rng, item, rng.choice([0, 0.5, 1]), int(rng.integers(3, 8)))
    active = columns[rng.permutation(len(columns))[: rng.integers(2, 4)]]
    level, common = _levels(rng, rows // size)
    level = level[item]
    surfaces = np.array([_surface(rng, active) for _ in range(common)])
    by_level = [
        lambda: surfaces[0],
        lambda: surfaces[0] * (-1.0) ** level,
        lambda: surfaces[0] * rng.normal(0.5, 1, common)[level % common],
        lambda: surfaces[level % common, np.arange(rows)],
    ]
    f = _standard(_standard(_one_of(rng, by_level)) + rng.normal(0, 0.5, level.max() + 1)[level])
    log_odds = rng.uniform(0.8, 1.5) * f + rng.normal(0, 0.5) + rng.choice([0, 0.7]) * shared(rng, item, 1)[0]

    noise = shared(rng, item, rng.choice([0, 0.5]), int(rng.integers(1, 5)))
    candidates = 0.7 * columns[0] + noise
    seen = f + rng.choice([0.15, 0.3, 0.6, 1.0, 2.5]) * noise[0]
    candidates[0] = _one_of(
        rng, [lambda: seen, lambda: seen, lambda: np.exp(seen), lambda: seen + columns[0]]
    )
    baselines = {f"baseline_{index}": values for index, values in enumerate(columns)}
    metrics = {f"metric_{index}": values for index, values in enumerate(candidates)}
    outcome = (rng.random(rows) < expit(log_odds)).astype(float)
    frame = pd.DataFrame(
        {"outcome": outcome, **baselines, **metrics, "level": level.astype(str), "item": item}
    )
    roles = {
        "baselines": list(baselines),
        "candidates": list(metrics),
        "controls": ["level"],
        "cluster": "item",
    }
    return Sample(frame, {"outcome": "outcome", **roles})
