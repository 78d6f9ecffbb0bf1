"""Held-out predictions of the baseline, and of the baseline with candidates."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logit

from limen.evaluation.baseline import Baseline
from limen.evaluation.clusters import count_groups, renumbered
from limen.evaluation.columns import Numeric
from limen.evaluation.guards import without_duplicates
from limen.evaluation.observations import Given, Observations
from limen.evaluation.ridge import losses, mean_of
from limen.evaluation.shapes import FURTHER_KINDS, SLOPES, FurtherShapes, Shape, squares
from limen.evaluation.significance import Statistics
from limen.evaluation.splits import Split, Splits
from limen.evaluation.units import Units
from limen.records import Array

BASELINE, FULL = "baseline", "full"
PROMINENT = 0.001  # a further shape joins a predictor if its tail probability on training rows is below this
MAX_FURTHER_SHAPES, MAX_FURTHER_TERMS = 4, 12
INNER_FOLDS = 4

# Gives named predictors, each as the groups of leftover terms that it adds to a fitted baseline.
Addition = Callable[[Baseline], Iterable[tuple[str, Sequence[Array]]]]


def _prominent_terms(fit: Baseline, plain: Array, shapes: Iterable[Shape]) -> Iterator[tuple[str, Array]]:
    """The best terms of each shape that stands out on the training rows, beyond the `plain` terms."""
    n = fit.n_train
    units = Units(np.repeat(np.arange(len(fit.starts)), np.diff(fit.starts, append=n)))
    residual = fit.outcome - mean_of(fit.refitted(plain, ridge=1), fit.binary)
    for shape in shapes:
        sums = units.sums(shape.terms[:, :n], residual)
        scores = sums.sum(axis=1)
        if Statistics(sums, floor=1e-9).log_tail(scores[:, None])[0] >= np.log(PROMINENT):
            continue
        if shape.kind == SLOPES:  # the effect is spread over all levels, and each term is a leftover already
            yield shape.kind, shape.dense
        else:
            ranking = np.argsort(-(scores**2) / ((sums**2).sum(axis=1) + 1e-9), kind="stable")
            yield shape.kind, fit.leftover(shape.terms[ranking[:MAX_FURTHER_TERMS]])


def _lines_and_squares(fit: Baseline, columns: Sequence[Numeric]) -> dict[Numeric, Array]:
    """[2, rows] for each candidate."""
    if not columns:
        return {}
    lines = fit.leftover(np.array([column.normal_scores(fit.rows, fit.n_train) for column in columns]))
    curved = fit.leftover(squares(columns, lines, fit.n_train))
    return dict(zip(columns, np.stack([lines, curved], axis=1), strict=True))


def candidate_sets(sets: Mapping[str, Sequence[Numeric]]) -> Addition:
    """A predictor for each set. Later sets try only the kinds of further shape that the first shows."""
    distinct = {name: without_duplicates(columns) for name, columns in sets.items()}

    def add(fit: Baseline) -> Iterator[tuple[str, Sequence[Array]]]:
        shared, kinds = _lines_and_squares(fit, next(iter(distinct.values()))), list(FURTHER_KINDS)
        for index, (name, columns) in enumerate(distinct.items()):
            if not columns:
                yield name, []
                continue
            known = shared | _lines_and_squares(fit, [column for column in columns if column not in shared])
            lines, curved = np.stack([known[column] for column in columns], axis=1)
            further: list[tuple[str, Array]] = []
            if kinds:
                offered = FurtherShapes(fit, columns, lines).of_kinds(kinds)
                prominent = _prominent_terms(fit, np.vstack([lines, curved]), offered)
                further = list(islice(prominent, MAX_FURTHER_SHAPES))
            if index == 0:
                kinds = [kind for kind, _ in further]
            yield name, [lines, curved, *(terms for _, terms in further)]

    return add


def _trust_in_new_levels(data: Observations, given: Given, train: Array, level: Array) -> float:
    """The share of the baseline's departure from a constant that holds on a level it has not seen."""
    fold = level % INNER_FOLDS
    outcome, constant, departure = [], [], []
    for inner in np.unique(fold):
        held_out = train[fold == inner]
        rest = train[~np.isin(data.cluster[train], data.cluster[held_out])]
        if count_groups(data.cluster[rest]) < 2 or np.ptp(data.outcome[rest]) == 0:
            continue
        fit, centre = Baseline(data, given, rest, held_out), _constant(data, rest)
        outcome.append(data.outcome[held_out])
        constant.append(np.full(len(held_out), centre))
        departure.append(fit.in_outcome_units(fit.linear[len(rest) :]) - centre)
    if not outcome:
        return 1.0
    y, base, step = map(np.concatenate, (outcome, constant, departure))
    return float(minimize_scalar(lambda t: losses(y, base + t * step, data.binary).sum(), bounds=(0, 1)).x)


def _constant(data: Observations, rows: Array) -> float:
    mean = data.outcome[rows].mean()
    return float(logit(mean) if data.binary else mean)


def _predictions(
    data: Observations, given: Given, split: Split, add: Addition | None
) -> Iterator[tuple[str, Array]]:
    train, held_out = split
    fit = Baseline(data, given, train, held_out)
    baseline = fit.in_outcome_units(fit.linear[len(train) :])
    level, shrinkage = None, np.zeros(len(held_out))
    # To predict a new level, trust only what carried over between the levels in training.
    if data.leave_out is not None and len(np.unique(data.leave_out.codes[train])) > 1:
        level = renumbered(data.leave_out.codes[train])
        shrinkage = (1 - _trust_in_new_levels(data, given, train, level)) * (
            baseline - _constant(data, train)
        )
    yield BASELINE, baseline - shrinkage
    if add is not None:
        for name, groups in add(fit):
            yield name, fit.in_outcome_units(fit.with_terms(groups, level)[len(train) :]) - shrinkage


def cross_fit(
    data: Observations, given: Given, splits: Splits, add: Addition | None = None
) -> dict[str, Array]:
    """Each predictor's held-out log-odds or means, [repeats, scored rows]."""
    predictions: dict[str, Array] = defaultdict(lambda: np.zeros((len(splits.repeats), len(splits.scored))))
    for repeat, (folds, places) in enumerate(zip(splits.repeats, splits.places, strict=True)):
        for split, place in zip(folds, places, strict=True):
            for name, values in _predictions(data, given, split, add):
                predictions[name][repeat, place] = values
    return dict(predictions)
