"""Held-out predictions of the baseline, and of the baseline with the candidates' terms added.

The terms are those of the test. They are made on all rows, which needs no outcome. Every coefficient comes
from the training rows alone. So do the baseline's few penalties, except that repeated folds share them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax

from limen.evaluation.crossfit.metrics import Bootstrap, auroc
from limen.evaluation.crossfit.splits import Splits
from limen.evaluation.data.observations import Candidate, Observations
from limen.evaluation.data.questions import concordance
from limen.evaluation.data.rows import sums_by
from limen.evaluation.regression.outcome import outcome_design
from limen.evaluation.regression.penalised import Fit, deviance_of, fit, losses
from limen.evaluation.regression.terms import LINES, SCORES, SQUARES, Terms
from limen.records import Array

PRIOR_DEVIANCES = 4.0 ** np.arange(1, 9)  # the reductions that a block may be expected to bring
PRIOR_ODDS, FURTHER_ODDS = {LINES: 4.0, SCORES: 4.0, SQUARES: 0.25}, 0.02  # that a block has an effect
ATTENUATION = 0.346  # of log-odds, by the variance of a term that is left out (Zeger, Liang and Albert 1988)


@dataclass(frozen=True, eq=False)
class Fold:
    """The baseline predictor as fitted on the rows `train`, for an outcome in standard units."""

    train: Array
    held_out: Array
    linear: Array  # of all rows
    residual: Array  # of the training rows
    dispersion: float
    centre: float
    spread: float


class CrossFit:
    """Predictions are [repeats, scored rows], in log-odds or in the outcome's units.

    Within questions, they are known only up to each question's own effect.
    """

    def __init__(self, data: Observations, terms: Terms, splits: Splits, bootstrap: Bootstrap) -> None:
        self.data, self.terms, self.splits, self.bootstrap = data, terms, splits, bootstrap
        self.outcome = data.outcome[splits.scored]
        self.questions = data.questions and data.questions.only(splits.scored)
        self._whole: Fit | None = None
        if splits.kind == "grouped_folds" and len(splits.repeats) > 1:
            self._whole = self._fit(splits.scored)[0]
        self.folds = [[self._fit_baseline(*split) for split in repeat] for repeat in splits.repeats]
        of_all_rows = (
            self._collect(fold.linear for each in self.folds for fold in each),
            self._with_terms(terms),
        )
        self.baseline, self.full = (each[:, splits.scored] for each in of_all_rows)
        self.of_all_rows = [each.mean(axis=0) for each in of_all_rows]
        self.before, self.after = self.losses(self.baseline), self.losses(self.full)
        self.gain = float((self.before - self.after).mean())
        self.relative_gain = self.gain / max(float(self.before.mean()), 1e-300)

    def mean(self, predictions: Array) -> Array:
        """Over the repeats. Within questions, a predictor is told each one's mean outcome."""
        mean = predictions.mean(axis=0)
        return self.questions.with_effects(self.outcome, mean, self.data.binary) if self.questions else mean

    def losses(self, predictions: Array) -> Array:
        """Of each scored row."""
        return losses(self.outcome, self.mean(predictions), self.data.binary)

    def quality(self, predictions: Array, rows: Array | None = None) -> dict[str, float]:
        """AUROC or R², of all scored rows or of one fold's."""
        places = self.splits.places if rows is None else [[rows]]
        rows = np.arange(len(self.outcome)) if rows is None else rows
        outcome, questions = self.outcome[rows], self.questions and self.questions.only(rows)
        if not self.data.binary:
            spread = (questions.centred(outcome) if questions else outcome).var()
            return {"r2": float(1 - self.losses(predictions)[rows].mean() / spread) if spread else np.nan}
        if questions:
            pairs = questions.pairs(outcome, predictions.mean(axis=0)[rows])
            return {"auroc": float(concordance(pairs.sum(axis=1)))}
        return {"auroc": auroc(self.outcome, predictions, places)}

    def losses_with(self, candidates: Sequence[Candidate]) -> Array:
        """Of a predictor that adds these candidates in place of the table's own."""
        if not candidates:
            return self.before
        return self.losses(self._with_terms(self.terms.of(candidates))[:, self.splits.scored])

    def losses_on_shuffled_labels(self) -> Array:
        """Of the full predictor, if its probes are trained on residuals that were dealt to other rows."""
        return self.losses(self._with_terms(self.terms, shuffle=True)[:, self.splits.scored])

    def _fit(self, train: Array) -> tuple[Fit, Array, float, float]:
        """The fit, its predictions for all rows, and the centre and spread of the outcome."""
        data, outcome = self.data, self.data.outcome[train]
        design, levels = outcome_design(data, self.terms.residualiser.basis, train)
        centre, spread = (0.0, 1.0) if data.binary else (outcome.mean(), outcome.std() or 1.0)
        seen = design.only(train), levels[train], (outcome - centre) / spread
        fitted = self._whole.refitted(*seen) if self._whole else fit(*seen, data.binary, bool(data.questions))
        return fitted, fitted.predict(design, levels), centre, spread

    def _fit_baseline(self, train: Array, held_out: Array) -> Fold:
        fitted, linear, centre, spread = self._fit(train)
        return Fold(train, held_out, linear, fitted.residual, fitted.dispersion, centre, spread)

    def _collect(self, of_folds: Iterable[Array]) -> Array:
        """[repeats, all rows]. A row that no fold holds out gets the first fold's prediction."""
        predictions, values = np.zeros((len(self.folds), len(self.data.outcome))), iter(of_folds)
        # Equal rows must tie. They are sorted by outcome, which the last digit of a product can follow.
        tied = partial(np.round, decimals=9) if self.data.questions else np.asarray
        for row, folds in zip(predictions, self.folds, strict=True):
            for fold in folds:
                rows = slice(None) if fold is folds[0] else fold.held_out
                row[rows] = fold.centre + fold.spread * tied(next(values)[rows])
        return predictions

    def _with_terms(self, terms: Terms, shuffle: bool = False) -> Array:
        return self._collect(self._add(fold, terms, shuffle) for each in self.folds for fold in each)

    def _add(self, fold: Fold, terms: Terms, shuffle: bool) -> Array:
        """Block by block, each with its posterior mean: near 0 unless the training rows show an effect."""
        train, binary, start = fold.train, self.data.binary, fold.linear[fold.train]
        weights = expit(start) * expit(-start) if binary else np.ones(len(train))
        target = np.random.default_rng(0).permutation(fold.residual) if shuffle else fold.residual
        probes = [probe.trained(target, train) for probe in terms.probes.values()]
        first = [(LINES, terms.lines), (SCORES, np.transpose(probes)), (SQUARES, terms.squares)]
        added, questions = np.zeros(len(fold.linear)), self.data.questions and self.data.questions.only(train)
        row_share = questions.row_share if questions else 1.0
        for blocks in (first, terms.further(fold.linear)):
            for name, columns in (block for block in blocks if block[1].size):
                seen, residual = columns[train], fold.residual - weights * added[train]
                effect = _design_effect(seen * residual[:, None], self.data.cluster[train])
                noise = fold.dispersion * max(1.0, float(effect * row_share)) * (2 if name == SCORES else 1)
                information = (seen.T * weights) @ seen
                odds = PRIOR_ODDS.get(name, FURTHER_ODDS)
                added += columns @ _posterior_mean(residual @ seen / noise, information / noise, odds)
        if not binary:
            return fold.linear + added

        # That was one Newton step, which falls short of a large effect: go on along it, as strongly shrunk.
        step, outcome = added[train], self.data.outcome[train]
        penalty, variance = max(float(step @ (fold.residual - weights * step)), 0), step.var()

        def linear(size: float, rows: Array | slice) -> Array:
            return fold.linear[rows] * np.sqrt(1 + ATTENUATION * size**2 * variance) + size * added[rows]

        def cost(size: float) -> float:
            seen = linear(size, train)
            seen = questions.with_effects(outcome, seen, True) if questions else seen
            return deviance_of(outcome, seen, True) + penalty * size**2

        return linear(minimize_scalar(cost, bounds=(0, 4), options={"xatol": 0.01}).x, slice(None))


def _design_effect(scores: Array, cluster: Array) -> float:
    """How much clustering changes the variance of these scores [rows, terms]."""
    centred = scores - scores.mean(axis=0)
    return float((sums_by(cluster, centred) ** 2).sum() / ((centred**2).sum() + 1e-300))


def _posterior_mean(scores: Array, information: Array, odds: float) -> Array:
    """Of a block's coefficients, averaged over three priors: no effect, one in all terms, one in a single.

    `odds` are those of an effect against none. Each prior with an effect has a range of variances.
    """
    own = np.diag(information)
    if own.max() < 1e-6:
        return np.zeros(len(scores))
    sizes, vectors = np.linalg.eigh(information)
    along, sizes = vectors.T @ scores, np.maximum(sizes, 0)
    spread, single = (PRIOR_DEVIANCES[:, None] / total for total in (own.sum(), own.max()))
    of_all, of_one = along / (sizes + 1 / spread), scores / (own + 1 / single)  # [variances, terms]
    evidence_all = (of_all * along - np.log1p(sizes * spread)).sum(axis=1) / 2
    evidence_one = (of_one * scores - np.log1p(own * single)) / 2 - np.log(len(scores))
    chance = np.log(odds * softmax(-np.log(PRIOR_DEVIANCES) / 2) / 2)  # small effects are the likelier
    posterior = softmax(
        np.concatenate([[0], evidence_all + chance, (evidence_one + chance[:, None]).ravel()])
    )
    on_all, on_one = posterior[1 : 1 + len(chance)], posterior[1 + len(chance) :].reshape(of_one.shape)
    return vectors @ (on_all @ of_all) + (on_one * of_one).sum(axis=0)
