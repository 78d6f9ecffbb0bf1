"""A first pass over a model's files: they agree in shape, and each has a digest."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np

from limen.errors import DataError, LimenWarning
from limen.metrics.mistakes import check_vocabulary_is_whole
from limen.progress import with_progress
from limen.records import Array, Axis
from limen.saved.response import WITHOUT_PADDING, SavedResponse, read_response

_CHANCE_MATCHES = 10
_FEWEST_PADDED = 3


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


def survey(paths: Sequence[Path], axes: Sequence[Axis], name: str) -> Survey:
    first = read_response(paths[0], axes)
    _require_whole_vocabulary(first, paths[0])
    layout, arrays = first.layout, frozenset(first.arrays)
    _, points, width = first.states.shape
    del first
    files, tokens, precisions, matches = {}, {}, set(), np.zeros(2, int)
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
        if odd := response.odd_baselines:
            raise DataError(
                f"{path}: the saved {', '.join(sorted(odd))} cannot be what limen.probability_baselines "
                "gives. Save its arrays, or the logits."
            )
        if "token_ids" in response.arrays:
            tokens[path] = response.arrays["token_ids"].copy()
        matches += _matches(response)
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


def _matches(response: SavedResponse) -> tuple[int, int]:
    if not response.arrays.keys() >= {"logits", "token_ids"}:
        return 0, 0
    likeliest, tokens = response.arrays["logits"][:-1].argmax(axis=1), response.arrays["token_ids"]
    return int((likeliest == tokens[:-1]).sum()), int((likeliest == tokens[1:]).sum())


def _require_whole_vocabulary(response: SavedResponse, path: Path) -> None:
    with warnings.catch_warnings(record=True, action="always") as caught:
        if "logits" in response.arrays:
            check_vocabulary_is_whole(response.arrays["logits"][:100].astype(np.float64))
    for warning in caught or ():
        if issubclass(warning.category, LimenWarning):
            raise DataError(f"{path}: {warning.message}")
