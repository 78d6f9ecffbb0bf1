"""The named worlds in which error rates are measured."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks.worlds.dependence import (
    favoured_answer,
    informative_sizes,
    numeric_ids,
    prompts,
    rare_answers,
    rare_answers_curved,
    repeated_label,
    repeated_label_shared_prompts,
    repeated_label_with_tokens,
    second_grouping,
    seeds,
    token_identity,
)
from benchmarks.worlds.drawn import drawn_null
from benchmarks.worlds.effects import (
    among_controls,
    at_gain,
    beside_misfit,
    effect,
    effect_by_family,
    flipping,
    linear,
    of_whole_clusters,
    transferring,
    true_relative_gain,
    within_rare_answers,
)
from benchmarks.worlds.misfit import (
    BY_LEVEL,
    OUTSIDE,
    behind_idle_baselines,
    largest_baseline,
    sparse_cells,
    table_of_function,
    tracked_surface,
)
from benchmarks.worlds.ordinary import (
    confidence_by_length,
    continuous,
    correlated,
    crossed_categories,
    curved,
    families,
    heavy_tails,
    length,
    many_families,
    missing_with_outcome,
    picked_best,
)
from benchmarks.worlds.states import cross_validated, probed, worded
from benchmarks.worlds.table import Sample


@dataclass(frozen=True)
class World:
    description: str
    draw: Callable[[Generator], Sample]
    null: bool = True  # the candidates tell nothing about the outcome's mean, given the rest
    runs: int = 100
    gain: float | None = None  # the true relative gain of a real effect, where it is known

    @property
    def true_gain(self) -> float | None:
        return 0.0 if self.null else self.gain


def _real(
    description: str, draw: Callable[[Generator], Sample], runs: int = 100, gain: float | None = None
) -> World:
    return World(description, draw, null=False, runs=runs, gain=gain)


def _runs(rows: int) -> int:
    """Large tables are slow, and get fewer."""
    return 100 if rows < 3000 else 30 if rows < 20_000 else 10


def _known(what: str, draw: Callable[..., Sample], gain: float, rows: int, **settings: object) -> World:
    return World(
        f"a true gain of {100 * gain:g}%{what}; {rows:,} rows",
        partial(draw, gain=gain, rows=rows, **settings),
        null=gain == 0,
        runs=_runs(rows),
        gain=gain,
    )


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
    "effect_0.3": _real(
        "0.3 log-odds per SD", partial(effect, shape=linear(0.3)), gain=true_relative_gain(0.3)
    ),
    "effect_0.45": _real(
        "0.45 log-odds per SD", partial(effect, shape=linear(0.45)), gain=true_relative_gain(0.45)
    ),
    "u_shape": _real("a U-shaped effect", partial(effect, shape=lambda c, s: 0.5 * (s**2 - 1) / np.sqrt(2))),
}

HARD: dict[str, World] = {
    "token_identity": World("candidates encode the token, a control; 3,000 rows", token_identity, runs=50),
    "favoured_answer": World("candidates encode the emitted answer, a control", favoured_answer),
    "numeric_ids": World("a control holds 150 ids as numbers, which a candidate follows", numeric_ids),
    "repeated_label": World("300 responses' labels repeated on 10 tokens each", repeated_label),
    "repeated_label_mixed": World(
        "the same, with some clusters of two responses", repeated_label_shared_prompts, runs=50
    ),
    "repeated_label_tokens": World(
        "repeated labels, and candidates that encode the token", repeated_label_with_tokens, runs=50
    ),
    "many_families": World("40 families differ in offset and slope; 3,000 rows", many_families, runs=50),
    "crossed_categories": World("candidates encode family × answer, 12 × 12; 2,000 rows", crossed_categories),
    **{
        f"{name}_{rows}": World(
            f"a candidate tracks {what}; {rows:,} rows",
            partial(tracked_surface, rows=rows, three_way=name == "three_way"),
            runs=_runs(rows),
        )
        for name, what in (("threshold", "a two-way threshold"), ("three_way", "a three-way product"))
        for rows in (600, 2000, 20_000)
    },
    "missing_with_outcome": World("missingness follows the outcome", missing_with_outcome),
    "five_clusters": World("5 prompts of 100 tokens", partial(prompts, count=5, tokens=100)),
    "picked_best": World("the best of 30, tested on a confirmation split", picked_best),
    "rare_answers": World(
        "candidates encode the answer, a control with 600 rare levels; 2,000 rows",
        partial(rare_answers, rows=2000, answers=600),
    ),
    "rare_answers_curved": World(
        "the same with 250 levels, 600 rows and a probability as outcome", rare_answers_curved
    ),
    "sparse_pairs": World(
        "a candidate encodes the cell of two categories, 15 × 15", partial(sparse_cells, levels=(15, 15))
    ),
    "sparse_triples": World("the same for three, 4 × 4 × 4", partial(sparse_cells, levels=(4, 4, 4))),
    "largest_baseline": World("the candidate is the largest of ten baselines", largest_baseline),
    "recurring_answers": World(
        "30 answers recur, and are a second cluster column",
        partial(second_grouping, items=600, rows_each=1, groups=30),
    ),
    "subject_by_template": World(
        "50 subjects crossed with 12 templates, both cluster columns",
        partial(second_grouping, items=50, rows_each=12, groups=12),
    ),
    "informative_sizes": World("a cluster's size drives outcome and candidates", informative_sizes),
    "idle_baselines": World("confidence × length, behind 22 idle baselines", behind_idle_baselines),
    **{
        f"{name}_by_level": World(
            f"a candidate tracks {what}", partial(table_of_function, rows=600, function=function)
        )
        for name, (what, function) in BY_LEVEL.items()
    },
    "no_transfer": World(
        "a real effect with a random sign in each of 8 held-out families; 1,600 rows",
        partial(flipping, gain=0.033, rows=1600, families=8, leave_out=True),
    ),
    "transfer": _known(" in each of 8 held-out families", transferring, 0.033, 1600, families=8),
    "continuous": World("a continuous outcome, curved in confidence", continuous),
    "variance_only": World("only its variance follows a candidate", partial(continuous, spread=0.5)),
    "variance_only_skewed": World("the same with skewed noise", partial(continuous, spread=0.5, skewed=True)),
    "continuous_effect": _real("a continuous outcome, 0.15 SD per SD", partial(continuous, size=0.15)),
    "product_effect": _real(
        "0.4 × candidate × confidence; 3,000 rows",
        partial(effect, shape=lambda c, s: 0.4 * c * s, rows=3000),
        50,
    ),
    "effect_by_family": _real("±0.3 log-odds per SD by family; 4,000 rows", effect_by_family, 50),
    "one_in_100": _real(
        "one real candidate (0.45) in 100",
        partial(effect, shape=linear(0.45), count=100),
        gain=true_relative_gain(0.45),
    ),
    "strong_effect": _real(
        "0.8 log-odds per SD; four baselines and two controls",
        partial(among_controls, size=0.8),
        gain=true_relative_gain(0.8),
    ),
    "many_baselines": _real(
        "0.6 log-odds per SD; 16 baselines, 200 rows",
        partial(effect, shape=linear(0.6), rows=200, useless_baselines=14),
    ),
}

OUTSIDE_WORLDS: dict[str, World] = {
    f"outside_{name}_{rows}": World(
        f"a candidate tracks {what}; {rows:,} rows",
        partial(table_of_function, rows=rows, function=function),
        runs=_runs(rows),
    )
    for name, (what, function) in OUTSIDE.items()
    for rows in (600, 3000)
}

# The method was developed against the first. The second differs in its seeds alone, and was kept unseen.
DRAWN: dict[str, World] = {
    "random_development": World("a null world drawn at random", drawn_null, runs=200),
    "random_final": World("the same, from seeds kept for the end", drawn_null, runs=200),
}

BOUNDS: dict[str, World] = {
    **{f"min_gain_{rows}": _known("", at_gain, 0.01, rows) for rows in (600, 3000, 10_000)},
    "min_gain_clustered": _known(", 20 tokens a prompt", at_gain, 0.01, 3000, tokens=20),
    **{
        f"min_gain_{shape}": _known(f" from {what}", at_gain, 0.01, 6000, shape=shape)
        for shape, what in (
            ("u", "a U"),
            ("wave", "a wave"),
            ("band", "a band of values"),
            ("product", "candidate × confidence"),
            ("pair", "the product of two candidates"),
        )
    },
    **{
        f"min_gain_{count}_families": _known(
            f" whose sign flips over {count} families", flipping, 0.01, 6000, families=count
        )
        for count in (4, 100)
    },
    "min_gain_beside_misfit": _known(
        ", in a candidate that also tracks the baselines", beside_misfit, 0.01, 6000
    ),
    **{
        f"clustered_{100 * gain:g}": _known(", 5 tokens a prompt", at_gain, gain, 600, tokens=5)
        for gain in (0, 0.015, 0.033)
    },
    "beside_misfit": _known(", in a candidate that also tracks the baselines", beside_misfit, 0.033, 600),
    "cluster_level": _known(
        ", from a candidate that is constant in each of 40 items", of_whole_clusters, 0.05, 600
    ),
    "within_rare_answers": _known(", within 200 rare answers", within_rare_answers, 0.05, 600),
    "null_10000": World("no effect; 10,000 independent rows", partial(correlated, rows=10_000), runs=50),
}

PROBES: dict[str, World] = {
    **{
        f"probe_{width}": World(
            f"states of width {width:,} encode the baselines", partial(probed, width=width)
        )
        for width in (576, 4096)
    },
    **{
        f"probe_{name}": World(description, partial(probed, width=200, **settings))
        for name, description, settings in (
            ("clustered", "5 rows an item share states and outcome", {"tokens": 5}),
            ("layers", "the probe chooses among 4 layers", {"layers": 4}),
            ("rare_outcome", "a 7% outcome", {"intercept": -3.0}),
            ("misfit", "states and outcome follow sign(confidence × length)", {"hidden": "corner"}),
            ("rare_answers", "states encode the answer, a control with 200 levels", {"hidden": "answers"}),
            (
                "crossed",
                "they encode 20 templates, a second cluster column",
                {"hidden": "templates", "tokens": 3},
            ),
        )
    },
    **{
        f"fitted_{name}": World(description, partial(worded, **settings), runs=50)
        for name, description, settings in (
            ("idle_words", "states encode a text of 2 words from 60; the outcome ignores them", {}),
            ("words", "the outcome follows those words too", {"of_words": 1.0}),
            (
                "rare_words",
                "the same with 3 words from 300",
                {"of_words": 1.0, "vocabulary": 300, "length": 3},
            ),
            ("metric", "a number follows the words", {"of_words": 1.0, "candidate": "metric"}),
            ("vectors", "the baseline is the words' embedding", {"of_words": 1.0, "baseline": "embedding"}),
        )
    },
    **{
        f"score_{width}": World(
            f"a cross-validated score of {width} such states, named as fitted",
            partial(cross_validated, width=width),
        )
        for width in (20, 200)
    },
    "score_effect": _real(
        "the same of 200, with 1.2 log-odds per SD of one direction",
        partial(cross_validated, width=200, effect=1.2),
        50,
    ),
    "fitted_effect": _real(
        "0.6 log-odds per SD of a direction that the words do not give",
        partial(worded, of_words=1.0, effect=0.6),
        50,
    ),
    "probe_effect": _real(
        "0.6 log-odds per SD of one direction in 576", partial(probed, width=576, effect=0.6), 50
    ),
}

CORE = {name: replace(world, runs=200) for name, world in CORE.items()}
WORLDS: dict[str, World] = CORE | HARD | OUTSIDE_WORLDS | DRAWN | BOUNDS | PROBES
