"""One comparison from start to end: the conditional test and estimate, then the held-out contest."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import entr, expit

from limen.evaluation.adjustment import Adjustment
from limen.evaluation.clusters import count_groups
from limen.evaluation.contest import Contest, Rivals
from limen.evaluation.findings import find
from limen.evaluation.guards import MIN_MINORITY, Notes
from limen.evaluation.lazy import cached_property
from limen.evaluation.learned import Learned
from limen.evaluation.learners import require_suitable, robustness
from limen.evaluation.observations import Observations
from limen.evaluation.options import Options
from limen.evaluation.predictors import BASELINE, FULL
from limen.evaluation.resampling import Bootstrap, smallest_p_value
from limen.evaluation.result import Comparison, decide
from limen.evaluation.scores import paired_scores
from limen.evaluation.splits import plan_splits
from limen.records import Array

FEW_ERRORS = 0.05  # of the rows with the rarer outcome
LEARNED_SHARE = 0.5  # about how much of a true gain a flexible learner recovers on held-out rows


class Trial:
    def __init__(
        self, data: Observations, options: Options, notes: Notes, rivals: Rivals | None = None
    ) -> None:
        require_suitable(options.learner, data.binary)
        self.data, self.options, self.notes = data, options, notes
        self.splits = plan_splits(data, options, notes)
        self.scored = data.only(self.splits.scored)
        adjustment = Adjustment(self.scored, notes)
        self._mended = adjustment.mended
        self._rivals = rivals
        self.finding = find(adjustment, options, notes, self._held_out_gain)
        if fitted := self.scored.given.fitted:
            self._settle_if_nothing_is_left(fitted)

    @cached_property
    def contest(self) -> Contest:
        return Contest(self.data, self.data.given, self.splits, self._rivals)

    @cached_property
    def _mended_contest(self) -> Contest:
        """With the mirrors in the baseline predictor. They exist on the scored rows, so those are split."""
        if not (self._mended.mirrors or self._mended.triples):
            return self.contest
        data = replace(self.scored, given=self._mended)
        return Contest(data, data.given, plan_splits(data, self.options, Notes()).first_repeat())

    def _held_out_gain(self) -> tuple[float, tuple[float, float]]:
        """Relative, and without what only mends the baseline predictor."""
        contest = min(self.contest, self._mended_contest, key=lambda each: each.relative_gain)
        losses = contest.losses
        return contest.relative_gain, self.bootstrap.relative_interval(losses[BASELINE], losses[FULL])

    def _settle_if_nothing_is_left(self, fitted: list[Learned]) -> None:
        """A fitted baseline may decide the outcome, and a share of next to no loss means nothing."""
        together = int((self.contest.losses[BASELINE] > np.log(2)).sum())
        errors = min(together, *(column.fewest_errors for column in fitted))
        rarer = min(self.scored.outcome.sum(), (1 - self.scored.outcome).sum())
        if self.data.binary and errors < min(MIN_MINORITY, FEW_ERRORS * rarer):
            self.notes.add(
                f"The baselines alone get all held-out rows right but {errors}, so the candidates have "
                "nothing left to add."
            )
            test = replace(self.finding.test, p_value=1.0)
            self.finding = replace(self.finding, test=test, gain=0.0, interval=(0, 0), plain_upper_bound=1.0)

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.scored.cluster, self.options.seed)

    @cached_property
    def robustness(self) -> dict[str, Any]:
        return robustness(self.data, self.splits, self.bootstrap, self.options)

    @property
    def interval(self) -> tuple[float, float]:
        return self._interval_and_other_shapes[0]

    def verdict(self) -> str:
        """That of `comparison`, without the work that it does not depend on."""
        return decide(
            is_real=self.finding.test.p_value <= self.options.alpha,
            is_large=self.finding.gain >= self.options.min_gain,
            is_bounded=self.interval[1] < self.options.min_gain,
            helps_held_out=lambda: self.contest.gain > 0,
        )

    def comparison(self) -> Comparison:
        data, options, contest, finding = self.data, self.options, self.contest, self.finding
        before, after = contest.losses[BASELINE], contest.losses[FULL]
        held_out_p_value, held_out_null = contest.test(options)
        n_clusters = count_groups(self.scored.cluster)
        self._note_unreachable_alpha(finding.n_units)
        interval, other_shapes = self._interval_and_other_shapes
        scores, curves = self._scores()
        return Comparison(
            outcome=data.outcome_name,
            outcome_type="binary" if data.binary else "continuous",
            baselines=data.baselines,
            candidates=data.candidate_names,
            controls=data.controls,
            split=self.splits.kind,
            n_rows=len(before),
            n_clusters=n_clusters,
            outcome_mean=float(self.scored.outcome.mean()),
            excluded=data.excluded,
            population_gain=finding.gain,
            population_interval=interval,
            upper_bound=interval[1],
            gain=contest.gain,
            relative_gain=contest.relative_gain,
            interval=self.bootstrap.interval(self.bootstrap.means(contest.gains)),
            relative_interval=self.bootstrap.relative_interval(before, after),
            p_value=finding.test.p_value,
            held_out_p_value=held_out_p_value,
            adjusted_p_value=finding.test.p_value,
            adjusted_held_out_p_value=held_out_p_value,
            alpha=options.alpha,
            min_gain=options.min_gain,
            beats_constant=self._beats_constant(),
            misfit=self._misfit(held_out_p_value),
            other_shapes=other_shapes,
            scores=scores,
            curves=curves,
            statistic=finding.test.statistic,
            null_distribution=finding.test.null,
            held_out_null_distribution=held_out_null,
            predictions=self._predictions(),
            outlook=finding.outlook,
            notes=tuple(self.notes.sentences),  # last, as the steps above add to them
        )

    def _predictions(self) -> dict[str, Array]:
        """For each row of the frame. Rows that were averaged share their values."""
        data, contest, rows = self.data, self.contest, self.data.rows
        scored = {"observed": self.scored.outcome}
        for side, name in ((BASELINE, "baseline_prediction"), (FULL, "full_prediction")):
            linear = contest.predictions[side].mean(axis=0)
            scored[name] = expit(linear) if data.binary else linear
        scored["row_gain"] = contest.gains
        sizes = 1 if rows.starts is None else np.diff(rows.starts, append=len(rows.source))
        in_table = np.full((len(scored), len(data.outcome)), np.nan)
        in_table[:, self.splits.scored] = list(scored.values())
        in_frame = np.full((len(scored), len(rows.source) + sum(data.excluded.values())), np.nan)
        in_frame[:, rows.source] = in_table.repeat(sizes, axis=1)
        return dict(zip(scored, in_frame, strict=True))

    @property
    def _is_real_and_large(self) -> bool:
        return self.finding.test.p_value <= self.options.alpha and self.finding.gain >= self.options.min_gain

    def _note_unreachable_alpha(self, n_units: int) -> None:
        options = self.options
        if (lowest := smallest_p_value(n_units, options.permutations)) > options.alpha:
            self.notes.add(
                f"No p-value can reach alpha = {options.alpha:g}: {n_units} clusters and "
                f"{options.permutations} permutations allow {lowest:.2g} at the lowest."
            )

    def _beats_constant(self) -> bool:
        outcome = self.scored.outcome
        constant = entr(outcome.mean()) + entr(1 - outcome.mean()) if self.data.binary else outcome.var()
        beats = bool(self.contest.losses[FULL].mean() < constant)
        if self._is_real_and_large and self.contest.gain > 0 and not beats:
            self.notes.add(
                "The candidates help, but even with them the predictor does worse on held-out rows than "
                "always guessing those rows' mean."
            )
        return beats

    def _scores(self) -> tuple[dict[str, Any], dict[str, Any]]:
        predictions, binary = self.contest.predictions, self.data.binary
        scores, curves = paired_scores(
            self.scored.outcome,
            predictions[BASELINE],
            predictions[FULL],
            self.splits.places,
            binary,
            self.bootstrap,
        )
        if scores["auroc" if binary else "r2"]["full"] > 0.99:
            self.notes.add("The held-out predictions are all but perfect. Check the columns for a leak.")
        return scores, curves

    @cached_property
    def _interval_and_other_shapes(self) -> tuple[tuple[float, float], dict[str, Any] | None]:
        """Before a gain is called negligible, a learner that assumes no shape may widen the interval."""
        finding, options = self.finding, self.options
        low, high = finding.interval
        if finding.plain_upper_bound >= options.min_gain:
            return (low, high), None
        by_learner = None
        if options.learner_check and high < options.min_gain:
            learned = self.robustness
            reach = learned["relative_interval"][1] / LEARNED_SHARE
            by_learner = bool(learned["held_out_p_value"] <= options.alpha and reach >= options.min_gain)
            if by_learner:
                high = min(reach, 1.0)
                self.notes.add(
                    "The robustness learner finds a gain of a shape that the test does not search, so "
                    "population_interval was widened to hold it.",
                    warn=False,
                )
        return (low, high), {
            "found": bool(by_learner or (finding.further_kinds and high >= options.min_gain)),
            "products_p_value": finding.further_p_value,
            "products_upper_bound": finding.interval[1],
            "found_by_learner": by_learner,
        }

    def _misfit(self, held_out_p_value: float) -> dict[str, Any] | None:
        """How much of a held-out gain is left once the baseline predictor has the mirrors too."""
        options, contest = self.options, self.contest
        is_apparent = held_out_p_value <= options.alpha and contest.relative_gain >= options.min_gain
        if not options.misfit_check or not (is_apparent or (self._is_real_and_large and contest.gain > 0)):
            return None
        again = self._mended_contest
        if again is not contest and not self._is_real_and_large:
            self.notes.add(
                f"The held-out gain of {contest.relative_gain:.1%} may come from a curve in the baselines "
                "that the predictor missed and the candidates follow. With that curve in the baseline "
                f"predictor, it is {again.relative_gain:.1%}.",
                warn=False,
            )
        return {
            "survived": self._is_real_and_large,
            "gain": again.gain,
            "relative_gain": again.relative_gain,
            "retained": again.gain / contest.gain,
            "p_value": self.finding.test.p_value,
            "held_out_p_value": again.test(options)[0],
        }
