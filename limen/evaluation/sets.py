"""Several comparisons with one corrected answer, and `compare_signals`, which ranks signals."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import pandas as pd
from threadpoolctl import threadpool_limits

from limen._util.storage import jsonable
from limen._util.terminal import one_line, printable, with_progress
from limen.errors import ConfigError, LimenWarning, require_one_of
from limen.evaluation.comparison import Analysis, tables_of
from limen.evaluation.data.guards import Notes, listed
from limen.evaluation.examination import Examination, examined
from limen.evaluation.options import Names, Options, Roles, names_of
from limen.evaluation.result import METHODS, Comparison, adjust
from limen.evaluation.simultaneous import comparison_set
from limen.report.table import numeric_rows, to_latex
from limen.report.verdicts import set_answers
from limen.report.views import Views
from limen.report.wording import CORRECTIONS
from limen.results.comparison import NOT_EVALUATED, ComparisonRecord, ComparisonSet, NotEvaluated
from limen.results.publishing import public_name

if TYPE_CHECKING:
    from limen.report.document import Block

Key = TypeVar("Key", bound=Hashable)
Judged = Comparison | Examination
MAX_SIGNALS = 100


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparisons(Views, Generic[Key]):
    """Every verdict is corrected over all members, those that could not be evaluated included."""

    correction: str
    results: Mapping[Key, Judged]
    not_evaluated: Mapping[Key, str] = field(default_factory=dict)

    @property
    def heading(self) -> str:
        """What tells the members apart."""
        raise NotImplementedError

    @property
    def names(self) -> dict[Key, str]:
        """What pages call each member."""
        return {key: self._name(key) for key in self._keys}

    @property
    def comparisons(self) -> dict[Key, Comparison]:
        """Each evaluated member's result."""
        return {
            key: each.comparison if isinstance(each, Examination) else each
            for key, each in self.results.items()
        }

    @property
    def n_useful(self) -> int:
        """How many have the verdict `useful`."""
        return sum(each.verdict == "useful" for each in self.comparisons.values())

    @property
    def answer(self) -> str:
        """The corrected answer, in words."""
        is_within = any(each.within for each in self.comparisons.values())
        return " ".join(
            [*set_answers(self._sets(), self.correction), *["These gains are within questions."] * is_within]
        )

    @property
    def notes(self) -> list[str]:
        """Each once, with the members that it is about unless that is all of them."""
        about = defaultdict(list)
        for key, comparison in self.comparisons.items():
            for note in comparison.notes:
                about[note].append(self._name(key))
        return [
            note if len(names) == len(self.results) else f"{'; '.join(names)}: {note}"
            for note, names in about.items()
        ]

    @property
    def problems(self) -> list[str]:
        """A sentence for each member that could not be evaluated."""
        return [f"{self._name(key)} was not evaluated: {error}" for key, error in self.not_evaluated.items()]

    def to_latex(self) -> str:
        """The table that a paper would print, for the package booktabs."""
        made = [replace(each, model=printable(public_name(each.model))) for each in self._records()]
        missing = [replace(each, model=printable(public_name(each.model))) for each in self._not_evaluated()]
        return to_latex(made, missing, self.heading)

    def to_dict(self) -> dict[str, Any]:
        """Strict-JSON data, as `limen compare --json` prints it.

        It has "answer", "correction", "n_useful", and the lists "comparisons", "not_evaluated" and
        "comparison_sets".
        """
        return {
            "answer": self.answer,
            "correction": self.correction,
            "n_useful": self.n_useful,
            "comparisons": [self._about(key) | each.to_dict() for key, each in self.results.items()],
            "not_evaluated": [self._about(key) | {"error": why} for key, why in self.not_evaluated.items()],
            "comparison_sets": jsonable(self._sets()),
        }

    @cached_property
    def _comparison_sets(self) -> list[ComparisonSet]:
        """Kept, since their bands take a simulation."""
        raise NotImplementedError

    def _sets(self) -> list[ComparisonSet]:
        return self._comparison_sets

    def _name(self, key: Key) -> str:
        return str(key)

    def _about(self, key: Key) -> dict[str, Any]:
        return {"model": self._name(key)}

    def _rows(self) -> dict[Key, dict[str, Any]]:
        rows = dict(zip(self.results, numeric_rows(self._records()), strict=True))
        rows = {
            key: {name: cell for name, cell in row.items() if name != "model"} for key, row in rows.items()
        }
        return rows | {key: {"verdict": NOT_EVALUATED} for key in self.not_evaluated}

    def _records(self) -> list[ComparisonRecord]:
        return [
            ComparisonRecord.from_dict(self._about(key) | each.to_dict())
            for key, each in self.results.items()
        ]

    def _not_evaluated(self) -> list[NotEvaluated]:
        return [NotEvaluated(model=self._name(key), error=why) for key, why in self.not_evaluated.items()]

    def _screen(self) -> "list[Block]":
        from limen.report.document import printable_throughout
        from limen.report.sets import screen_of_set

        parts = self._records(), self._not_evaluated(), self._sets(), self.heading, self.answer
        return screen_of_set(*printable_throughout(parts))

    def __repr__(self) -> str:
        return one_line(f"{type(self).__name__}({self.n_useful} of {len(self._keys)} useful)")

    @property
    def _keys(self) -> list[Key]:
        return [*self.results, *self.not_evaluated]

    def _corrected(self, noun: str, notes: Sequence[str] = ()) -> Self:
        """Each comparison says so in a note, since it may be saved and read alone."""
        total, method = len(self._keys), CORRECTIONS[self.correction]
        notes = [
            f"p and the verdict are adjusted over {total:,} {noun}(s) by {method}; intervals are not.",
            *notes,
        ]
        results: dict[Key, Judged] = {}
        adjusted = adjust(self.comparisons.values(), method=self.correction, total=total)
        for (key, old), new in zip(self.results.items(), adjusted, strict=True):
            new = replace(new, notes=(*new.notes, *notes))
            results[key] = replace(old, comparison=new) if isinstance(old, Examination) else new
        for problem in self.problems:
            warnings.warn(f"{problem} It counts as p = 1.", LimenWarning, stacklevel=3)
        return replace(self, results=results)


def require_reach(members: int, noun: str, options: Options, correction: str) -> None:
    """Holm's method rejects nothing until one p-value passes α over the number of members."""
    require_one_of("correction", correction, tuple(METHODS))
    if correction == "holm" and members / (options.permutations + 1) > options.alpha:
        raise ConfigError(
            f"With {options.permutations:,} permutations, none of {members:,} {noun}s can reach α = "
            f"{options.alpha:g} after correction. Use fewer {noun}s, or over {members / options.alpha:,.0f} "
            "permutations."
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class SignalComparison(Comparisons[str]):
    """Several signals against one baseline: the result of `limen.compare_signals`.

    Every verdict is corrected over all signals, those that could not be evaluated included. It shows their
    ranking in a notebook, and when it is printed.

    Attributes
    ----------
    correction : {"holm", "bh"}
        How the p-values were adjusted over all the signals.
    results : dict
        Each signal's `Comparison`, or with ``examine=True`` its `Examination`. The largest gain is first.
    not_evaluated : dict of str
        For each other signal, the reason.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 4)), columns=["sure", "a", "b", "e"])
    >>> rows["correct"] = rows.sure + rows.b + rows.e > 0
    >>> board = limen.compare_signals(rows, signals=["a", "b"], outcome="correct", baselines=["sure"])
    >>> board.to_frame().verdict.to_dict()
    {'b': 'useful', 'a': 'inconclusive'}
    """

    @property
    def heading(self) -> str:
        """What tells the members apart."""
        return "signal"

    @cached_property
    def _comparison_sets(self) -> list[ComparisonSet]:
        made = self.comparisons
        return [comparison_set({str(key): made.get(key) for key in self._keys}, None, paired=True)]

    @property
    def differences(self) -> pd.DataFrame:
        """For each pair, the `first` signal's gain less the `second`'s, from `low` to `high`.

        All these intervals hold at once, with 95% confidence.
        """
        rows = [
            (each["first"], each["second"], each["difference"], *each["interval"])
            for each in self._comparison_sets[0]["differences"]
        ]
        return pd.DataFrame(rows, columns=["first", "second", "difference", "low", "high"])

    def to_frame(self) -> pd.DataFrame:
        """A row for each signal, the largest gain first, with the columns of a report's table.csv."""
        rows = self._rows()
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="signal"))


def compare_signals(
    frame: pd.DataFrame,
    *,
    signals: Mapping[str, Names] | Iterable[str],
    outcome: str,
    baselines: Iterable[str],
    controls: Iterable[str] = (),
    cluster: Names = None,
    within: Names = None,
    answer: str | None = None,
    leave_out: str | None = None,
    confirmation: str | None = None,
    text: Iterable[str] = (),
    mass_mean: Iterable[str] = (),
    fitted: Iterable[str] | None = None,
    correction: str = "holm",
    examine: bool = False,
    **options: Any,
) -> SignalComparison:
    """Put several signals against one baseline, on the same rows and folds, and rank them.

    The intervals of their differences are those of Zou and Donner (2008), widened to hold all at once.

    Parameters
    ----------
    frame, outcome, baselines, controls, cluster, within, answer : various
        As in `limen.compare`.
    leave_out, confirmation, text, mass_mean, fitted : various
        As in `limen.compare`.
    signals : mapping of str to list of str, or list of str
        Each signal's columns, under its name. In a list, each column is a signal. At most 100.
    correction : {"holm", "bh"}, default "holm"
        As in `limen.evaluation.adjust`.
    examine : bool, default False
        Whether to add the analyses of `limen.evaluation.examine`, which a full report shows.
    **options
        `alpha`, `min_gain`, `permutations`, `seed`, `folds`, `repeats` and `transform`, as in
        `limen.compare`.

    Returns
    -------
    SignalComparison
        A signal with no usable column counts as p = 1, with a warning.

    Raises
    ------
    LimenError
        If the table cannot be analysed, or no signal has a usable column.

    References
    ----------
    - Zou and Donner (2008). Construction of confidence limits about effect measures: a general approach.
      Statistics in Medicine 27.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 4)), columns=["sure", "a", "b", "e"])
    >>> rows["correct"] = rows.sure + rows.b + rows.e > 0
    >>> signals = {"a": ["a"], "b": ["b"]}
    >>> board = limen.compare_signals(rows, signals=signals, outcome="correct", baselines=["sure"])
    >>> [(pair.first, pair.low > 0) for pair in board.differences.itertuples()]
    [('b', True)]
    """
    named = signals if isinstance(signals, Mapping) else {name: name for name in names_of(signals)}
    columns = {name: names_of(each) for name, each in named.items()}
    if empty := [name for name, each in columns.items() if not each]:
        raise ConfigError(f"The signal {empty[0]!r} has no columns. Name at least one.")
    if len(columns) > MAX_SIGNALS:
        raise ConfigError(f"There are {len(columns):,} signals, and the limit is {MAX_SIGNALS}. Name fewer.")
    candidates = [name for each in columns.values() for name in each]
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
    settings, shared = Options(**options), Notes()
    require_reach(len(columns), "signal", settings, correction)
    results: dict[str, Judged] = {}
    with threadpool_limits(1):
        data, pooled = tables_of(frame, roles, settings, shared)
        said = list(shared.warnings)
        for name, own in with_progress(columns.items(), "evaluation", len(columns), "signal"):
            if set(own).isdisjoint(data.candidate_names):
                continue
            notes = shared.copy(without=set(roles.candidates) - set(own))
            analysis = Analysis(data.with_candidates(own), settings, notes)
            analysis.accompany(pooled and pooled.with_candidates(own))
            results[name] = examined(analysis, frame, text=roles.text) if examine else analysis.comparison()
            said += notes.warnings
    for sentence in dict.fromkeys(said):
        warnings.warn(sentence, LimenWarning, stacklevel=2)
    unusable = {
        name: f"Each of its columns ({listed(own)}) is constant or mostly missing."
        for name, own in columns.items()
        if name not in results
    }
    board = SignalComparison(correction=correction, results=results, not_evaluated=unusable)
    ranked = sorted(results, key=lambda name: -board.comparisons[name].population_gain)
    return replace(board, results={name: results[name] for name in ranked})._corrected("signal")
