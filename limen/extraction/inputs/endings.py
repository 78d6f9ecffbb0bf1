"""Find where a response ends as its tokens arrive, at the same cost for each however long it grows."""

from collections.abc import Sequence
from functools import cache

from limen._util.reasoning import reasoning_spans
from limen.extraction.inputs.sequences import REPLACEMENT_CHARACTER, TokenSequence
from limen.extraction.inputs.tokens import TextCodec

_LONGEST_MARK = 32  # in bytes, of those that close reasoning


class Endings:
    """Collects the responses of sequences that share their stop strings.

    `TextCodec.if_finished` decides, from the whole text. It is asked only where a token may end a response.
    """

    def __init__(self, codec: TextCodec, sequences: Sequence[TokenSequence], ends: frozenset[int]) -> None:
        self._codec, self._sequences, self._end_tokens = codec, sequences, ends
        self._responses: list[list[int]] = [[] for _ in sequences]
        self._reasoned: dict[int, int] = {}  # by sequence, a length at which its reasoning was still open
        first = sequences[0]
        assert first.decoding is not None
        turn_ends = codec.end_of_turn[1] if first.is_chat else ()
        self._stops = (*first.decoding.stop, *turn_ends)
        self._stops_in_reasoning = (*filter(reasoning_spans, first.decoding.stop), *turn_ends)
        # A token has a byte at least. One more is for a leading space, which a first token can lose.
        self._reach = max((len(stop.encode(errors="replace")) for stop in self._stops), default=0) + 1
        self._may_complete = cache(self._has_last_character)

    def add(self, number: int, token: int) -> TokenSequence | None:
        """Sequence `number` with its response, if this token ends that."""
        sequence, response = self._sequences[number], self._responses[number]
        response.append(token)
        is_last = token in self._end_tokens or len(response) == sequence.most_rows
        if is_last or (self._stops and self._may_complete(token) and self._may_stop(number)):
            return self._codec.if_finished(sequence, tuple(response), self._end_tokens)
        return None

    def _has_last_character(self, token: int) -> bool:
        """Of any stop string. A space, or a character of several bytes, need not show in a token alone."""
        text = self._codec.decode([token])
        return any(
            stop[-1] in f" {text}" or (not stop[-1].isascii() and REPLACEMENT_CHARACTER in text)
            for stop in self._stops
        )

    def _may_stop(self, number: int) -> bool:
        length = len(self._responses[number])
        tail = self._text_from(number, length - self._reach)
        if any(stop in tail for stop in self._stops_in_reasoning):
            return True
        if not any(stop in tail for stop in self._stops):
            return False
        # Reasoning can hold the stop string many times, so only what is new since the last one is read.
        known = self._reasoned.pop(number, None)
        text = self._text_from(number, 0 if known is None else known - _LONGEST_MARK) + "."
        spans = reasoning_spans(text, known is not None or self._sequences[number].in_reasoning)
        if spans and spans[-1][1] == len(text):
            self._reasoned[number] = length
        return spans != [(0, len(text))]

    def _text_from(self, number: int, start: int) -> str:
        sequence, response = self._sequences[number], self._responses[number]
        if start <= 0:
            return self._codec.response_text(sequence, response)
        # From the start of a character, since some tokenizers garble a whole run of bytes otherwise.
        for first in range(start, max(start - 4, -1), -1):
            if not (text := self._codec.decode(response[first:])).startswith(REPLACEMENT_CHARACTER):
                break
        return text
