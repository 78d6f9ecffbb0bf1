"""The conditional test and the gain, step by step."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from limen.evaluation.data.observations import Observations
from limen.evaluation.data.rows import renumbered
from limen.evaluation.inference.gain import TAIL, Forecast, Reduction
from limen.evaluation.inference.scores import FAMILY, FOUND, MAX_UNITS, Block, Scorer, score_blocks
from limen.evaluation.inference.sign_flips import Test, all_of, sign_flip_test, strongest, transfer_test
from limen.evaluation.options import Options
from limen.evaluation.regression.nuisance import nuisance_fit
from limen.evaluation.regression.outcome import fit_outcome
from limen.evaluation.regression.penalised import losses
from limen.evaluation.regression.terms import BY_LEVEL, SCORES, Terms, residualiser_for
from limen.records import Array
from limen.results.comparison import Safeguard

SUSPECTED = 0.05  # the tail probability below which a further block joins the upper bound
FOLLOWS = 1.645  # the z from which the outcome is taken to follow the nuisance fit
MISSED = 1.5  # how much of a surface a nuisance fit is taken to miss, over what it finds, in amplitude
LEAST_KEPT = 0.02  # of the candidates' information, below which a table says nothing about them
ROWS_A_TERM = 5  # with the rarer outcome, below which a refit would overstate the deviance reduction
BETWEEN = 2.0  # the z from which an effect is taken to lie between a control's values, more than within them
LABELS, NUISANCE, DIRECTION, TRANSFER = "labels", "nuisance fit", "direction", "transfer"


@dataclass(frozen=True, eq=False)
class Finding:
    test: Test
    gain: float
    interval: tuple[float, float]
    family: tuple[str, ...]  # the blocks of terms that `gain` counts
    forecast: Forecast | None
    kept: float  # the share of the candidates' information that residualising leaves
    influence: Array  # each row's part in the error of `gain`
    strongest: tuple[str, ...] = ()  # the candidates that the test rests on most
    safeguards: tuple[Safeguard, ...] = ()


def find(data: Observations, terms: Terms, options: Options) -> Finding:
    """Whether the residualised candidates predict the outcome's residuals, and how much they gain."""
    regression = Regression(data, terms)
    finding = regression.finding(sign_flip_test(regression.blocks, options), options)
    if finding.test.p_value <= options.alpha:
        regression, finding = _check_labels(regression, finding, options)
    if finding.test.p_value <= options.alpha:
        finding = _check_nuisance(regression, finding, options)
    else:
        finding = _note_direction(regression, finding, options)
    if data.leave_out is not None and regression.blocks:
        finding = _check_transfer(regression, finding, options)
    return finding


class Regression:
    """The outcome fitted on the covariates, and the scores of the candidates' terms against its residuals."""

    def __init__(self, data: Observations, terms: Terms, extra: Array | None = None) -> None:
        self.data, self.terms, self.fit = data, terms, fit_outcome(data, terms, extra)
        self.kept = float(np.clip(np.average(terms.kept, weights=self.fit.weights), 0, 1))
        self.blocks = score_blocks(data, terms, self.fit, self.kept) if self.kept >= LEAST_KEPT else []

    def directions(self, names: Collection[str]) -> Array:
        """[rows, k]: the uncorrelated directions of those of these blocks that count towards the gain."""
        kept = [
            block.directions for block in self.blocks if block.name in names and block.directions is not None
        ]
        return np.hstack([np.zeros((len(self.data.outcome), 0)), *kept])

    def finding(self, test: Test, options: Options, allowance: float = 0) -> Finding:
        fit, units = self.fit, self.data.n_units
        family = [block for block in self.blocks if block.name in FAMILY]
        if not family:  # the covariates determine the candidates, or leave no rows to compare
            varies = self.terms.probes or any(column.n_distinct > 1 for column in self.terms.columns)
            interval = 0.0, float(self.kept < LEAST_KEPT or not varies)
            return Finding(test, 0.0, interval, (), None, self.kept, np.zeros(len(fit.outcome)))
        further = [block for block in self.blocks if block not in family]
        found, suspected = ([b for b in further if b.reduction.tail(units) < p] for p in (FOUND, SUSPECTED))
        loss = self.kept * fit.loss / (1 if fit.binary else fit.dispersion)
        always = self._refitted(_total(family))
        stated = always + _total(found)
        high = max(each.upper(units) for each in (stated, always + _total(suspected))) / loss
        opposed = sum(block.reduction.deviance for block in family if block.is_opposed)
        gain = float(np.clip((stated.deviance - opposed - stated.noise) / loss, 0, min(high, 1)))
        is_significant = test.p_value <= min(options.alpha, 2 * TAIL)
        low = min(stated.less(allowance).lower(units) / loss, gain) if is_significant else 0.0
        forecast = Forecast(units, loss, family[0].reduction, always)
        behind = _behind(strongest(self.blocks), self.terms)
        names = tuple(block.name for block in family + found)
        influence = self._influence(family + found, stated.deviance / loss)
        interval = float(low), float(min(high, 1))
        return Finding(test, gain, interval, names, forecast, self.kept, influence, behind)

    def _influence(self, blocks: list[Block], share: float) -> Array:
        """By the delta method, for a fall in loss that is this share of the loss."""
        fit, added = self.fit, sum(block.strongest for block in blocks)
        fall = 2 * added * fit.residual / np.sqrt(fit.dispersion) - fit.weights * added**2
        loss = losses(fit.outcome, fit.linear, fit.binary)
        return share * (fall / (fall.sum() or 1) - loss / loss.sum())

    def _refitted(self, reduction: Reduction) -> Reduction:
        """A score statistic understates a large logistic effect, so the likelihood ratio takes its place."""
        data, directions = self.data, self.directions(FAMILY)
        has_rows = data.n_rarer >= ROWS_A_TERM * directions.shape[1]
        if not (data.binary and has_rows and reduction.tail(data.n_units) < SUSPECTED):
            return reduction
        fall = self.fit.fall_with(directions * np.sqrt(len(data.outcome)))
        return replace(reduction, deviance=fall / self.fit.dispersion)


def _total(blocks: list[Block]) -> Reduction:
    return sum((block.reduction for block in blocks), Reduction())


def _check_labels(regression: Regression, finding: Finding, options: Options) -> tuple[Regression, Finding]:
    """Could a numeric control be an id, whose values set both the candidate and the outcome?

    The effect then lies between its values more than within them (Hausman's contrast), and it is tested
    again with the control as a category.
    """
    data, weights, term = regression.data, regression.fit.weights, strongest(regression.blocks).strongest
    score, labels = Scorer(data, regression.fit, regression.kept), []
    for control in data.possible_labels():
        means = regression.terms.residualiser(
            (np.bincount(control.codes, term) / control.counts)[control.codes, None]
        )
        block = score(LABELS, means - np.outer(term, (weights * term) @ means / (weights @ term**2)))
        if block is not None and block.observed[0] > BETWEEN * np.sqrt(block.reduction.noise):
            labels.append(control)
    if not labels:
        return regression, finding
    data = replace(
        data, covariates=replace(data.covariates, categories=(*data.covariates.categories, *labels))
    )
    again = Regression(data, Terms(data))
    checked = again.finding(all_of([sign_flip_test(again.blocks, options), finding.test]), options)
    safeguard = Safeguard(LABELS, tuple(each.name for each in labels), finding.test.p_value)
    return again, replace(checked, safeguards=(safeguard,))


def _note_direction(regression: Regression, finding: Finding, options: Options) -> Finding:
    """A user's fitted score that runs against the outcome may be a good one with the other sign."""
    data = regression.data
    tails = [block.reduction.tail(data.n_units) for block in regression.blocks if block.is_opposed]
    if not (data.cross_validated and tails and tails[0] <= options.alpha):
        return finding
    return replace(
        finding, safeguards=(*finding.safeguards, Safeguard(DIRECTION, data.cross_validated, tails[0]))
    )


def _check_nuisance(regression: Regression, finding: Finding, options: Options) -> Finding:
    """Could a surface in the covariates, which the basis misses and a candidate follows, explain the result?

    If so, the test is made again with a flexible fit of that surface among the covariates, and with an
    allowance for the part that this fit misses in its turn. Either way the surface may have diluted a real
    effect, so the upper bound is the higher of the two.
    """
    data, terms, best = regression.data, regression.terms, strongest(regression.blocks)
    if (prediction := nuisance_fit(data, terms, best.strongest)) is None:
        return finding
    surface = prediction[:, None]
    block = Scorer(data, regression.fit, regression.kept)(NUISANCE, terms.residualiser(surface))
    z = 0 if block is None else block.observed[0] / np.sqrt(block.reduction.noise)
    again = Regression(data, Terms(data, residualiser_for(data, surface)), surface)
    if z <= FOLLOWS:
        high = again.finding(finding.test, options).interval[1]
        return replace(finding, interval=(finding.interval[0], max(finding.interval[1], high)))
    test = sign_flip_test(again.blocks, options, MISSED * z)
    checked = again.finding(all_of([test, finding.test]), options, MISSED * z)
    gain = min(checked.gain, finding.gain)
    safeguard = Safeguard(NUISANCE, finding.strongest, finding.test.p_value)
    interval = min(checked.interval[0], gain), max(checked.interval[1], finding.interval[1])
    return replace(
        finding, test=checked.test, gain=gain, interval=interval, safeguards=(*finding.safeguards, safeguard)
    )


def _behind(block: Block, terms: Terms) -> tuple[str, ...]:
    """The candidates that a block's strongest term comes from."""
    if block.name == SCORES and terms.probes:
        return tuple(terms.probes)
    both = np.stack([terms.lines, terms.squares])
    closeness = np.abs(block.strongest @ both) / (np.linalg.norm(both, axis=1) + 1e-300)
    return (terms.columns[int(closeness.max(axis=0).argmax())].name,)


def _check_transfer(regression: Regression, finding: Finding, options: Options) -> Finding:
    """Where levels are held out, an effect counts only if it points the same way in all of them."""
    data, fit = regression.data, regression.fit
    assert data.leave_out is not None
    shared = [block.name for block in regression.blocks if block.name != BY_LEVEL]
    scores = (fit.curvature.unexplained(regression.directions(shared)) * fit.residual[:, None]).T
    units = (renumbered(codes) % MAX_UNITS for codes in data.groupings)
    test = all_of(transfer_test(scores, data.leave_out.codes, each, options) for each in units)
    if test.p_value <= finding.test.p_value:
        return finding
    safeguards = (*finding.safeguards, Safeguard(TRANSFER, (data.leave_out.name,), finding.test.p_value))
    low = finding.interval[0] if test.p_value <= min(options.alpha, 2 * TAIL) else 0.0
    return replace(finding, test=test, interval=(low, finding.interval[1]), safeguards=safeguards)
