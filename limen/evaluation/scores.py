"""Held-out scores of two predictors, with paired cluster intervals on their difference."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma, expit

from limen.evaluation.resampling import Bootstrap
from limen.evaluation.ridge import losses
from limen.records import Array

CALIBRATION_BINS = 10
THRESHOLDS = 100  # of the bootstrap's rankings; the scores themselves use every threshold
CURVE_POINTS = 100
Estimate = tuple[float, Array]  # a score and its bootstrap draws


def ranking_scores(ones: Array, zeros: Array) -> dict[str, Array]:
    """From counts of each class by threshold, the highest prediction first, along the last axis."""
    size = ones + zeros
    found, kept = ones.cumsum(axis=-1), size.cumsum(axis=-1)
    positives, total = found[..., -1], kept[..., -1]
    with np.errstate(divide="ignore", invalid="ignore"):
        auroc = (zeros * (found - ones / 2)).sum(axis=-1) / (positives * (total - positives))
        precision = (ones * found / np.maximum(kept, 1)).sum(axis=-1) / positives
        # Mean outcome of the rows retained, averaged over how many are; a tie is taken at its middle.
        behind = (size - 1) / 2
        retained = (found - behind * ones / np.maximum(size, 1)) / np.maximum(kept - behind, 1)
        oracle = positives * (digamma(total + 1) - digamma(positives + 1))
        rejection = ((size * retained).sum(axis=-1) - positives) / oracle
    return {"auroc": auroc, "average_precision": precision, "prediction_rejection_ratio": rejection}


def _class_counts(outcome: Array, linear: Array) -> tuple[Array, Array, Array]:
    place = np.unique(-linear, return_inverse=True)[1]
    return np.bincount(place, outcome), np.bincount(place, 1 - outcome), place


def auroc(outcome: Array, linear: Array) -> float:
    return float(ranking_scores(*_class_counts(outcome, linear)[:2])["auroc"])


def _equal_bins(counts: Array, bins: int) -> Array:
    """A bin for each threshold, such that bins hold about equally many rows and split no tie."""
    return ((counts.cumsum() - counts) * bins // counts.sum()).astype(int)


def _binned_draws(values: Array, bins: Array, bootstrap: Bootstrap) -> Array:
    by_unit = csr_array((values, (bootstrap.unit, bins)), shape=(len(bootstrap.starts), bins.max() + 1))
    return bootstrap.counts @ by_unit


def _binary(
    outcome: Array, linear: Array, bootstrap: Bootstrap
) -> tuple[dict[str, Estimate], dict[str, Any]]:
    p = expit(linear)
    rows = {"log_loss": losses(outcome, linear, True), "brier": (outcome - p) ** 2}
    scores = {name: (float(values.mean()), bootstrap.means(values)) for name, values in rows.items()}

    ones, zeros, place = _class_counts(outcome, linear)
    bins = _equal_bins(ones + zeros, THRESHOLDS)[place]
    coarse = ranking_scores(np.bincount(bins, outcome), np.bincount(bins, 1 - outcome))
    draws = ranking_scores(
        _binned_draws(outcome, bins, bootstrap), _binned_draws(1 - outcome, bins, bootstrap)
    )
    for name, exact in ranking_scores(ones, zeros).items():
        scores[name] = float(exact), draws[name] + (exact - coarse[name])

    bins = np.unique(_equal_bins(ones + zeros, CALIBRATION_BINS), return_inverse=True)[1][place]
    scores["calibration_error"] = (
        float(np.abs(np.bincount(bins, outcome - p)).sum() / len(p)),
        np.abs(_binned_draws(outcome - p, bins, bootstrap)).sum(axis=1) / bootstrap.rows,
    )

    sizes = np.bincount(bins)
    points = np.unique(np.linspace(0, len(ones), CURVE_POINTS).round().astype(int))
    x, y = (np.append(0, counts.cumsum() / counts.sum())[points].round(5) for counts in (zeros, ones))
    reliability = {"x": (np.bincount(bins, p) / sizes)[::-1], "y": (np.bincount(bins, outcome) / sizes)[::-1]}
    return scores, {"roc": {"x": x, "y": y}, "calibration": reliability}


def r2(outcome: Array, mean: Array) -> float:
    return float(1 - ((outcome - mean) ** 2).mean() / outcome.var())


def _continuous(
    outcome: Array, mean: Array, bootstrap: Bootstrap
) -> tuple[dict[str, Estimate], dict[str, Any]]:
    error, centred = outcome - mean, outcome - outcome.mean()
    squared = bootstrap.means(error**2)
    variance = bootstrap.means(centred**2) - bootstrap.means(centred) ** 2
    return {
        "squared_error": (float((error**2).mean()), squared),
        "r2": (r2(outcome, mean), 1 - squared / np.where(variance > 0, variance, np.nan)),
        "mae": (float(np.abs(error).mean()), bootstrap.means(np.abs(error))),
    }, {}


def paired_scores(
    outcome: Array, baseline: Array, full: Array, binary: bool, bootstrap: Bootstrap
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Scores and curves. `difference` is always full minus baseline, so a better loss is negative."""
    measure = _binary if binary else _continuous
    (before, curves_before), (after, curves_after) = (
        measure(outcome, x, bootstrap) for x in (baseline, full)
    )
    scores = {
        name: {
            "baseline": before[name][0],
            "full": after[name][0],
            "difference": after[name][0] - before[name][0],
            "interval": bootstrap.interval(after[name][1] - before[name][1]),
        }
        for name in before
    }
    return scores, {
        name: {"baseline": curves_before[name], "full": curves_after[name]} for name in curves_after
    }
