"""The columns of a cache entry, and the assembly of entries into Trajectories."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from limen._util.rows import blocks, row_file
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
    }
    if wanted.keep.paths:
        rows["path"] = np.zeros((count, points * (points + 1) // 2), np.float32)
    else:
        rows["sizes"] = np.zeros((count, points), np.float32)
    if wanted.keep_states:
        rows["states"] = np.zeros((count, points, model.width), np.float32)
    return rows


def assemble(
    entries: Sequence[CacheEntry], model: ModelIdentity, location: Location, wanted: OutputSpec
) -> Trajectories:
    rows = [entry.rows for entry in entries] or [empty_rows(0, model, wanted)]
    columns = {
        name: convert(np.concatenate([each[name] for each in rows]))
        for name, convert in _conversions(rows[0], model, location).items()
    }
    offsets = np.cumsum([0, *(len(entry.rows["token_id"]) for entry in entries)])
    return _trajectories(entries, columns, offsets, model, location, wanted)


def assemble_on_disk(
    entries: Iterator[tuple[int, CacheEntry]],
    model: ModelIdentity,
    location: Location,
    wanted: OutputSpec,
    folder: Path | None,
) -> Trajectories:
    """From numbered entries in any order. Large columns are mapped from temporary files in `folder`."""
    if (first := next(entries, None)) is None:
        return assemble([], model, location, wanted)
    conversions = _conversions(first[1].rows, model, location)
    like = {**first[1].rows, **empty_rows(0, model, wanted)}
    record = np.empty(0, [(name, like[name].dtype, like[name].shape[1:]) for name in conversions])
    rest, places, no_rows = {}, {}, dict[str, Array]()
    with ExitStack() as stack:
        unordered = stack.enter_context(row_file(record, folder))
        for index, entry in chain([first], entries):
            rows = np.empty(len(entry.rows["token_id"]), record.dtype)
            for name in conversions:
                rows[name] = entry.rows[name]
            rest[index], places[index] = replace(entry, rows=no_rows), (unordered.append(rows), len(rows))
        offsets = np.cumsum([0, *(places[index][1] for index in range(len(places)))])
        files = {
            name: stack.enter_context(row_file(convert(record[name]), folder))
            for name, convert in conversions.items()
        }
        for block in blocks(offsets, record.itemsize // 4):
            rows = unordered.read(places[index] for index in range(*block))
            for name, convert in conversions.items():
                files[name].append(convert(rows[name]))
        columns = {name: file.whole() for name, file in files.items()}
    return _trajectories(
        [rest[index] for index in range(len(rest))], columns, offsets, model, location, wanted
    )


def _conversions(
    names: Iterable[str], model: ModelIdentity, location: Location
) -> dict[str, Callable[[Array], Array]]:
    """For each stored column, what makes rows of `Trajectories` of its rows."""
    points = [*range(model.layers), model.layers + (location == "normed")]
    changes: dict[str, Callable[[Array], Array]] = {
        **dict.fromkeys(("token_id", "input_token_id", "top1_token_id"), lambda ids: ids.astype(np.int64)),
        "baselines": lambda values: values.astype(np.float64),
        "path": lambda triangles: _expand_paths(triangles, model.layers, location),
        "sizes": lambda sizes: sizes[:, points, None],
        "states": lambda states: states[:, points],
    }
    return {name: changes.get(name, np.asarray) for name in names}


def _trajectories(
    entries: Sequence[CacheEntry],
    columns: Mapping[str, Array],
    offsets: Array,
    model: ModelIdentity,
    location: Location,
    wanted: OutputSpec,
) -> Trajectories:
    """From the rows of all entries end to end, and the rest of each entry."""
    no_path = empty_rows(0, model, wanted.with_paths)["path"]
    mean_paths = np.concatenate([no_path, *(entry.mean_path[None] for entry in entries)])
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
        token_id=columns["token_id"],
        input_token_id=columns["input_token_id"],
        top1_token_id=columns["top1_token_id"],
        is_sink=columns["is_sink"],
        baselines=dict(zip(BASELINE_NAMES, columns["baselines"].T, strict=True)),
        paths=columns["path" if wanted.keep.paths else "sizes"],
        states=columns["states"] if wanted.keep_states else None,
        devices=tuple(sorted({entry.device for entry in entries})),
        precisions=tuple(sorted({entry.precision for entry in entries})),
        answers=tuple(entry.answer for entry in entries),
        is_reasoning=columns["is_reasoning"],
        state=wanted.state,
        readings=_readings(entries, columns) if entries else {},
        stretches=stretches,
        opening=opening,
    )


def _opening(entry: CacheEntry) -> CacheEntry:
    rows = {
        name.removeprefix(OPENING): each for name, each in entry.whole.items() if name.startswith(OPENING)
    }
    first = np.zeros(1, np.int64)
    stretches = {"mean_paths": Stretches.of_rows(first, rows["path"])} if "path" in rows else {}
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


def without_paths(entry: CacheEntry, layers: int) -> CacheEntry:
    """With the sizes of each row's states in place of its path."""

    def reduced(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
        kept = dict(arrays)
        if (triangles := kept.pop(f"{prefix}path", None)) is not None:
            sizes = np.linalg.norm(_expand_paths(triangles, layers, "residual"), axis=-1)
            normed = np.linalg.norm(triangles[:, -(layers + 2) :], axis=-1)
            kept[f"{prefix}sizes"] = np.column_stack([sizes, normed])
        return kept

    return replace(entry, rows=reduced(entry.rows, ""), whole=reduced(entry.whole, OPENING))


def _readings(entries: Sequence[CacheEntry], columns: Mapping[str, Array]) -> dict[str, Array]:
    by_row = {name.removeprefix(READING): rows for name, rows in columns.items() if name.startswith(READING)}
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
