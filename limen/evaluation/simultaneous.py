"""Intervals that hold for a whole set of comparisons at once: of their gains, and of their differences.

Signals against one baseline, models, reading points and layers are all such sets.
"""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtri

from limen.evaluation.inference.gain import TAIL
from limen.evaluation.result import Comparison
from limen.records import Array
from limen.results.comparison import NOT_EVALUATED, ComparisonSet, Difference, Member

DRAWS, DRAWS_AT_ONCE = 10_000, 500


def comparison_set(
    members: Mapping[str, Comparison | None], along: str | None, paired: bool
) -> ComparisonSet:
    """Of corrected comparisons, with None for one that failed. Those not `along` an axis are ranked.

    Only `paired` ones, which share their rows and their baseline, get differences.
    """
    made = {name: each for name, each in members.items() if each}
    if along is None:
        made = dict(sorted(made.items(), key=lambda pair: -pair[1].population_gain))
    names, comparisons = list(made), list(made.values())
    influence = pd.concat([each.influence for each in comparisons], axis=1).fillna(0).to_numpy()
    covariance = influence.T @ influence
    factor = _widening(covariance, np.eye(len(names)))
    pairs = list(combinations(range(len(names)), 2)) if paired else []
    differences: list[Difference] = []
    if pairs:
        wider = _widening(covariance, np.array([np.subtract(*np.eye(len(names))[[a, b]]) for a, b in pairs]))
        spreads = np.sqrt(np.diag(covariance)) + 1e-150
        for a, b in pairs:
            correlation = covariance[a, b] / spreads[a] / spreads[b]
            lead, interval = _difference(comparisons[a], comparisons[b], correlation, wider)
            differences.append(
                {"first": names[a], "second": names[b], "difference": lead, "interval": interval}
            )
    order = list(members) if along else [*names, *(name for name in members if name not in made)]
    return {
        "along": along,
        "paired": paired,
        "members": [_member(name, members[name], factor) for name in order],
        "differences": differences,
    }


def _member(name: str, comparison: Comparison | None, factor: float) -> Member:
    if comparison is None:
        return {
            "name": name,
            "n_rows": 0,
            "gain": None,
            "band": (),
            "p_value": None,
            "verdict": NOT_EVALUATED,
        }
    return {
        "name": name,
        "n_rows": comparison.n_rows,
        "gain": comparison.population_gain,
        "band": _widened(comparison, factor),
        "p_value": comparison.adjusted_p_value,
        "verdict": comparison.verdict,
    }


def _widening(covariance: Array, contrasts: Array) -> float:
    """The critical value of the largest of these contrasts' |z|, over that of one (Westfall and Young 1993).

    A gain of exactly 0 has no influence to measure, and counts as independent of the others.
    """
    variances = np.diag(covariance)
    covariance = covariance + np.diag((variances <= 0) * (variances.mean() or 1))
    sizes, vectors = np.linalg.eigh(covariance)
    loadings = contrasts @ vectors * np.sqrt(np.maximum(sizes, 0))
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-6 * np.sqrt(sizes.max())
    # The symmetric root, since the signs of eigenvectors differ from machine to machine.
    loadings, rng = loadings @ vectors.T, np.random.default_rng(0)
    largest = [
        np.abs(loadings @ rng.standard_normal((len(sizes), DRAWS_AT_ONCE))).max(axis=0)
        for _ in range(DRAWS // DRAWS_AT_ONCE)
    ]
    return max(float(np.quantile(largest, 1 - 2 * TAIL) / -ndtri(TAIL)), 1.0) if len(contrasts) > 1 else 1.0


def _widened(comparison: Comparison, factor: float) -> tuple[float, float]:
    """On the scale of the gain's root, where its error is about the same at any size."""
    root, ends = np.sqrt(comparison.population_gain), np.sqrt(comparison.population_interval)
    low, high = np.clip(root + factor * (ends - root), 0, 1) ** 2
    return float(low) if comparison.adjusted_p_value <= comparison.alpha else 0.0, float(high)


def _difference(
    first: Comparison, second: Comparison, correlation: float, factor: float
) -> tuple[float, tuple[float, float]]:
    """From the two gains' own skewed intervals, by the method of Zou and Donner (2008)."""
    (down, up), (other_down, other_up) = (
        np.abs(np.subtract(_widened(each, factor), each.population_gain)) for each in (first, second)
    )

    def margin(a: float, b: float) -> float:
        return float(np.sqrt(max(a**2 + b**2 - 2 * correlation * a * b, 0)))

    lead = first.population_gain - second.population_gain
    return lead, (lead - margin(down, other_up), lead + margin(up, other_down))
