"""One cell's trajectories as table rows: a row per response, or per token for running text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from limen.features.columns import baseline_summaries, level_of, subtask_columns
from limen.features.identity import recurring_share
from limen.features.outcomes import Graded, grade
from limen.features.sets import MetricSet, in_chunks
from limen.features.settings import FeatureSettings
from limen.features.shuffles import layer_order, row_order, shuffled_column
from limen.features.summaries import ORDERED_SUMMARIES, response_means, summarise
from limen.metrics.optional import layer_profiles
from limen.records import Array, Family, Trajectories


@dataclass(frozen=True)
class CellTable:
    rows: pd.DataFrame
    counts: dict[str, Any]  # what was left out, cut short or undefined
    responses: tuple[str, ...]  # by item


def cell_table(
    family: Family,
    run: Trajectories,
    scrambled: Sequence[Trajectories],
    sets: Sequence[MetricSet],
    settings: FeatureSettings,
) -> CellTable:
    graded = grade(family, run)
    layout = _Layout(family, run, graded, settings)
    columns = _descriptive_columns(family, run, graded, layout)
    for name, values in run.baselines.items():
        columns |= layout.reduce({name: values}, baseline_summaries(name, settings))
    non_finite: dict[str, int] = {}
    for metric_set in sets:
        real = layout.measure(metric_set, run)
        columns |= layout.columns(metric_set, real)
        analysed = graded.responses if metric_set.on_mean_path else layout.rows
        non_finite |= {name: int((~np.isfinite(values[analysed])).sum()) for name, values in real.items()}
        if metric_set.is_candidate:
            columns |= _shuffled_columns(metric_set, real, run, scrambled, layout)
    columns |= _vector_columns(run, layout)
    is_open_ended = family.kind == "generate" and not family.closed
    counts = {
        "responses": len(graded.responses),
        "tokens": len(layout.rows),
        "first_tokens_left_out": int(run.lengths[graded.responses].sum()) - len(layout.rows),
        "truncated_prompts": int((run.truncated_tokens[graded.responses] > 0).sum()),
        "hit_token_limit": int(run.hit_token_limit[graded.responses].sum()),
        "uncontrolled_answer_share": recurring_share(run.texts) if is_open_ended else 0.0,
        "non_finite": {name: count for name, count in non_finite.items() if count},
    }
    return CellTable(pd.DataFrame(columns), counts, tuple(run.texts[index] for index in graded.responses))


class _Layout:
    """Maps values per trajectory row to values per table row."""

    def __init__(self, family: Family, run: Trajectories, graded: Graded, settings: FeatureSettings) -> None:
        self.settings = settings
        self.by_token = level_of(family.kind) == "token"
        self.responses = graded.responses
        self.offsets = run.offsets
        self.keep = np.isin(run.prompt_index, graded.responses) & (
            ~run.is_sink | settings.include_first_token
        )
        self.rows = np.flatnonzero(self.keep)
        self.row_item = np.searchsorted(graded.responses, run.prompt_index[self.rows])
        self.item = self.row_item if self.by_token else np.arange(len(graded.responses))

    def measure(self, metrics: MetricSet, run: Trajectories, order: Array | None = None) -> dict[str, Array]:
        states = run.states if metrics.on_states else None
        if not metrics.on_mean_path:
            paths = run.paths if states is None else states
        else:
            paths = run.mean_paths if states is None else response_means(states, run.offsets, ~run.is_sink)
        return in_chunks(metrics.function, paths, order)

    def columns(self, metrics: MetricSet, values: dict[str, Array]) -> dict[str, Array]:
        if metrics.on_mean_path:
            return {name: column[self.responses][self.item] for name, column in values.items()}
        return self.reduce(values, self.settings.summaries)

    def reduce(
        self, values: dict[str, Array], summaries: Sequence[str], rows: Array | None = None
    ) -> dict[str, Array]:
        rows = self.rows if rows is None else rows
        if self.by_token:
            return {name: column[rows].astype(np.float64) for name, column in values.items()}
        return {
            f"{name}_{summary}": summarised
            for name, column in values.items()
            for summary, summarised in summarise(
                column[rows], self.row_item, len(self.item), summaries
            ).items()
        }

    def vectors(self, values: Array) -> list[Array]:
        if self.by_token:
            return list(values[self.rows].astype(np.float32))
        return list(response_means(values, self.offsets, self.keep)[self.responses].astype(np.float32))


def _descriptive_columns(
    family: Family, run: Trajectories, graded: Graded, layout: _Layout
) -> dict[str, Any]:
    items = [family.items[index] for index in layout.item]
    responses = graded.responses[layout.item]
    rows = layout.rows if layout.by_token else run.offsets[responses]
    subtasks = subtask_columns(family)
    columns: dict[str, Any] = {
        "family": family.name,
        "template": [f"{family.name} {item.template + 1}" for item in items],
        "subtask": [
            " ".join([family.name, *(str(item.columns[name]) for name in subtasks)]) for item in items
        ],
        "item": [item.id for item in items],
        "cluster": [item.cluster for item in items],
        "response_length": run.lengths[responses].astype(float),
        "prompt_length": run.prompt_tokens[responses].astype(float),
        "input_token": run.input_token_id[rows].astype(str),
        **graded.columns,
        **{name: [item.columns[name] for item in items] for name in family.items[0].columns},
    }
    if layout.by_token:
        columns["position"] = run.position[rows].astype(float)
        columns["correct"] = (run.token_id[rows] == run.top1_token_id[rows]).astype(float)
    return columns


def _shuffled_columns(
    metrics: MetricSet,
    real: dict[str, Array],
    run: Trajectories,
    scrambled: Sequence[Trajectories],
    layout: _Layout,
) -> dict[str, Array]:
    """A shuffle that cannot move a column writes no twin for it."""
    settings = layout.settings
    draws: dict[tuple[str, int], dict[str, Array]] = {}
    for draw in range(settings.layer_shuffles):
        if (order := layer_order(run.paths.shape[1], draw)) is not None:
            draws["layers", draw] = layout.columns(metrics, layout.measure(metrics, run, order))
    if not metrics.on_mean_path:
        ordered = [summary for summary in settings.summaries if summary in ORDERED_SUMMARIES]
        for draw in range(settings.token_row_shuffles if layout.by_token or ordered else 0):
            rows = layout.rows[row_order(layout.row_item, draw)]
            draws["token_rows", draw] = layout.reduce(real, ordered, rows)
    for draw, other in enumerate(scrambled):
        draws["token_input", draw] = layout.columns(metrics, layout.measure(metrics, other))
    return {
        shuffled_column(name, shuffle, draw): values
        for (shuffle, draw), columns in draws.items()
        for name, values in columns.items()
    }


def _vector_columns(run: Trajectories, layout: _Layout) -> dict[str, list[Array]]:
    profiles = in_chunks(layer_profiles, run.paths)
    columns = {}
    for kind in ("speed", "angle"):
        if by_layer := [values for name, values in profiles.items() if name.startswith(kind)]:
            columns[f"{kind}_by_layer"] = layout.vectors(np.stack(by_layer, axis=1))
    if layout.settings.probe and run.states is not None:
        columns["probe_state"] = layout.vectors(
            run.states[:, round(layout.settings.probe_depth * run.model.layers)]
        )
    return columns
