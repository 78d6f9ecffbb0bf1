"""A model's saved responses as trajectories, in two passes over its files.

`survey` checks that the files agree in shape, and gives each a digest. `read_trajectories` then reduces each
file to compact paths before it opens the next.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from limen._util.reasoning import answer_of
from limen._util.rows import row_file
from limen._util.terminal import with_progress
from limen.errors import DataError
from limen.io.states.files import UNKNOWN_TOKEN, WITHOUT_PADDING, SavedResponse, read_response
from limen.records import Array, Axis, LoggedTokens, ModelIdentity, Stretches, Trajectories
from limen.signals.confidence import BASELINE_NAMES, probability_baselines, sign_of_top_k

# From a response's states, its sinks and `_compact_paths`, to what the study keeps of those states.
Reduce = Callable[[Array, Array, Callable[[Array], Array]], Mapping[str, Stretches]]

_CHANCE_MATCHES = 10
_FEWEST_PADDED = 3
_VALUES_AT_A_TIME = 2**20  # bounds the float64 copies


@dataclass(frozen=True)
class SavedFile:
    path: Path
    digest: str
    states_digest: str  # equal for files with the same states
    tokens: int
    logged: LoggedTokens | None = None  # for a file of vLLM's


@dataclass(frozen=True)
class Survey:
    """A model's files, and the shape that they share."""

    files: dict[Path, SavedFile]
    points: int  # of a path: the blocks, and the input of the first
    width: int
    arrays: frozenset[str]
    precisions: tuple[str, ...]


def survey(
    paths: Sequence[Path], axes: Sequence[Axis], name: str, logged: Mapping[Path, LoggedTokens] | None = None
) -> Survey:
    """`logged` has the log's record for each file that is in vLLM's layout."""
    logged = logged or {}
    first = read_response(paths[0], axes, logged.get(paths[0]))
    _require_whole_vocabulary(first, paths[0])
    layout, arrays = first.layout, frozenset(first.arrays)
    _, points, width = first.states.shape
    del first
    files, tokens, precisions, matches = {}, {}, set(), np.zeros(2, int)
    for path in with_progress(paths, f"checking {name}", len(paths), "file"):
        response = read_response(path, axes, logged.get(path))
        for key in ("arrays", *layout):
            if response.layout[key] != layout[key]:
                raise DataError(
                    f"{path} differs from {paths[0].name} in its {key}: {response.layout[key]}, not "
                    f"{layout[key]}. Save every response in one way, and check that the axes of "
                    f"`hidden_states` are [{', '.join(axes)}], or else declare the model's `axes`."
                )
        states_digest = sha256(np.ascontiguousarray(response.states).data).hexdigest()
        files[path] = SavedFile(path, response.digest, states_digest, len(response.states), logged.get(path))
        precisions.add(response.precision)
        if wrong := response.baselines_out_of_range:
            raise DataError(
                f"{path}: the saved {', '.join(sorted(wrong))} cannot be what limen.probability_baselines "
                "gives. Save its arrays, or the logits."
            )
        if "token_ids" in response.arrays and path not in logged:
            tokens[path] = response.arrays["token_ids"].copy()
        matches += _likeliest_token_matches(response)
        del response  # or two files would be in memory while the next is read
    own, following = matches
    if following > 2 * own + _CHANCE_MATCHES:
        raise DataError(
            f"In the files of {name}, the likeliest token of a row is that row's entry of `token_ids` "
            f"{own:,} times, and the next row's {following:,} times, so the rows are shifted by one. A row "
            "holds what predicts its token: begin with the states and logits of the prompt's last token."
        )
    _require_no_pad_token(tokens)
    return Survey(files, points, width, arrays, tuple(sorted(precisions)))


def _require_no_pad_token(tokens: Mapping[Path, Array]) -> None:
    """A batch's pad token has real states. It shows as runs at one end of several files, and nowhere else."""
    for step in (1, -1):
        followed: set[int] = set()
        runs: dict[int, dict[Path, int]] = defaultdict(dict)
        for path, written in tokens.items():
            ids = written[::step]
            followed.update(ids[:-1][ids[:-1] != ids[1:]].tolist())
            if len(ids) > 2 and ids[-1] == ids[-2] and (ids != ids[-1]).any():
                runs[int(ids[-1])][path] = int((ids[::-1] != ids[-1]).argmax())
        for token, padded in runs.items():
            # A blank line is a run too, but always of two.
            if token not in followed and len(padded) >= _FEWEST_PADDED and max(padded.values()) > 2:
                raise DataError(
                    f"{len(padded):,} files, such as {next(iter(padded))}, are filled up with the token "
                    f"{token}, which occurs nowhere else, so it is padding. {WITHOUT_PADDING}"
                )


def _likeliest_token_matches(response: SavedResponse) -> tuple[int, int]:
    """How often a row's likeliest token is its own token, and how often the next row's."""
    if not response.arrays.keys() >= {"logits", "token_ids"}:
        return 0, 0
    likeliest, tokens = response.arrays["logits"][:-1].argmax(axis=1), response.arrays["token_ids"]
    return int((likeliest == tokens[:-1]).sum()), int((likeliest == tokens[1:]).sum())


def _require_whole_vocabulary(response: SavedResponse, path: Path) -> None:
    if "logits" in response.arrays and (
        sign := sign_of_top_k(response.arrays["logits"][:100].astype(np.float64))
    ):
        raise DataError(
            f"{path}: `logits` looks like only the likeliest tokens: {sign}. Save the raw logits of the "
            "whole vocabulary, or name top-k log-probabilities `top_logprobs`."
        )


@dataclass(frozen=True)
class SavedItem:
    file: SavedFile
    prompt: str  # the family's texts, which may be empty
    response: str
    gap: int | None  # where its tokens must be located: the characters put before the file's response


def read_trajectories(
    items: Sequence[SavedItem], axes: Sequence[Axis], model: ModelIdentity, keep_states: bool, reduce: Reduce
) -> Trajectories:
    offsets = np.cumsum([0, *(item.file.tokens for item in items)])
    points = model.layers + 1
    parts, kept, texts, precisions = [], [], [], set()
    with (
        row_file(np.empty((0, points, min(points, model.width)), np.float32)) as path_file,
        row_file(np.empty((0, points, model.width), np.float32)) as state_file,
    ):
        for item in items:
            response = read_response(item.file.path, axes, item.file.logged)
            if response.digest != item.file.digest:
                raise DataError(f"{item.file.path.name} changed during the run. Run the study again.")
            for part in _slices(response.states):
                path_file.append(_compact_paths(part))
                if keep_states:
                    state_file.append(part)
            parts.append(_token_columns(response, item.prompt) | _char_offsets(response, item))
            kept.append(reduce(response.states, parts[-1]["is_sink"], _compact_paths))
            # Where the family has no text, the tokens tell which responses are the same.
            texts.append(item.response or " ".join(map(str, response.arrays.get("token_ids", ()))))
            precisions.add(response.precision)
            del response, part  # or two files would be in memory while the next is read
        paths, states = path_file.whole(), state_file.whole() if keep_states else None
    columns: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Trajectories(
        model=model,
        location="residual",
        offsets=offsets,
        texts=tuple(texts),
        answers=tuple(map(answer_of, texts)),
        truncated_tokens=np.zeros(len(items), np.int64),
        hit_token_limit=np.zeros(len(items), bool),
        baselines={name: columns.pop(name) for name in BASELINE_NAMES},
        paths=paths,
        states=states,
        stretches={name: Stretches.joined([each[name] for each in kept], offsets) for name in kept[0]},
        devices=("saved as",),
        precisions=tuple(sorted(precisions)),
        **columns,
    ).without_huge_means()


def _compact_paths(states: Array) -> Array:
    """[n, layers, width] in as few coordinates as keep every distance, angle and norm within a path.

    Steps are factorised rather than states, so a small step keeps its precision beside a large state.
    """
    steps = np.diff(states.astype(np.float64), axis=1, prepend=0)
    return np.asarray(np.linalg.qr(steps.mT, mode="r")).mT.cumsum(axis=1).astype(np.float32)


def _token_columns(response: SavedResponse, prompt: str) -> dict[str, Array]:
    """Without `prompt_ids`, the prompt's characters and its last word stand in for its tokens."""
    arrays, states = response.arrays, response.states
    prompt_ids = arrays.get("prompt_ids")
    if prompt_ids is None:
        length, last = len(prompt), UNKNOWN_TOKEN - zlib.crc32("".join(prompt.split()[-1:]).encode())
    else:
        length, last = len(prompt_ids), int(prompt_ids[-1])
    tokens = arrays.get("token_ids", np.full(len(states), UNKNOWN_TOKEN)).astype(np.int64)
    is_sink = (np.arange(len(states)) == 0) & (prompt_ids is not None and length == 1)
    ordinary = states[int(is_sink[0]) :]
    if len(ordinary):
        mean_path = _compact_paths(ordinary.mean(axis=0, dtype=np.float64)[None])
    else:
        mean_path = np.full_like(_compact_paths(states), np.nan)
    return {
        **_baselines(response),
        "token_id": tokens,
        "input_token_id": np.concatenate([[last], tokens[:-1]]),
        "is_sink": is_sink,
        "prompt_tokens": np.array([length]),
        "mean_paths": mean_path,
    }


def _char_offsets(response: SavedResponse, item: SavedItem) -> dict[str, Array]:
    if item.gap is None:
        return {}
    offsets = response.arrays["char_offsets"].astype(np.int64) + item.gap
    if offsets.shape[1] != 2 or (np.diff(offsets) < 0).any() or offsets.max() > len(item.response):
        raise DataError(
            f"{item.file.path.name}: `char_offsets` must give each token's start and end within the "
            f"{len(item.response) - item.gap} characters of its response. Count from the response's "
            "beginning."
        )
    return {"char_offsets": offsets}


def _baselines(response: SavedResponse) -> dict[str, Array]:
    arrays = response.arrays
    if (logits := arrays.get("logits")) is None:
        lacking = np.full(len(response.states), np.nan)
        ready = {name: arrays.get(name, lacking).astype(np.float64) for name in BASELINE_NAMES}
        return ready | {"top1_token_id": np.full(len(response.states), UNKNOWN_TOKEN)}
    likeliest, slices = logits.argmax(axis=1), _slices(logits)
    tokens = np.array_split(arrays.get("token_ids", likeliest), len(slices))
    parts = [probability_baselines(*each, top_k=False) for each in zip(slices, tokens, strict=True)]
    computed = {name: np.concatenate([part[name] for part in parts]) for name in BASELINE_NAMES}
    return computed | {"top1_token_id": likeliest}


def _slices(values: Array) -> list[Array]:
    return np.array_split(values, min(values.size // _VALUES_AT_A_TIME + 1, len(values)))
