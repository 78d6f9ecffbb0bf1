"""Training and held-out rows. No cluster is ever on both sides."""

from dataclasses import dataclass, replace

import numpy as np

from limen.errors import DataError
from limen.evaluation.data.guards import Notes, require_enough
from limen.evaluation.data.observations import Observations
from limen.evaluation.data.rows import count_groups, renumbered
from limen.evaluation.options import Options
from limen.records import Array

Split = tuple[Array, Array]  # training rows and held-out rows, each ascending
MAX_LEFT_OUT_LEVELS = 100
# More training rows than this hardly improve a predictor, if the rarer outcome has its share.
AMPLE_ROWS, AMPLE_RARER_ROWS = 20_000, 2000
STEADY_CLUSTERS = 500  # with these and ample rows, the choice of folds hardly matters


@dataclass(frozen=True, eq=False)
class Splits:
    kind: str
    scored: Array  # the rows that are held out, tested and counted
    repeats: list[list[Split]]  # each repeat holds out every scored row once

    @property
    def places(self) -> list[list[Array]]:
        """Where each fold's held-out rows lie among the scored ones."""
        return [[np.searchsorted(self.scored, held_out) for _, held_out in each] for each in self.repeats]


def grouped_folds(data: Observations, folds: int, repeats: int, seed: int) -> list[list[Split]]:
    """Folds of whole clusters, each with both classes. There are fewer if the clusters cannot fill them."""
    cluster = renumbered(data.cluster)
    count = cluster[-1] + 1
    stratum = np.zeros(count)
    if data.binary:
        # Dealt in the order only 0s, mixed, only 1s, the clusters that hold a class are consecutive.
        rate = np.bincount(cluster, data.outcome) / np.bincount(cluster)
        stratum = (rate > 0).astype(float) + (rate == 1)
        folds = min(folds, int((rate > 0).sum()), int((rate < 1).sum()))
    folds = min(folds, count)
    rng = np.random.default_rng([seed, 1])
    plans = []
    for _ in range(repeats):
        fold = np.empty(count, dtype=int)
        fold[np.argsort(stratum + rng.random(count))] = np.arange(count) % folds
        of_row = fold[cluster]
        plans.append([(np.flatnonzero(of_row != k), np.flatnonzero(of_row == k)) for k in range(folds)])
    return plans


def _ample_rows(data: Observations) -> int:
    rarer = min(data.outcome.mean(), 1 - data.outcome.mean()) if data.binary else 1
    return max(AMPLE_ROWS, round(AMPLE_RARER_ROWS / rarer))


def plan_splits(data: Observations, options: Options, notes: Notes) -> Splits:
    splits, ample = _whole_splits(data, options, notes), _ample_rows(data)
    if all(len(train) <= ample for folds in splits.repeats for train, _ in folds):
        return splits
    notes.add(
        f"Each held-out predictor was fitted on {ample:,} of its training rows, spread evenly over the "
        "clusters. Every row was scored, and p_value and population_gain use them all.",
        warn=False,
    )

    def spread(rows: Array) -> Array:
        if len(rows) <= ample:
            return rows
        if data.questions is None:
            return rows[np.arange(ample) * len(rows) // ample]
        return rows[data.questions.only(rows).codes * ample % len(rows) < ample]  # whole questions

    return replace(
        splits, repeats=[[(spread(train), rest) for train, rest in each] for each in splits.repeats]
    )


def _whole_splits(data: Observations, options: Options, notes: Notes) -> Splits:
    everything = data.comparable
    scored, pool = everything, everything
    if data.questions:
        where = f"Among the questions ({data.questions.name!r}) with more than one outcome, the table"
        require_enough(data.outcome[scored], data.cluster[scored], data.binary, notes, where)
    if data.confirmation is not None:
        scored = everything[data.confirmation[everything]]
        pool = everything[~np.isin(data.cluster[everything], data.cluster[scored])]
        if shared := len(everything) - len(scored) - len(pool):
            notes.add(
                f"{shared} exploration rows share a cluster with confirmation rows and were not fitted."
            )
        for rows, where in ((scored, "The confirmation split"), (pool, "The exploration split")):
            require_enough(data.outcome[rows], data.cluster[rows], data.binary, notes, where)
        where = "In one cluster column, the confirmation split"
        for codes in data.crossed:
            require_enough(data.outcome[scored], codes[scored], False, Notes(), where)
    kind = "confirmation" if data.confirmation is not None else "leave_out"
    if data.leave_out is not None:
        return Splits(kind, scored, [_leave_levels_out(data, data.leave_out.codes, scored, pool)])
    if data.confirmation is not None:
        return Splits(kind, scored, [[(pool, scored)]])
    n, ample, count, repeats = len(scored), _ample_rows(data), options.folds, options.repeats
    if n * (count - 1) > ample * count and count_groups(data.cluster[scored]) >= STEADY_CLUSTERS:
        count, repeats = -(-n // (n - ample)), 1  # the fewest folds that leave ample training rows
        notes.add(f"The table is large enough for one round of {count} folds.", warn=False)
    if repeats > 1 and data.covariates.fitted:
        repeats = 1
        notes.add("Baselines from text or vectors are fitted in one round of folds.", warn=False)
    folds = grouped_folds(data.only(scored), count, repeats, options.seed)
    folds = [[(scored[train], scored[rest]) for train, rest in each] for each in folds]
    if len(folds[0]) < count:
        notes.add(f"The clusters fill only {len(folds[0])} folds, not {count}.", warn=False)
    return Splits("grouped_folds", scored, folds)


def _leave_levels_out(data: Observations, level: Array, scored: Array, pool: Array) -> list[Split]:
    levels = np.unique(level[scored])
    if not 2 <= len(levels) <= MAX_LEFT_OUT_LEVELS:
        raise DataError(
            f"The leave_out column has {len(levels)} level(s), and needs 2 to {MAX_LEFT_OUT_LEVELS}. "
            "Name a column such as the family, or use grouped folds."
        )
    splits = []
    for code in levels:
        train = pool[~np.isin(data.cluster[pool], data.cluster[level == code])]
        if count_groups(data.cluster[train]) < 2 or np.ptp(data.outcome[train]) == 0:
            raise DataError(
                "Holding out one level of the leave_out column leaves under two clusters, or one value of "
                "the outcome, to train on. Add levels with items of their own, or use grouped folds."
            )
        splits.append((train, scored[level[scored] == code]))
    return splits
