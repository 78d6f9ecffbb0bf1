"""The named worlds in which error rates are measured."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from limen.calibration.samples import (
    Sample,
    at_gain,
    confidence_by_length,
    continuous,
    correlated,
    crossed_categories,
    curved,
    effect,
    effect_by_family,
    families,
    favoured_answer,
    heavy_tails,
    length,
    linear,
    many_families,
    mirrored,
    missing_with_outcome,
    picked_best,
    prompts,
    repeated_label,
    repeated_label_shared_prompts,
    repeated_label_with_tokens,
    seeds,
    token_identity,
)


@dataclass(frozen=True)
class World:
    description: str
    draw: Callable[[Generator], Sample]
    null: bool = True  # the candidates tell nothing about the outcome's mean, given the rest
    runs: int = 500


def _real(description: str, draw: Callable[[Generator], Sample], runs: int = 500) -> World:
    return World(description, draw, null=False, runs=runs)


CORE: dict[str, World] = {
    "correlated": World("candidates correlate with confidence", correlated),
    "curved_noisy": World("candidates are noisy curves of confidence", partial(curved, noise=0.5)),
    "curved_exact": World("candidates are exact curves of confidence", partial(curved, noise=0.0)),
    "length": World("candidates and outcome follow length", length),
    "families": World("families differ in offset and slope", families),
    "confidence_by_length": World("both follow confidence × length", confidence_by_length),
    "prompts_150": World("150 prompts of 8 tokens share effects", partial(prompts, count=150, tokens=8)),
    "prompts_24": World("24 prompts of 25 tokens share effects", partial(prompts, count=24, tokens=25)),
    "seeds": World("120 items with five near-duplicate seeds", seeds),
    "heavy_tails": World("heavy-tailed confidence and candidates", heavy_tails),
    "rare_outcome": World("a 5% outcome", partial(correlated, intercept=-3.37)),
    "effect_0.3": _real("0.3 log-odds per SD", partial(effect, shape=linear(0.3))),
    "effect_0.45": _real("0.45 log-odds per SD", partial(effect, shape=linear(0.45))),
    "u_shape": _real("a U-shaped effect", partial(effect, shape=lambda c, s: 0.5 * (s**2 - 1) / np.sqrt(2))),
}

HARD: dict[str, World] = {
    "token_identity": World("candidates encode the token, a control; 3,000 rows", token_identity, runs=100),
    "favoured_answer": World("candidates encode the emitted answer, a control", favoured_answer),
    "repeated_label": World("300 responses' labels repeated on 10 tokens each", repeated_label),
    "repeated_label_mixed": World(
        "the same, with some clusters of two responses", repeated_label_shared_prompts, runs=100
    ),
    "repeated_label_tokens": World(
        "repeated labels, and candidates that encode the token", repeated_label_with_tokens, runs=100
    ),
    "many_families": World("40 families differ in offset and slope; 3,000 rows", many_families, runs=100),
    "crossed_categories": World(
        "candidates encode family × answer, 12 × 12; 2,000 rows", crossed_categories, runs=100
    ),
    **{
        f"{name}_{rows}": World(
            f"a candidate mirrors {what}; {rows:,} rows",
            partial(mirrored, rows=rows, three_way=name == "three_way"),
            runs=runs,
        )
        for name, what in (("threshold", "a two-way threshold"), ("three_way", "a three-way product"))
        for rows, runs in ((600, 500), (2000, 100), (20_000, 20))
    },
    "missing_with_outcome": World("missingness follows the outcome", missing_with_outcome),
    "five_clusters": World("5 prompts of 100 tokens", partial(prompts, count=5, tokens=100)),
    "picked_best": World("the best of 30, tested on a confirmation split", picked_best),
    "continuous": World("a continuous outcome, curved in confidence", continuous),
    "variance_only": World("only its variance follows a candidate", partial(continuous, spread=0.5)),
    "variance_only_skewed": World("the same with skewed noise", partial(continuous, spread=0.5, skewed=True)),
    "continuous_effect": _real("a continuous outcome, 0.15 SD per SD", partial(continuous, size=0.15), 200),
    "product_effect": _real(
        "0.4 × candidate × confidence; 3,000 rows",
        partial(effect, shape=lambda c, s: 0.4 * c * s, rows=3000),
        100,
    ),
    "effect_by_family": _real("±0.3 log-odds per SD by family; 4,000 rows", effect_by_family, 100),
    "one_in_100": _real(
        "one real candidate (0.45) in 100", partial(effect, shape=linear(0.45), count=100), 100
    ),
    "many_baselines": _real(
        "0.6 log-odds per SD; 16 baselines, 200 rows",
        partial(effect, shape=linear(0.6), rows=200, useless_baselines=14),
        200,
    ),
}

BOUNDS: dict[str, World] = {
    "min_gain_600": _real("a true gain of 1%; 600 rows", partial(at_gain, gain=0.01, rows=600)),
    "min_gain_3000": _real("a true gain of 1%; 3,000 rows", partial(at_gain, gain=0.01, rows=3000)),
    "min_gain_10000": _real("a true gain of 1%; 10,000 rows", partial(at_gain, gain=0.01, rows=10_000), 100),
    "min_gain_clustered": _real(
        "a true gain of 1%; 150 prompts of 20 tokens", partial(at_gain, gain=0.01, rows=3000, tokens=20)
    ),
    "null_10000": World("no effect; 10,000 independent rows", partial(correlated, rows=10_000)),
}

WORLDS: dict[str, World] = CORE | HARD | BOUNDS
