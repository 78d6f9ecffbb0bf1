"""`compare`: do the candidates tell anything of the outcome that baselines and controls do not?"""

import warnings
from collections.abc import Iterable
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from limen.errors import LimenWarning
from limen.evaluation.analysis import Analysis
from limen.evaluation.data.guards import Notes
from limen.evaluation.data.preparation import prepare
from limen.evaluation.data.roles import Roles
from limen.evaluation.inference.gain import Forecast
from limen.evaluation.options import Options
from limen.evaluation.result import Comparison


def compare(
    frame: pd.DataFrame,
    *,
    outcome: str,
    baselines: Iterable[str],
    candidates: Iterable[str],
    controls: Iterable[str] = (),
    cluster: str | Iterable[str] | None = None,
    alpha: float = 0.05,
    min_gain: float = 0.01,
    permutations: int = 9999,
    seed: int = 0,
    leave_out: str | None = None,
    confirmation: str | None = None,
    folds: int = 5,
    repeats: int = 3,
    transform: str = "none",
    text: Iterable[str] = (),
    mass_mean: Iterable[str] = (),
    fitted: Iterable[str] | None = None,
) -> Comparison:
    """Test whether the columns `candidates` tell anything of `outcome` beyond `baselines` and `controls`.

    An outcome with two values is binary, and any other continuous. String, boolean and categorical controls
    are categories. Rows that share a value of `cluster` stay together in every fold, bootstrap draw and
    permutation; name several columns where rows depend on each other in several ways, such as by subject and
    by template. `leave_out` names a column whose levels are held out one at a time. `confirmation` names a
    boolean column: its false rows are fitted, and only its true rows are scored and tested.

    A candidate or baseline whose cells are vectors is read by a linear probe, which never sees the outcomes
    of the rows that it scores. `mass_mean` names those whose direction is the difference of the class means.
    `text` names columns of free text, from each of which a baseline is fitted in the same way. `fitted` names
    candidates that were themselves fitted to these rows' outcomes by cross-validation; by default,
    the scores that `attach_arrays` added.

    Raises `DataError` for a table that cannot be analysed, and warns with `LimenWarning` of repairs.
    """
    options = Options(alpha, min_gain, permutations, seed, folds, repeats, transform)
    roles = Roles.named(
        outcome, baselines, candidates, controls, cluster, leave_out, confirmation, text, mass_mean, fitted
    )
    notes = Notes()
    with threadpool_limits(1):  # faster on matrices this narrow, and the same digits on any number of cores
        result = Analysis(prepare(frame, roles, options, notes), options, notes).comparison()
    for sentence in notes.warnings:
        warnings.warn(sentence, LimenWarning, stacklevel=2)
    return result


def forecast_from(frame: pd.DataFrame, options: Options, **roles: Any) -> Forecast | None:
    """What a table like this one can settle. `roles` are the keywords of `compare` that name columns."""
    notes = Notes()
    with threadpool_limits(1):
        return Analysis(prepare(frame, Roles.named(**roles), options, notes), options, notes).forecast
