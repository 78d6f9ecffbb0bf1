"""Simulated tables whose truth is known.

In every world c is a standard normal confidence, which the baselines `entropy` and `margin` follow, and s is
a standard normal that nothing but the first candidate carries.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import entr, expit

from limen.records import Array

ROWS, CANDIDATES = 600, 6


@dataclass(frozen=True, eq=False)
class Sample:
    frame: pd.DataFrame
    columns: dict[str, Any]  # the keywords that tell `compare` each column's role


def _sample(
    rng: Generator,
    c: Array,
    log_odds: Array,
    candidates: Array,
    *,
    cluster: Array | None = None,
    baselines: Mapping[str, Array] | None = None,
    **controls: Array,
) -> Sample:
    """`candidates` is [candidates, rows]. Entropy and margin are curved, and each gives c exactly."""
    baselines = {"entropy": np.logaddexp(0, -c), "margin": expit(1.5 * c - 0.5), **(baselines or {})}
    metrics = {f"metric_{index}": values for index, values in enumerate(candidates)}
    outcome = (rng.random(len(c)) < expit(log_odds)).astype(float)
    item = {} if cluster is None else {"item": cluster}
    return Sample(
        pd.DataFrame({"outcome": outcome, **baselines, **controls, **metrics, **item}),
        {
            "outcome": "outcome",
            "baselines": list(baselines),
            "candidates": list(metrics),
            "controls": list(controls),
            "cluster": None if cluster is None else "item",
        },
    )


def _following(rng: Generator, signal: Array, noise: float = 1.0, count: int = CANDIDATES) -> Array:
    return signal + noise * rng.standard_normal((count, len(signal)))


def correlated(rng: Generator, rows: int = ROWS, intercept: float = 0.0) -> Sample:
    c = rng.standard_normal(rows)
    return _sample(rng, c, intercept + c, _following(rng, 0.7 * c))


def curved(rng: Generator, noise: float) -> Sample:
    c = rng.standard_normal(ROWS)
    shapes = np.array([c**2, np.abs(c), np.cos(1.5 * c), np.exp(-(c**2)), (c - 0.5) ** 2, np.tanh(c) ** 2])
    candidates = shapes / shapes.std(axis=1, keepdims=True) + noise * rng.standard_normal(shapes.shape)
    return _sample(rng, c, c + 0.8 * (c**2 - 1), candidates)


def length(rng: Generator) -> Sample:
    c, tokens = rng.standard_normal(ROWS), np.ceil(rng.lognormal(2, 1, ROWS))
    candidates = _following(rng, 0.7 * c + 4 / np.sqrt(tokens), 0.5)
    return _sample(rng, c, c + 5 / np.sqrt(tokens) - 2, candidates, length=tokens)


def families(rng: Generator) -> Sample:
    c, family = rng.standard_normal(ROWS), rng.integers(0, 4, ROWS)
    log_odds = np.array([-1, -0.3, 0.3, 1])[family] + np.array([2, 0.2, 1.5, 0.5])[family] * c
    return _sample(rng, c, log_odds, _following(rng, log_odds, 0.7), family=family.astype(str))


def many_families(rng: Generator) -> Sample:
    c, family = rng.standard_normal(3000), rng.integers(0, 40, 3000)
    log_odds = rng.normal(0, 0.7, 40)[family] + rng.choice([2, 0.2, 1.5, 0.5], 40)[family] * c
    return _sample(rng, c, log_odds, _following(rng, log_odds, 0.7), family=family.astype(str))


def crossed_categories(rng: Generator) -> Sample:
    c, (family, answer) = rng.standard_normal(2000), rng.integers(0, 12, (2, 2000))
    ease = rng.standard_normal((12, 12))[family, answer]
    return _sample(
        rng, c, c + ease, _following(rng, ease), family=family.astype(str), answer=answer.astype(str)
    )


def effect_by_family(rng: Generator) -> Sample:
    (c, *own), family = rng.standard_normal((1 + CANDIDATES, 4000)), rng.integers(0, 4, 4000)
    return _sample(
        rng, c, c + 0.3 * own[0] * (-1.0) ** family, 0.7 * c + np.array(own), family=family.astype(str)
    )


def confidence_by_length(rng: Generator) -> Sample:
    c, tokens = rng.standard_normal(ROWS), rng.integers(1, 41, ROWS)
    product = c * (tokens - 20.5) / 11.5
    return _sample(rng, c, c + product, _following(rng, product, 0.5), length=tokens)


def _shared(rng: Generator, cluster: Array, share: float, count: int = 1) -> Array:
    """Standard normals [count, rows], with `share` of their variance common to a cluster."""
    common = rng.standard_normal((count, cluster.max() + 1))[:, cluster]
    return np.sqrt(share) * common + np.sqrt(1 - share) * rng.standard_normal(common.shape)


def prompts(rng: Generator, count: int, tokens: int) -> Sample:
    prompt = np.repeat(np.arange(count), tokens)
    c = _shared(rng, prompt, 0.3)[0]
    log_odds = c + rng.standard_normal(count)[prompt]
    return _sample(rng, c, log_odds, 0.7 * c + _shared(rng, prompt, 0.5, CANDIDATES), cluster=prompt)


def seeds(rng: Generator) -> Sample:
    item = np.repeat(np.arange(ROWS // 5), 5)
    c = _shared(rng, item, 0.98)[0]
    log_odds = 1.5 * c + 2 * rng.standard_normal(ROWS // 5)[item]
    return _sample(rng, c, log_odds, 0.7 * c + _shared(rng, item, 0.98, CANDIDATES), cluster=item)


def heavy_tails(rng: Generator) -> Sample:
    c = rng.standard_t(3, ROWS)
    return _sample(rng, c, c, 0.7 * c + rng.standard_t(2, (CANDIDATES, ROWS)))


def effect(
    rng: Generator,
    shape: Callable[[Array, Array], Array],
    rows: int = ROWS,
    count: int = CANDIDATES,
    tokens: int = 1,
    useless_baselines: int = 0,
) -> Sample:
    """Log-odds c + shape(c, s). With several tokens an item, they share half the candidates' variance."""
    item = np.repeat(np.arange(rows // tokens), tokens)
    c, own = rng.standard_normal(rows), _shared(rng, item, 0.5, count)
    extra = {f"baseline_{i}": values for i, values in enumerate(_following(rng, c, 1.0, useless_baselines))}
    cluster = item if tokens > 1 else None
    return _sample(rng, c, c + shape(c, own[0]), 0.7 * c + own, cluster=cluster, baselines=extra)


def linear(size: float) -> Callable[[Array, Array], Array]:
    return lambda c, s: size * s


def true_relative_gain(size: float) -> float:
    """Of log-odds c + size·s over the best predictor from c alone, by Gauss–Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    weights = weights / weights.sum()
    p = expit(nodes[:, None] + size * nodes)
    full, marginal = weights @ (entr(p) + entr(1 - p)) @ weights, p @ weights
    return float(1 - full / (weights @ (entr(marginal) + entr(1 - marginal))))


def at_gain(rng: Generator, gain: float, rows: int, tokens: int = 1) -> Sample:
    size = brentq(lambda size: true_relative_gain(size) - gain, 0, 5)
    return effect(rng, linear(size), rows, tokens=tokens)


def token_identity(rng: Generator) -> Sample:
    rows, vocabulary = 3000, 60
    frequency = 1 / np.arange(1, vocabulary + 1)
    c, token = rng.standard_normal(rows), rng.choice(vocabulary, rows, p=frequency / frequency.sum())
    ease = rng.standard_normal(vocabulary)
    candidates = _following(rng, 0.7 * c, 0.5) + _following(rng, 0.7 * ease, 0.7)[:, token]
    return _sample(
        rng, c, c + ease[token], candidates, cluster=np.arange(rows) // 20, token=token.astype(str)
    )


def favoured_answer(rng: Generator) -> Sample:
    c, answer = rng.standard_normal(ROWS), rng.choice(4, ROWS, p=[0.55, 0.15, 0.15, 0.15])
    candidates = _following(rng, 0.7 * c + 2 * (answer == 0))
    return _sample(rng, c, c + 0.6 - 1.3 * (answer == 0), candidates, answer=answer.astype(str))


def repeated_label(rng: Generator) -> Sample:
    """Each token's baselines see the response's confidence through noise; its metrics see it better."""
    response = np.repeat(np.arange(300), 10)
    c = _shared(rng, response, 0.5)[0]
    mean = np.bincount(response, c) / 10
    sample = _sample(rng, c, c, _following(rng, mean[response], 0.7), cluster=response)
    sample.frame["outcome"] = (rng.random(300) < expit(2 * mean)).astype(float)[response]
    return sample


def repeated_label_shared_prompts(rng: Generator) -> Sample:
    """Ten pairs of responses share a cluster, so some clusters hold both labels."""
    sample = repeated_label(rng)
    sample.frame["item"] = sample.frame["item"] % 290
    return sample


def repeated_label_with_tokens(rng: Generator) -> Sample:
    response, c = np.repeat(np.arange(600), 10), rng.standard_normal(6000)
    token = rng.integers(0, 10, 6000)
    ease = np.linspace(-1.5, 1.5, 10)[token]
    sample = _sample(rng, c, c, _following(rng, ease, 0.5), cluster=response, token=token.astype(str))
    sample.frame["outcome"] = (rng.random(600) < expit(0.3 * np.bincount(response, c + ease))).astype(float)[
        response
    ]
    return sample


def mirrored(rng: Generator, rows: int, three_way: bool) -> Sample:
    c, u, v = rng.standard_normal((3, rows))
    hidden = c * u * v if three_way else 2.0 * ((c > 0.3) & (u > -0.3))
    candidates = _following(rng, 0.7 * c)
    candidates[0] = hidden + 0.3 * rng.standard_normal(rows)
    return _sample(rng, c, 0.7 * c + hidden, candidates, length=u, position=v)


def missing_with_outcome(rng: Generator) -> Sample:
    sample = correlated(rng)
    lost = rng.random(ROWS) < np.where(sample.frame["outcome"] == 1, 0.05, 0.35)
    sample.frame.loc[lost, ["metric_0", "metric_1"]] = np.nan
    return sample


def continuous(rng: Generator, size: float = 0.0, spread: float = 0.0, skewed: bool = False) -> Sample:
    c, own = rng.standard_normal(ROWS), rng.standard_normal((CANDIDATES, ROWS))
    noise = rng.exponential(size=ROWS) - 1 if skewed else rng.standard_normal(ROWS)
    sample = _sample(rng, c, c, 0.7 * c + own)
    sample.frame["outcome"] = c + 0.4 * c**2 + size * own[0] + np.exp(spread * own[0]) * noise
    return sample


def picked_best(rng: Generator) -> Sample:
    sample = effect(rng, linear(0), 2 * ROWS, count=30)
    frame = sample.frame
    frame["confirmation"] = np.arange(len(frame)) >= ROWS
    seen = frame[:ROWS]
    design = np.column_stack([np.ones(ROWS), seen["entropy"], seen["margin"]])
    values = seen[["outcome", *sample.columns["candidates"]]].to_numpy()
    left = values - design @ np.linalg.lstsq(design, values)[0]
    best = sample.columns["candidates"][np.abs(np.corrcoef(left.T)[0, 1:]).argmax()]
    return Sample(frame, sample.columns | {"candidates": [best], "confirmation": "confirmation"})
