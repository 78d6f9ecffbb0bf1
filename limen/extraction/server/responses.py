"""Have a server write many responses side by side, and read, check and cache them as they arrive."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from itertools import islice
from multiprocessing.pool import ThreadPool
from pathlib import Path
from queue import Empty, SimpleQueue

import numpy as np

from limen._util.storage import digest
from limen._util.terminal import printable
from limen.errors import ModelError
from limen.extraction.cache.store import EntryStore
from limen.extraction.inputs.sequences import TokenSequence
from limen.extraction.inputs.tokens import TextCodec
from limen.extraction.options import OutputSpec
from limen.extraction.server.agreement import Agreement
from limen.extraction.server.client import Client, Reply
from limen.extraction.server.drafts import Draft
from limen.records import CacheEntry, Decoding, ModelIdentity

logger = logging.getLogger("limen.extraction")
Batches = Iterator[dict[int, CacheEntry]]
Run = Callable[[Sequence[TokenSequence], OutputSpec], Batches]  # the model in this process

_AT_ONCE, _AT_ONCE_AS_TEXT = 128, 8  # servers that take only text mostly answer one request at a time
_QUEUED = 8  # times as many wait their turn, so that the server stays busy while responses are read
_GATHERING_SECONDS = 1.0  # or each response would take a pass and a file of its own
_PROBES, _PROBE_TOKENS, _SAMPLES_PER_PROBE = 16, 24, 32
_SHORTEST_CONTEXT = 64


class ServedResponses:
    """The responses to some sequences. Making it contacts the server, unless the cache has their tokens.

    A server need not write the same response twice, so the tokens are cached apart from what is read of them.
    Other signals then describe the same responses, and need no server.
    """

    def __init__(
        self,
        address: str,
        identity: ModelIdentity,
        codec: TextCodec,
        end_tokens: frozenset[int],
        sequences: Sequence[TokenSequence],
        cache_dir: Path | None,
    ) -> None:
        self._name, self._codec, self._end_tokens = printable(identity.name), codec, end_tokens
        self._sequences = {each.index: each for each in sequences}
        self._keys = {each.index: _key(each) for each in sequences}
        revisions = [identity.revision, identity.tokenizer_revision]
        self._store = EntryStore(cache_dir, identity, {"written_by_server": revisions})
        found = dict(self._store.read(self._keys.values()))
        self._cached = {index: found[key] for index, key in self._keys.items() if key in found}
        self._missing = [each for each in sequences if each.index not in self._cached]
        self._agreement = Agreement()
        if self._missing:
            first = min(self._missing, key=lambda each: len(each.tokens))
            assert first.decoding is not None
            self._client = Client(address, identity.name, end_tokens)
            self._client.connect(first.tokens, codec.text_of(first.tokens), first.decoding)

    def entries(self, run: Run, wanted: OutputSpec, batch_size: int | None) -> Batches:
        """Each batch's entries, by sequence index."""
        yield from self._read(run, wanted, self._cached)
        if not self._missing:
            return
        at_once = batch_size or (_AT_ONCE if self._client.dialect == "ids" else _AT_ONCE_AS_TEXT)
        # Its threads do not outlive the process, so Ctrl-C need not wait for the server.
        with closing(self._client), ThreadPool(min(at_once, len(self._missing) + _PROBES)) as pool:
            try:
                for drafts in self._written(pool, self._first_probes(), at_once):
                    self._checked(run, OutputSpec(), drafts)
                yield from self._new_entries(run, wanted, self._written(pool, self._requests(), at_once))
            finally:
                self._store.flush()

    def _new_entries(self, run: Run, wanted: OutputSpec, arrivals: Iterable[list[Draft]]) -> Batches:
        doubtful: list[TokenSequence] = []
        retokenised = 0
        for drafts in arrivals:
            entries = self._checked(run, wanted, drafts)
            for draft in (each for each in drafts if each.sequence.index >= 0):
                if draft.sequence.index not in entries:
                    doubtful.append(draft.sequence)
                elif draft.is_retokenised:
                    retokenised += 1
            yield self._kept(entries)
        if retokenised:
            message = (
                "The server of %s gives text alone, and %d samples are read as other tokens than it drew"
            )
            logger.warning(message, self._name, retokenised)
        if doubtful:  # a greedy response is the same whoever writes it
            message = "The server of %s leaves the tokens of %d responses in doubt: "
            logger.warning(message + "they are generated here", self._name, len(doubtful))
            for batch in run(doubtful, wanted.while_generating):
                self._kept(batch)
                yield from self._read(run, wanted, batch) if wanted.reads_last else [batch]

    def _written(
        self, pool: ThreadPool, sequences: Iterable[TokenSequence], at_once: int
    ) -> Iterator[list[Draft]]:
        """Finished drafts, as many at a time as have arrived. The threads only wait for replies."""
        replies: SimpleQueue[tuple[Draft, Reply | BaseException]] = SimpleQueue()

        def ask(draft: Draft) -> None:
            def arrive(reply: Reply | BaseException) -> None:
                replies.put((draft, reply))

            pool.apply_async(self._client.complete, draft.request(), callback=arrive, error_callback=arrive)

        unasked, waiting = iter(sequences), 0
        while True:
            for sequence in islice(unasked, _QUEUED * at_once - waiting):
                ask(Draft(sequence, self._codec, self._end_tokens, self._client))
                waiting += 1
            if not waiting:
                return
            finished: list[Draft] = []
            failure, until = None, time.monotonic() + _GATHERING_SECONDS
            while len(finished) < waiting:
                patience = 0 if failure else max(until - time.monotonic(), 0) if finished else None
                try:
                    draft, reply = replies.get(timeout=patience)
                except Empty:
                    break
                try:
                    if isinstance(reply, BaseException):
                        raise reply
                    draft.take(reply)
                    if draft.finished:
                        finished.append(draft)
                    else:
                        ask(draft)
                except ModelError as error:
                    failure = failure or error
            waiting -= len(finished)
            if finished:
                yield finished  # before any failure, so that they are cached
            if failure:
                raise failure

    def _checked(self, run: Run, wanted: OutputSpec, drafts: list[Draft]) -> dict[int, CacheEntry]:
        """Read the drafts, and refuse the server if need be. Probes and doubtful responses are left out."""
        answered = [_reading_last(each.finished, wanted) for each in drafts if each.finished]
        entries = {index: entry for batch in run(answered, wanted) for index, entry in batch.items()}
        for draft in drafts:
            entry, doubt, problem = entries[draft.sequence.index], None, None
            if not draft.decoding.temperature:
                doubt = draft.first_doubt(entry)
                problem = self._agreement.add_greedy(entry, doubt)
            elif not draft.is_retokenised:
                problem = self._agreement.add_sample(entry, draft.decoding)
            if problem:
                raise self._client.error(problem)
            if draft.sequence.index < 0 or doubt is not None:
                del entries[draft.sequence.index]
        return entries

    def _read(self, run: Run, wanted: OutputSpec, written: dict[int, CacheEntry]) -> Batches:
        answered = [
            self._sequences[index].answered(
                tuple(each.rows["token_id"].tolist()),
                each.text,
                each.hit_token_limit,
                reads_last=wanted.reads_last,
            )
            for index, each in written.items()
        ]
        yield from run(answered, wanted) if answered else ()

    def _kept(self, entries: dict[int, CacheEntry]) -> dict[int, CacheEntry]:
        self._store.add({self._keys[index]: _tokens_alone(entry) for index, entry in entries.items()})
        self._store.flush()  # before the entries, which must never be cached without their tokens
        return entries

    def _requests(self) -> Iterator[TokenSequence]:
        """Samples say little about the model that drew them, so greedy probes go among them."""
        for number, sequence in enumerate(self._missing, 1):
            yield sequence
            if sequence.decoding and sequence.decoding.temperature and not number % _SAMPLES_PER_PROBE:
                yield from self._probe(-number, sequence, 0.75)

    def _first_probes(self) -> Iterable[TokenSequence]:
        """They are checked before anything is cached."""
        probes = (
            probe
            for n in range(_PROBES)
            for probe in self._probe(
                -1 - n, self._missing[n * len(self._missing) // _PROBES], 1 - n / _PROBES / 2
            )
        )
        return {probe.tokens: probe for probe in probes}.values()

    def _probe(self, index: int, sequence: TokenSequence, share: float) -> Iterator[TokenSequence]:
        """A `share` of a prompt to continue greedily. Whole, it may have an answer that any model knows."""
        tokens = sequence.tokens[: max(round(share * len(sequence.tokens)), 1)]
        room = max(sequence.most_tokens + 1, _SHORTEST_CONTEXT) - len(tokens)
        if self._client.dialect == "ids" or self._codec.text_of(tokens):
            yield replace(sequence, index=index, tokens=tokens, decoding=Decoding(min(room, _PROBE_TOKENS)))


def _key(sequence: TokenSequence) -> str:
    assert sequence.decoding is not None
    return digest([sequence.prompt, sequence.tokens, sequence.is_chat, asdict(sequence.decoding)])[:32]


def _reading_last(sequence: TokenSequence, wanted: OutputSpec) -> TokenSequence:
    unanswered = replace(sequence, tokens=sequence.tokens[: sequence.positions[0] + 1])
    return unanswered.answered(
        sequence.targets, sequence.text, sequence.hit_token_limit, reads_last=wanted.reads_last
    )


def _tokens_alone(entry: CacheEntry) -> CacheEntry:
    rows = {name: entry.rows[name] for name in ("token_id", "is_reasoning")}
    return CacheEntry(entry.text, 0, 0, entry.hit_token_limit, entry.device, np.zeros(1, np.float32), rows)
