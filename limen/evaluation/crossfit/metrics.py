"""Held-out losses and scores of two predictors, with intervals and p-values from resampled clusters."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma, expit, ndtr, stdtrit

from limen.evaluation.data.questions import Questions, concordance
from limen.evaluation.data.rows import renumbered
from limen.evaluation.inference.sign_flips import flipped_sums, p_value
from limen.evaluation.regression.penalised import losses
from limen.records import Array
from limen.results.comparison import Gain

MAX_UNITS = 4096
BOOTSTRAP_DRAWS = 1000

CALIBRATION_BINS = 10
THRESHOLDS = 30  # of the bootstrap's rankings; the scores themselves use every threshold
CURVE_POINTS = 100
RANKINGS = ("auroc", "average_precision", "prediction_rejection_ratio")
Places = Sequence[Sequence[Array]]  # the rows of each repeat's folds
Estimate = tuple[float, Array]  # a score and its bootstrap draws


def unit_starts(cluster: Array) -> Array:
    """The first row of each resampling unit, for ascending cluster codes.

    A unit is a cluster. Beyond MAX_UNITS it is several: still independent, and the cost stops growing.
    """
    starts = np.flatnonzero(np.diff(cluster, prepend=-1))
    if len(starts) <= MAX_UNITS:
        return starts
    return starts[np.arange(MAX_UNITS) * len(starts) // MAX_UNITS]


def swap_test(differences: Array, starts: Array, permutations: int, seed: int) -> tuple[float, Array]:
    """Two-sided p-value for a mean fall in loss, and its null distribution.

    It is 1 where the loss rose. Fitting useless terms does cost a little, and that is no discovery.
    """
    sums = np.add.reduceat(differences, starts) / len(differences)
    null = np.hstack(list(flipped_sums(sums[None], permutations, seed)))[0]
    return (p_value(sums.sum(), np.abs(null)) if sums.sum() > 0 else 1.0), null


class Bootstrap:
    """One set of cluster draws, shared by every statistic so that their intervals are paired."""

    def __init__(self, cluster: Array, seed: int) -> None:
        self.starts = unit_starts(cluster)
        units = len(self.starts)
        sizes = np.diff(self.starts, append=len(cluster))
        self.unit = np.repeat(np.arange(units), sizes)
        picks = np.random.default_rng([seed, 3]).integers(0, units, (BOOTSTRAP_DRAWS, units), np.int16)
        self.counts = np.empty(picks.shape)
        for counts, draw in zip(self.counts, picks, strict=True):
            counts[:] = np.bincount(draw, minlength=units)
        self.rows = self.counts @ sizes
        # Plain percentiles are too narrow with few clusters; these match a t interval's width.
        self._tail = ndtr(np.sqrt(units / (units - 1)) * stdtrit(units - 1, 0.025)) if units > 1 else np.nan

    def means(self, values: Array) -> Array:
        return self.counts @ np.add.reduceat(values, self.starts) / self.rows

    def interval(self, draws: Array) -> tuple[float, float]:
        """95%. Draws in which the statistic is undefined, such as AUROC with one class, are skipped."""
        draws = draws[np.isfinite(draws)]
        if np.isnan(self._tail) or not len(draws):
            return np.nan, np.nan
        low, high = np.quantile(draws, [self._tail, 1 - self._tail])
        return float(low), float(high)

    def gain(self, before: Array, after: Array) -> Gain:
        """The fall in mean loss, with its interval."""
        return {"gain": float((before - after).mean()), "interval": self.interval(self.means(before - after))}

    def relative_interval(self, before: Array, after: Array) -> tuple[float, float]:
        return self.interval(self.means(before - after) / np.maximum(self.means(before), 1e-300))


def relative_gain(before: Array, after: Array) -> float:
    """The fall in loss, as a share of the loss before."""
    return float(1 - after.sum() / max(before.sum(), 1e-300))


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
    return dict(zip(RANKINGS, (auroc, precision, rejection), strict=True))


def class_counts(outcome: Array, linear: Array) -> tuple[Array, Array, Array]:
    place = renumbered(-linear)
    return np.bincount(place, outcome), np.bincount(place, 1 - outcome), place


def _folds(outcome: Array, linear: Array, places: Places) -> Iterator[tuple[Array, Array]]:
    """The rows and predictions of each fold that has both classes.

    Rows are ranked within a fold only. Each fold has a fit of its own, and one that saw more successes leaves
    fewer for its held-out rows, so a pooled ranking would set the folds in the wrong order.
    """
    for predictions, folds in zip(linear, places, strict=False):
        yield from ((rows, predictions[rows]) for rows in folds if np.ptp(outcome[rows]) > 0)


def _mean_over_folds(values: Sequence[Any], sizes: Sequence[int]) -> Array:
    """Weighted by the folds' rows, and skipping what is undefined."""
    stacked = np.array(values, dtype=float).T
    weights = np.isfinite(stacked) * sizes
    total = weights.sum(axis=-1)
    return (np.nan_to_num(stacked) * weights).sum(axis=-1) / np.where(total, total, np.nan)


def _rankings(outcome: Array, linear: Array, places: Places) -> dict[str, float]:
    folds = list(_folds(outcome, linear, places))
    scores = [ranking_scores(*class_counts(outcome[rows], values)[:2]) for rows, values in folds]
    sizes = [len(rows) for rows, _ in folds]
    return {name: float(_mean_over_folds([each[name] for each in scores], sizes)) for name in RANKINGS}


def auroc(outcome: Array, linear: Array, places: Places) -> float:
    return _rankings(outcome, linear, places)["auroc"]


def equal_bins(counts: Array, bins: int) -> Array:
    """A bin for each threshold, such that bins hold about equally many rows and split no tie."""
    return ((counts.cumsum() - counts) * bins // counts.sum()).astype(int)


def binned_draws(values: Array, bins: Array, units: Array, bootstrap: Bootstrap) -> Array:
    present, units = np.unique(units, return_inverse=True)
    return bootstrap.counts[:, present] @ csr_array((values, (units, bins)))


def _ranking_errors(outcome: Array, linear: Array, places: Places, bootstrap: Bootstrap) -> dict[str, Array]:
    """How far each score moves in the bootstrap's draws, on the first repeat's folds."""
    errors, sizes = [], []
    for rows, values in _folds(outcome, linear[:1], places):
        ones, zeros, place = class_counts(outcome[rows], values)
        bins = equal_bins(ones + zeros, THRESHOLDS)[place]
        classes = outcome[rows], 1 - outcome[rows]
        coarse = ranking_scores(*(np.bincount(bins, each) for each in classes))
        draws = ranking_scores(
            *(binned_draws(each, bins, bootstrap.unit[rows], bootstrap) for each in classes)
        )
        errors.append({name: draws[name] - coarse[name] for name in RANKINGS})
        sizes.append(len(rows))
    return {
        name: np.atleast_1d(_mean_over_folds([each[name] for each in errors], sizes)) for name in RANKINGS
    }


def _roc(outcome: Array, linear: Array, places: Places) -> dict[str, Array]:
    """The folds' curves, averaged at each false-positive rate."""
    x, heights, sizes = np.linspace(0, 1, CURVE_POINTS - 1), [], []
    for rows, values in _folds(outcome, linear, places):
        found, raised = (np.append(0, c.cumsum() / c.sum()) for c in class_counts(outcome[rows], values)[:2])
        heights.append(np.interp(x, raised, found))
        sizes.append(len(rows))
    y = _mean_over_folds(heights, sizes) if heights else x
    return {"x": np.append(0, x).round(5), "y": np.append(0, y).round(5)}


def _mean_losses(outcome: Array, linear: Array, bootstrap: Bootstrap) -> dict[str, Estimate]:
    rows = {"log_loss": losses(outcome, linear, True), "brier": (outcome - expit(linear)) ** 2}
    return {name: (float(values.mean()), bootstrap.means(values)) for name, values in rows.items()}


def _binary(
    outcome: Array, repeats: Array, places: Places, bootstrap: Bootstrap
) -> tuple[dict[str, Estimate], dict[str, Any]]:
    linear = repeats.mean(axis=0)
    p, scores = expit(linear), _mean_losses(outcome, linear, bootstrap)

    errors = _ranking_errors(outcome, repeats, places, bootstrap)
    scores |= {
        name: (each, each + errors[name]) for name, each in _rankings(outcome, repeats, places).items()
    }

    ones, zeros, place = class_counts(outcome, linear)
    bins = renumbered(equal_bins(ones + zeros, CALIBRATION_BINS))[place]
    scores["calibration_error"] = (
        float(np.abs(np.bincount(bins, outcome - p)).sum() / len(p)),
        np.abs(binned_draws(outcome - p, bins, bootstrap.unit, bootstrap)).sum(axis=1) / bootstrap.rows,
    )
    sizes = np.bincount(bins)
    reliability = {"x": (np.bincount(bins, p) / sizes)[::-1], "y": (np.bincount(bins, outcome) / sizes)[::-1]}
    return scores, {"roc": _roc(outcome, repeats, places), "calibration": reliability}


def _continuous(outcome: Array, mean: Array, bootstrap: Bootstrap) -> dict[str, Estimate]:
    error, centred = outcome - mean, outcome - outcome.mean()
    squared = bootstrap.means(error**2)
    variance = bootstrap.means(centred**2) - bootstrap.means(centred) ** 2
    return {
        "squared_error": (float((error**2).mean()), squared),
        "r2": (
            float(1 - (error**2).mean() / outcome.var()),
            1 - squared / np.where(variance > 0, variance, np.nan),
        ),
        "mae": (float(np.abs(error).mean()), bootstrap.means(np.abs(error))),
    }


def _within(
    outcome: Array, linear: Array, binary: bool, questions: Questions, bootstrap: Bootstrap
) -> dict[str, Estimate]:
    """AUROC is over all pairs of a 1 and a 0 that share a question."""
    if not binary:
        return _continuous(questions.centred(outcome), questions.centred(linear), bootstrap)
    pairs = questions.pairs(outcome, linear)
    draws = np.array([bootstrap.means(each[questions.codes]) for each in pairs / questions.sizes])
    scores = _mean_losses(outcome, questions.with_effects(outcome, linear, True), bootstrap)
    return scores | {"auroc": (float(concordance(pairs.sum(axis=1))), concordance(draws))}


def paired_scores(
    outcome: Array,
    baseline: Array,
    full: Array,
    places: Places,
    binary: bool,
    bootstrap: Bootstrap,
    questions: Questions | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Scores and curves, of predictions [repeats, rows].

    `difference` is always full minus baseline, so a better loss is negative.
    """

    def scored(repeats: Array) -> tuple[dict[str, Estimate], dict[str, Any]]:
        if questions:
            return _within(outcome, repeats.mean(axis=0), binary, questions, bootstrap), {}
        if binary:
            return _binary(outcome, repeats, places, bootstrap)
        return _continuous(outcome, repeats.mean(axis=0), bootstrap), {}

    (before, curves_before), (after, curves_after) = scored(baseline), scored(full)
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
