"""A first pass over a model's files: they agree in shape, and each has a digest."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np

from limen.errors import DataError
from limen.metrics.mistakes import check_vocabulary_is_whole
from limen.progress import with_progress
from limen.records import Axis
from limen.saved.response import SavedResponse, read_response

_CHANCE_MATCHES = 10


@dataclass(frozen=True)
class SavedFile:
    path: Path
    digest: str
    states_digest: str  # equal for files with the same states
    tokens: int


@dataclass(frozen=True)
class Survey:
    files: dict[Path, SavedFile]
    points: int  # of a path: the blocks, and the input of the first
    width: int
    arrays: frozenset[str]
    precisions: tuple[str, ...]
    notes: tuple[str, ...]


def survey(paths: Sequence[Path], axes: Sequence[Axis], name: str) -> Survey:
    first = read_response(paths[0], axes)
    layout, notes, arrays = first.layout, _doubts(first), frozenset(first.arrays)
    _, points, width = first.states.shape
    del first
    files, precisions, odd, matches = {}, set(), set(), np.zeros(2, int)
    for path in with_progress(paths, f"checking {name}", len(paths), "file"):
        response = read_response(path, axes)
        for key in ("arrays", *layout):
            if response.layout[key] != layout[key]:
                raise DataError(
                    f"{path} differs from {paths[0].name} in its {key}: {response.layout[key]}, not "
                    f"{layout[key]}. Save every response in one way, and check that the axes of "
                    f"`hidden_states` are [{', '.join(axes)}], or else declare the model's `axes`."
                )
        states_digest = sha256(np.ascontiguousarray(response.states).data).hexdigest()
        files[path] = SavedFile(path, response.digest, states_digest, len(response.states))
        precisions.add(response.precision)
        odd |= response.odd_baselines
        matches += _matches(response)
        del response  # or two files would be in memory while the next is read
    own, following = matches
    if following > 2 * own + _CHANCE_MATCHES:
        raise DataError(
            f"In the files of {name}, the likeliest token of a row is that row's entry of `token_ids` "
            f"{own:,} times, and the next row's {following:,} times, so the rows are shifted by one. A row "
            "holds what predicts its token: begin with the states and logits of the prompt's last token."
        )
    if odd:
        notes += (
            f"the saved {', '.join(sorted(odd))} cannot be what limen.probability_baselines gives. A "
            "baseline that is weaker than the model's real confidence flatters the candidates.",
        )
    return Survey(files, points, width, arrays, tuple(sorted(precisions)), notes)


def _matches(response: SavedResponse) -> tuple[int, int]:
    if not response.arrays.keys() >= {"logits", "token_ids"}:
        return 0, 0
    likeliest, tokens = response.arrays["logits"][:-1].argmax(axis=1), response.arrays["token_ids"]
    return int((likeliest == tokens[:-1]).sum()), int((likeliest == tokens[1:]).sum())


def _doubts(response: SavedResponse) -> tuple[str, ...]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        if "logits" in response.arrays:
            check_vocabulary_is_whole(response.arrays["logits"][:100].astype(np.float64))
    return tuple(str(warning.message) for warning in caught or ())
