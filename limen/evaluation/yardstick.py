"""What a linear probe on the raw states gains, as an untested yardstick for the candidates."""

from typing import Any

import numpy as np

from limen.errors import DataError
from limen.evaluation.contest import Rivals
from limen.evaluation.learned import Learned
from limen.evaluation.observations import Observations
from limen.evaluation.predictors import BASELINE
from limen.evaluation.readers import Reader
from limen.evaluation.scores import auroc
from limen.evaluation.trial import Trial
from limen.records import Array

_NAME = "yardstick"


def yardstick(probe: Array, n_rows: int, data: Observations) -> Rivals:
    probe = np.asarray(probe)
    if probe.ndim != 2 or len(probe) != n_rows or not probe.shape[1]:
        raise DataError(
            f"probe has shape {probe.shape}. It needs one row of states for each of {n_rows} rows."
        )
    states = data.rows.numbers(probe).astype(np.float32)
    if not np.isfinite(states).all():
        raise DataError("probe holds missing or infinite states. Leave those rows out of table and probe.")
    level = None if data.leave_out is None else data.leave_out.codes
    return {_NAME: [Learned.by(_NAME, Reader([states], data.outcome, data.binary, data.cluster, level))]}


def yardstick_gain(trial: Trial) -> dict[str, Any]:
    contest, outcome = trial.contest, trial.scored.outcome
    before, after = contest.losses[BASELINE], contest.losses[_NAME]
    return {
        **trial.bootstrap.gain(before, after),
        "relative_gain": float(1 - after.sum() / max(before.sum(), 1e-300)),
        "auroc": auroc(outcome, contest.predictions[_NAME], trial.splits.places)
        if trial.data.binary
        else None,
    }
