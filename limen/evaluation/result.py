"""The result of a comparison, the rule that turns its numbers into a verdict, and corrections over many."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from limen._util.storage import jsonable
from limen.errors import ConfigError, require_one_of, require_whole
from limen.evaluation.data.observations import Observations
from limen.evaluation.detector import Detector, fit_detector
from limen.evaluation.inference.gain import Forecast, units_needed
from limen.records import Array
from limen.report.views import Views, in_brief
from limen.results.comparison import ComparisonFields, ComparisonRecord

HISTOGRAM_BINS = 40
METHODS = {"holm": "holm", "bh": "fdr_bh"}


def decide(*, is_real: bool, is_large: bool, is_bounded: bool, helps_held_out: Callable[[], bool]) -> str:
    """The verdict. The held-out gain is asked for only where it matters."""
    if is_real and is_large and helps_held_out():
        return "useful"
    if is_bounded:
        return "negligible"
    return "detectable" if is_real else "inconclusive"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(ComparisonFields, Views):
    """What the candidates add to baselines and controls: the result of `limen.compare`.

    A gain is a share of the baseline predictor's loss, unless it says otherwise. Intervals are 95%, and never
    adjusted for multiple comparisons. The *full* predictor is the baseline predictor with the candidates.

    It shows a report's first screen in a notebook, and the same as text when it is printed.

    Attributes
    ----------
    verdict : {"useful", "negligible", "detectable", "inconclusive"}
        The first that holds. It is `useful` if the adjusted p is at most `alpha`, `population_gain` is at
        least `min_gain` and the held-out `gain` is positive; `negligible` if the whole interval lies below
        `min_gain`, which is an equivalence test; and `detectable` if the adjusted p is at most `alpha`.
    population_gain : float
        The gain of the best of the predictor family. The verdict rests on it.
    population_interval : tuple of float
        Its interval.
    upper_bound : float
        That interval's upper end.
    predictor_family : tuple of str
        The blocks of terms in the candidates that the gain counts.
    p_value, adjusted_p_value : float
        Of the sign-flip test, before and after correction over a study, groups or signals. The verdict uses
        the second.
    n_hypotheses : int
        Over how many comparisons the p-values were adjusted.
    statistic : float
        Of the sign-flip test.
    null_distribution : numpy.ndarray
        The statistic under each sign flip.
    strongest : tuple of str
        The candidates that the test rests on most.
    safeguards : tuple of Safeguard
        The checks that applied, none of which can lower `p_value`. Each has its `name`, the `columns`
        concerned and the `p_value_without` it.
    gain, relative_gain : float
        The fall in loss on held-out rows: in nats or squared error, and as a share.
    interval, relative_interval : tuple of float
        Their intervals, from a bootstrap of clusters.
    held_out_p_value, adjusted_held_out_p_value : float
        From swapping the two predictors' held-out losses within clusters. It is 1 unless `gain` is positive.
    held_out_null_distribution : numpy.ndarray
        `gain` under each swap.
    scores : dict
        By name, the held-out score of the "baseline" and the "full" predictor, their "difference" (full minus
        baseline) and its "interval". A binary outcome has "log_loss", "brier" and "auroc"; unless it is
        compared within questions, also "average_precision", "prediction_rejection_ratio" and
        "calibration_error" (over ten bins). A continuous one has "squared_error", "r2" and "mae".
    curves : dict
        For a binary outcome, both predictors' "roc", "calibration" and "risk_coverage" curves. Within
        questions there is only the last, which is the `companion`'s. It takes the higher outcome as the good
        one.
    predictions : dict of numpy.ndarray
        Each row's "observed" outcome, its held-out "baseline_prediction" and "full_prediction", and its
        "row_gain": the fall in its loss. They are in the order of the frame's rows, with NaN where a row was
        not scored, so ``frame.assign(**result.predictions)`` adds them whatever the index. A binary outcome's
        are probabilities, and a transformed one's are on that scale. They are averaged over repeats, so their
        AUROC differs a little from that in `scores`, which is computed within folds.
    candidate_auroc : dict of float
        For a binary outcome, each candidate column's own AUROC, with nothing fitted.
    abstention : dict or None
        For a binary outcome, the share of rows that the "baseline" and the "full" predictor can keep at some
        "accuracy", their "difference" and its "interval".
    within : str or None
        The column of questions, if only one question's responses were compared with each other.
    questions : dict of int or None
        How many of them were "compared", and how many have "one_outcome" and so tell nothing.
    selection : dict or None
        Within questions, the accuracy of picking one response to each: at "random", by "majority" vote, by
        the "baseline" or the "full" predictor, and by an "oracle". "difference" and "interval" are those of
        full minus baseline, and "leads" has both against each other way to pick. "by_samples" has each way's
        accuracy when it picks among each number of responses in "samples". Every question counts.
    companion : Comparison or None
        Beside a comparison within questions, the pooled one. In a study it can be the other way round.
    transfer : list of dict
        With `leave_out`, each level's held-out gain and scores.
    outcome, outcome_type : str
        The outcome's column, and "binary" or "continuous".
    positive_label : float or None
        The value of a binary outcome that counts as 1.
    outcome_mean : float
        Of the scored rows, after any transform. Questions with one outcome count too.
    baselines, candidates, controls : tuple of str
        The columns that were used.
    probes, mass_mean, fitted : tuple of str
        The candidates that hold vectors, those of them that were read by the classes' means, and those that
        were taken as cross-validated on these rows.
    split : {"grouped_folds", "leave_out", "confirmation"}
        How rows were held out.
    folds, repeats : int
        How many folds there really were, and how often they were dealt.
    n_rows, n_clusters : int
        How many were scored.
    excluded : dict of int
        The rows that were left out, by reason.
    notes, leak_warnings : tuple of str
        What was repaired or is worth knowing, and those notes that suspect a leak of the outcome.
    alpha, min_gain : float
        As they were given.
    forecast : Forecast or None
        The source of `findable_gain` and `excludable_gain`. None where the sample is too small for one.
    influence : pandas.Series
        Each cluster's part in the error of `population_gain`, by which comparisons are paired.
    data : Observations or None
        The checked columns, from which `detector` is fitted.
    method_version : int
        Of the statistical method.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> roles = dict(outcome="correct", baselines=["confidence"], candidates=["signal"])
    >>> result = limen.compare(rows, **roles)
    >>> result.population_interval[0] > result.min_gain
    True
    >>> result.scores["auroc"]["full"] > result.scores["auroc"]["baseline"]
    True
    """

    statistic: float
    null_distribution: Array
    held_out_null_distribution: Array
    predictions: dict[str, Array]
    forecast: Forecast | None
    influence: pd.Series
    companion: "Comparison | None" = None
    data: Observations | None = None
    n_hypotheses: int = 1
    verdict: str = field(init=False)

    def __post_init__(self) -> None:
        verdict = decide(
            is_real=self.adjusted_p_value <= self.alpha,
            is_large=self.population_gain >= self.min_gain,
            is_bounded=self.population_interval[1] < self.min_gain,
            helps_held_out=lambda: self.gain > 0,
        )
        object.__setattr__(self, "verdict", verdict)

    @property
    def findable_gain(self) -> float | None:
        """The true gain that a sample like this one finds in 80% of tries."""
        return self.forecast.findable(self.alpha / self.n_hypotheses) if self.forecast else None

    @property
    def excludable_gain(self) -> float | None:
        """The gain that a sample like this one rules out in 80% of tries, if there is no effect."""
        return self.forecast.excludable if self.forecast else None

    @property
    def clusters_needed(self) -> int | None:
        """About how many clusters would find `min_gain`, or rule it out, in 80% of tries.

        It is given for an inconclusive comparison, if that is more than it has and at most ten times as many.
        It is None where the limit is a safeguard or a second cluster column.
        """
        if self.verdict != "inconclusive" or self.findable_gain is None or self.excludable_gain is None:
            return None
        if self.safeguards or (self.forecast and self.forecast.units < self.n_clusters):
            return None  # the limit is a safeguard or a second grouping, and not the number of clusters
        needed = units_needed(self.n_clusters, max(self.findable_gain, self.excludable_gain), self.min_gain)
        return needed if needed and needed > 1.1 * self.n_clusters else None

    def detector(self) -> Detector:
        """The full predictor, fitted on all rows, to predict new ones and to be saved.

        Raises
        ------
        LimenError
            If each cluster's rows were averaged, or no candidate varies among the rows that are compared.
        """
        assert self.data is not None
        return fit_detector(self.data)

    def to_dict(self) -> dict[str, Any]:
        """Strict-JSON data without the predictions. The null distributions are histograms under "nulls"."""
        record = {item.name: getattr(self, item.name) for item in fields(ComparisonFields)}
        record["safeguards"] = [asdict(each) for each in self.safeguards]
        record |= {
            name: getattr(self, name)
            for name in ("verdict", "findable_gain", "excludable_gain", "clusters_needed")
        }
        record["nulls"] = {
            "conditional": _histogram(self.null_distribution, self.statistic),
            "held_out": _histogram(self.held_out_null_distribution, self.gain),
        }
        record["companion"] = self.companion and self.companion.to_dict()
        return jsonable(record)

    def _records(self) -> list[ComparisonRecord]:
        return [ComparisonRecord.from_dict(self.to_dict())]

    def __repr__(self) -> str:
        return f"Comparison({in_brief(*self._records())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Comparison) and self.to_dict() == other.to_dict()


def _histogram(null: Array, observed: float) -> dict[str, Any]:
    low, high = null.min(), null.max()
    counts, edges = np.histogram(null, HISTOGRAM_BINS, (low, max(high, low + 1e-12 * max(abs(low), 1e-3))))
    return {"edges": edges, "counts": counts, "observed": observed}


def adjust(
    comparisons: Iterable[Comparison], *, method: str = "holm", total: int | None = None
) -> list[Comparison]:
    """Correct both p-values for the number of comparisons, and decide the verdicts again.

    Parameters
    ----------
    comparisons : iterable of Comparison
        Results of `compare`.
    method : {"holm", "bh"}, default "holm"
        Holm's method bounds the chance of any false discovery, and Benjamini and Hochberg's their
        expected share.
    total : int, optional
        How many hypotheses were planned. Those without a comparison, as after a failed run, count as p = 1.

    Returns
    -------
    list of Comparison
        In the same order.

    References
    ----------
    - Benjamini and Hochberg (1995). Controlling the false discovery rate. JRSS B 57.
    - Holm (1979). A simple sequentially rejective multiple test procedure. Scandinavian Journal of
      Statistics 6.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> roles = dict(outcome="correct", baselines=["confidence"], candidates=["signal"])
    >>> [result] = limen.evaluation.adjust([limen.compare(rows, **roles)], total=10)
    >>> round(result.adjusted_p_value / result.p_value)
    10
    """
    comparisons = list(comparisons)
    require_one_of("correction", method, list(METHODS))
    total = len(comparisons) if total is None else total
    require_whole("total", total, len(comparisons))
    if not comparisons:
        return []

    def corrected(p_values: list[float]) -> list[float]:
        from statsmodels.stats.multitest import multipletests

        return multipletests(p_values + [1.0] * (total - len(p_values)), method=METHODS[method])[1].tolist()

    conditional = corrected([comparison.p_value for comparison in comparisons])
    held_out = corrected([comparison.held_out_p_value for comparison in comparisons])
    companions = iter(
        adjust(filter(None, (each.companion for each in comparisons)), method=method, total=total)
    )
    return [
        replace(
            each,
            adjusted_p_value=p,
            adjusted_held_out_p_value=held_out_p,
            n_hypotheses=total,
            companion=each.companion and next(companions),
        )
        for each, p, held_out_p in zip(comparisons, conditional, held_out, strict=False)
    ]


def replication(p_values_by_architecture: Mapping[str, Sequence[float]], *, needed: int = 2) -> float:
    """The p-value for "the effect holds on at least `needed` architectures".

    It takes Bonferroni's correction over each architecture's models, and then a partial conjunction test
    over architectures. Both hold under any dependence, which matters because all models see the same items.

    Parameters
    ----------
    p_values_by_architecture : mapping of str to list of float
        The unadjusted p-value of each model.
    needed : int, default 2
        On how many architectures the effect must hold.

    Returns
    -------
    float
        It is 1 where there are too few architectures.

    References
    ----------
    - Benjamini and Heller (2008). Screening for partial conjunction hypotheses. Biometrics 64.

    Examples
    --------
    >>> from limen.evaluation import replication
    >>> replication({"gpt2": [0.001, 0.4], "llama": [0.01], "qwen2": [0.6]})
    0.02
    """
    require_whole("needed", needed, 1)
    for name, p_values in p_values_by_architecture.items():
        if not all(0 <= p <= 1 for p in p_values):
            raise ConfigError(f"The p-values of {name!r} must lie between 0 and 1, not {list(p_values)}.")
    ranked = sorted(min(p, default=1.0) * max(len(p), 1) for p in p_values_by_architecture.values())
    if len(ranked) < needed:
        return 1.0
    return float(min(1.0, (len(ranked) - needed + 1) * ranked[needed - 1]))
