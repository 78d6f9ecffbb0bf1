"""One response on its way: what to ask the server next, and the tokens that its replies come to.

LIMEN decides where a response ends, as it does for its own. If the server stops sooner, at a limit of its own
or at a stop string in the reasoning, it is asked to go on from there.
"""

from dataclasses import replace

from limen._util.reasoning import answer_of
from limen.extraction.inputs.endings import Endings
from limen.extraction.inputs.sequences import REPLACEMENT_CHARACTER, Tokens, TokenSequence, random_stream
from limen.extraction.inputs.tokens import TextCodec
from limen.extraction.server.client import Client, Reply
from limen.records import CacheEntry, Decoding

_SHORTEST_TEXT = 0.7  # of the tokens that the server counts. Tokenising its text anew saves only a few


class Draft:
    def __init__(
        self, sequence: TokenSequence, codec: TextCodec, end_tokens: frozenset[int], client: Client
    ) -> None:
        assert sequence.decoding is not None
        self.sequence, self.decoding = sequence, sequence.decoding
        self.finished: TokenSequence | None = None
        self.is_retokenised = False  # its text came to other tokens than the server wrote
        self._is_end_assumed = False  # the server stopped, and sent no token that ends a response
        self._name = f"prompt {sequence.index}" if sequence.index >= 0 else "a piece of a prompt"
        self._codec, self._end_tokens, self._client = codec, end_tokens, client
        self._endings = Endings(codec, [sequence], end_tokens)
        self._tokens: list[int] = []

    def request(self) -> tuple[str | list[int], Decoding]:
        sequence, tokens = self.sequence, self._tokens
        prompt = [*sequence.tokens, *tokens] if self._client.dialect == "ids" else self._context()
        if prompt is None:
            raise self._client.error(
                f"takes only text, and no text gives the tokens of {self._name}. "
                "Use a server that takes token ids, such as vLLM."
            )
        # One seed for all prompts would give them all the same random numbers.
        seed = int(random_stream("sample", self.decoding.seed, sequence.prompt, len(tokens)).integers(2**31))
        return prompt, replace(self.decoding, max_new_tokens=self._room, seed=seed, stop=self._stops())

    def take(self, reply: Reply) -> None:
        """Add the reply to `request`, which may finish the response."""
        self._check(reply)
        room, has_ids = self._room, self._client.dialect == "ids"
        tokens = self._with_ending(reply) if has_ids else self._tokens_of(reply)
        for count, token in enumerate(tokens, 1):
            self._tokens.append(token)
            if finished := self._endings.add(0, token):
                self.finished, self._is_end_assumed = finished, count > len(reply.tokens or ())
                return
        is_full = reply.finish_reason == "length" and (reply.written or room) >= room
        if not has_ids and self._tokens and (is_full or self._context() is None):
            text = self._codec.response_text(self.sequence, self._tokens)
            self.finished = self.sequence.answered(tuple(self._tokens), text, hit_token_limit=True)
            self.is_retokenised = True
        elif not tokens:
            raise self._client.error(f"wrote nothing for {self._name}. See its log.")

    def first_doubt(self, entry: CacheEntry) -> int | None:
        """Of a greedy response, the first row where the server may have had another token.

        That is where the model prefers another to an assumed end, or one that fits a text just as well.
        """
        tokens, likeliest = entry.rows["token_id"].tolist(), entry.rows["top1_token_id"].tolist()
        if self._client.dialect == "ids":
            return len(tokens) - 1 if self._is_end_assumed and tokens[-1] != likeliest[-1] else None
        for row, (token, top) in enumerate(zip(tokens, likeliest, strict=True)):
            if token == top or (top in self._end_tokens and token not in self._end_tokens):
                continue
            rest, piece = self._codec.decode(tokens[row:]), self._codec.decode([top])
            known, partial, _ = piece.lstrip(" ").partition(REPLACEMENT_CHARACTER)
            rest = rest.lstrip(" ")
            fits = rest.startswith(known) and not (partial and rest[len(known) :][:1].isascii())
            if fits or token in self._end_tokens or top in self._codec.special_tokens:
                return row
        return len(tokens) if self.is_retokenised else None

    @property
    def _room(self) -> int:
        return self.decoding.token_limit - len(self._tokens)

    def _context(self) -> str | None:
        return self._codec.text_of((*self.sequence.tokens, *self._tokens))

    def _stops(self) -> tuple[str, ...]:
        """None while the response reasons, where they do not count."""
        if not (self.decoding.stop and self._client.keeps_stops):
            return ()
        text = self._codec.response_text(self.sequence, self._tokens)
        return self.decoding.stop if answer_of(text + "\0", self.sequence.in_reasoning).endswith("\0") else ()

    def _check(self, reply: Reply) -> None:
        client, prompt = self._client, self._name
        if reply.finish_reason not in ("stop", "length"):
            raise client.error(
                f"broke off its response to {prompt}, with the reason {client.quoted(reply.finish_reason)}. "
                "Turn off any filter that it has, see its log, and run again."
            )
        if reply.read and reply.read != (sent := len(self.sequence.tokens) + len(self._tokens)):
            raise client.error(
                f"read {reply.read} tokens of {prompt}, which has {sent}. It cuts prompts, or it has another "
                "tokenizer. Start it with the study's model, and with room for prompt and response."
            )
        if client.dialect == "ids":
            count: float = len(reply.tokens or ()) + (reply.finish_reason == "stop")  # for an end token
            if not all(0 <= token < self._codec.vocabulary for token in reply.tokens or ()):
                raise client.error("wrote tokens that the model lacks, so it runs another model.")
        else:
            count = (len(self._codec.encode(reply.text)) + 2) / _SHORTEST_TEXT
        if count < (reply.written or 0):
            raise client.error(
                f"wrote {reply.written} tokens for {prompt}, and sent only part of them. See its log, or use "
                "a server that gives token ids, such as vLLM."
            )

    def _ending(self, reply: Reply, text: str) -> Tokens:
        """The end token that the server must have met, if no stop string that `text` completes stopped it."""
        before = self._codec.decode([*self.sequence.tokens, *self._tokens])
        at_stop = any(stop in before[max(len(before) + 1 - len(stop), 0) :] + text for stop in self._stops())
        if (reply.finish_reason == "stop" and not at_stop) or not (text or self._tokens):
            return self._codec.usual_end(self.sequence.is_chat) or tuple(sorted(self._end_tokens)[:1])
        return ()

    def _with_ending(self, reply: Reply) -> Tokens:
        """Some servers leave the end token out. To ask again would give a sample a second chance to go on."""
        tokens = tuple(reply.tokens or ())
        if reply.finish_reason != "stop" or (tokens and not self.decoding.temperature):
            return tokens
        before = self._codec.response_text(self.sequence, self._tokens)
        text = self._codec.response_text(self.sequence, [*self._tokens, *tokens])
        return tokens + self._ending(reply, text[len(before) :])

    def _tokens_of(self, reply: Reply) -> Tokens:
        """A reply's text lacks its end token, and does not say how it was split."""
        codec, context, ending = self._codec, self._context() or "", self._ending(reply, reply.text)
        # Some tokenizers put a space before a text, and some servers take it off.
        before, whole = codec.encode(context), codec.encode(context + reply.text)
        ways = [whole[len(before) :]] if whole[: len(before)] == before else []
        ways.insert(0 if self._client.dialect == "transformers" else 1, codec.encode(reply.text))
        tokens = min((way + ending for way in ways), key=lambda way: len(way) != reply.written)
        self.is_retokenised |= reply.written not in (None, len(tokens), len(tokens) - len(ending))
        self.is_retokenised |= REPLACEMENT_CHARACTER in reply.text  # it stands for bytes that are lost
        return tokens
