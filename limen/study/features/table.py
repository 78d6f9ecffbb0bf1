"""One cell's trajectories as table rows: outcome, controls, signals and their shuffled copies.

There is a row for each response or step, or for each token of running text.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, cast

import numpy as np
import pandas as pd

from limen._util.rows import blocks
from limen.errors import ConfigError, DataError
from limen.prompts.kinds import KINDS
from limen.records import Array, Family, Item, Trajectories
from limen.results.types import CellCounts
from limen.signals import Signal, Trace
from limen.signals.geometry import PROFILES
from limen.signals.signal import response_means
from limen.signals.time_path import FEWEST_SEGMENTS
from limen.study.config.schema import FeatureSettings
from limen.study.features.columns import OF_THE_END, SPAN_LENGTH, Level, subtask_columns, summaries_of
from limen.study.features.diagnostics import count_diagnostics, find_unanswered, require_answers
from limen.study.features.outcomes import Graded, grade, grade_tokens, name_answer
from limen.study.features.parts import UNREAD, Decode, at_point, block_of, labelled_steps
from limen.study.features.selection import applicable, known_at

_ORDERED_SUMMARIES = ("first", "last")
_ADVICE = {
    "reasoning": "Choose a model that reasons, turn its reasoning on, or leave span out.",
    "answer": "Raise max_new_tokens, so that the reasoning can end.",
}


@dataclass(frozen=True)
class CellTable:
    rows: pd.DataFrame
    counts: CellCounts
    items: tuple[Item, ...]  # those that have rows
    responses: tuple[str, ...]  # of each of them
    outcomes: pd.DataFrame  # of every answer, also of those that had ended at the reading point


def cell_table(
    family: Family,
    run: Trajectories,
    scrambled: Sequence[Trajectories],
    signals: Sequence[Signal],
    settings: FeatureSettings,
    tokens: int | None = None,
    decode: Decode | None = None,
) -> CellTable:
    """`scrambled` has a run for each draw of the token-input shuffle. `tokens` mark a reading point."""
    kind, graded = KINDS[family.kind], grade(family, run)
    signals = known_at(applicable(signals, kind), tokens, settings)
    reasons = find_unanswered(family, run)
    require_answers(family, reasons)
    is_kept = (reasons == "") | (family.unanswered == "wrong")  # by item
    if "correct" in graded.columns:
        graded.columns["correct"][reasons != ""] = 0.0
    ids = [item.id for item in family.items]
    outcomes = pd.DataFrame({"family": family.name, "item": ids, "correct": graded.columns.get("correct")})
    responses = np.array(run.texts, object)[graded.responses]
    counts: dict[str, Any] = {
        "responses": len(graded.responses),
        "truncated_prompts": int((run.truncated_tokens[graded.responses] > 0).sum()),
        "hit_token_limit": int(run.hit_token_limit[graded.responses].sum()) * kind.generates,
        **count_diagnostics(family, run, reasons),
    }
    outcomes, parts = outcomes[is_kept], None
    if tokens is not None:
        reads_text = any(signal.target or "text" in signal.needs for signal in signals)
        parts = at_point(run, graded.responses, tokens, decode if reads_text else None)
        counts["ended"] = int(is_kept.sum() - is_kept[parts.items].sum())
    elif kind.level == "step":
        parts = labelled_steps(family, run)
    elif any("segments" in signal.needs for signal in signals):
        _require_segments(run)
    if parts:
        family = replace(family, items=tuple(family.items[index] for index in parts.items))
        columns = {name: np.asarray(values)[parts.items] for name, values in graded.columns.items()}
        graded = Graded(np.arange(len(parts.items)), columns | parts.columns)
        run, scrambled, is_kept, responses = parts.run, (), is_kept[parts.items], responses[parts.items]
    rows, of_tokens = _rows(family, run, scrambled, graded, is_kept, signals, settings)
    return CellTable(
        rows.drop(columns=list(OF_THE_END), errors="ignore") if parts else rows,
        cast(CellCounts, counts | of_tokens),
        tuple(compress(family.items, is_kept)),
        tuple(responses[is_kept]),
        outcomes,
    )


def _require_segments(run: Trajectories) -> None:
    most = np.bincount(run.prompt_index[run.stretches["segments"].starts], minlength=1).max()
    if most < FEWEST_SEGMENTS:
        raise DataError(
            f"No response has more than {most} segment(s), and a path through time needs {FEWEST_SEGMENTS}. "
            'Lower `every` in features.segments, or check `split`: YAML reads \\n only in "double quotes".'
        )


def _rows(
    family: Family,
    run: Trajectories,
    scrambled: Sequence[Trajectories],
    graded: Graded,
    is_kept: Array,
    signals: Sequence[Signal],
    settings: FeatureSettings,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Those of the items that are kept, and the counts of their tokens."""
    level = KINDS[family.kind].level
    layout = _Layout(run, graded.responses, level, settings)
    if not layout.span_lengths.any():
        raise DataError(
            f"features.span is {settings.span!r}, and no response of {run.model.name} has any. "
            + _ADVICE[settings.span]
        )
    frames, non_finite = [], Counter[str]()
    for first, last in _item_blocks(run, graded.responses, signals):
        items, responses = slice(first, last), graded.responses[first:last]
        # With a single block, a user's signal gets arrays that are still mapped from their files.
        own = [run, *scrambled]
        if last - first < len(family.items):
            own = [block_of(each, responses[0], responses[-1] + 1) for each in own]
            responses = responses - responses[0]
        columns, counts = _signal_columns(
            replace(family, items=family.items[items]),
            own,
            graded.option_shares[items],
            is_kept[items],
            signals,
            _Layout(own[0], responses, level, settings, int(layout.token_item.searchsorted(first))),
        )
        frames.append(pd.DataFrame(columns))
        non_finite.update(counts)
    described = pd.DataFrame(_descriptive_columns(family, run, graded, layout))
    rows = pd.concat([described, pd.concat(frames, ignore_index=True)], axis=1)
    return rows[is_kept[layout.row_item]].reset_index(drop=True), {
        "tokens": int(is_kept[layout.token_item].sum()),
        "first_tokens_left_out": int((layout.is_covered & run.is_sink).sum())
        * (not settings.include_first_token),
        "huge_states": int((layout.is_covered & run.is_huge).sum()),
        "non_finite": dict(non_finite),
    }


def _item_blocks(run: Trajectories, responses: Array, signals: Sequence[Signal]) -> Iterable[tuple[int, int]]:
    """LIMEN's signals read one response at a time. A user's may compare them, and so gets them all."""
    if any(signal.target for signal in signals):
        return [(0, len(responses))]
    largest = run.paths if run.states is None else run.states
    return blocks(np.append(run.offsets[responses], run.offsets[-1]), largest[0].size)


def _signal_columns(
    family: Family,
    runs: Sequence[Trajectories],
    option_shares: Sequence[Array],
    is_kept: Array,
    signals: Sequence[Signal],
    layout: "_Layout",
) -> tuple[dict[str, Any], dict[str, int]]:
    """With the counts of values that are not finite. The real run comes before the scrambled ones."""
    (run, *scrambled), settings = runs, layout.settings
    questions = (item.prompt[item.fixed_prefix :] for item in family.items)
    trace = Trace(
        run,
        option_shares,
        span=settings.span,
        reading_depth=settings.reading_depth,
        name_answer=partial(name_answer, family),
        texts=[
            f"{each}\n{run.texts[index]}" for each, index in zip(questions, layout.responses, strict=True)
        ],
        window=settings.confidence_window,
    )
    columns: dict[str, Any] = {}
    non_finite: dict[str, int] = {}
    for signal in signals:
        if "peers" in signal.needs:  # it is added once the other models' cells are there
            continue
        values = _computed(signal, trace, len(family.items))
        if signal.fitted:
            columns |= {name: layout.inputs(signal, each) for name, each in values.items()}
        else:
            columns |= layout.columns(signal, values)
            columns |= _shuffled_columns(signal, values, trace, scrambled, layout)
            non_finite |= _count_non_finite(signal, values, layout, is_kept)
    return columns | _layer_profiles(trace, layout), non_finite


class _Layout:
    """Which tokens and responses of a run are analysed, and which table row each belongs to."""

    def __init__(
        self, run: Trajectories, responses: Array, level: Level, settings: FeatureSettings, earlier: int = 0
    ) -> None:
        self.settings = settings
        self.earlier = earlier  # the analysed tokens of the cell's earlier blocks
        self.by_token = level == "token"
        self.responses = responses  # by item, the one that stands for it
        self._offsets = run.offsets
        is_within = run.is_within(settings.span)
        self.is_covered = np.isin(run.prompt_index, responses) & is_within  # by token, sinks included
        self._is_kept = self.is_covered & (~(run.is_sink | run.is_huge) | settings.include_first_token)
        self.span_lengths = np.add.reduceat(is_within, run.offsets[:-1])[responses]  # by item
        self.tokens = np.flatnonzero(self._is_kept)
        self.is_read = run.token_id[self.tokens] != UNREAD
        self.token_item = np.searchsorted(responses, run.prompt_index[self.tokens])
        self.row_item = self.token_item if self.by_token else np.arange(len(responses))

    def analysed(self, signal: Signal, values: Array) -> Array:
        """One metric's values for the analysed tokens or, above token level, for each item."""
        if signal.level == "item":
            return values
        return values[self.tokens if signal.level == "token" else self.responses]

    def columns(self, signal: Signal, values: Mapping[str, Array]) -> dict[str, Array]:
        columns: dict[str, Array] = {}
        for metric in signal.metrics:
            analysed = self.analysed(signal, values[metric.name])
            if signal.level == "token":
                columns |= self.of_tokens(metric.name, analysed, summaries_of(metric, self.settings))
            else:
                columns[metric.name] = analysed[self.row_item]
        return columns

    def of_tokens(self, name: str, analysed: Array, summaries: Sequence[str]) -> dict[str, Array]:
        if self.by_token:
            return {name: analysed.astype(np.float64)}
        by_summary = summarise(analysed, self.token_item, len(self.responses), summaries)
        return {f"{name}_{summary}": values for summary, values in by_summary.items()}

    def vectors(self, values: Array) -> list[Array]:
        """A vector for each table row, from one for each token of the run."""
        if self.by_token:
            return list(values[self.tokens].astype(np.float32))
        return list(response_means(values, self._offsets, self._is_kept)[self.responses].astype(np.float32))

    def inputs(self, signal: Signal, values: Array) -> list[Any]:
        """What a fitted signal reads, for each table row. Of a response's tokens, the last one counts."""
        if signal.level != "token":
            chosen = list(self.analysed(signal, values)[self.row_item])
        else:
            tokens = self.tokens
            if not self.by_token:
                tokens = np.full(len(self.responses), -1)
                np.maximum.at(tokens, self.token_item, self.tokens)
            chosen = [values[token] if token >= 0 else None for token in tokens]
        if signal.fitted == "text":
            return chosen
        return [None if each is None else list(np.atleast_2d(each).astype(np.float32)) for each in chosen]


def summarise(values: Array, response: Array, responses: int, summaries: Sequence[str]) -> dict[str, Array]:
    """`response` gives each row's response. One with no finite value gets NaN."""
    finite = np.isfinite(values)
    groups = pd.Series(values[finite], dtype=np.float64).groupby(response[finite])
    return {
        summary: (groups.std(ddof=0) if summary == "std" else groups.agg(summary))
        .reindex(range(responses))
        .to_numpy()
        for summary in summaries
    }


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


def _count_non_finite(
    signal: Signal, values: Mapping[str, Array], layout: _Layout, is_kept: Array
) -> dict[str, int]:
    """By metric that has any, among the items that are kept."""
    counted = is_kept[layout.token_item] if signal.level == "token" else is_kept
    counts = {}
    for metric in signal.metrics:
        is_due = counted & layout.is_read if metric.reveals_token and signal.level == "token" else counted
        counts[metric.name] = int((~np.isfinite(layout.analysed(signal, values[metric.name])[is_due])).sum())
    return {name: count for name, count in counts.items() if count}


def _descriptive_columns(
    family: Family, run: Trajectories, graded: Graded, layout: _Layout
) -> dict[str, Any]:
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


def shuffled_column(column: str, shuffle: str, draw: int) -> str:
    return f"{column}@{shuffle}{draw}"


def layer_order(points: int, draw: int) -> Array | None:
    """A new order of a path's interior points, or None where it has fewer than two."""
    if points < 4:
        return None
    generator = np.random.default_rng([points, draw])
    order = np.arange(points)
    while np.array_equal(order, np.arange(points)):
        generator.shuffle(order[1:-1])
    return order


def _row_order(response: Array, draw: int, earlier: int) -> Array:
    """Row indices permuted within each response. `response` is sorted, and follows `earlier` rows."""
    generator = np.random.Generator(np.random.PCG64(draw).advance(earlier))
    return np.lexsort((generator.random(len(response)), response))


def _shuffled_columns(
    signal: Signal,
    values: Mapping[str, Array],
    trace: Trace,
    scrambled: Sequence[Trajectories],
    layout: _Layout,
) -> dict[str, Array]:
    """The signal's columns under each shuffle and draw. A shuffle that cannot move a column leaves it out."""
    settings = layout.settings
    draws = {shuffle: range(settings.shuffle_draws.get(shuffle, 0)) for shuffle in signal.shuffles}
    by_draw = {}
    for draw in draws.get("layers", ()):
        if (order := layer_order(trace.run.model.layers + 1, draw)) is not None:
            by_draw["layers", draw] = layout.columns(
                signal, signal.compute(replace(trace, layer_order=order))
            )
    for draw in draws.get("segments", ()):
        by_draw["segments", draw] = layout.columns(signal, signal.compute(replace(trace, segment_draw=draw)))
    for draw in draws.get("token_rows", ()):
        by_draw["token_rows", draw] = _with_rows_shuffled(signal, values, layout, draw)
    for draw, run in zip(draws.get("token_input", ()), scrambled, strict=False):
        shuffled = signal.compute(replace(trace, run=run))
        if signal.level == "token" and not (layout.by_token or settings.include_first_token):
            # In another order, other tokens have the huge states.
            shuffled = {name: np.where(run.is_huge, np.nan, each) for name, each in shuffled.items()}
        by_draw["token_input", draw] = layout.columns(signal, shuffled)
    return {
        shuffled_column(name, shuffle, draw): column
        for (shuffle, draw), columns in by_draw.items()
        for name, column in columns.items()
    }


def _with_rows_shuffled(
    signal: Signal, values: Mapping[str, Array], layout: _Layout, draw: int
) -> dict[str, Array]:
    """Of a response's summaries, only those that depend on the order of its tokens can move."""
    tokens = layout.tokens[_row_order(layout.token_item, draw, layout.earlier)]
    columns: dict[str, Array] = {}
    for metric in signal.metrics:
        ordered = [each for each in summaries_of(metric, layout.settings) if each in _ORDERED_SUMMARIES]
        columns |= layout.of_tokens(metric.name, values[metric.name][tokens], ordered)
    return columns


def _layer_profiles(trace: Trace, layout: _Layout) -> dict[str, list[Array]]:
    """Speed and angle by layer, which a report draws wherever the run has paths."""
    if not trace.run.has_paths:
        return {}
    profiles, columns = PROFILES.compute(trace), {}
    for metric in PROFILES.metrics:
        if by_layer := [profiles[each.name] for each in metric.for_depth(trace.run.model.layers)]:
            columns[f"{metric.name}_by_layer"] = layout.vectors(np.stack(by_layer, axis=1))
    return columns
