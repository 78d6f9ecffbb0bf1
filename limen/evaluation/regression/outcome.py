"""The outcome regressed on the covariates: the baseline against which candidates are measured."""

import numpy as np

from limen.evaluation.data.columns import Numeric, standardised
from limen.evaluation.data.observations import Observations
from limen.evaluation.regression.basis import Design, curves, level_terms, stacked
from limen.evaluation.regression.penalised import Fit, fit
from limen.evaluation.regression.terms import Terms
from limen.records import Array


def outcome_design(data: Observations, basis: Design, train: Array) -> tuple[Design, Array]:
    """The terms and level codes of all rows. Fitted baselines see only the outcomes of the rows `train`."""
    n, covariates = len(data.outcome), data.covariates
    levels, indicators = level_terms(covariates.categories, n, data.questions)
    design = basis.with_blocks(*indicators)
    if not covariates.fitted:
        return design, levels
    order = np.append(train, np.setdiff1d(np.arange(n), train))
    columns = [
        Numeric(each.name, each.scores(order, len(train))[np.argsort(order)]) for each in covariates.fitted
    ]
    lines = stacked([term for each in columns for term in (each.scores, standardised(each.values))], n)
    bends = stacked([term for each in columns for term in curves(each.scores, each.values)], n)
    return design.with_blocks(lines, bends), levels


def fit_outcome(data: Observations, terms: Terms, extra: Array | None = None) -> Fit:
    """On all rows. The columns `extra` are not penalised.

    What the covariates explain of each candidate is a term too, so that the outcome is fitted best in just
    the directions in which a miss would be taken for an effect. Cross-validated candidates have none, since
    theirs would hold the outcomes.
    """
    design, levels = outcome_design(data, terms.residualiser.basis, np.arange(len(data.outcome)))
    # Where nothing is explained, scaling up the rounding errors would make a term of the candidate itself.
    is_used = ~terms.is_cross_validated & (terms.explained.std(axis=0) > 1e-4)
    design = design.with_blocks(standardised(terms.explained[:, is_used]))
    outcome = data.outcome if data.binary else standardised(data.outcome)
    design = design if extra is None else design.with_free(extra)
    return fit(design, levels, outcome, data.binary, fixed=bool(data.questions))
