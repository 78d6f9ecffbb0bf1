"""Requests that share their settings, and one request as tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from limen._util.storage import digest
from limen.extraction.options import OutputSpec
from limen.records import TOKEN_LIMITS, Array, CacheEntry, Decoding, Request

Tokens = tuple[int, ...]
REPLACEMENT_CHARACTER = "\ufffd"  # what part of a character decodes to


@dataclass(frozen=True)
class Generated:
    """What a second pass needs of a generated response."""

    tokens: Tokens
    text: str
    hit_token_limit: bool

    @classmethod
    def of(cls, entry: CacheEntry) -> "Generated":
        return cls(tuple(entry.rows["token_id"].tolist()), entry.text, entry.hit_token_limit)


@dataclass(frozen=True)
class RequestGroup:
    """Requests that run under the same settings, and so share a folder of the cache."""

    requests: Mapping[int, Request]  # by the caller's index, which error messages quote
    decoding: Decoding | None  # None scores the requests' own responses
    chat: bool
    scramble: int | None
    wanted: OutputSpec
    generated: Mapping[int, Generated] = field(default_factory=dict)
    fits_context: bool = False  # the token limit is LIMEN's own, so it yields to the model's context

    @property
    def samples(self) -> bool:
        """Whether running it draws tokens at random. Reading `generated` responses again does not."""
        return bool(self.decoding and self.decoding.temperature) and not self.generated

    def decoding_of(self, index: int) -> Decoding | None:
        """With the request's own seed, if it has one and anything is sampled."""
        seed = self.requests[index].seed
        if seed is None or self.decoding is None or not self.decoding.temperature:
            return self.decoding
        return replace(self.decoding, seed=seed)

    def attempts(self) -> list["RequestGroup"]:
        """The group under each of the settings that a response is given in turn, until it is finished.

        A response depends on its prompt and seed alone, so each attempt continues the one before.
        """
        if (asked := self.decoding) is None:
            return [self]
        first = replace(
            self, decoding=replace(asked, max_new_tokens=asked.token_limit, stop_after_text=False)
        )
        if asked.max_new_tokens is not None:
            return [first, self] if asked.stop_after_text else [first]
        later = (replace(asked, max_new_tokens=limit) for limit in TOKEN_LIMITS[1:])
        return [first, *(replace(self, decoding=each, fits_context=True) for each in later)]

    def continues(self, entry: CacheEntry, attempt: "RequestGroup") -> bool:
        """Whether this group's settings would carry on the response that an earlier `attempt` gave."""
        assert self.decoding and attempt.decoding
        if entry.hit_token_limit:
            return len(entry.rows["token_id"]) == attempt.decoding.token_limit < self.decoding.token_limit
        stopped_early = self.decoding.stop_after_text and not attempt.decoding.stop_after_text
        return stopped_early and not entry.answer.strip()


@dataclass(frozen=True, eq=False)
class TokenSequence:
    """One request as the model reads it."""

    index: int
    prompt: object  # as the request gave it; a sample follows from it
    tokens: Tokens  # the decoder's input
    encoder_tokens: Tokens  # empty for a causal model
    prompt_tokens: int
    truncated_tokens: int
    decoding: Decoding | None = None  # set where the response is still to be generated
    targets: Tokens = ()  # the response's tokens
    positions: Sequence[int] = ()  # where in `tokens` each row's states are
    text: str = ""
    hit_token_limit: bool = False
    is_generated: bool = False
    needs_logits: bool = True
    in_reasoning: bool = False  # the prompt has opened a block of reasoning
    is_chat: bool = False
    steps: Sequence[int] = ()  # after how many of the response's tokens each of its steps ends

    @property
    def most_rows(self) -> int:
        return self.decoding.token_limit if self.decoding else len(self.positions)

    @property
    def most_tokens(self) -> int:
        """The longest that the decoder's input can get."""
        return len(self.tokens) + (self.decoding.token_limit - 1 if self.decoding else 0)

    @property
    def was_stopped(self) -> bool:
        """Whether the response's last token is an end token, or completes a stop string."""
        return self.is_generated and not self.hit_token_limit

    def answered(
        self, response: Tokens, text: str, hit_token_limit: bool = False, *, reads_last: bool = False
    ) -> "TokenSequence":
        """This prompt with a known response to score. Reading its last token adds a row with no target."""
        first = len(self.tokens) - 1
        return replace(
            self,
            tokens=self.tokens + (response if reads_last else response[:-1]),
            decoding=None,
            targets=response,
            positions=range(first, first + len(response) + reads_last),
            text=text,
            hit_token_limit=hit_token_limit,
        )

    def scrambled(self, draw: int, fixed: int, closing: int) -> "TokenSequence":
        """Shuffle all but the prompt's first `fixed` tokens; each row follows its own input token.

        An encoder and its decoder are shuffled apart, and the encoder's `closing` end marks and the
        decoder's opening stay.
        """
        stream = random_stream("scramble", draw, self.encoder_tokens, self.tokens)
        encoder = self.encoder_tokens
        order = _shuffle(len(self.tokens), self.positions[0] + 1 if encoder else fixed, 0, stream)
        if encoder:
            encoder = tuple(encoder[old] for old in _shuffle(len(encoder), fixed, closing, stream))
        return replace(
            self,
            tokens=tuple(self.tokens[old] for old in order),
            encoder_tokens=encoder,
            positions=np.argsort(order)[list(self.positions)].tolist(),
            needs_logits=False,
        )


def random_stream(*seeds: object) -> np.random.Generator:
    """A stream that follows from its seeds alone, so no batch or order of work can change it."""
    return np.random.default_rng(int(digest(seeds), 16))


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(first), len(second)))


def _shuffle(length: int, fixed: int, closing: int, stream: np.random.Generator) -> Array:
    order = np.arange(length)
    stream.shuffle(order[max(fixed, 1) : length - closing])
    return order
