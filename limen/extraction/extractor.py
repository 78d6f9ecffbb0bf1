"""Answer requests from the cache, and run the model for the rest."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from limen.checks import require_one_of, require_whole
from limen.errors import ConfigError, LimenWarning
from limen.extraction.cache.entries import Entry, assemble
from limen.extraction.cache.store import EntryStore
from limen.extraction.forward.limits import BatchLimits
from limen.extraction.inputs.sequences import Generated, RequestGroup
from limen.extraction.models.identity import Checkpoint, resolve_checkpoint
from limen.extraction.options import DTYPES, LOCATIONS, check_requests, effective_decoding
from limen.records import Decoding, Location, Request, Trajectories
from limen.storage import digest

Progress = Callable[[int], object]
_GREEDY = Decoding()
_TRUNCATED = "+"  # ends the key of an entry that was truncated: all others serve either setting


class Extractor:
    """Trajectories of one model: a hub id, a folder, or a loaded model with its loaded `tokenizer`.

    Weights load on the first request that the cache lacks. With no `cache_dir` nothing is cached.
    """

    def __init__(
        self,
        model: Any,
        *,
        tokenizer: Any = None,
        revision: str | None = None,
        tokenizer_revision: str | None = None,
        trust_remote_code: bool = False,
        dtype: str = "float32",
        device: str = "auto",
        device_map: Any = None,
        location: Location = "residual",
        keep_states: bool = False,
        truncate: bool = False,
        batch_size: int | None = None,
        token_budget: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        require_one_of("dtype", dtype, DTYPES)
        require_one_of("location", location, LOCATIONS)
        self._limits = BatchLimits(batch_size, token_budget)
        self._dtype, self._device, self._device_map = dtype, device, device_map
        self._location, self._keep_states, self._truncate = location, bool(keep_states), truncate
        self._cache_dir = None if cache_dir is None else Path(cache_dir).expanduser()
        self._source: Any
        if isinstance(model, str | os.PathLike):
            if not isinstance(tokenizer, str | os.PathLike | None):
                raise ConfigError("A loaded tokenizer goes with a loaded model. Pass both, or name both.")
            self._source = resolve_checkpoint(
                model, revision, tokenizer, tokenizer_revision, trust_remote_code
            )
        else:
            from limen.extraction.models.borrowed import BorrowedModel

            self._source = BorrowedModel(model, tokenizer)
            if cache_dir is not None and self._source.is_altered:
                self._cache_dir = None
                message = "Nothing is cached: hooks, patches or adapters could change this model unnoticed."
                warnings.warn(message, LimenWarning, stacklevel=3)
            stays = device in ("auto", model.device.type, str(model.device)) and device_map is None
            if not stays or revision is not None or tokenizer_revision is not None:
                raise ConfigError(
                    f"A loaded model runs as it is and where it is, on {model.device}. "
                    "Leave out revision, tokenizer_revision, device and device_map."
                )
        self.identity = self._source.identity

    def run(
        self,
        requests: Sequence[Request],
        decoding: Decoding = _GREEDY,
        *,
        chat: bool = False,
        scramble: int | None = None,
        progress: Progress | None = None,
    ) -> Trajectories:
        """Score the requests that have a response and generate for the others, in request order.

        `scramble` is a draw number: the same rows, from the same tokens in shuffled order.
        `progress` is called with each count of newly finished requests.
        """
        entries = dict(self._entries(requests, decoding, chat, scramble, progress))
        ordered = [entries[index] for index in range(len(requests))]
        return assemble(ordered, self.identity, self._location, self._keep_states)

    def extract_only(
        self,
        requests: Sequence[Request],
        decoding: Decoding = _GREEDY,
        *,
        chat: bool = False,
        scramble: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Fill the cache as `run` does, holding one batch's results at a time."""
        if self._cache_dir is None:
            raise ConfigError("extract_only keeps its results in the cache alone. Give a cache_dir.")
        for _ in self._entries(requests, decoding, chat, scramble, progress):
            pass

    def count_cached(
        self,
        requests: Sequence[Request],
        decoding: Decoding = _GREEDY,
        *,
        chat: bool = False,
        scramble: int | None = None,
    ) -> int:
        """How many of the requests `run` would answer from the cache. Changes nothing on disk."""
        return sum(1 for _ in self._entries(requests, decoding, chat, scramble, compute=False))

    def _entries(
        self,
        requests: Sequence[Request],
        decoding: Decoding,
        chat: bool,
        scramble: int | None,
        progress: Progress | None = None,
        compute: bool = True,
    ) -> Iterator[tuple[int, Entry]]:
        check_requests(requests)
        scramble = None if scramble is None else require_whole("scramble", scramble)
        scored = {index: request for index, request in enumerate(requests) if request.response is not None}
        open_ended = {index: request for index, request in enumerate(requests) if request.response is None}
        groups = [RequestGroup(scored, None, bool(chat), scramble)]
        if open_ended:
            decoding = effective_decoding(decoding)
            generated: dict[int, Generated] = {}
            if scramble is not None:
                real = self._answer(RequestGroup(open_ended, decoding, bool(chat), None), None, compute)
                generated = {index: Generated.of(entry) for index, entry in real}
                open_ended = {index: open_ended[index] for index in sorted(generated)}
            groups.append(RequestGroup(open_ended, decoding, bool(chat), scramble, generated))
        for group in groups:
            yield from self._answer(group, progress, compute)

    def _answer(
        self, group: RequestGroup, progress: Progress | None, compute: bool
    ) -> Iterator[tuple[int, Entry]]:
        cache = EntryStore(self._cache_dir, self.identity, self._settings(group))
        waiting: dict[str, list[int]] = defaultdict(list)
        for index in group.requests:
            waiting[_request_key(group, index)].append(index)

        acceptable = [*waiting, *(key + _TRUNCATED for key in waiting if self._truncate)]
        for key, entry in cache.read(acceptable, repair=compute):
            yield from ((index, entry) for index in waiting.pop(key.removesuffix(_TRUNCATED), ()))
        missing = sum(map(len, waiting.values()))
        if progress and missing < len(group.requests):
            progress(len(group.requests) - missing)
        if not waiting or not compute:
            return

        cache.prepare()
        keys = {indices[0]: key for key, indices in waiting.items()}
        try:
            with closing(self._compute(group, list(keys))) as batches:
                for batch in batches:
                    cache.add({_stored_key(keys[first], entry): entry for first, entry in batch.items()})
                    answered = [(index, batch[first]) for first in batch for index in waiting[keys[first]]]
                    if progress:
                        progress(len(answered))
                    yield from answered
        finally:
            cache.flush()  # finished batches outlive an error or Ctrl-C

    def _compute(self, group: RequestGroup, indices: list[int]) -> Any:
        from limen.extraction.forward import engine
        from limen.extraction.inputs.tokens import TextCodec
        from limen.extraction.models import loading

        source = self._source
        if isinstance(source, Checkpoint):
            source = loading.StoredModel(source, self._device, self._device_map)
        codec = TextCodec(source.tokenizer, source.config, self.identity.name, self._truncate)
        # Before the weights load, so that a bad input fails early.
        sequences = codec.sequences(group, indices)
        with source.running(self._dtype) as model:
            yield from engine.run_sequences(
                model, self.identity, codec, sequences, self._limits, self._keep_states
            )

    def _settings(self, group: RequestGroup) -> dict[str, Any]:
        # No location: an entry holds the last state both before and after the final norm.
        return {
            "revision": self.identity.revision,
            "tokenizer_revision": self.identity.tokenizer_revision,
            "runs_own_code": self._source.runs_own_code,
            "dtype": self._dtype,
            "keep_states": self._keep_states,
            "decoding": group.decoding and asdict(group.decoding),
            "chat": group.chat,
            "scramble": group.scramble,
        }


def _stored_key(key: str, entry: Entry) -> str:
    return key + _TRUNCATED if entry.truncated_tokens else key


def _request_key(group: RequestGroup, index: int) -> str:
    request = group.requests[index]
    parts: list[Any] = [request.prompt, request.response]
    if group.scramble is not None:
        real = group.generated.get(index)
        parts += [min(request.fixed_prefix, len(request.prompt)), real and real.tokens]
    return digest(parts)[:32]
