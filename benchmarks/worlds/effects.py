"""Tables in which the candidates do know something, and how much."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import entr, expit

from benchmarks.worlds.table import CANDIDATES, ROWS, Sample, following, sample_of, shared
from limen.records import Array

Shape = Callable[[Array, Array, Array], Array]  # of c, s and t, which only the second candidate carries

SHAPES: dict[str, Shape] = {
    "line": lambda c, s, t: s,
    "u": lambda c, s, t: s**2 - 1,
    "wave": lambda c, s, t: np.sin(2.5 * s),
    "band": lambda c, s, t: (np.abs(s - 0.5) < 0.5) - 0.34,
    "product": lambda c, s, t: c * s,
    "pair": lambda c, s, t: s * t,
}


def effect(
    rng: Generator,
    shape: Callable[[Array, Array], Array],
    rows: int = ROWS,
    count: int = CANDIDATES,
    useless_baselines: int = 0,
) -> Sample:
    """Log-odds c + shape(c, s)."""
    c, own = rng.standard_normal(rows), shared(rng, np.arange(rows), 0.5, count)
    extra = {f"baseline_{i}": values for i, values in enumerate(following(rng, c, 1.0, useless_baselines))}
    return sample_of(rng, c, c + shape(c, own[0]), 0.7 * c + own, baselines=extra)


def linear(size: float) -> Callable[[Array, Array], Array]:
    return lambda c, s: size * s


def effect_by_family(rng: Generator) -> Sample:
    (c, *own), family = rng.standard_normal((1 + CANDIDATES, 4000)), rng.integers(0, 4, 4000)
    return sample_of(
        rng, c, c + 0.3 * own[0] * (-1.0) ** family, 0.7 * c + np.array(own), family=family.astype(str)
    )


def among_controls(rng: Generator, size: float) -> Sample:
    """Four baselines, a length and a family give a chance pattern in the candidate many places to show."""
    c, *own = rng.standard_normal((1 + CANDIDATES, ROWS))
    extra = {f"baseline_{i}": values for i, values in enumerate(following(rng, c, 0.5, 2))}
    controls = {"length": rng.integers(1, 40, ROWS), "family": rng.integers(0, 5, ROWS).astype(str)}
    return sample_of(rng, c, c + size * own[0], 0.7 * c + np.array(own), baselines=extra, **controls)


def true_relative_gain(size: float, shape: str = "line") -> float:
    """Of log-odds c + size·shape over the best predictor from c alone, by the midpoint rule."""
    nodes = (np.arange(-60, 60) + 0.5) / 12
    weights = np.exp(-(nodes**2) / 2) / np.exp(-(nodes**2) / 2).sum()
    c, s, t = np.ix_(nodes, nodes, nodes)
    p = expit(c + size * SHAPES[shape](c, s, t))

    def given_c(values: Array) -> Array:
        return (values @ weights if values.shape[2] > 1 else values[..., 0]) @ weights

    marginal = given_c(p)
    return float(
        1 - weights @ given_c(entr(p) + entr(1 - p)) / (weights @ (entr(marginal) + entr(1 - marginal)))
    )


@cache
def size_for(gain: float, shape: str) -> float:
    return brentq(lambda size: true_relative_gain(size, shape) - gain, 0, 5, xtol=1e-4) if gain else 0.0


def at_gain(rng: Generator, gain: float, rows: int, tokens: int = 1, shape: str = "line") -> Sample:
    """With several tokens an item, they share half the candidates' variance."""
    item = np.repeat(np.arange(rows // tokens), tokens)
    c, own = rng.standard_normal(rows), shared(rng, item, 0.5, CANDIDATES)
    log_odds = c + size_for(gain, shape) * SHAPES[shape](c, own[0], own[1])
    return sample_of(rng, c, log_odds, 0.7 * c + own, cluster=item if tokens > 1 else None)


def flipping(rng: Generator, gain: float, rows: int, families: int, leave_out: bool = False) -> Sample:
    """The effect has a random sign in each family, so it is real within families and does not transfer."""
    (c, *own), family = rng.standard_normal((1 + CANDIDATES, rows)), rng.integers(0, families, rows)
    signs = rng.choice((-1, 1), families) if leave_out else (-1) ** np.arange(families)
    log_odds = c + size_for(gain, "line") * own[0] * signs[family]
    sample = sample_of(rng, c, log_odds, 0.7 * c + np.array(own), family=family.astype(str))
    return Sample(sample.frame, sample.columns | {"leave_out": "family"}) if leave_out else sample


def transferring(rng: Generator, gain: float, rows: int, families: int) -> Sample:
    """The same effect in every family, and whole families held out."""
    (c, *own), family = rng.standard_normal((1 + CANDIDATES, rows)), rng.integers(0, families, rows)
    sample = sample_of(
        rng, c, c + size_for(gain, "line") * own[0], 0.7 * c + np.array(own), family=family.astype(str)
    )
    return Sample(sample.frame, sample.columns | {"leave_out": "family"})


def beside_misfit(rng: Generator, gain: float, rows: int) -> Sample:
    """The first candidate knows something, and also tracks a wave that the outcome ignores."""
    (c, u), own = rng.standard_normal((2, rows)), rng.standard_normal((CANDIDATES, rows))
    candidates = 0.7 * c + own
    candidates[0] += 2 * np.sin(2 * c) * np.sign(u)
    return sample_of(rng, c, c + size_for(gain, "line") * own[0], candidates, length=u)


def of_whole_clusters(rng: Generator, gain: float, rows: int) -> Sample:
    """The one candidate is the same in all rows of an item. Items differ in size, and average 15 rows."""
    item = np.sort(rng.integers(0, rows // 15, rows))
    c, (s, length) = rng.standard_normal(rows), shared(rng, item, 1.0, 2)
    return sample_of(rng, c, c + size_for(gain, "line") * s, s[None], cluster=item, length=length)


def within_rare_answers(rng: Generator, gain: float, rows: int) -> Sample:
    """A continuous outcome that mostly follows the answer, of which there is one for every three rows."""
    (c, s, noise), answer = rng.standard_normal((3, rows)), rng.integers(0, rows // 3, rows)
    ease = rng.standard_normal(rows // 3)[answer]
    sample = sample_of(rng, c, c, (0.7 * c + ease + s)[None], answer=answer.astype(str))
    sample.frame["outcome"] = c + 2 * ease + np.sqrt(gain / (1 - gain)) * s + noise
    return sample
