"""Tables in which confidence, length or family explains what the candidates seem to know."""

import numpy as np
from numpy.random import Generator

from benchmarks.worlds.effects import effect, linear
from benchmarks.worlds.table import CANDIDATES, ROWS, Sample, following, sample_of


def correlated(rng: Generator, rows: int = ROWS, intercept: float = 0.0) -> Sample:
    c = rng.standard_normal(rows)
    return sample_of(rng, c, intercept + c, following(rng, 0.7 * c))


def curved(rng: Generator, noise: float) -> Sample:
    c = rng.standard_normal(ROWS)
    shapes = np.array([c**2, np.abs(c), np.cos(1.5 * c), np.exp(-(c**2)), (c - 0.5) ** 2, np.tanh(c) ** 2])
    candidates = shapes / shapes.std(axis=1, keepdims=True) + noise * rng.standard_normal(shapes.shape)
    return sample_of(rng, c, c + 0.8 * (c**2 - 1), candidates)


def length(rng: Generator) -> Sample:
    c, tokens = rng.standard_normal(ROWS), np.ceil(rng.lognormal(2, 1, ROWS))
    candidates = following(rng, 0.7 * c + 4 / np.sqrt(tokens), 0.5)
    return sample_of(rng, c, c + 5 / np.sqrt(tokens) - 2, candidates, length=tokens)


def families(rng: Generator) -> Sample:
    c, family = rng.standard_normal(ROWS), rng.integers(0, 4, ROWS)
    log_odds = np.array([-1, -0.3, 0.3, 1])[family] + np.array([2, 0.2, 1.5, 0.5])[family] * c
    return sample_of(rng, c, log_odds, following(rng, log_odds, 0.7), family=family.astype(str))


def many_families(rng: Generator) -> Sample:
    c, family = rng.standard_normal(3000), rng.integers(0, 40, 3000)
    log_odds = rng.normal(0, 0.7, 40)[family] + rng.choice([2, 0.2, 1.5, 0.5], 40)[family] * c
    return sample_of(rng, c, log_odds, following(rng, log_odds, 0.7), family=family.astype(str))


def crossed_categories(rng: Generator) -> Sample:
    c, (family, answer) = rng.standard_normal(2000), rng.integers(0, 12, (2, 2000))
    ease = rng.standard_normal((12, 12))[family, answer]
    return sample_of(
        rng, c, c + ease, following(rng, ease), family=family.astype(str), answer=answer.astype(str)
    )


def confidence_by_length(rng: Generator) -> Sample:
    c, tokens = rng.standard_normal(ROWS), rng.integers(1, 41, ROWS)
    product = c * (tokens - 20.5) / 11.5
    return sample_of(rng, c, c + product, following(rng, product, 0.5), length=tokens)


def heavy_tails(rng: Generator) -> Sample:
    c = rng.standard_t(3, ROWS)
    return sample_of(rng, c, c, 0.7 * c + rng.standard_t(2, (CANDIDATES, ROWS)))


def missing_with_outcome(rng: Generator) -> Sample:
    sample = correlated(rng)
    lost = rng.random(ROWS) < np.where(sample.frame["outcome"] == 1, 0.05, 0.35)
    sample.frame.loc[lost, ["metric_0", "metric_1"]] = np.nan
    return sample


def continuous(rng: Generator, size: float = 0.0, spread: float = 0.0, skewed: bool = False) -> Sample:
    c, own = rng.standard_normal(ROWS), rng.standard_normal((CANDIDATES, ROWS))
    noise = rng.exponential(size=ROWS) - 1 if skewed else rng.standard_normal(ROWS)
    sample = sample_of(rng, c, c, 0.7 * c + own)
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
