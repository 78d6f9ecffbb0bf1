"""A comparison with everything around it, all on the same folds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import pandas as pd
from threadpoolctl import threadpool_limits

from limen.display.views import Views, in_brief
from limen.evaluation.breakdowns import MetricRivals, by_group
from limen.evaluation.guards import Notes, require_columns
from limen.evaluation.ladder import Ladder
from limen.evaluation.options import Options
from limen.evaluation.preparation import prepare
from limen.evaluation.result import Comparison
from limen.evaluation.roles import Roles, names_of
from limen.evaluation.shuffles import ShuffleRivals
from limen.evaluation.trial import Trial
from limen.evaluation.yardstick import yardstick, yardstick_gain
from limen.records import Array
from limen.storage import jsonable

T = TypeVar("T")
STEPS = 5  # how often `examine` calls `on_step`


@dataclass(frozen=True, kw_only=True, repr=False)
class Examination(Views):
    """Only `comparison` is a test. The rest describes it, and is not corrected for multiplicity."""

    comparison: Comparison
    steps: list[dict[str, Any]]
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

    def _records(self) -> tuple[Sequence[dict[str, Any]], Sequence[dict[str, Any]]]:
        return [self.to_dict()], []

    def __repr__(self) -> str:
        return f"Examination({in_brief(self.comparison.to_dict())})"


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
    metrics: Mapping[str, Sequence[str]] | None = None,
    shuffles: Mapping[str, Sequence[Sequence[str]] | None] | None = None,
    probe: Array | None = None,
    text: Iterable[str] = (),
    mass_mean: Iterable[str] = (),
    stronger: Mapping[str, Sequence[str]] | None = None,
    options: Options = Options(),  # noqa: B008 (frozen)
    on_step: Callable[[], object] = lambda: None,
) -> Examination:
    """`compare` with `identity` among the controls, and the analyses that explain its result.

    `identity` names the controls for which token or answer a row is. `groups` names columns to break the gain
    down by. `metrics` maps a name to its candidate columns. `shuffles` maps a name to its draws, each a list
    of columns that replace the candidates, or to None where it does not apply. `probe` is [rows, width].
    `stronger` names groups of baselines that go beyond confidence; each gets a step of its own, as does each
    text baseline. `on_step` is called after each part of the work.
    """
    identity, groups = names_of(identity), names_of(groups)
    controls = (*names_of(controls), *identity)
    roles = Roles.named(
        outcome, baselines, candidates, controls, cluster, leave_out, confirmation, text, mass_mean
    )
    require_columns(frame, groups)
    notes = Notes()
    with threadpool_limits(1):
        data = prepare(frame, roles, options, notes)
        beside = {} if probe is None else yardstick(probe, len(frame), data)
        by_metric = MetricRivals(data, roles.candidates, metrics)
        shuffled = ShuffleRivals(frame, data, shuffles or {})

        def step(result: T) -> T:
            on_step()
            return result

        trial = step(Trial(data, options, notes, {**by_metric.rivals, **shuffled.rivals, **beside}))
        per_metric = step(by_metric.results(trial))
        beyond = {name: names_of(columns) for name, columns in (stronger or {}).items()}
        beyond |= {name: (name,) for name in roles.text if not any(name in each for each in beyond.values())}
        ladder = Ladder(trial, identity, beyond)
        steps = step(ladder.steps())
        return Examination(
            robustness=step(trial.robustness),
            comparison=trial.comparison(),
            steps=steps,
            ladder=ladder.rungs(),
            explained=ladder.explained(),
            per_metric=per_metric,
            groups={name: by_group(trial, frame[name]) for name in groups},
            shuffles=shuffled.results(trial),
            probe=step(yardstick_gain(trial) if beside else None),
        )
