"""Answer requests from the cache, and run the model for the rest."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from limen._util.storage import digest
from limen.errors import ConfigError, LimenError, LimenWarning, ModelError, require_one_of, require_whole
from limen.extraction.cache.entries import assemble, assemble_on_disk, from_full_states, without_paths
from limen.extraction.cache.store import EntryStore
from limen.extraction.inputs.chat import as_messages, checked_request
from limen.extraction.inputs.offsets import TokenLocator, locate_tokens
from limen.extraction.inputs.sequences import Generated, RequestGroup
from limen.extraction.keep import Keep
from limen.extraction.models.identity import require_attention
from limen.extraction.options import DTYPES, BatchLimits, OutputSpec, effective_decoding, output_spec
from limen.extraction.runner import Runner
from limen.records import Array, CacheEntry, Decoding, Location, Reduction, Request, State, Trajectories
from limen.results.migrate.cache import earlier_entries

Progress = Callable[[int], object]
_GREEDY = Decoding()
_CUDA_SAMPLE = "@cuda"  # in the key of a sample from a card's own random generator
_TRUNCATED = "+"  # in the key of an entry that was truncated: all others serve either setting


class Extractor:
    """Gives one model's trajectories for requests, from the cache where it has them.

    `limen.extract` is the shorter way for one list of prompts. Weights load on the first cache miss, and a
    process keeps the last model that it loaded. Two threads must not extract from one model at once.

    Parameters
    ----------
    model : str, path or transformers.PreTrainedModel
        A hub id, a folder that ``save_pretrained`` wrote, or a loaded model: a causal language model, or a
        text encoder-decoder, whose path is its decoder's. An id or a folder may be that of a PEFT adapter,
        which needs the ``adapters`` extra. A loaded model runs where it is, and is handed back as it was.
        If its precision is not `dtype`, a converted copy of its weights is in memory meanwhile. One with
        hooks, patches or adapters is never cached, since those can change while its weights do not. To choose
        a translator's language, pass it loaded, with its tokenizer's ``tgt_lang`` set.
    tokenizer : str, path or tokenizer, optional
        Another tokenizer than the model's own. A loaded model needs its loaded one.
    revision, tokenizer_revision : str, optional
        A branch, tag or commit on the hub; by default the main branch, and for the model's own tokenizer the
        model's revision. For a folder, the digest that its contents must have.
    trust_remote_code : bool, default False
        Run Python from the model's repository.
    dtype : {"float32", "bfloat16", "float16"}, default "float32"
        What the model runs in. Paths and baselines are computed in float32 or better, but half precision
        gives coarser logits, and so weaker baselines. A quantised checkpoint runs quantised where the machine
        has its kernels. Elsewhere MXFP4 and FP8 weights are dequantised to `dtype`, with a warning that gives
        their size. Only dequantised weights have been tested.
    device : str, default "auto"
        "cpu", "cuda", "cuda:N" or "mps". "auto" takes CUDA, then MPS, then the CPU.
    device_map : str or dict, optional
        Passed to transformers in place of `device`, for a model that spans cards.
    location : {"residual", "normed"}, default "residual"
        Whether a path ends before or after the final norm.
    keep_states : bool, default False
        Keep the full hidden states as ``Trajectories.states``, besides the compact paths.
    keep : mapping, optional
        What else to keep of them, for ``Trajectories.stretches``. A study sets it from its signals.
    state : {"before", "after"}, default "before"
        Whether a row has the states that predict its token, or those that have read it. With "after" a
        sequence needs one more place in the context, and a generated response takes a second pass.
    readings : sequence of str, optional
        What else to compute during the forward pass. Each adds these to ``Trajectories.readings``, where L
        is the number of blocks:

        - "lens": ``lens_top_token``, ``lens_entropy`` and ``lens_divergence`` (Jensen–Shannon, from the last
          layer's prediction), each of shape (rows, L + 1).
        - "attention": ``lookback`` (rows, L, heads), and ``self_attention`` (responses, L, heads), the mean
          log of a token's attention to itself. Its memory grows with the square of a sequence's length.
        - "across_tokens": ``token_curvature`` (rows,) and ``effective_rank`` (responses,).
        - "last_state": ``last_state`` (responses, width), of the last row before any stop.
        - "certainty": ``self_certainty`` (rows,).
        - "top_k": ``top_k`` (rows,), minus the mean log-probability of the 20 likeliest tokens.
    reading_depth : float, default 0.5
        The layer of "across_tokens" and "last_state", as a fraction of the model's depth.
    truncate : bool, default False
        Cut what exceeds the model's context, instead of refusing it: first the start of the prompt, after any
        start token, chat opening or system prompt, and then the end of a given response.
    batch_size : int, optional
        The most sequences in a batch. With `server`, also the requests that are sent at once, which are by
        default 128, or 8 to a server that takes only text.
    token_budget : int, optional
        The most tokens in a batch, those still to be generated included. By default a batch reads 2,048 on a
        CPU and 8,192 on a GPU, and generated tokens get what the free memory allows. A batch that runs out of
        memory is halved. A shared prefix is computed once a batch, so raise this for prefixes of a thousand
        tokens.
    server : str, optional
        The address of an OpenAI-compatible server that runs the same model, such as
        ``http://127.0.0.1:8000/v1``. It writes the responses, and the model here reads them. It needs the
        ``server`` extra, and takes any key from the environment variable ``LIMEN_SERVER_KEY``.
        ``OPENAI_API_KEY`` is never sent, and an address with a password or a query is refused. Scoring given
        responses never uses the server, and an encoder-decoder cannot.
    cache_dir : str or path, optional
        Where results are kept. Without it nothing is cached. Processes can share it. An entry is found again
        whatever the model's name or folder, the other prompts, `location`, `batch_size`, `token_budget` and
        the server's address. The device matters only to a sample, to TF32 arithmetic and to quantised
        weights: "cpu" and "mps" take no sample that a CUDA card drew, and any other takes a card's if there
        is one.
    computed_under : sequence of mappings, optional
        The `conditions` of other processes that filled the cache. Only their results are then read, and a
        request that has none is an error.

    Attributes
    ----------
    identity : limen.records.ModelIdentity
        The model's name, exact revisions, architecture, depth and width.
    conditions : list of dict
        What the process and its device add to the cache's key, such as TF32 arithmetic.

    Raises
    ------
    LimenError
        If an option is wrong, or the model is missing, gated or unsupported.

    Examples
    --------
    >>> from limen.extraction import Extractor
    >>> identity = Extractor("distilbert/distilgpt2").identity
    >>> identity.model_type, identity.layers, identity.width
    ('gpt2', 6, 768)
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
        keep: Mapping[str, Any] | None = None,
        state: State = "before",
        readings: Sequence[Reduction] = (),
        reading_depth: float = 0.5,
        truncate: bool = False,
        batch_size: int | None = None,
        token_budget: int | None = None,
        server: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        computed_under: Sequence[dict[str, Any]] = (),
    ) -> None:
        require_one_of("dtype", dtype, DTYPES)
        require_one_of("location", location, get_args(Location))
        self._computed_under = list(computed_under)
        self._limits = BatchLimits(batch_size, token_budget)
        self._dtype, self._location, self._truncate = dtype, location, truncate
        self._cache_dir = None if cache_dir is None else Path(cache_dir).expanduser()
        self._runner = Runner(
            model,
            tokenizer=tokenizer,
            revision=revision,
            tokenizer_revision=tokenizer_revision,
            trust_remote_code=trust_remote_code,
            dtype=dtype,
            device=device,
            device_map=device_map,
            truncate=truncate,
            server=server,
        )
        self.identity = self._runner.identity
        kept, blocks = Keep.of(keep or {}), self.identity.layers
        if location == "normed":  # the post-norm state follows the last block's
            kept = replace(kept, layers=tuple(layer + (layer == blocks) for layer in kept.layers))
        self._wanted = output_spec(keep_states, state, readings, reading_depth, blocks, kept)
        if "attention" in self._wanted.readings:
            require_attention(self.identity.name, self._runner.settings)

    @property
    def conditions(self) -> list[dict[str, Any]]:
        """What the process and its device add to the cache's key, such as TF32 arithmetic."""
        return self._computed_under or self._runner.conditions()

    def run(
        self,
        requests: Sequence[Request],
        decoding: Decoding = _GREEDY,
        *,
        chat: bool = False,
        scramble: int | None = None,
        progress: Progress | None = None,
        on_disk: bool = False,
    ) -> Trajectories:
        """Score the requests that have a response, and generate for the others.

        Parameters
        ----------
        requests : sequence of limen.records.Request
            The prompts, each with or without a response.
        decoding : limen.records.Decoding, optional
            How to generate. The default is greedy, for 16 tokens.
        chat : bool, default False
            Put text prompts through the tokenizer's chat template.
        scramble : int, optional
            The number of a random order, which follows from it and the sequence alone. The model then reads
            each sequence, a generated one as it was really generated, with its tokens shuffled. Each row
            takes its path from where its own input token landed, and its baselines are NaN. The first token,
            a chat template's opening, the system prompt and the request's ``fixed_prefix`` stay in place. An
            encoder's and a decoder's tokens are shuffled separately.
        progress : callable, optional
            Called with each count of newly finished requests. One of two passes counts as half.
        on_disk : bool, default False
            Map large arrays from temporary files in the cache's folder, so that they need not fit in memory.

        Returns
        -------
        limen.records.Trajectories
            The responses, in the order of the requests.

        Examples
        --------
        >>> from limen.extraction import Extractor
        >>> from limen.records import Decoding, Request
        >>> requests = [Request("One, two, three,"), Request("One, two, three,", " go!")]
        >>> Extractor("distilbert/distilgpt2").run(requests, Decoding(max_new_tokens=1)).texts
        (' four', ' go!')
        """
        entries = self._entries(requests, decoding, chat, scramble, progress)
        wanted = self._wanted if scramble is None else self._wanted.without_keep
        layout = self.identity, self._location, wanted
        if on_disk:
            return assemble_on_disk(entries, *layout, self._cache_dir).without_huge_means()
        by_index = dict(entries)
        return assemble([by_index[index] for index in range(len(requests))], *layout).without_huge_means()

    def extract_only(
        self,
        requests: Sequence[Request],
        decoding: Decoding = _GREEDY,
        *,
        chat: bool = False,
        scramble: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Fill the cache as `run` does, with only one batch's results in memory at a time.

        Parameters
        ----------
        requests, decoding, chat, scramble, progress : various
            As in `run`.

        Raises
        ------
        LimenError
            If there is no ``cache_dir``, or the model has hooks, patches or adapters and so is not cached.

        Examples
        --------
        >>> import tempfile
        >>> from limen.extraction import Extractor
        >>> from limen.records import Request
        >>> requests = [Request("Snow is", " white"), Request("Snow is", " black")]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     extractor = Extractor("distilbert/distilgpt2", cache_dir=folder)
        ...     extractor.extract_only(requests)
        ...     extractor.count_cached(requests)
        2
        """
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
        """Count the requests that `run` would answer from the cache. It loads no weights and writes nothing.

        Parameters
        ----------
        requests, decoding, chat, scramble : various
            As in `run`.

        Returns
        -------
        int
            The number of cache hits.

        Examples
        --------
        >>> import tempfile
        >>> from limen.extraction import Extractor
        >>> from limen.records import Request
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Extractor("distilbert/distilgpt2", cache_dir=folder).count_cached([Request("Snow is")])
        0
        """
        return sum(1 for _ in self._entries(requests, decoding, chat, scramble, compute=False))

    def token_locator(self, requests: Sequence[Request]) -> TokenLocator:
        """Prepare to find a run's tokens in its responses.

        Parameters
        ----------
        requests
            As in `run`.

        Returns
        -------
        callable
            From their trajectories to each token's text and offsets. Only a call loads the tokenizer.
        """
        return partial(locate_tokens, self._runner.tokenizer_loader(), [each.response for each in requests])

    def decode(self, responses: Iterable[Sequence[int] | Array]) -> list[str]:
        """Turn tokens into text. This loads the tokenizer.

        Parameters
        ----------
        responses : iterable of sequences of int
            Each response's tokens.

        Returns
        -------
        list of str
            A text for each response.
        """
        codec = self._runner.codec()
        return [codec.decode(list(map(int, tokens))) for tokens in responses]

    def prompt_texts(self, requests: Sequence[Request], *, chat: bool = False) -> list[str]:
        """Write out what the model reads before each response. This loads the tokenizer.

        Parameters
        ----------
        requests, chat
            As in `run`.

        Returns
        -------
        list of str
            A text for each request, with any chat template applied.
        """
        codec = self._runner.codec()
        return [codec.texts(*checked_request(index, each, chat))[0] for index, each in enumerate(requests)]

    def check_device(self) -> None:
        """Raise now if the model could not be placed as asked."""
        self._runner.check_device()

    def refusals(
        self, requests: Sequence[Request], decoding: Decoding = _GREEDY, *, chat: bool = False
    ) -> dict[int, LimenError]:
        """Say which requests `run` would refuse, such as for their length. It loads no weights.

        Parameters
        ----------
        requests, decoding, chat
            As in `run`.

        Returns
        -------
        dict
            The error for each such request, by its index.
        """
        codec, refused = self._runner.codec(), {}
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
    ) -> Iterator[tuple[int, CacheEntry]]:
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
    ) -> Iterator[tuple[int, CacheEntry]]:
        """Each request's entry, from the first attempt that finishes its response."""
        # For these, the responses are generated first, and then read again.
        ends_unread = group.wanted.reads_last and not self._runner.server
        is_read_again = bool(group.decoding) and (group.scramble is not None or ends_unread)
        report = progress and _in_halves(progress) if is_read_again else progress
        # A server need not repeat a response, and to draw only the long ones anew would favour short ones.
        attempts, pending = group.attempts()[-1 if self._runner.server else 0 :], group.requests
        begun_on: dict[int, str] = {}
        for attempt, following in zip(attempts, [*attempts[1:], None], strict=True):
            first_pass = replace(attempt, requests=pending)
            if is_read_again:
                first_pass = replace(first_pass, scramble=None, wanted=group.wanted.while_generating)
            generated: dict[int, Generated] = {}
            pending = {}
            for batch in self._answer(first_pass, cache_dir, compute):
                if group.samples:
                    _require_one_generator(begun_on, batch)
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
    ) -> Iterator[dict[int, CacheEntry]]:
        """Entries by request: the cached ones first, and then a batch at a time."""
        if not group.requests:
            return
        if group.scramble is not None:  # no signal of kept states is tried on scrambled input
            group = replace(group, wanted=group.wanted.without_keep)
        keys = {index: _request_key(group, index) for index in group.requests}
        waiting: dict[str, list[int]] = defaultdict(list)  # equal requests share a key, and are run once
        for index, key in keys.items():
            waiting[key].append(index)
        for first, entry in self._cached(group, waiting, cache_dir, compute) if cache_dir else ():
            yield dict.fromkeys(waiting.pop(keys[first]), entry)
        if not waiting or not compute:
            return
        if self._computed_under:
            raise ModelError(
                f"The cache lacks {len(waiting):,} results that the workers computed. Check that they share "
                "its folder and the model's files with this machine, and run the same command again."
            )

        store = EntryStore(cache_dir, self.identity, self._settings(group) | self.conditions[0])
        store.prepare()
        try:
            firsts = [indices[0] for indices in waiting.values()]
            with closing(self._runner.run(group, firsts, self._limits, cache_dir)) as batches:
                for whole in batches:
                    batch = {first: group.wanted.keep.narrowed(each) for first, each in whole.items()}
                    store.add({keys[first] + _key_suffix(group, each): each for first, each in batch.items()})
                    yield {index: batch[first] for first in batch for index in waiting[keys[first]]}
        finally:
            store.flush()  # finished batches outlive an error or Ctrl-C

    def _cached(
        self, group: RequestGroup, waiting: dict[str, list[int]], cache_dir: Path, repair: bool
    ) -> Iterator[tuple[int, CacheEntry]]:
        """An entry for the first request of each key that is still `waiting`."""
        # A card samples only what the cache lacks, so its own sample, if there is one, is the earlier.
        generators = (_CUDA_SAMPLE, "") if group.samples and self._runner.may_use_cuda else ("",)
        cuts = ("", _TRUNCATED) if self._truncate else ("",)

        def read(settings: dict[str, Any], version: int | None = None) -> Iterator[tuple[int, CacheEntry]]:
            store = EntryStore(cache_dir, self.identity, settings, version)
            for generator in generators:
                keys = {key + generator + cut: key for key in waiting for cut in cuts}
                for stored, entry in store.read(keys, repair=repair):
                    if keys[stored] in waiting:
                        yield waiting[keys[stored]][0], entry

        def holding(wanted: OutputSpec) -> Iterator[tuple[int, CacheEntry]]:
            settings, possible = self._settings(replace(group, wanted=wanted)), self.conditions
            for conditions in possible:
                yield from read(settings | conditions)
            if waiting:
                yield from earlier_entries(read, settings, possible[0], group, self._runner)

        def fuller() -> Iterator[tuple[int, CacheEntry]]:
            if waiting and not keep.paths:
                yield from holding(wanted.with_paths)
            is_more_than_rows = keep.means or keep.has_segments or wanted.keeps_opening
            has_steps = any(request.steps for request in group.requests.values())
            states_serve = not (wanted.keep_states or is_more_than_rows or has_steps)
            if waiting and self._wanted.keep.layers and states_serve:
                for index, entry in holding(replace(wanted.without_keep, keep_states=True)):
                    yield index, from_full_states(entry, wanted)

        wanted, keep = group.wanted, group.wanted.keep
        yield from holding(wanted)
        for index, entry in fuller():
            yield index, entry if keep.paths else without_paths(entry, self.identity.layers)

    def _settings(self, group: RequestGroup) -> dict[str, Any]:
        """The part of the key that a group shares. Optional settings are in it only when they are on."""
        decoding = group.decoding and asdict(group.decoding)
        if decoding and not decoding["stop_after_text"]:
            del decoding["stop_after_text"]
        # No location: an entry holds the last state both before and after the final norm.
        return {
            "revision": self.identity.revision,
            "tokenizer_revision": self.identity.tokenizer_revision,
            "runs_own_code": self._runner.runs_own_code,
            "dtype": self._dtype,
            "keep_states": group.wanted.keep_states,
            "decoding": decoding,
            "chat": group.chat,
            "scramble": group.scramble,
            **group.wanted.key_fields,
            **({"fits_context": True} if group.fits_context else {}),
            **({"server": True} if decoding and self._runner.server else {}),
        }


def _request_key(group: RequestGroup, index: int) -> str:
    """The part of the key that is the request's own."""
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
    if request.steps:
        parts.append({"steps": request.steps})
    return digest(parts)[:32]


def _key_suffix(group: RequestGroup, entry: CacheEntry) -> str:
    """The part of the key that is known only once the request has run."""
    is_cuda_sample = group.samples and entry.device == "cuda"
    return (_CUDA_SAMPLE if is_cuda_sample else "") + (_TRUNCATED if entry.truncated_tokens else "")


def _require_one_generator(begun_on: dict[int, str], batch: dict[int, CacheEntry]) -> None:
    """To draw anew only those responses that needed more room would favour short ones."""
    for index, entry in batch.items():
        if ((begun := begun_on.setdefault(index, entry.device)) == "cuda") != (entry.device == "cuda"):
            raise ConfigError(
                f"The cache holds samples that were begun on {begun}, and {entry.device} draws other "
                "random numbers, so it cannot finish them. Name another `cache_dir`, or remove the "
                "model's entries with `limen cache prune --model`."
            )


def _groups(
    requests: Sequence[Request], decoding: Decoding, chat: bool, scramble: int | None, wanted: OutputSpec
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


def _report(progress: Progress | None, finished: dict[int, CacheEntry]) -> Iterable[tuple[int, CacheEntry]]:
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
