"""Answer requests from the cache, and run the model for the rest."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from limen.checks import require_one_of, require_whole
from limen.errors import ConfigError, LimenError, LimenWarning
from limen.extraction.cache.entries import Entry, assemble
from limen.extraction.cache.store import EntryStore
from limen.extraction.forward.limits import BatchLimits
from limen.extraction.inputs import review
from limen.extraction.inputs.messages import as_messages, checked_request
from limen.extraction.inputs.offsets import TokenLocator, locate_tokens
from limen.extraction.inputs.sequences import Generated, RequestGroup
from limen.extraction.models.identity import require_attention
from limen.extraction.options import DTYPES, LOCATIONS, Wanted, checked_wanted, effective_decoding
from limen.extraction.runner import Runner
from limen.records import Decoding, Location, Reduction, Request, State, Trajectories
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
        state: State = "before",
        readings: Sequence[Reduction] = (),
        reading_depth: float = 0.5,
        truncate: bool = False,
        batch_size: int | None = None,
        token_budget: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        require_one_of("dtype", dtype, DTYPES)
        require_one_of("location", location, LOCATIONS)
        self._limits = BatchLimits(batch_size, token_budget)
        self._dtype, self._location, self._truncate = dtype, location, truncate
        self._cache_dir = None if cache_dir is None else Path(cache_dir).expanduser()
        self._runner = Runner(
            model, tokenizer, revision, tokenizer_revision, trust_remote_code, dtype, device, device_map
        )
        self.identity = self._runner.identity
        self._wanted = checked_wanted(keep_states, state, readings, reading_depth, self.identity.layers)
        if "attention" in self._wanted.readings:
            require_attention(self.identity.name, self._runner.settings)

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
        `progress` is called with each count of newly finished requests. One of two passes counts as half.
        """
        entries = dict(self._entries(requests, decoding, chat, scramble, progress))
        ordered = [entries[index] for index in range(len(requests))]
        return assemble(ordered, self.identity, self._location, self._wanted)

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
        if self._cache_dir is None or self._runner.is_altered:
            raise ConfigError(
                "extract_only keeps its results in the cache alone. Give a cache_dir, and a model without "
                "hooks, patches or adapters."
            )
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

    def token_locator(self, requests: Sequence[Request]) -> TokenLocator:
        """From these requests' run to its tokens' texts and offsets. Only a call loads the tokenizer."""
        return partial(locate_tokens, self._runner.tokenizer_loader(), [each.response for each in requests])

    def check_device(self) -> None:
        """Raise now if the model could not be placed as asked."""
        self._runner.check_device()

    def refusals(
        self, requests: Sequence[Request], decoding: Decoding = _GREEDY, *, chat: bool = False
    ) -> dict[int, LimenError]:
        """By index, why `run` would refuse requests, such as for their length. Loads no weights."""
        codec, refused = self._runner.codec(self._truncate), {}
        for group in _groups(requests, decoding, chat, None, self._wanted):
            if group.chat:
                codec.chat.check(group.requests.values())
            for index in group.requests:
                try:
                    codec.sequence(group, index)
                except LimenError as error:
                    refused[index] = error
        return refused

    def _entries(
        self,
        requests: Sequence[Request],
        decoding: Decoding,
        chat: bool,
        scramble: int | None,
        progress: Progress | None = None,
        compute: bool = True,
    ) -> Iterator[tuple[int, Entry]]:
        groups = _groups(requests, decoding, chat, scramble, self._wanted)
        cache_dir = self._cache_dir
        if cache_dir is not None and self._runner.is_altered:
            cache_dir = None
            message = "Nothing is cached: hooks, patches or adapters could change this model unnoticed."
            warnings.warn(message, LimenWarning, stacklevel=4)
        for group in groups:
            report = progress
            if group.decoding and (scramble is not None or self._wanted.reads_last):
                # The responses are generated first, and then read again.
                plain = replace(group, scramble=None, wanted=self._wanted.while_generating)
                report = progress and _in_halves(progress)
                real = self._answer(plain, cache_dir, report, compute)
                generated = {index: Generated.of(entry) for index, entry in real}
                members = {index: group.requests[index] for index in sorted(generated)}
                group = replace(group, requests=members, generated=generated)
            yield from self._answer(group, cache_dir, report, compute)

    def _answer(
        self, group: RequestGroup, cache_dir: Path | None, progress: Progress | None, compute: bool
    ) -> Iterator[tuple[int, Entry]]:
        settings, conditions = self._settings(group), self._runner.conditions()
        store = EntryStore(cache_dir, self.identity, settings | conditions)
        waiting: dict[str, list[int]] = defaultdict(list)
        for index in group.requests:
            waiting[_request_key(group, index)].append(index)

        for key, entry in self._read(store, waiting, compute):
            yield from ((index, entry) for index in waiting.pop(key))
        # Format 1 did not say how an entry was computed, so it serves only the usual way.
        is_usual = not (group.wanted.additions or conditions.keys() & {"arithmetic", "attention"})
        if waiting and cache_dir and is_usual:
            settings |= self._runner.first_release_revisions()
            earlier = EntryStore(cache_dir, self.identity, settings, version=1)
            for key, entry in self._still_valid(self._read(earlier, waiting, compute), group, waiting):
                yield from ((index, entry) for index in waiting.pop(key))
        missing = sum(map(len, waiting.values()))
        if progress and missing < len(group.requests):
            progress(len(group.requests) - missing)
        if not waiting or not compute:
            return

        store.prepare()
        keys = {indices[0]: key for key, indices in waiting.items()}
        try:
            with closing(self._compute(group, list(keys))) as batches:
                for batch in batches:
                    store.add({_stored_key(keys[first], entry): entry for first, entry in batch.items()})
                    answered = [(index, batch[first]) for first in batch for index in waiting[keys[first]]]
                    if progress:
                        progress(len(answered))
                    yield from answered
        finally:
            store.flush()  # finished batches outlive an error or Ctrl-C

    def _read(
        self, store: EntryStore, waiting: dict[str, list[int]], repair: bool
    ) -> Iterator[tuple[str, Entry]]:
        acceptable = [*waiting, *(key + _TRUNCATED for key in waiting if self._truncate)]
        for stored, entry in store.read(acceptable, repair=repair):
            if (key := stored.removesuffix(_TRUNCATED)) in waiting:
                yield key, entry

    def _still_valid(
        self, found: Iterator[tuple[str, Entry]], group: RequestGroup, waiting: dict[str, list[int]]
    ) -> Iterator[tuple[str, Entry]]:
        """Those entries of format 1 that are still right, completed to today's."""
        config, precision = self._runner.settings, self._runner.precision()
        codec = cache(lambda: self._runner.codec(self._truncate))
        for key, entry in found:
            index, entry = waiting[key][0], replace(entry, answer=entry.text, precision=precision)
            if review.has_stale_keys(entry, group, config):
                continue
            if not review.needs_review(entry, group, index, config):
                yield key, entry
            elif checked := review.reviewed(entry, group, index, codec()):
                yield key, checked

    def _compute(self, group: RequestGroup, indices: list[int]) -> Any:
        return self._runner.run(group, indices, self._truncate, self._limits)

    def _settings(self, group: RequestGroup) -> dict[str, Any]:
        # No location: an entry holds the last state both before and after the final norm.
        return {
            "revision": self.identity.revision,
            "tokenizer_revision": self.identity.tokenizer_revision,
            "runs_own_code": self._runner.runs_own_code,
            "dtype": self._dtype,
            "keep_states": group.wanted.keep_states,
            "decoding": group.decoding and asdict(group.decoding),
            "chat": group.chat,
            "scramble": group.scramble,
            **group.wanted.additions,
        }


def _groups(
    requests: Sequence[Request], decoding: Decoding, chat: bool, scramble: int | None, wanted: Wanted
) -> list[RequestGroup]:
    scramble = None if scramble is None else require_whole("scramble", scramble)
    kinds: dict[tuple[bool, bool], dict[int, Request]] = defaultdict(dict)
    for index, given in enumerate(requests):
        request, is_chat = checked_request(index, given, bool(chat))
        kinds[request.response is None, is_chat][index] = request
    return [
        RequestGroup(members, effective_decoding(decoding) if open_ended else None, is_chat, scramble, wanted)
        for (open_ended, is_chat), members in sorted(kinds.items())
    ]


def _in_halves(progress: Progress) -> Progress:
    """For requests that take two passes, each of which counts as half a request."""
    odd = 0

    def report(halves: int) -> None:
        nonlocal odd
        whole, odd = divmod(odd + halves, 2)
        if whole:
            progress(whole)

    return report


def _stored_key(key: str, entry: Entry) -> str:
    return key + _TRUNCATED if entry.truncated_tokens else key


def _request_key(group: RequestGroup, index: int) -> str:
    request = group.requests[index]
    parts: list[Any] = [request.prompt, request.response]
    if group.scramble is not None or group.generated:
        real = group.generated.get(index)
        parts += [min(request.fixed_prefix, request.prompt_characters), real and real.tokens]
    if request.chat_template_kwargs or not isinstance(request.prompt, str):
        written = [request.chat_template_kwargs, *as_messages(request.prompt)]
        # As text, because a template prints the keys of a tool or a call in the order given.
        parts.append(json.dumps([sorted(each.items()) for each in written]))
    if (decoding := group.decoding_of(index)) and decoding != group.decoding:
        parts.append({"seed": decoding.seed})
    return digest(parts)[:32]
