"""A comparison with the analyses that explain it: its steps, its metrics, its groups and its shuffles."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from limen._util.storage import jsonable
from limen.errors import ConfigError, suggest
from limen.evaluation.comparison import Analysis, analyse
from limen.evaluation.crossfit.learners import robustness
from limen.evaluation.crossfit.metrics import Bootstrap
from limen.evaluation.crossfit.predictors import CrossFit
from limen.evaluation.data.columns import Numeric, Vectors, finite, read_labels, read_numbers
from limen.evaluation.data.guards import Notes, require_columns
from limen.evaluation.data.observations import Candidate, Observations
from limen.evaluation.detector import Detector
from limen.evaluation.options import Options, Roles, names_of
from limen.evaluation.regression.outcome import fit_outcome
from limen.evaluation.result import Comparison, adjust
from limen.evaluation.simultaneous import comparison_set
from limen.records import Array
from limen.report.views import Views, in_brief
from limen.results.comparison import (
    ALONE,
    CONFIDENCE,
    CONTROLS,
    IDENTITY,
    LAYER,
    ComparisonRecord,
    ComparisonSet,
    GroupGain,
    MetricGain,
    Robustness,
    Shuffle,
    Step,
)

T = TypeVar("T")
Groups = Mapping[str, Sequence[str]]  # columns, under a name
STEPS = 6  # how often `examine` calls `on_step`
MAX_LAYER_DRAWS = 100_000
LABELS = "labels"  # the shuffle that every probe gets


@dataclass(frozen=True, kw_only=True, repr=False)
class Examination(Views):
    """A comparison with the analyses that explain it: the result of `examine`.

    Only `comparison` is a test. The rest describes it, and is not corrected for multiplicity. It shows
    itself and plots as a `Comparison` does.

    Attributes
    ----------
    comparison : Comparison
        What `limen.compare` gives.
    steps : list of dict
        The gain over nothing, and then as each group of `columns` joins the baseline. The last step's
        `population_gain` is the comparison's.
    per_metric : list of dict
        Each metric's held-out gain `alone`, and the loss from having it `left_out`.
    robustness : dict
        The held-out gain under another `learner`.
    groups : dict of list
        By column, the held-out gain in each `level`.
    shuffles : dict of dict
        By shuffle, the candidates' lead over their shuffled copies, and its `status`.
    layers : dict or None
        For a probe or a signal with a value at each layer, the gain layer by layer, corrected over layers.
    chosen_layers : dict of int
        By probe, the layer that all rows choose. Each fold of the test chooses its own.
    companion_steps : list of dict
        The steps of the comparison's `companion`.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> roles = dict(outcome="correct", baselines=["confidence"], candidates=["signal"])
    >>> [each["name"] for each in limen.evaluation.examine(rows, **roles).per_metric]
    ['signal']
    """

    comparison: Comparison
    steps: list[Step]
    per_metric: list[MetricGain]
    robustness: Robustness
    groups: dict[str, list[GroupGain]]
    shuffles: dict[str, Shuffle]
    layers: ComparisonSet | None
    chosen_layers: dict[str, int]
    companion_steps: list[Step]

    def detector(self) -> Detector:
        """The full predictor of `comparison`, fitted on all rows."""
        return self.comparison.detector()

    def to_dict(self) -> dict[str, Any]:
        """The comparison's `to_dict`, with the other parts beside its keys."""
        parts = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "comparison"}
        record = self.comparison.to_dict() | jsonable(parts)
        if steps := record.pop("companion_steps"):
            record["companion"]["steps"] = steps
        return record

    def _records(self) -> list[ComparisonRecord]:
        return [ComparisonRecord.from_dict(self.to_dict())]

    def __repr__(self) -> str:
        return f"Examination({in_brief(*self._records())})"


def examine(
    frame: pd.DataFrame,
    *,
    outcome: str,
    baselines: Iterable[str],
    candidates: Iterable[str],
    controls: Iterable[str] = (),
    identity: Iterable[str] = (),
    cluster: str | Iterable[str] | None = None,
    leave_out: str | None = None,
    confirmation: str | None = None,
    groups: Iterable[str] = (),
    metrics: Groups | None = None,
    shuffles: Mapping[str, Sequence[Sequence[str]] | None] | None = None,
    text: Iterable[str] = (),
    mass_mean: Iterable[str] = (),
    fitted: Iterable[str] | None = None,
    within: str | Iterable[str] | None = None,
    answer: str | None = None,
    also_within: str | None = None,
    stronger: Groups | None = None,
    layers: Mapping[int, Sequence[str]] | None = None,
    options: Options = Options(),  # noqa: B008 (frozen)
    on_step: Callable[[], object] = lambda: None,
) -> Examination:
    """Make a comparison, and the analyses that explain its result, on the same folds.

    It gives no warnings. What `limen.compare` would warn of is in the comparison's `notes`.

    Parameters
    ----------
    frame, outcome, baselines, candidates, controls, cluster, leave_out, confirmation : various
        As in `limen.compare`.
    text, mass_mean, fitted, within, answer : various
        As in `limen.compare`.
    also_within : str, optional
        In place of `within`: the verdict stays pooled, and the answer within questions is its `companion`.
    layers : mapping of int to list of str, optional
        The candidates that belong to each layer. A probe is listed under each of its layers, in their order.
        By default only probes have layers, which are numbered from 0.
    identity : list of str, optional
        Controls for which token or answer a row is. They get a step of their own.
    groups : list of str, optional
        Columns to break the gain down by.
    metrics : mapping of str to list of str, optional
        The candidate columns that belong to each metric. By default each column is one.
    shuffles : mapping, optional
        By name, a shuffle's draws, or None where it does not apply. A draw is a list of columns that replace
        the candidates.
    stronger : mapping of str to list of str, optional
        Groups of baselines that go beyond confidence. Each gets a step, as does each text baseline.
    options : Options, optional
        The settings that `limen.compare` takes as keywords, and the learner of the robustness check.
    on_step : callable, optional
        Called after each of the six parts of the work.

    Returns
    -------
    Examination
        The result of `limen.compare`, as `comparison`, with those analyses.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> roles = dict(outcome="correct", baselines=["confidence"], candidates=["signal"])
    >>> [step["name"] for step in limen.evaluation.examine(rows, **roles).steps]
    ['alone', 'confidence']
    """
    identity, groups = names_of(identity), names_of(groups)
    controls = (*names_of(controls), *identity)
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
        also_within if within is None else within,
        answer,
    )
    require_columns(frame, groups)
    _require_candidates(metrics or {}, roles.candidates)
    with threadpool_limits(1):
        analysis = analyse(frame, roles, options, Notes(), pooled=within is None)
        return examined(
            analysis, frame, identity, groups, metrics, shuffles, roles.text, stronger, layers, on_step
        )


def examined(
    analysis: Analysis,
    frame: pd.DataFrame,
    identity: Sequence[str] = (),
    groups: Sequence[str] = (),
    metrics: Groups | None = None,
    shuffles: Mapping[str, Sequence[Sequence[str]] | None] | None = None,
    text: Sequence[str] = (),
    stronger: Groups | None = None,
    layers: Mapping[int, Sequence[str]] | None = None,
    on_step: Callable[[], object] = lambda: None,
) -> Examination:
    """As `examine`, of an analysis of `frame` that has been made."""

    def step(result: T) -> T:
        on_step()
        return result

    def steps(of: Analysis | None) -> list[Step]:
        return _steps(of, _joining(of.data, identity, stronger or {}, text)) if of else []

    data, by_metric = analysis.data, _columns_by_metric(analysis.data, metrics)
    draws = {name: _read_draws(frame, data, each or ()) for name, each in (shuffles or {}).items()}
    comparison, held_out = step(analysis.comparison()), analysis.held_out
    return Examination(
        comparison=comparison,
        companion_steps=steps(analysis.companion),
        steps=step(steps(analysis)),
        per_metric=step([_of_metric(held_out, name, columns) for name, columns in by_metric.items()]),
        robustness=step(robustness(held_out, analysis.options)),
        groups={name: _by_group(analysis, frame[name]) for name in groups},
        shuffles=step(_shuffles(held_out, draws)),
        chosen_layers=_chosen_layers(analysis, layers or {}),
        layers=step(_by_layer(analysis, layers)),
    )


def _joining(data: Observations, identity: Sequence[str], stronger: Groups, text: Sequence[str]) -> Groups:
    """The columns that join the baseline at each step, in order."""
    if taken := {ALONE, CONTROLS, CONFIDENCE, IDENTITY}.intersection(stronger):
        raise ConfigError(
            f"{taken.pop()!r} names one of the steps that every result has. Rename that baseline."
        )
    beyond = {name: names_of(columns) for name, columns in stronger.items()}
    beyond |= {name: (name,) for name in text if not any(name in each for each in beyond.values())}
    joining = {
        CONTROLS: [name for name in data.controls if name not in identity],
        CONFIDENCE: [name for name in data.baselines if not any(name in each for each in beyond.values())],
        IDENTITY: [name for name in identity if name in data.controls],
        **{group: [name for name in names if name in data.baselines] for group, names in beyond.items()},
    }
    return {ALONE: [], **{name: columns for name, columns in joining.items() if columns}}


def _steps(whole: Analysis, joining: Groups) -> list[Step]:
    """The comparison against nothing, and against all that has joined by each step. The last is `whole`."""
    data = whole.data
    steps: list[Step] = []
    absent = {*data.controls, *data.baselines}
    for name, columns in joining.items():
        absent -= set(columns)
        analysis = Analysis(data.without(absent), whole.options, Notes(), whole) if absent else whole
        held_out = analysis.held_out
        steps.append(
            {
                "name": name,
                "columns": list(columns),
                "population_gain": analysis.finding.gain,
                "population_interval": analysis.interval,
                **held_out.bootstrap.gain(held_out.before, held_out.after),
                "relative_gain": held_out.relative_gain,
                "relative_interval": held_out.bootstrap.relative_interval(held_out.before, held_out.after),
                "baseline": held_out.quality(held_out.baseline),
                "full": held_out.quality(held_out.full),
            }
        )
        del analysis, held_out  # or two steps' terms would be in memory while the next is fitted
    return steps


def _require_candidates(metrics: Groups, candidates: Sequence[str]) -> None:
    for name, members in metrics.items():
        for unknown in set(names_of(members)) - set(candidates):
            raise ConfigError(
                f"{unknown!r} of metric {name!r} is no candidate. {suggest(unknown, candidates)}"
            )


def _columns_by_metric(data: Observations, metrics: Groups | None) -> dict[str, list[Candidate]]:
    """A metric with no usable column is in the notes already, and is left out."""
    columns = {
        name: [column for column in data.candidates if column.name in names_of(members)]
        for name, members in (metrics or {name: [name] for name in data.candidate_names}).items()
    }
    return {name: each for name, each in columns.items() if each}


def _chosen_layers(whole: Analysis, layers: Mapping[int, Sequence[str]]) -> dict[str, int]:
    residual = fit_outcome(whole.scored, whole.terms).residual if whole.terms.probes else np.zeros(0)
    chosen = {name: probe.readout(residual)[0]["index"] for name, probe in whole.terms.probes.items()}
    offered = {name: sorted(layer for layer in layers if name in layers[layer]) for name in chosen}
    return {name: offered[name][index] if offered[name] else index for name, index in chosen.items()}


def _by_layer(whole: Analysis, layers: Mapping[int, Sequence[str]] | None) -> ComparisonSet | None:
    """A comparison of each layer's candidates alone."""
    probes = {each.name: each.layers for each in whole.data.candidates if isinstance(each, Vectors)}
    if layers is None:
        depth = max(map(len, probes.values()), default=0)
        layers = {layer: [name for name in probes if layer < len(probes[name])] for layer in range(depth)}
    unread, tables = {name: iter(each) for name, each in probes.items()}, {}
    for layer, names in sorted(layers.items()):
        data = whole.data.with_candidates(names)
        candidates = tuple(
            replace(each, layers=[next(unread[each.name])]) if isinstance(each, Vectors) else each
            for each in data.candidates
        )
        if candidates:
            tables[str(layer)] = replace(data, candidates=candidates)
    if len(tables) < 2:
        return None
    # Each of Holm's thresholds must lie well above the lowest p-value.
    needed = int(10 * len(tables) / whole.options.alpha)
    options = replace(
        whole.options, permutations=max(whole.options.permutations, min(needed, MAX_LAYER_DRAWS))
    )
    made = adjust(Analysis(data, options, Notes(), whole).comparison() for data in tables.values())
    return comparison_set(dict(zip(tables, made, strict=True)), LAYER, paired=False)


def _of_metric(held_out: CrossFit, name: str, columns: Sequence[Candidate]) -> MetricGain:
    """The held-out gain of a metric alone, and what the others lose without it."""
    others = [column for column in held_out.data.candidates if column not in columns]
    alone = held_out.losses_with(columns) if others else held_out.after
    return {
        "name": name,
        "alone": held_out.bootstrap.gain(held_out.before, alone),
        "left_out": held_out.bootstrap.gain(held_out.losses_with(others), held_out.after),
    }


def _by_group(analysis: Analysis, column: pd.Series) -> list[GroupGain]:
    scored, held_out = analysis.scored, analysis.held_out
    codes, labels = read_labels(column)
    codes = analysis.data.rows.codes(codes)[analysis.splits.scored]
    rows: list[GroupGain] = []
    for code in np.unique(codes):
        inside = codes == code
        bootstrap = Bootstrap(scored.cluster[inside], analysis.options.seed)
        rows.append(
            {
                "level": labels[code] if code >= 0 else None,
                "n_rows": int(inside.sum()),
                "outcome_mean": float(scored.outcome[inside].mean()),
                **bootstrap.gain(held_out.before[inside], held_out.after[inside]),
            }
        )
    return rows


def _read_draws(
    frame: pd.DataFrame, data: Observations, draws: Sequence[Sequence[str]]
) -> list[list[Candidate]]:
    """A shuffle's draws, or none if not one of them moved a candidate: a tie with itself is no test."""
    require_columns(frame, [name for draw in draws for name in draw])
    probes = {column.name: column for column in data.candidates if isinstance(column, Vectors)}
    originals = [column for column in data.candidates if isinstance(column, Numeric)]

    def column_of(name: str) -> Candidate:
        return probes.get(name) or Numeric(
            name, data.rows.numbers(finite(read_numbers(frame[name], "shuffled column")))
        )

    def has_moved(column: Candidate) -> bool:
        return (
            isinstance(column, Numeric)
            and column.n_distinct > 1
            and not any(
                column.same_order_as(real) or np.allclose(column.values, real.values, 1e-5, 0, equal_nan=True)
                for real in originals
            )
        )

    read = [[column_of(name) for name in sorted(draw, key=str)] for draw in draws]
    return read if any(has_moved(column) for draw in read for column in draw) else []


def _shuffles(held_out: CrossFit, draws: Mapping[str, list[list[Candidate]]]) -> dict[str, Shuffle]:
    """Do the candidates beat copies that were measured on shuffled paths, or fitted to shuffled labels?"""
    losses = {name: [held_out.losses_with(draw) for draw in each] for name, each in draws.items()}
    if held_out.terms.probes:
        losses[LABELS] = [held_out.losses_on_shuffled_labels()]
    return {name: _against(held_out, each) for name, each in losses.items()}


def _against(held_out: CrossFit, draws: Sequence[Array]) -> Shuffle:
    if not draws:
        return {"status": "not applicable", "draws": 0, "gain": None, "difference": None, "interval": None}
    shuffled, bootstrap = np.mean(draws, axis=0), held_out.bootstrap
    interval = bootstrap.interval(bootstrap.means(shuffled - held_out.after))
    return {
        # Doing less harm than a shuffle is not beating it.
        "status": "beaten" if interval[0] > 0 and held_out.gain > 0 else "not beaten",
        "draws": len(draws),
        "gain": float((held_out.before - shuffled).mean()),
        "difference": float((shuffled - held_out.after).mean()),
        "interval": interval,
    }
