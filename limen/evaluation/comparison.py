"""`compare`: do the candidates tell anything of the outcome that baselines and controls do not?

First come the conditional test and the gain, and then the check on held-out rows.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

from limen.errors import DataError, LimenWarning
from limen.evaluation.crossfit.decisions import abstention, risk_coverage, selection
from limen.evaluation.crossfit.learners import require_suitable
from limen.evaluation.crossfit.metrics import Bootstrap, paired_scores, relative_gain, swap_test
from limen.evaluation.crossfit.predictors import CrossFit
from limen.evaluation.crossfit.splits import Splits, plan_splits
from limen.evaluation.data.columns import Numeric, Vectors
from limen.evaluation.data.guards import FEW_CLUSTERS, FEW_MINORITY, MIN_MINORITY, Notes, listed
from limen.evaluation.data.observations import Observations
from limen.evaluation.data.preparation import prepare
from limen.evaluation.data.questions import concordance, pairs_of
from limen.evaluation.data.rows import count_groups
from limen.evaluation.inference.conditional import Finding, Safeguard, find
from limen.evaluation.inference.gain import Forecast
from limen.evaluation.inference.sign_flips import smallest_p_value
from limen.evaluation.options import Options, Roles
from limen.evaluation.regression.terms import Terms
from limen.evaluation.result import Comparison, decide
from limen.records import Array
from limen.results.comparison import SIDES, Transfer

FEW_ERRORS = 0.05  # of the rows with the rarer outcome
LITTLE_KEPT = 0.25  # of the candidates' information
NOTHING_LEFT = "nothing left"


class Analysis:
    """One table's test and gain, and its held-out fits. `comparison` gathers them into a result."""

    def __init__(
        self, data: Observations, options: Options, notes: Notes, like: "Analysis | None" = None
    ) -> None:
        """One that is `like` another, of the same rows, shares its folds and its bootstrap."""
        require_suitable(options.learner, data.binary)
        self.data, self.options, self.notes = data, options, notes
        self.splits: Splits = like.splits if like else plan_splits(data, options, notes)
        self._like = like
        self.scored = data.only(self.splits.scored)
        self.terms = Terms(self.scored)
        self.companion: Analysis | None = None
        self.finding = find(self.scored, self.terms, options)
        if data.binary and data.covariates.fitted:
            self.finding = self._unless_nothing_is_left(self.finding)

    @cached_property
    def held_out(self) -> CrossFit:
        """Made on first use: most verdicts do not depend on it."""
        terms, like = self.terms if self.scored is self.data else Terms(self.data), self._like
        draws = like.held_out.bootstrap if like else Bootstrap(self.scored.cluster, self.options.seed)
        return CrossFit(self.data, terms, self.splits, draws)

    def _unless_nothing_is_left(self, finding: Finding) -> Finding:
        """A fitted baseline may decide the outcome, and a share of next to no loss means nothing."""
        fitted = self.scored.covariates.fitted
        errors = min(int((self.held_out.before > np.log(2)).sum()), *(each.fewest_errors for each in fitted))
        if errors >= min(MIN_MINORITY, FEW_ERRORS * self.scored.n_rarer):
            return finding
        self.notes.add(
            f"The baselines alone get all held-out rows right but {errors}, so the candidates have "
            "nothing left to add."
        )
        safeguard = Safeguard(NOTHING_LEFT, tuple(each.name for each in fitted), finding.test.p_value)
        test = replace(finding.test, p_value=1.0)
        return replace(
            finding, test=test, gain=0.0, interval=(0.0, 0.0), safeguards=(safeguard,), forecast=None
        )

    @property
    def interval(self) -> tuple[float, float]:
        """It rules out no gain that held-out rows clearly show, as they do in a near copy of a baseline."""
        low, high = self.finding.interval
        if high >= self.options.min_gain or any(
            each.name == NOTHING_LEFT for each in self.finding.safeguards
        ):
            return low, high
        held_out = self.held_out
        held_low, held_high = held_out.bootstrap.relative_interval(held_out.before, held_out.after)
        return low, held_high if held_low > high else high

    def verdict(self) -> str:
        """That of `comparison`, without the work that it does not depend on."""
        return decide(
            is_real=self.finding.test.p_value <= self.options.alpha,
            is_large=self.finding.gain >= self.options.min_gain,
            is_bounded=self.interval[1] < self.options.min_gain,
            helps_held_out=lambda: self.held_out.gain > 0,
        )

    def accompany(self, other: Observations | None) -> None:
        """Add the pooled analysis of the same table, or the one within questions, if there can be one."""
        try:
            self.companion = Analysis(other, self.options, Notes()) if other else None
        except DataError as error:
            self.notes.add(_no_companion(bool(self.data.questions), error), warn=False)

    def comparison(self) -> Comparison:
        data, options, held_out, finding = self.data, self.options, self.held_out, self.finding
        bootstrap, gains = held_out.bootstrap, held_out.before - held_out.after
        held_out_p_value, held_out_null = swap_test(
            gains, bootstrap.starts, options.permutations, options.seed
        )
        self._note_limits()
        (scores, curves), interval = self._scores(), self.interval
        companion = self.companion.comparison() if self.companion else None
        abstaining = companion.abstention if companion and data.questions else None
        if data.binary and not data.questions:
            means = held_out.baseline.mean(axis=0), held_out.full.mean(axis=0)
            abstaining = abstention(held_out.outcome, *means, bootstrap)
            curves["risk_coverage"] = {
                side: risk_coverage(held_out.outcome, each) for side, each in zip(SIDES, means, strict=True)
            }
        elif companion and abstaining:  # whether to answer at all is a choice between questions
            curves["risk_coverage"] = companion.curves["risk_coverage"]
        return Comparison(
            outcome=data.outcome_name,
            outcome_type="binary" if data.binary else "continuous",
            positive_label=data.positive_label,
            baselines=data.baselines,
            candidates=data.candidate_names,
            controls=data.controls,
            probes=tuple(each.name for each in data.candidates if isinstance(each, Vectors)),
            mass_mean=tuple(e.name for e in data.candidates if isinstance(e, Vectors) and e.mass_mean),
            fitted=data.cross_validated,
            split=self.splits.kind,
            folds=len(self.splits.repeats[0]),
            repeats=len(self.splits.repeats),
            n_rows=len(gains),
            n_clusters=count_groups(self.scored.cluster),
            outcome_mean=float(data.outcome[self._tested].mean()),
            **self._of_questions(),
            predictor_family=finding.family,
            population_gain=finding.gain,
            population_interval=interval,
            upper_bound=interval[1],
            gain=held_out.gain,
            relative_gain=held_out.relative_gain,
            interval=bootstrap.interval(bootstrap.means(gains)),
            relative_interval=bootstrap.relative_interval(held_out.before, held_out.after),
            p_value=finding.test.p_value,
            held_out_p_value=held_out_p_value,
            adjusted_p_value=finding.test.p_value,
            adjusted_held_out_p_value=held_out_p_value,
            alpha=options.alpha,
            min_gain=options.min_gain,
            strongest=finding.strongest,
            safeguards=finding.safeguards,
            scores=scores,
            curves=curves,
            statistic=finding.test.statistic,
            null_distribution=finding.test.null,
            held_out_null_distribution=held_out_null,
            predictions=self._predictions(),
            forecast=self.forecast,
            abstention=abstaining,
            transfer=self._transfer(),
            candidate_auroc=self._candidate_auroc(),
            influence=pd.Series(
                np.bincount(self.scored.cluster, finding.influence, len(data.cluster_names)),
                data.cluster_names,
            ),
            companion=companion,
            data=data,
            notes=tuple(self.notes.sentences),  # last, as the steps above add to them
            leak_warnings=tuple(dict.fromkeys(self.notes.leaks)),
        )

    @property
    def _tested(self) -> Array:
        """The scored rows, with those of the questions beside them that have one outcome."""
        reserved = self.data.confirmation
        return np.arange(len(self.data.outcome)) if reserved is None else np.flatnonzero(reserved)

    def _of_questions(self) -> dict[str, Any]:
        data, rows, compared = self.data, self._tested, self.scored.questions
        if not (data.questions and compared):
            return {"excluded": data.excluded}
        questions, (baseline, full) = data.questions.only(rows), self.held_out.of_all_rows
        worth = data.outcome[rows] if data.binary or questions.values is None else questions.values
        settled, excluded = len(questions.sizes) - len(compared.sizes), dict(data.excluded)
        if settled:
            excluded["question has one outcome"] = len(rows) - len(compared.codes)
            self.notes.add(
                f"{settled:,} of {len(questions.sizes):,} questions have only one outcome, and tell nothing "
                "within a question. They do count in the accuracy of picking a response.",
                warn=False,
            )
        return {
            "excluded": excluded,
            "within": questions.name,
            "questions": {"compared": len(compared.sizes), "one_outcome": settled},
            "selection": selection(
                questions, worth, baseline[rows], full[rows], data.cluster[rows], self.options.seed
            ),
        }

    def _candidate_auroc(self) -> dict[str, float]:
        data = self.scored
        return {
            each.name: float(concordance(pairs_of(each, data.outcome, data.questions).sum(axis=1)))
            for each in data.candidates
            if data.binary and isinstance(each, Numeric) and not np.isnan(each.values).all()
        }

    def _transfer(self) -> list[Transfer]:
        held_out, levels = self.held_out, self.scored.leave_out
        found: list[Transfer] = []
        if levels is None:
            return found
        for code, label in enumerate(levels.labels):
            rows = np.flatnonzero(levels.codes == code)
            before, after = held_out.before[rows], held_out.after[rows]
            bootstrap = Bootstrap(self.scored.cluster[rows], self.options.seed)
            found.append(
                {
                    "level": label,
                    "n_rows": len(rows),
                    "relative_gain": relative_gain(before, after),
                    "relative_interval": bootstrap.relative_interval(before, after),
                    "baseline": held_out.quality(held_out.baseline, rows),
                    "full": held_out.quality(held_out.full, rows),
                }
            )
        return found

    @property
    def forecast(self) -> Forecast | None:
        """None where the sample is too small to support one."""
        is_enough = self.scored.n_units >= FEW_CLUSTERS and self.scored.n_rarer >= FEW_MINORITY
        return self.finding.forecast if is_enough else None

    def _note_limits(self) -> None:
        options, units, covariates = self.options, self.scored.n_units, self.scored.covariates
        if (lowest := smallest_p_value(units, options.permutations)) > options.alpha:
            self.notes.add(
                f"No p-value can reach alpha = {options.alpha:g}: {units} clusters and "
                f"{options.permutations} permutations allow {lowest:.2g} at the lowest."
            )
        if self.scored.questions and self.terms.columns and not (self.terms.probes or self.terms.lines.any()):
            self.notes.add(f"All responses to a question have the same {listed(self.data.candidate_names)}.")
        elif not self.finding.family and self.finding.interval[1] == 0:
            self.notes.add(
                f"The baselines and controls all but determine {listed(self.data.candidate_names)}. If a "
                "small difference from them is the signal, name that difference as the candidate."
            )
        if self.finding.kept < LITTLE_KEPT * self.scored.row_share:
            finest = [each.name for each in sorted(covariates.categories, key=lambda each: -len(each.counts))]
            cure = f"Add items, or control fewer levels of {listed(finest)}." if finest else "Add items."
            self.notes.add(
                f"Removing the baselines and controls leaves {self.finding.kept:.0%} of what the rows could "
                f"tell about the candidates. {cure}"
            )

    def _scores(self) -> tuple[dict[str, Any], dict[str, Any]]:
        held_out, binary = self.held_out, self.data.binary
        scores, curves = paired_scores(
            held_out.outcome,
            held_out.baseline,
            held_out.full,
            self.splits.places,
            binary,
            held_out.bootstrap,
            held_out.questions,
        )
        if scores["auroc" if binary else "r2"]["full"] > 0.99:
            self.notes.add_leak("The held-out predictions are all but perfect. Check the columns for a leak.")
        return scores, curves

    def _predictions(self) -> dict[str, Array]:
        """For each row of the frame. Rows that were averaged share their values."""
        data, held_out, rows = self.data, self.held_out, self.data.rows
        baseline, full = (data.questions.centred(e) if data.questions else e for e in held_out.of_all_rows)
        predicted = [expit(each) if data.binary else each for each in (baseline, full)]
        sizes = 1 if rows.starts is None else np.diff(rows.starts, append=len(rows.source))
        names = "observed", "baseline_prediction", "full_prediction", "row_gain"
        in_table = np.full((len(names), len(data.outcome)), np.nan)
        in_table[:3, self._tested] = np.array([data.outcome, *predicted])[:, self._tested]
        in_table[3, self.splits.scored] = held_out.before - held_out.after
        in_frame = np.full((len(names), len(rows.source) + sum(data.excluded.values())), np.nan)
        in_frame[:, rows.source] = in_table.repeat(sizes, axis=1)
        return dict(zip(names, in_frame, strict=True))


def tables_of(
    frame: pd.DataFrame, roles: Roles, options: Options, notes: Notes, pooled: bool = False
) -> tuple[Observations, Observations | None]:
    """The table that gives the verdict; and with questions, the other way of comparing their responses."""
    data, own = prepare(frame, roles, options, notes, pooled), Notes()
    try:
        other = prepare(frame, roles, options, own, not pooled) if roles.within else None
    except DataError as error:
        notes.add(_no_companion(not pooled, error), warn=False)
        return data, None
    for sentence in own.leaks:
        notes.add_leak(sentence)
    return data, other


def analyse(
    frame: pd.DataFrame, roles: Roles, options: Options, notes: Notes, pooled: bool = False
) -> Analysis:
    """The analysis that gives the verdict, with its companion."""
    data, other = tables_of(frame, roles, options, notes, pooled)
    analysis = Analysis(data, options, notes)
    analysis.accompany(other)
    return analysis


def _no_companion(is_within: bool, error: DataError) -> str:
    return f"There is no {'pooled answer' if is_within else 'answer within questions'} beside it. {error}"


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
    within: str | Iterable[str] | None = None,
    answer: str | None = None,
) -> Comparison:
    """Test whether some columns tell anything of an outcome beyond baselines and controls.

    Each candidate is residualised on the baselines and controls (Robinson 1988), and its terms are tested by
    flipping the signs of whole clusters' scores (Hemerik et al. 2020). The gain is the share of the baseline
    predictor's loss that the best of a stated predictor family removes (Xu et al. 2020). It is then checked
    on held-out rows. No result depends on the order of rows or columns, or on the number of cores.

    Dependence must be named: rows that share a template, a subject or an answer need that column as a
    control or as a cluster.

    Parameters
    ----------
    frame : pandas.DataFrame
        One row for each observation, such as a response or a token.
    outcome : str
        The column to predict. With two values it is binary, and otherwise continuous.
    baselines : list of str
        What the candidates must beat, such as the model's confidence.
    candidates : list of str
        The signal on trial. A column of vectors, here or among the baselines, is read by a linear probe that
        never sees the outcomes of the rows that it scores.
    controls : list of str, optional
        Confounders, such as length. Text, boolean and categorical columns are categories.
    cluster : str or list of str, optional
        Rows that share its value stay together in every fold, bootstrap draw and permutation. Name several
        columns where rows depend on each other in several ways, such as by subject and by template.
        By default each row is a cluster, but for exact repeats.
    alpha : float, default 0.05
        The largest p-value that counts as significant.
    min_gain : float, default 0.01
        The smallest gain that matters, as a share of the baseline predictor's loss.
    permutations : int, default 9999
        How many sign flips are drawn, for the test and for the held-out check. At most 10,000,000.
    seed : int, default 0
        Of the folds, the sign flips and the bootstrap.
    leave_out : str, optional
        A column whose 2 to 100 levels are held out one at a time, in place of folds. No cluster that occurs
        in the held-out level is fitted. The column is controlled too, since a new level may lie anywhere on
        a candidate's scale.
    confirmation : str, optional
        A boolean column. Its false rows are fitted, and only its true rows are scored and tested.
    folds : int, default 5
        Into how many parts the clusters are split for the held-out check, at most 100. Each has both values
        of a binary outcome, so there are fewer where the clusters cannot fill them.
    repeats : int, default 3
        How often they are split, at most 1,000. With a baseline of text or vectors it is once.
    transform : {"none", "log", "rank"}, default "none"
        Of a continuous outcome, where "rank" gives normal scores. Losses and predictions are on that scale.
    text : list of str, optional
        Columns of free text, from each of which a baseline is fitted.
    mass_mean : list of str, optional
        Columns of vectors whose probe is the difference of the two classes' means.
    fitted : list of str, optional
        Candidates that were fitted to these rows' outcomes by cross-validation. By default, the scores that
        `attach_arrays` added.
    within : str or list of str, optional
        The column of questions, or those that together name one. Only the responses to one question are then
        compared with each other, so knowing how hard it is gains nothing. It is a cluster too.
    answer : str, optional
        With `within`, the answer that each response gives, for the majority vote in ``result.selection``.

    Returns
    -------
    Comparison
        The verdict, with the numbers that it rests on.

    Raises
    ------
    LimenError
        If the table cannot be analysed. The message names the cause and the fix.

    Warns
    -----
    LimenWarning
        For each of the result's `notes` that may change how you read it.

    See Also
    --------
    limen.evaluation.examine : Adds the signal alone, and the steps between.
    limen.compare_groups : One corrected answer over many models or tasks.

    Notes
    -----
    These are the guards. A *class* is one value of a binary outcome. It refuses:

    - under 20 rows or 3 clusters, or over 50 categories;
    - an outcome with one value, or a class that has under 5 rows or lies in one cluster;
    - an outcome of two labels beside a code such as −1 or 99, or with an infinity that is not ranked;
    - a column that predicts the outcome without error. Where the rarer class has under 25 rows that may be
      chance, and a column of more than two values gets only a warning;
    - a table in which every baseline is constant, or no candidate is usable.

    It warns of:

    - under 20 clusters, or under 25 rows of the rarer class;
    - a continuous outcome in which 1% of the rows hold most of the variance;
    - a held-out AUROC or R² above 0.99, which suggests a leak;
    - over a quarter of the rows being alone in their level. Such rows add nothing to the test.

    It repairs these, and says so in `notes`:

    - A row that lacks its outcome, a baseline, a control, its cluster or a vector is left out, and counted
      in `excluded`.
    - A missing candidate takes the mean normal score. An indicator of that joins the covariates, so that
      being missing earns no gain.
    - An infinity ranks beyond its column's other values.
    - A constant column is left out, and so is a candidate that is missing in over half the rows.
    - Columns that rank the rows alike count once.
    - A control of numbers is a category if they are stored as text, if it is named like an id, or if the
      candidates jump between neighbouring values. It can stay a quantity too, unless its order is seen to
      mean nothing. As labels, 7 and 7.0 are one.
    - A category is not controlled if under a tenth of the rows, or under 20, share a level.
    - A level whose rows all have one outcome is kept, and counted. A category with only such levels is
      refused as a leak, unless most have under 5 rows.
    - Where clusters differ in size, that is controlled. The exception is clusters that end at their one
      event, as a trace's steps do at its first error: their size follows from the outcome.
    - If one cluster column lies inside another, the outer one counts. With no `cluster`, exactly repeated
      rows share one.
    - If the outcome is constant within clusters while baselines or candidates vary, as when a response's
      label is repeated on its tokens, each cluster is averaged to one row for each outcome, and its
      categories to each level's share. This allows only a tenth as many clusters with mixed outcomes as
      chance would give, so it needs nearly every cluster to be one response.

    References
    ----------
    - Hemerik, Goeman and Finos (2020). Robust testing in generalized linear models by sign flipping score
      contributions. JRSS B 82.
    - Robinson (1988). Root-N-consistent semiparametric regression. Econometrica 56.
    - Xu, Zhao, Song, Stewart and Ermon (2020). A theory of usable information under computational
      constraints. ICLR.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> limen.compare(rows, outcome="correct", baselines=["confidence"], candidates=["signal"]).verdict
    'useful'

    A noisy copy of the baseline predicts the outcome too, but adds nothing:

    >>> rows["echo"] = confidence + np.random.default_rng(1).normal(size=300)
    >>> limen.compare(rows, outcome="correct", baselines=["confidence"], candidates=["echo"]).p_value > 0.05
    True
    """
    options = Options(alpha, min_gain, permutations, seed, folds, repeats, transform)
    roles = Roles.named(
        outcome,
        baselines,
        candidates,
        controls,
        cluster,
        leave_out,
        confirmation,
        text,
        mass_mean,
        fitted,
        within,
        answer,
    )
    notes = Notes()
    with threadpool_limits(1):  # faster on matrices this narrow, and the same digits on any number of cores
        result = analyse(frame, roles, options, notes).comparison()
    for sentence in notes.warnings:
        warnings.warn(sentence, LimenWarning, stacklevel=2)
    return result


def forecast_from(frame: pd.DataFrame, options: Options, **roles: Any) -> Forecast | None:
    """What a table like this one can settle. `roles` are the keywords of `compare` that name columns."""
    notes = Notes()
    with threadpool_limits(1):
        return Analysis(prepare(frame, Roles.named(**roles), options, notes), options, notes).forecast
