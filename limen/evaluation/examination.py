"""A comparison with everything around it, all on the same folds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from limen.errors import ConfigError, DataError, suggest
from limen.evaluation.basis import standardised
from limen.evaluation.columns import Numeric, read_labels, read_numbers
from limen.evaluation.comparison import Analysis
from limen.evaluation.guards import Notes, require_columns
from limen.evaluation.options import Options
from limen.evaluation.predictors import BASELINE, FULL, Addition, addition, all_of, cross_fit
from limen.evaluation.resampling import Bootstrap
from limen.evaluation.result import Comparison
from limen.evaluation.ridge import losses
from limen.evaluation.scores import auroc, r2
from limen.evaluation.table import Table, names_of, prepare
from limen.records import Array
from limen.storage import jsonable


@dataclass(frozen=True, kw_only=True)
class Examination:
    """Only `comparison` is a test. The rest describes it, and is not corrected for multiplicity."""

    comparison: Comparison
    ladder: list[dict[str, Any]]
    explained: dict[str, float | None]
    per_metric: list[dict[str, Any]]
    robustness: dict[str, Any]
    groups: dict[str, list[dict[str, Any]]]
    shuffles: dict[str, dict[str, Any]]
    probe: dict[str, Any] | None

    def to_dict(self) -> dict[str, Any]:
        parts = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "comparison"}
        return self.comparison.to_dict() | jsonable(parts)


def examine(
    frame: pd.DataFrame,
    *,
    outcome: str,
    baselines: Iterable[str],
    candidates: Iterable[str],
    controls: Iterable[str] = (),
    identity: Iterable[str] = (),
    cluster: str | None = None,
    leave_out: str | None = None,
    confirmation: str | None = None,
    groups: Iterable[str] = (),
    metrics: Mapping[str, Sequence[str]] | None = None,
    shuffles: Mapping[str, Sequence[Sequence[str]] | None] | None = None,
    probe: Array | None = None,
    options: Options = Options(),  # noqa: B008 (frozen)
) -> Examination:
    """`compare` with `identity` among the controls, and the analyses that explain its result.

    `identity` names the controls for which token or answer a row is. `groups` names columns to break the gain
    down by. `metrics` maps a name to its candidate columns. `shuffles` maps a name to its draws, each a list
    of columns that replace the candidates, or to None where it does not apply. `probe` is [rows, width].
    """
    candidates, identity, groups = names_of(candidates), names_of(identity), names_of(groups)
    shuffles = shuffles or {}
    require_columns(
        frame, [*groups, *(n for draws in shuffles.values() for draw in draws or () for n in draw)]
    )
    notes = Notes()
    with threadpool_limits(1):
        table = prepare(
            frame,
            notes,
            outcome=outcome,
            baselines=baselines,
            candidates=candidates,
            controls=(*names_of(controls), *identity),
            cluster=cluster,
            leave_out=leave_out,
            confirmation=confirmation,
            transform=options.transform,
        )
        states = None if probe is None else _probe_states(probe, len(frame), table)
        members = _metric_columns(table, candidates, metrics)
        subsets = {f"alone {name}": columns for name, columns in members.items()}
        for name, columns in members.items():
            subsets[f"without {name}"] = [column for column in table.candidates if column not in columns]
        shuffled = {name: _shuffled_draws(frame, table, draws or ()) for name, draws in shuffles.items()}
        extra = [addition(table.candidates, subsets)]
        extra += [
            all_of(draw, f"draw {i} {name}") for name in shuffled for i, draw in enumerate(shuffled[name])
        ]

        analysis = Analysis(table, options, notes, extra)
        loss, bootstrap = analysis.contest.losses, analysis.bootstrap
        ladder, explained = _ladder(analysis, [name for name in identity if name in table.controls])
        return Examination(
            comparison=analysis.comparison(),
            ladder=ladder,
            explained=explained,
            per_metric=[
                {
                    "name": name,
                    "alone": bootstrap.gain(loss[BASELINE], loss[f"alone {name}"]),
                    "left_out": bootstrap.gain(loss[f"without {name}"], loss[FULL]),
                }
                for name in members
            ],
            robustness=analysis.robustness,
            groups={name: _by_group(analysis, frame[name]) for name in groups},
            shuffles={
                name: _against_shuffle(analysis, [loss[f"draw {i} {name}"] for i in range(len(draws))])
                for name, draws in shuffled.items()
            },
            probe=None if states is None else _probe(analysis, states),
        )


def _metric_columns(
    table: Table, candidates: Sequence[str], metrics: Mapping[str, Sequence[str]] | None
) -> dict[str, list[Numeric]]:
    """Each metric's usable columns. A metric with none is in the notes already, and gets no row."""
    members = {}
    for name, given in (metrics or {name: [name] for name in candidates}).items():
        names = names_of(given)
        for unknown in set(names) - set(candidates):
            raise ConfigError(
                f"{unknown!r} of metric {name!r} is no candidate. {suggest(unknown, candidates)}"
            )
        if columns := [column for column in table.candidates if column.name in names]:
            members[name] = columns
    return members


def _shuffled_draws(frame: pd.DataFrame, table: Table, draws: Sequence[Sequence[str]]) -> list[list[Numeric]]:
    """The draws, or none if not one of them moved a candidate: a tie with itself is no test."""

    def unmoved(column: Numeric) -> bool:
        return column.n_distinct < 2 or any(
            column.same_order_as(real) or np.allclose(column.values, real.values, 1e-5, 0, equal_nan=True)
            for real in table.candidates
        )

    read = [
        [Numeric(name, table.rows.numbers(read_numbers(frame[name], "shuffled column"))) for name in draw]
        for draw in draws
    ]
    return [] if all(unmoved(column) for draw in read for column in draw) else read


def _against_shuffle(analysis: Analysis, draws: Sequence[Array]) -> dict[str, Any]:
    if not draws:
        return {"status": "not applicable", "draws": 0, "gain": None, "difference": None, "interval": None}
    loss, bootstrap = analysis.contest.losses, analysis.bootstrap
    shuffled = np.mean(draws, axis=0)
    interval = bootstrap.interval(bootstrap.means(shuffled - loss[FULL]))
    return {
        # Doing less harm than a shuffle is not beating it.
        "status": "beaten" if interval[0] > 0 and analysis.contest.gain > 0 else "not beaten",
        "draws": len(draws),
        "gain": float((loss[BASELINE] - shuffled).mean()),
        "difference": float((shuffled - loss[FULL]).mean()),
        "interval": interval,
    }


def _ladder(
    analysis: Analysis, identity: Sequence[str]
) -> tuple[list[dict[str, Any]], dict[str, float | None]]:
    table, bootstrap = analysis.table, analysis.bootstrap
    outcome = table.outcome[analysis.plan.scored]

    def fitted_without(*names: str) -> dict[str, Array]:
        return cross_fit(table, table.given.without(names), analysis.plan.repeats, [all_of(table.candidates)])

    def gains(fit: dict[str, Array]) -> Array:
        return losses(outcome, fit[BASELINE], table.binary) - losses(outcome, fit[FULL], table.binary)

    top, bottom = analysis.contest.predictions, fitted_without(*table.baselines)
    rungs = {
        "controls": bottom[BASELINE],
        "controls+candidates": bottom[FULL],
        "controls+baselines": top[BASELINE],
        "all": top[FULL],
    }
    key, score = ("auroc", auroc) if table.binary else ("r2", r2)
    ladder = [
        {
            "name": name,
            "loss": float(losses(outcome, linear, table.binary).mean()),
            key: score(outcome, linear),
        }
        for name, linear in rungs.items()
    ]

    by_row = gains(fitted_without(*table.baselines, *identity) if identity else bottom)
    apparent, final = float(by_row.mean()), analysis.contest.gain
    after_baselines = float(gains(fitted_without(*identity)).mean()) if identity else final
    real = bootstrap.interval(bootstrap.means(by_row))[0] > 0  # a share of noise would mean nothing
    return ladder, {
        "apparent_gain": apparent,
        "after_baselines": after_baselines,
        "after_identity": final if identity else None,
        "share_confidence": 1 - max(after_baselines, 0) / apparent if real else None,
        "share_identity": (max(after_baselines, 0) - max(final, 0)) / apparent if real and identity else None,
    }


def _by_group(analysis: Analysis, column: pd.Series) -> list[dict[str, Any]]:
    table, scored, loss = analysis.table, analysis.plan.scored, analysis.contest.losses
    codes, labels = read_labels(column)
    codes = table.rows.codes(codes)[scored]
    rows = []
    for code in np.unique(codes):
        inside = codes == code
        bootstrap = Bootstrap(table.cluster[scored][inside], analysis.options.seed)
        rows.append(
            {
                "level": labels[code] if code >= 0 else None,
                "n_rows": int(inside.sum()),
                "outcome_mean": float(table.outcome[scored][inside].mean()),
                **bootstrap.gain(loss[BASELINE][inside], loss[FULL][inside]),
            }
        )
    return rows


def _probe_states(probe: Array, n_rows: int, table: Table) -> Array:
    probe = np.asarray(probe)
    if probe.ndim != 2 or len(probe) != n_rows or not probe.shape[1]:
        raise DataError(
            f"probe has shape {probe.shape}. It needs one row of states for each of {n_rows} rows."
        )
    states = table.rows.numbers(probe)
    if not np.isfinite(states).all():
        raise DataError("probe holds missing or infinite states. Leave those rows out of table and probe.")
    return states


def _probe(analysis: Analysis, states: Array) -> dict[str, Any]:
    """A ridge on the states, added to the baseline as the candidates are, on the first repeat's folds."""
    table = analysis.table

    def terms(rows: Array, n_train: int) -> Array:
        scaled = standardised(states[rows].T.astype(float), n_train)
        if len(scaled) <= n_train:
            return scaled
        # A ridge never leaves the span of the training rows, so nothing is lost in it.
        return np.linalg.qr(scaled[:, :n_train])[0].T @ scaled

    fit = cross_fit(table, table.given, analysis.plan.repeats[:1], [Addition(terms, {FULL: slice(None)})])
    outcome = table.outcome[analysis.plan.scored]
    before, after = (losses(outcome, fit[name], table.binary) for name in (BASELINE, FULL))
    return {
        **analysis.bootstrap.gain(before, after),
        "relative_gain": float(1 - after.sum() / max(before.sum(), 1e-300)),
        "auroc": auroc(outcome, fit[FULL]) if table.binary else None,
    }
