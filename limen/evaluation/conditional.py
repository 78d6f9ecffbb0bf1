"""Do the candidates tell anything given baselines and controls, and how much?"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from limen.evaluation.adjustment import Adjustment
from limen.evaluation.clusters import count_groups
from limen.evaluation.deficient import least_squares
from limen.evaluation.guards import Notes
from limen.evaluation.options import Options
from limen.evaluation.population import TAIL, Fall, Outlook, gain_and_interval
from limen.evaluation.ridge import deviance_of, mean_of
from limen.evaluation.shapes import CURVES, LINES, SQUARES, FurtherShapes, Shape
from limen.evaluation.significance import Scores, Test, all_of, flip_test, log_tails, transfer_test
from limen.evaluation.terms import few_at_a_time, gram
from limen.evaluation.units import Dependence
from limen.records import Array

SHARES, FURTHER_SHARE = {LINES: 0.68, SQUARES: 0.16}, 0.04  # of the test's level, by kind of shape
FOUND = 0.004  # a further shape joins the estimate if its tail probability is below this
MAX_FOUND, ROWS_PER_TERM = 6, 10
# A few waves hold only about this share of a curve that has steps. That counts wherever a curve is hinted at.
CURVE_HELD, HINTED = 0.75, 0.1
# With less than these shares of its variance left, a term may be mere approximation error: it counts for
# little in the test, and then for nothing in the estimate.
EXPLAINED, VANISHED = 1e-3, 1e-6


@dataclass(frozen=True, eq=False)
class Finding:
    test: Test
    gain: float
    interval: tuple[float, float]
    outlook: Outlook
    n_units: int  # in the grouping that has fewest
    plain_upper_bound: float  # on what lines and squares alone gain
    further_kinds: tuple[str, ...]  # of the further shapes that are in the estimate
    further_p_value: float  # approximate, for all further shapes together


@dataclass(frozen=True, eq=False)
class Refit:
    """The baseline's prediction with some terms added, on all rows."""

    terms: Array  # whitened
    deviance: float
    residual: Array


class Conditional:
    def __init__(self, adjustment: Adjustment) -> None:
        self._adjustment, self._fit = adjustment, adjustment.fit
        data, fit = adjustment.data, adjustment.fit
        self._dependence = Dependence([data.cluster, *data.crossed], adjustment.noise, fit.weights)
        self._floor = max(EXPLAINED * float(adjustment.noise @ adjustment.noise), 1e-300)
        self._plain = self._refit(self._whitened(np.vstack([adjustment.lines, adjustment.squares])))
        self._search = FurtherShapes(fit, adjustment.candidates, adjustment.lines)
        self._further = [self._apart(shape) for shape in self._search]
        self._further_scores = [self._scores(shape, self._plain.residual) for shape in self._further]

    def test(self, options: Options) -> Test:
        """Of all shapes at once, within the levels of every category."""
        adjustment = self._adjustment
        owners = np.repeat(np.arange(len(adjustment.lines)), 2).reshape(-1, 2)
        plain = Shape(LINES, adjustment.lines, owners), Shape(SQUARES, adjustment.squares, owners)
        scores = [self._scores(shape, self._fit.residual) for shape in plain]
        return flip_test(scores + self._further_scores, self._floor, options)

    def finding(self, options: Options, notes: Notes) -> Finding:
        adjustment = self._adjustment
        tails = log_tails(self._further_scores, self._floor)
        found = [int(index) for index in np.argsort(tails)[:MAX_FOUND] if tails[index] < np.log(FOUND)]
        kinds = tuple(dict.fromkeys(self._further[index].kind for index in found))
        before, after = self._refit(adjustment.lines[:0]), self._with_shapes(found)
        test = all_of([self.test(options), *self._transfer_tests(found, options)])

        # With few rows a term, noise lowers the deviance by more than its χ² says. Scores stay true.
        is_crowded = ROWS_PER_TERM * len(self._plain.terms) > self._fit.n_train
        size = None if is_crowded else max(before.deviance - after.deviance, 0)
        fall = self._fall(after.terms, before.residual, size)
        unfound = [
            self._unfound_fall(s, after.residual) for i, s in enumerate(self._further) if i not in found
        ]
        units = self._dependence.groupings[-1].count
        curves = [tail for tail, shape in zip(tails, self._further, strict=True) if shape.kind == CURVES]
        visible = adjustment.visible * (CURVE_HELD if min(curves, default=0) < np.log(HINTED) else 1)
        gain, (low, high) = gain_and_interval(fall, unfound, units, adjustment.loss, visible)
        self._note_shapes(kinds, notes)
        return Finding(
            test=test,
            gain=gain,
            # The interval knows nothing of the search among shapes, nor of doubt or transfer. The test does.
            interval=(low if test.p_value <= 2 * TAIL else 0.0, high if adjustment.can_bound_gain else 1.0),
            outlook=Outlook(
                count_groups(adjustment.data.cluster),
                adjustment.loss * visible,
                fall,
                tuple(unfound),
            ),
            n_units=units,
            plain_upper_bound=self._fall(self._plain.terms, before.residual).bound(units, upper=True)
            / adjustment.loss,
            further_kinds=kinds,
            further_p_value=float(
                min(np.exp(tails.min(initial=0)) * len({s.kind for s in self._further}), 1)
            ),
        )

    def _note_shapes(self, kinds: tuple[str, ...], notes: Notes) -> None:
        if kinds:
            notes.add(
                f"Beyond lines and squares, population_gain includes {' and '.join(kinds)}.", warn=False
            )
        if self._search.is_capped:
            notes.add(
                f"Curves and products were searched for the {self._search.n_candidates} candidates that "
                f"relate most to the outcome, with its {self._search.n_moderators} most relevant baselines "
                "and levels.",
                warn=False,
            )

    def _whitened(self, terms: Array) -> Array:
        values, vectors = np.linalg.eigh(gram(terms, self._fit.weights))
        keep = values > VANISHED * self._fit.weights.sum()
        return (vectors[:, keep] / np.sqrt(values[keep])).T @ terms

    def _refit(self, terms: Array) -> Refit:
        fit = self._fit
        linear = fit.refitted(terms, ridge=1e-3)
        return Refit(
            terms, deviance_of(fit.outcome, linear, fit.binary), fit.outcome - mean_of(linear, fit.binary)
        )

    def _with_shapes(self, found: list[int]) -> Refit:
        if not found:
            return self._plain
        adjustment = self._adjustment
        further = [adjustment.leftover(self._further[index].dense) for index in found]
        return self._refit(self._whitened(np.vstack([adjustment.lines, adjustment.squares, *further])))

    def _apart(self, shape: Shape) -> Shape:
        """Less what the baseline, the lines and the squares already cover, written over its terms."""
        if not isinstance(shape.terms, csr_array):
            plain = self._plain.terms
            for terms in few_at_a_time(shape.terms):
                left = self._adjustment.leftover(terms)
                np.subtract(left, ((left * self._fit.weights) @ plain.T) @ plain, out=terms)
        return shape

    def _scores(self, shape: Shape, residual: Array) -> Scores:
        widening = np.sqrt(1 + self._adjustment.doubt[shape.owners].max(axis=1, keepdims=True))
        sums = [widening * each for each in self._dependence.sums(shape.terms)]
        return Scores(shape.kind, SHARES.get(shape.kind, FURTHER_SHARE), shape.terms @ residual, sums)

    def _transfer_tests(self, found: list[int], options: Options) -> list[Test]:
        left_out = self._adjustment.data.leave_out
        if left_out is None:
            return []
        by_row = self._plain.terms * self._adjustment.noise
        if found:
            further = self._whitened(np.vstack([self._further[index].dense for index in found]))
            by_row = np.vstack([by_row, further * self._beyond_own_slopes(left_out.codes)])
        return [
            transfer_test(by_row, left_out.codes, units.codes, options)
            for units in self._dependence.groupings
        ]

    def _beyond_own_slopes(self, level: Array) -> Array:
        """Residuals once each level has its own lines and squares: a slope that differs is no transfer."""
        residual = self._plain.residual.copy()
        for code in np.unique(level):
            terms, weights = self._plain.terms[:, level == code], self._fit.weights[level == code]
            slopes = least_squares(gram(terms, weights), terms @ residual[level == code])
            residual[level == code] -= weights * (slopes @ terms)
        return residual

    def _fall(self, white: Array | csr_array, residual: Array, size: float | None = None) -> Fall:
        # The coarsest grouping has the fewest units, and so the least certain variance.
        return Fall.measured(white @ residual, self._dependence.sums(white)[-1], size)

    def _unfound_fall(self, shape: Shape, residual: Array) -> Fall:
        if not isinstance(shape.terms, csr_array):
            return self._fall(self._whitened(shape.terms), residual)
        size = (shape.terms * shape.terms) @ self._fit.weights
        least = VANISHED * (shape.terms != 0) @ self._fit.weights
        return self._fall(
            csr_array(shape.terms * ((size > least) / np.sqrt(size + 1e-300))[:, None]), residual
        )
