"""One cell's trajectories as table rows: outcome, controls, signals and their shuffled twins."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from limen.errors import ConfigError
from limen.features.columns import SPAN_LENGTH, subtask_columns, summaries_of
from limen.features.counts import CellCounts
from limen.features.layout import Layout
from limen.features.mishaps import count_mishaps, find_unanswered, require_answers
from limen.features.outcomes import Graded, grade, grade_tokens, name_answer
from limen.features.selection import applicable
from limen.features.settings import FeatureSettings
from limen.features.shuffles import layer_order, row_order, shuffled_column
from limen.features.summaries import ORDERED_SUMMARIES
from limen.prompts.kinds import KINDS
from limen.records import Array, Family, Item, Trajectories
from limen.signals import Signal, Trace
from limen.signals.geometry import PROFILES


@dataclass(frozen=True)
class CellTable:
    rows: pd.DataFrame
    counts: CellCounts
    items: tuple[Item, ...]  # those that have rows
    responses: tuple[str, ...]  # of each of them


def cell_table(
    family: Family,
    run: Trajectories,
    scrambled: Sequence[Trajectories],
    signals: Sequence[Signal],
    settings: FeatureSettings,
) -> CellTable:
    kind, graded = KINDS[family.kind], grade(family, run)
    reasons = find_unanswered(family, run)
    require_answers(family, reasons)
    layout = Layout(run, graded.responses, kind.level, settings)
    is_kept = (reasons == "") | (family.unanswered == "wrong")  # by item
    responses = tuple(run.texts[index] for index in graded.responses)
    questions = (item.prompt[item.fixed_prefix :] for item in family.items)
    texts = [f"{question}\n{text}" for question, text in zip(questions, responses, strict=True)]
    trace = Trace(
        run,
        graded.option_shares,
        span=settings.span,
        reading_depth=settings.reading_depth,
        name_answer=partial(name_answer, family),
        texts=texts,
    )
    columns = _descriptive_columns(family, run, graded, layout)
    non_finite = {}
    for signal in applicable(signals, kind):
        if "peers" in signal.needs:
            continue
        values = _computed(signal, trace, len(family.items))
        if signal.fitted:
            columns |= {name: layout.inputs(signal, each) for name, each in values.items()}
            continue
        columns |= layout.columns(signal, values)
        for shuffle, draw, twins in _shuffled_twins(signal, values, trace, scrambled, layout):
            columns |= {shuffled_column(name, shuffle, draw): twin for name, twin in twins.items()}
        for name, column in values.items():
            owners = is_kept[layout.token_item] if signal.level == "token" else is_kept
            if count := int((~np.isfinite(layout.analysed(signal, column)[owners])).sum()):
                non_finite[name] = count
    columns |= _layer_profiles(trace, layout)
    counts: CellCounts = {
        "responses": len(graded.responses),
        "tokens": int(is_kept[layout.token_item].sum()),
        "first_tokens_left_out": int((layout.is_covered & run.is_sink).sum())
        * (not settings.include_first_token),
        "truncated_prompts": int((run.truncated_tokens[graded.responses] > 0).sum()),
        "hit_token_limit": int(run.hit_token_limit[graded.responses].sum()),
        **count_mishaps(family, run, reasons, int((layout.is_covered & run.is_huge).sum())),
        "non_finite": non_finite,
    }
    rows = pd.DataFrame(columns)
    if (reasons != "").any():
        rows["correct"] = rows["correct"].mask(reasons != "", 0.0)
        rows = rows[is_kept].reset_index(drop=True)
    return CellTable(
        rows, counts, tuple(compress(family.items, is_kept)), tuple(compress(responses, is_kept))
    )


def _computed(signal: Signal, trace: Trace, items: int) -> Mapping[str, Array]:
    """Checked, since an array of another length could be paired with the wrong rows unnoticed."""
    values = signal.compute(trace)
    size = {"token": len(trace.run.token_id), "response": len(trace.run), "item": items}[signal.level]
    for metric in signal.metrics:
        found = values.get(metric.name) if isinstance(values, Mapping) else None
        if not isinstance(found, np.ndarray) or found.shape[:1] != (size,):
            raise ConfigError(
                f"The signal {signal.name!r} must give a dict in which {metric.name!r} is an array of {size} "
                f"values, one for each {signal.level}. Check its `level` and its `compute`."
            )
    return {metric.name: values[metric.name] for metric in signal.metrics}


def _descriptive_columns(family: Family, run: Trajectories, graded: Graded, layout: Layout) -> dict[str, Any]:
    items = [family.items[index] for index in layout.row_item]
    responses = graded.responses[layout.row_item]
    tokens = layout.tokens if layout.by_token else run.offsets[responses]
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
        "input_token": run.input_token_id[tokens].astype(str),
        **graded.columns,
        **{name: [item.columns[name] for item in items] for name in family.items[0].columns},
    }
    if layout.settings.span != "response":
        columns[SPAN_LENGTH] = layout.span_lengths[layout.row_item].astype(float)
    if layout.by_token:
        columns["position"] = run.position[tokens].astype(float)
        columns |= {name: values[tokens] for name, values in grade_tokens(family, run).items()}
    return columns


def _shuffled_twins(
    signal: Signal,
    values: Mapping[str, Array],
    trace: Trace,
    scrambled: Sequence[Trajectories],
    layout: Layout,
) -> Iterator[tuple[str, int, dict[str, Array]]]:
    """The signal's columns under each shuffle and draw. A shuffle that cannot move a column gives no twin."""
    settings = layout.settings
    draws = {shuffle: range(settings.shuffle_draws[shuffle]) for shuffle in signal.shuffles}
    for draw in draws.get("layers", ()):
        if (order := layer_order(trace.run.model.layers + 1, draw)) is not None:
            yield "layers", draw, layout.columns(signal, signal.compute(replace(trace, layer_order=order)))
    for draw in draws.get("token_rows", ()):
        yield "token_rows", draw, _with_rows_shuffled(signal, values, layout, draw)
    for draw, run in zip(draws.get("token_input", ()), scrambled, strict=False):
        twins = signal.compute(replace(trace, run=run))
        if signal.level == "token" and not (layout.by_token or settings.include_first_token):
            # In another order, other tokens have the huge states.
            twins = {name: np.where(run.is_huge, np.nan, each) for name, each in twins.items()}
        yield "token_input", draw, layout.columns(signal, twins)


def _with_rows_shuffled(
    signal: Signal, values: Mapping[str, Array], layout: Layout, draw: int
) -> dict[str, Array]:
    """Of a response's summaries, only those that depend on the order of its tokens can move."""
    tokens = layout.tokens[row_order(layout.token_item, draw)]
    columns: dict[str, Array] = {}
    for metric in signal.metrics:
        ordered = [each for each in summaries_of(metric, layout.settings) if each in ORDERED_SUMMARIES]
        columns |= layout.of_tokens(metric.name, values[metric.name][tokens], ordered)
    return columns


def _layer_profiles(trace: Trace, layout: Layout) -> dict[str, list[Array]]:
    """Speed and angle by layer, which every report draws."""
    profiles, columns = PROFILES.compute(trace), {}
    for metric in PROFILES.metrics:
        if by_layer := [profiles[each.name] for each in metric.for_depth(trace.run.model.layers)]:
            columns[f"{metric.name}_by_layer"] = layout.vectors(np.stack(by_layer, axis=1))
    return columns
