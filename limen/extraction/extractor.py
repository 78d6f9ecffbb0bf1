"""Answer requests from the cache, and run the model for the rest."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from limen._util.storage import digest
from limen.errors import ConfigError, LimenError, LimenWarning, require_one_of, require_whole
from limen.extraction.cache.entries import Entry, assemble
from limen.extraction.cache.store import EntryStore
from limen.extraction.inputs import review
from limen.extraction.inputs.chat import as_messages, checked_request
from limen.extraction.inputs.offsets import TokenLocator, locate_tokens
from limen.extraction.inputs.sequences import Generated, RequestGroup
from limen.extraction.models.identity import require_attention
from limen.extraction.options import (
    DTYPES,
    LOCATIONS,
    BatchLimits,
    Wanted,
    checked_wanted,
    effective_decoding,
)
from limen.extraction.runner import Runner
from limen.records import Decoding, Location, Reduction, Request, State, Trajectories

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
        return assemble(ordered, self.identity, self._location, self._wanted).without_huge_means()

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
            yield from self._finished(group, cache_dir, progress, compute)

    def _finished(
        self, group: RequestGroup, cache_dir: Path | None, progress: Progress | None, compute: bool
    ) -> Iterator[tuple[int, Entry]]:
        """Each request's entry, from the first attempt that finishes its response."""
        # For these, the responses are generated first, and then read again.
        is_read_again = bool(group.decoding) and (group.scramble is not None or group.wanted.reads_last)
        report = progress and _in_halves(progress) if is_read_again else progress
        attempts, pending = group.attempts(), group.requests
        for attempt, following in zip(attempts, [*attempts[1:], None], strict=True):
            first_pass = replace(attempt, requests=pending)
            if is_read_again:
                first_pass = replace(first_pass, scramble=None, wanted=group.wanted.while_generating)
            generated: dict[int, Generated] = {}
            pending = {}
            for batch in self._answer(first_pass, cache_dir, compute):
                going = {index for index in batch if following and following.continues(batch[index], attempt)}
                pending |= {index: group.requests[index] for index in going}
                finished = _report(report, {index: batch[index] for index in batch if index not in going})
                if is_read_again:
                    generated |= {index: Generated.of(entry) for index, entry in finished}
                else:
                    yield from finished
            members = {index: group.requests[index] for index in sorted(generated)}
            second_pass = replace(attempt, requests=members, generated=generated)
            for batch in self._answer(second_pass, cache_dir, compute):
                yield from _report(report, batch)

    def _answer(
        self, group: RequestGroup, cache_dir: Path | None, compute: bool
    ) -> Iterator[dict[int, Entry]]:
        """Entries by request: the cached ones first, and then a batch at a time."""
        if not group.requests:
            return
        waiting: dict[str, list[int]] = defaultdict(list)
        for index in group.requests:
            waiting[_request_key(group, index)].append(index)
        for key, entry in self._cached(group, waiting, cache_dir, compute):
            yield dict.fromkeys(waiting.pop(key), entry)
        if not waiting or not compute:
            return

        store = EntryStore(cache_dir, self.identity, self._settings(group) | self._runner.conditions()[0])
        store.prepare()
        keys = {indices[0]: key for key, indices in waiting.items()}
        try:
            with closing(self._compute(group, list(keys))) as batches:
                for batch in batches:
                    store.add({_stored_key(keys[first], entry): entry for first, entry in batch.items()})
                    yield {index: batch[first] for first in batch for index in waiting[keys[first]]}
        finally:
            store.flush()  # finished batches outlive an error or Ctrl-C

    def _cached(
        self, group: RequestGroup, waiting: dict[str, list[int]], cache_dir: Path | None, repair: bool
    ) -> Iterator[tuple[str, Entry]]:
        """Entries for the keys that are still `waiting`, of today's format or of an earlier one."""
        if cache_dir is None:
            return
        settings, possible = self._settings(group), self._runner.conditions()

        def read(key: dict[str, Any], version: int | None = None) -> Iterator[tuple[str, Entry]]:
            return self._read(EntryStore(cache_dir, self.identity, key, version), waiting, repair)

        for conditions in possible:
            yield from read(settings | conditions)
        earlier = read(settings | possible[0], version=2)
        # Format 1 did not say how an entry was computed, so it serves only the usual way.
        if not (group.wanted.additions or possible[0].keys() - {"decoder_marks"}):
            first = (
                read(settings | self._runner.first_release_revisions(), version=1) if waiting else iter(())
            )
            earlier = chain(earlier, self._still_valid(first, group, waiting))
        codec = cache(lambda: self._runner.codec(self._truncate))
        for key, entry in earlier:
            if self._runner.has_mended_tokenizer:
                return
            if not review.may_predate_format_3(entry, group) or review.suits_format_3(entry, group, codec()):
                yield key, entry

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
        decoding = group.decoding and asdict(group.decoding)
        if (
            decoding and not decoding["stop_after_text"]
        ):  # so that the key is what it was without that setting
            del decoding["stop_after_text"]
        return {
            "revision": self.identity.revision,
            "tokenizer_revision": self.identity.tokenizer_revision,
            "runs_own_code": self._runner.runs_own_code,
            "dtype": self._dtype,
            "keep_states": group.wanted.keep_states,
            "decoding": decoding,
            "chat": group.chat,
            "scramble": group.scramble,
            **group.wanted.additions,
            **({"fits_context": True} if group.fits_context else {}),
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


def _report(progress: Progress | None, finished: dict[int, Entry]) -> Iterable[tuple[int, Entry]]:
    if progress and finished:
        progress(len(finished))
    return finished.items()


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
    if request.reasoning_apart:
        parts.append({"reasoning_apart": True})
    return digest(parts)[:32]
