"""The columns of a cache entry, and the assembly of entries into Trajectories."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from limen.extraction.options import OutputSpec
from limen.records import Array, CacheEntry, Location, ModelIdentity, Stretches, Trajectories
from limen.signals.confidence import BASELINE_NAMES

READING = "reading."  # opens the name of a column that only some entries have
OPENING = "opening."  # in `whole`, opens the name of a column of the row for the prompt's last token
# The columns that tell how a token was predicted. All others are about a state.
OF_PREDICTION = ("token_id", "top1_token_id", "baselines", f"{READING}self_certainty", f"{READING}top_k")


def empty_rows(count: int, model: ModelIdentity, wanted: OutputSpec) -> dict[str, Array]:
    points = model.layers + 2
    rows: dict[str, Array] = {
        "token_id": np.zeros(count, np.int32),
        "input_token_id": np.zeros(count, np.int32),
        "top1_token_id": np.full(count, -1, np.int32),
        "is_sink": np.zeros(count, bool),
        "is_reasoning": np.zeros(count, bool),
        "baselines": np.full((count, len(BASELINE_NAMES)), np.nan, np.float32),
        "path": np.zeros((count, points * (points + 1) // 2), np.float32),
    }
    if wanted.keep_states:
        rows["states"] = np.zeros((count, points, model.width), np.float32)
    return rows


def assemble(
    entries: Sequence[CacheEntry], model: ModelIdentity, location: Location, wanted: OutputSpec
) -> Trajectories:
    template = empty_rows(0, model, wanted)

    def column(name: str) -> Array:
        return np.concatenate([template[name], *(entry.rows[name] for entry in entries)])

    states = None
    if wanted.keep_states:
        points = [*range(model.layers), model.layers + (location == "normed")]
        states = np.concatenate(
            [rows["states"][:, points] for rows in (template, *(e.rows for e in entries))]
        )
    mean_paths = np.concatenate([template["path"], *(entry.mean_path[None] for entry in entries)])
    offsets = np.cumsum([0, *(len(entry.rows["token_id"]) for entry in entries)])
    stretches = {
        name: Stretches.joined([entry.stretches[name] for entry in entries], offsets)
        for name in (entries[0].stretches if entries else ())
    }
    if means := stretches.get("mean_paths"):
        stretches["mean_paths"] = replace(means, values=_expand_paths(means.values, model.layers, location))
    opening = None
    if wanted.keeps_opening:
        opening = assemble(list(map(_opening, entries)), model, location, replace(wanted, state="before"))
    return Trajectories(
        model=model,
        location=location,
        offsets=offsets,
        texts=tuple(entry.text for entry in entries),
        prompt_tokens=np.array([entry.prompt_tokens for entry in entries], np.int64),
        truncated_tokens=np.array([entry.truncated_tokens for entry in entries], np.int64),
        hit_token_limit=np.array([entry.hit_token_limit for entry in entries], bool),
        mean_paths=_expand_paths(mean_paths, model.layers, location),
        token_id=column("token_id").astype(np.int64),
        input_token_id=column("input_token_id").astype(np.int64),
        top1_token_id=column("top1_token_id").astype(np.int64),
        is_sink=column("is_sink"),
        baselines=dict(zip(BASELINE_NAMES, column("baselines").T.astype(np.float64, order="C"), strict=True)),
        paths=_expand_paths(column("path"), model.layers, location),
        states=states,
        devices=tuple(sorted({entry.device for entry in entries})),
        precisions=tuple(sorted({entry.precision for entry in entries})),
        answers=tuple(entry.answer for entry in entries),
        is_reasoning=column("is_reasoning"),
        state=wanted.state,
        readings=_readings(entries) if entries else {},
        stretches=stretches,
        opening=opening,
    )


def _opening(entry: CacheEntry) -> CacheEntry:
    rows = {
        name.removeprefix(OPENING): each for name, each in entry.whole.items() if name.startswith(OPENING)
    }
    first = np.zeros(1, np.int64)
    stretches = {"mean_paths": Stretches.of_rows(first, rows["path"])}
    if "probed" in rows:
        stretches["probed"] = Stretches.of_rows(first, rows.pop("probed"))
    return replace(entry, rows=rows, whole={}, stretches=stretches)


def from_full_states(entry: CacheEntry, wanted: OutputSpec) -> CacheEntry:
    """What a probe reads, from an entry that holds every state."""
    columns = dict(entry.rows)
    states = columns.pop("states")
    stretches = {}
    if wanted.keep.layers:
        rows = wanted.keep.probed(len(states), wanted.shift)
        stretches["probed"] = Stretches.of_rows(rows, states[rows[:, None], wanted.keep.layers])
    return wanted.keep.narrowed(replace(entry, rows=columns, stretches=stretches))


def _readings(entries: Sequence[CacheEntry]) -> dict[str, Array]:
    by_row = {
        name.removeprefix(READING): np.concatenate([entry.rows[name] for entry in entries])
        for name in entries[0].rows
        if name.startswith(READING)
    }
    whole = (name for name in entries[0].whole if not name.startswith(OPENING))
    return by_row | {name: np.stack([entry.whole[name] for entry in entries]) for name in whole}


def _expand_paths(triangles: Array, layers: int, location: Location) -> Array:
    """Stored triangles [n, ·] as points [n, layers + 1, k]."""
    normed = location == "normed"
    paths = np.zeros((len(triangles), layers + 1, layers + 1 + normed), np.float32)
    start = 0
    for layer in range(layers + 1):
        paths[:, layer, : layer + 1] = triangles[:, start : start + layer + 1]
        if layer:
            paths[:, layer] += paths[:, layer - 1]
        start += layer + 1
    if normed:
        paths[:, -1] = triangles[:, start:]
    paths[np.isnan(triangles[:, 0])] = np.nan
    return paths
