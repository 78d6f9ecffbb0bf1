"""Do the candidates predict the outcome better than baselines and controls alone, on held-out rows?"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr
from threadpoolctl import threadpool_limits

from limen.errors import LimenWarning
from limen.evaluation.conditional import Conditional, clusters_to_settle
from limen.evaluation.guards import Notes
from limen.evaluation.learners import require_suitable, robustness
from limen.evaluation.misfit import mirrors
from limen.evaluation.options import Options
from limen.evaluation.predictors import BASELINE, FULL, Addition, all_of, cross_fit
from limen.evaluation.resampling import Bootstrap, smallest_p_value, swap_test, unit_starts
from limen.evaluation.result import Comparison
from limen.evaluation.ridge import losses
from limen.evaluation.scores import paired_scores
from limen.evaluation.splits import Plan, plan_splits
from limen.evaluation.table import Given, Table, prepare
from limen.records import Array

RETAINED = 0.7  # the share of its gain that a real effect must keep in the misfit check


def compare(
    frame: pd.DataFrame,
    *,
    outcome: str,
    baselines: Iterable[str],
    candidates: Iterable[str],
    controls: Iterable[str] = (),
    cluster: str | None = None,
    alpha: float = 0.05,
    min_gain: float = 0.01,
    permutations: int = 9999,
    seed: int = 0,
    leave_out: str | None = None,
    confirmation: str | None = None,
    folds: int = 5,
    repeats: int = 3,
    transform: str = "none",
    misfit_check: bool = True,
    learner_check: bool = True,
    learner: Any = None,
) -> Comparison:
    """Test whether `candidates` add held-out value over `baselines` and `controls`, all columns of `frame`.

    An outcome with two values is binary, and any other continuous. String, boolean and categorical controls
    are categories. Rows that share a value of `cluster` stay together in every fold, bootstrap draw and
    permutation. `leave_out` names a column whose levels are held out one at a time. `confirmation` names a
    boolean column: its false rows are fitted, and only its true rows are scored and tested.

    Raises `DataError` for a table that cannot be analysed, and warns with `LimenWarning` of repairs.
    """
    options = Options(
        alpha, min_gain, permutations, seed, folds, repeats, transform, misfit_check, learner_check, learner
    )
    notes = Notes()
    with threadpool_limits(1):  # faster on matrices this narrow, and the same digits on any number of cores
        table = prepare(
            frame,
            notes,
            outcome=outcome,
            baselines=baselines,
            candidates=candidates,
            controls=controls,
            cluster=cluster,
            leave_out=leave_out,
            confirmation=confirmation,
            transform=transform,
        )
        result = Analysis(table, options, notes).comparison()
    for sentence in notes.warnings:
        warnings.warn(sentence, LimenWarning, stacklevel=2)
    return result


def _constant_loss(outcome: Array, binary: bool) -> float:
    rate = outcome.mean()
    return float(entr(rate) + entr(1 - rate) if binary else outcome.var())


class Contest:
    """One baseline against itself plus the candidates: held-out losses and both tests."""

    def __init__(
        self, table: Table, given: Given, plan: Plan, options: Options, extra: Sequence[Addition] = ()
    ) -> None:
        self.predictions = cross_fit(table, given, plan.repeats, [all_of(table.candidates), *extra])
        outcome = table.outcome[plan.scored]
        self.losses = {
            name: losses(outcome, linear, table.binary) for name, linear in self.predictions.items()
        }
        differences = self.losses[BASELINE] - self.losses[FULL]
        self.gain = float(differences.mean())
        self.relative_gain = self.gain / max(float(self.losses[BASELINE].mean()), 1e-300)
        self.held_out_p_value, self.held_out_null = swap_test(
            differences, unit_starts(table.cluster[plan.scored]), options.permutations, options.seed
        )
        within = self.predictions if plan.folds is plan.repeats else cross_fit(table, given, plan.folds)
        self.conditional = Conditional(table, given, plan.scored, within[BASELINE], options)
        self.test = self.conditional.main_effects()

    def passes(self, options: Options) -> bool:
        p = max(self.test.p_value, self.held_out_p_value)
        return p <= options.alpha and self.relative_gain >= options.min_gain


class Analysis:
    """A comparison in the making. `extra` predictors share its folds and baseline fits."""

    def __init__(self, table: Table, options: Options, notes: Notes, extra: Sequence[Addition] = ()) -> None:
        require_suitable(options.learner, table.binary)
        self.table, self.options, self.notes = table, options, notes
        self.plan = plan_splits(table, options, notes)
        self.contest = Contest(table, table.given, self.plan, options, extra)
        self.bootstrap = Bootstrap(table.cluster[self.plan.scored], options.seed)

    @cached_property
    def robustness(self) -> dict[str, Any]:
        return robustness(self.table, self.plan, self.bootstrap, self.options)

    def comparison(self, *, with_scores: bool = True) -> Comparison:
        """No verdict depends on the scores and curves, so a simulation can do without them."""
        table, options, contest, test = self.table, self.options, self.contest, self.contest.test
        before, after = contest.losses[BASELINE], contest.losses[FULL]
        relative_interval = self.bootstrap.relative_interval(before, after)
        # The score's bound is second-order, and falls short of a large gain; the interval's end does not.
        upper_bound = max(test.upper_bound, relative_interval[1])
        n_clusters = len(np.unique(table.cluster[self.plan.scored]))
        scores, curves = self._scores() if with_scores else ({}, {})
        if (lowest := smallest_p_value(n_clusters, options.permutations)) > options.alpha:
            self.notes.add(
                f"No p-value can reach alpha = {options.alpha:g}: {n_clusters} clusters and "
                f"{options.permutations} permutations allow {lowest:.2g} at the lowest."
            )
        beats_constant = bool(after.mean() < _constant_loss(table.outcome[self.plan.scored], table.binary))
        if contest.passes(options) and not beats_constant:
            self.notes.add(
                "The full predictor does worse on held-out rows than a constant guess, so the "
                "gain only makes "
                "a failed predictor less bad, and is not called useful."
            )
        # Adjustment only raises p-values, so these checks are run wherever a verdict could come to need them.
        misfit = self._misfit() if contest.passes(options) else None
        other_shapes = self._other_shapes() if upper_bound < options.min_gain else None
        return Comparison(
            outcome=table.outcome_name,
            outcome_type="binary" if table.binary else "continuous",
            baselines=table.baselines,
            candidates=tuple(column.name for column in table.candidates),
            controls=table.controls,
            split=self.plan.kind,
            n_rows=len(before),
            n_clusters=n_clusters,
            excluded=table.excluded,
            notes=tuple(self.notes.sentences),
            gain=contest.gain,
            relative_gain=contest.relative_gain,
            interval=self.bootstrap.interval(self.bootstrap.means(before - after)),
            relative_interval=relative_interval,
            upper_bound=upper_bound,
            p_value=test.p_value,
            held_out_p_value=contest.held_out_p_value,
            adjusted_p_value=test.p_value,
            adjusted_held_out_p_value=contest.held_out_p_value,
            alpha=options.alpha,
            min_gain=options.min_gain,
            beats_constant=beats_constant,
            misfit=misfit,
            other_shapes=other_shapes,
            scores=scores,
            curves=curves,
            statistic=test.statistic,
            null_distribution=test.null,
            held_out_null_distribution=contest.held_out_null,
            clusters_to_settle=clusters_to_settle(test, n_clusters, options.alpha, options.min_gain),
        )

    def _scores(self) -> tuple[dict[str, Any], dict[str, Any]]:
        outcome, predictions = self.table.outcome[self.plan.scored], self.contest.predictions
        scores, curves = paired_scores(
            outcome, predictions[BASELINE], predictions[FULL], self.table.binary, self.bootstrap
        )
        if scores["auroc" if self.table.binary else "r2"]["full"] > 0.99:
            self.notes.add("The held-out predictions are all but perfect. Check the columns for a leak.")
        return scores, curves

    def _misfit(self) -> dict[str, Any] | None:
        if not self.options.misfit_check:
            self.notes.add("The misfit check was off: the gain may only mend the baseline model.", warn=False)
            return None
        given = replace(
            self.table.given, linear=(*self.table.given.linear, *mirrors(self.table, self.plan, self.options))
        )
        again = Contest(self.table, given, self.plan, self.options)
        retained = again.gain / self.contest.gain
        survived = again.passes(self.options) and retained >= RETAINED
        if not survived:
            self.notes.add(
                "The gain did not survive the misfit check: against a more flexible baseline model "
                f"it is {again.relative_gain:.1%} of the loss, not {self.contest.relative_gain:.1%} "
                f"(p = {again.test.p_value:.2g}, held-out p = {again.held_out_p_value:.2g}).",
                warn=False,
            )
        return {
            "survived": bool(survived),
            "gain": again.gain,
            "relative_gain": again.relative_gain,
            "retained": retained,
            "p_value": again.test.p_value,
            "held_out_p_value": again.held_out_p_value,
        }

    def _other_shapes(self) -> dict[str, Any]:
        """The bound covers scores and squares. Look for a gain of another shape before calling it small."""
        options = self.options
        products = self.contest.conditional.products()
        by_products = products.p_value <= options.alpha and (
            products.upper_bound + max(self.contest.relative_gain, 0) >= options.min_gain
        )
        by_learner = None
        if options.learner_check and not by_products:
            learned = self.robustness
            # Half, because a learner recovers only part of a true gain.
            by_learner = bool(
                learned["gain"] > 0
                and learned["held_out_p_value"] <= options.alpha
                and learned["relative_interval"][1] >= options.min_gain / 2
            )
        if by_products or by_learner:
            finder = (
                "Their products with the baselines show" if by_products else "The robustness learner shows"
            )
            self.notes.add(
                f"The candidates' own terms add little, but they are not called negligible. {finder} a gain.",
                warn=False,
            )
        return {
            "found": bool(by_products or by_learner),
            "products_p_value": products.p_value,
            "products_upper_bound": products.upper_bound,
            "found_by_learner": by_learner,
        }
