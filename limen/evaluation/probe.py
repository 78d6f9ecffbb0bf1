"""What a linear probe on the raw states gains, as a yardstick for the candidates."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from limen.errors import DataError
from limen.evaluation.baseline import Baseline
from limen.evaluation.basis import standardised
from limen.evaluation.observations import Observations
from limen.evaluation.predictors import BASELINE, FULL, cross_fit
from limen.evaluation.ridge import losses
from limen.evaluation.scores import auroc
from limen.evaluation.trial import Trial
from limen.records import Array


def probe_states(probe: Array, n_rows: int, data: Observations) -> Array:
    probe = np.asarray(probe)
    if probe.ndim != 2 or len(probe) != n_rows or not probe.shape[1]:
        raise DataError(
            f"probe has shape {probe.shape}. It needs one row of states for each of {n_rows} rows."
        )
    states = data.rows.numbers(probe)
    if not np.isfinite(states).all():
        raise DataError("probe holds missing or infinite states. Leave those rows out of table and probe.")
    return states


def probe_gain(trial: Trial, states: Array) -> dict[str, Any]:
    """A ridge on the states, added to the baseline as the candidates are, on the first repeat's folds."""

    def add(fit: Baseline) -> Iterator[tuple[str, Sequence[Array]]]:
        terms = standardised(states[fit.rows].T.astype(float), fit.n_train)
        if len(terms) > fit.n_train:
            # A ridge never leaves the span of the training rows, so nothing is lost in it.
            terms = np.linalg.qr(terms[:, : fit.n_train])[0].T @ terms
        yield FULL, [fit.leftover(terms)]

    data, splits, outcome = trial.data, trial.splits.first_repeat(), trial.scored.outcome
    predictions = cross_fit(data, data.given, splits, [add])
    before, after = (losses(outcome, predictions[name][0], data.binary) for name in (BASELINE, FULL))
    return {
        **trial.bootstrap.gain(before, after),
        "relative_gain": float(1 - after.sum() / max(before.sum(), 1e-300)),
        "auroc": auroc(outcome, predictions[FULL], splits.places) if data.binary else None,
    }
