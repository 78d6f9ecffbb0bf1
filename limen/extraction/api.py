"""`limen.extract`: prompts in, a table of per-token metrics out."""

import inspect
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from limen.errors import ConfigError, DataError, LimenWarning, suggest
from limen.extraction.extractor import Extractor, Progress
from limen.metrics import METRIC_NAMES, trajectory_metrics
from limen.records import Decoding, Request, Trajectories

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_A_TIME = 1024  # bounds the float64 copies that the metrics make


@dataclass(frozen=True, eq=False)
class Extraction:
    trajectories: Trajectories

    @property
    def texts(self) -> tuple[str, ...]:
        return self.trajectories.texts

    def __len__(self) -> int:
        return len(self.trajectories)

    def __repr__(self) -> str:
        rows = self.trajectories
        return f"Extraction({rows.model.name}, {len(rows)} responses, {len(rows.paths)} tokens)"

    def to_frame(self) -> "pd.DataFrame":
        """A row per response token: where it is, the seven metrics and the four baselines."""
        import pandas as pd

        rows = self.trajectories
        starts = range(0, max(len(rows.paths), 1), _ROWS_AT_A_TIME)
        parts = [trajectory_metrics(rows.paths[start : start + _ROWS_AT_A_TIME]) for start in starts]
        return pd.DataFrame(
            {
                "prompt_index": rows.prompt_index,
                "position": rows.position,
                "token_id": rows.token_id,
                "input_token_id": rows.input_token_id,
                **{name: np.concatenate([part[name] for part in parts]) for name in METRIC_NAMES},
                **rows.baselines,
                "top1_token_id": rows.top1_token_id,
                "is_sink": rows.is_sink,
            }
        )


def extract(
    model: Any,
    prompts: Iterable[str],
    *,
    responses: Iterable[str] | None = None,
    max_new_tokens: int = 16,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    stop: str | Sequence[str] = (),
    chat: bool = False,
    batch_size: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Extraction:
    """Score `responses` to `prompts`, or generate them, and keep each response token's trajectory.

    `model` is a hub id, a folder or a loaded model. Prompts are used as given unless `chat` is set.
    `options` are Extractor's: tokenizer, revision, dtype, device, location, keep_states, truncate, …
    """
    questions = _as_list("prompts", prompts)
    answers = [None] * len(questions) if responses is None else _as_list("responses", responses)
    if len(answers) != len(questions):
        raise DataError(f"There are {len(questions)} prompts and {len(answers)} responses. Give one each.")
    if responses is not None and any(answer is None for answer in answers):
        raise DataError("A response is None. Give every prompt a response, or leave responses out.")
    known = [*inspect.signature(extract).parameters, *inspect.signature(Extractor).parameters]
    if unknown := [name for name in options if name not in known]:
        raise ConfigError(f"extract has no option {unknown[0]!r}. {suggest(unknown[0], known)}")
    if progress is not None and not callable(progress):
        raise ConfigError(
            f"progress is {progress!r}. Give a function that takes a count, such as tqdm's update."
        )
    stops = (stop,) if isinstance(stop, str) else () if stop is None else tuple(stop)
    decoding = Decoding(max_new_tokens, temperature, top_k, top_p, seed, stops)
    extractor = Extractor(model, batch_size=batch_size, cache_dir=cache_dir, **options)
    requests = [Request(prompt, answer) for prompt, answer in zip(questions, answers, strict=True)]
    trajectories = extractor.run(requests, decoding, chat=chat, progress=progress)
    if responses is None and temperature and len(set(questions)) < len(questions):
        message = "A repeated prompt gets the same sample each time. Call again with another seed for more."
        warnings.warn(message, LimenWarning, stacklevel=2)
    return Extraction(trajectories)


def _as_list(name: str, texts: Iterable[str]) -> list[Any]:
    # Iterating over a table or a dict gives its keys, and a set has no order to pair by.
    unordered = isinstance(texts, Mapping | AbstractSet) or hasattr(texts, "columns")
    if unordered or isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise DataError(f"{name} is a {type(texts).__name__}. Give a list of strings, even for one.")
    return list(texts)
