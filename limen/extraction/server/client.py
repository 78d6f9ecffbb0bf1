"""Talk to a server's /completions: which fields it takes, what is sent to it, and what it answers.

Errors end up in results and logs, so they hold neither the address nor the key.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from limen._util.address import KEY_VARIABLE, is_loopback
from limen.errors import ConfigError, ModelError
from limen.records import Decoding

# The fields that a server takes, best first: vLLM's with token ids, the same with text, those of
# `transformers serve`, and OpenAI's alone.
Dialect = Literal["ids", "text", "transformers", "openai"]

_RETRIES = 8  # the client waits longer each time, for some 40 seconds in all
_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 3600
_STOPS = ("eos", "eos_token", "stop_sequence")  # other servers' words for the reason "stop"
_HEADERS = {"host", "connection", "accept", "accept-encoding", "content-length", "content-type", "user-agent"}


class _Choice(BaseModel):
    text: str
    finish_reason: str | None = None
    token_ids: list[int] | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1, max_length=1)
    usage: _Usage | None = None


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: list[int] | None
    finish_reason: str | None
    read: int | None  # how many tokens the server says that it read,
    written: int | None  # and wrote


class _Rejected(ModelError):
    """The server does not take the request as it is."""


class _Broken(ModelError):
    """The server fails on the request, and tells no cause."""


class Client:
    """Several threads may ask it at once."""

    def __init__(self, address: str, model: str, end_tokens: Collection[int]) -> None:
        if find_spec("openai") is None:
            raise ModelError("A model with `server` needs openai. Install LIMEN's `server` extra.")
        import openai

        self.dialect: Dialect = "ids"
        self.keeps_stops = False  # whether a reply holds the tokens of a stop string. If not, none is sent
        self._host = urlsplit(address).hostname or ""
        self._subject, self._end_tokens = f"The server of {model}", sorted(end_tokens)
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        self._api = openai.OpenAI(
            base_url=address,
            api_key="unused",
            max_retries=_RETRIES,
            timeout=openai.Timeout(_ANSWER_SECONDS, connect=_CONNECT_SECONDS),
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                event_hooks={"request": [self._set_headers]},
                # A proxy from the environment would read the key, and miss a server on this machine.
                trust_env=not (address.lower().startswith("http:") and is_loopback(self._host)),
            ),
        )
        self._model = model

    def connect(self, tokens: Sequence[int], text: str | None, decoding: Decoding) -> None:
        """Find the server's name for the model and what it can do, by asking for a few tokens of a prompt."""
        self._model = self._served_name()
        prompt, first = self._first_reply(list(tokens), text)
        self.keeps_stops = self.dialect == "transformers"
        if self.dialect == "ids" and decoding.stop and first.tokens:
            stopped = self.complete(prompt, Decoding(2, stop=(first.text,))) if first.text else first
            self.keeps_stops = bool(stopped.tokens)
        if decoding.temperature and decoding.top_k and not self._applies_top_k(prompt):
            raise self.error(
                "does not apply top_k, which OpenAI's API lacks. Use one that does, such as vLLM, or do "
                "without top_k."
            )

    def _first_reply(self, tokens: list[int], text: str | None) -> tuple[str | list[int], Reply]:
        """In the best dialect that the server takes, with the prompt as it was sent."""
        failure = self.error("gives no token ids. Use one that does, such as vLLM.")
        for self.dialect in get_args(Dialect):
            if (prompt := tokens if self.dialect == "ids" else text) is None:
                break
            try:
                reply = self.complete(prompt, Decoding(1))
            except (_Rejected, _Broken) as error:
                # One that expects text may fail in any way on token ids.
                if isinstance(error, _Broken) and self.dialect != "ids":
                    raise
                failure = error
            else:
                if self.dialect != "ids" or reply.tokens is not None:
                    return prompt, reply
        raise failure

    def _applies_top_k(self, prompt: str | list[int]) -> bool:
        """A server may ignore a field. Draws among one token agree, but for a tie now and then."""
        draws = (self.complete(prompt, Decoding(8, 2.0, top_k=1, seed=seed)).text for seed in range(4))
        return self.dialect != "openai" and len(set(draws)) <= 2

    def complete(self, prompt: str | list[int], decoding: Decoding) -> Reply:
        request = {"model": self._model, "prompt": prompt, **self._fields(decoding)}
        for _ in range(3):  # the client cannot tell that a reply was cut if its length was not stated
            with self._failures():  # not `completions.create`, which the client has deprecated
                body = self._api.post("/completions", body=request, cast_to=str)
            with suppress(ValidationError):
                completion = _Completion.model_validate_json(body)
                (choice,), usage = completion.choices, completion.usage or _Usage()
                reason = "stop" if choice.finish_reason in _STOPS else choice.finish_reason
                return Reply(
                    choice.text, choice.token_ids, reason, usage.prompt_tokens, usage.completion_tokens
                )
        raise self.error("sent something other than one completion. Check its address and its log.", _Broken)

    def error(self, problem: str, kind: type[ModelError] = ModelError) -> ModelError:
        return kind(f"{self._subject} {problem}")

    def quoted(self, text: object) -> str:
        """A server's own words, which may repeat the key or the address."""
        words = str(text).replace(self._key, "…") if self._key else str(text)
        return re.sub(rf"(?i)(?<!\w){re.escape(self._host)}(?!\w)(]?:\d+)?", "…", words)[:300]

    def close(self) -> None:
        self._api.close()

    def _fields(self, decoding: Decoding) -> dict[str, Any]:
        """Every setting is stated, or the server would take it from the checkpoint."""
        fields: dict[str, Any] = {
            "max_tokens": decoding.token_limit,
            "temperature": decoding.temperature,
            "top_p": decoding.top_p or 1.0,
            "seed": decoding.seed,
            "frequency_penalty": 0.0,
            "presence_penalty": 0.0,
            **({"stop": list(decoding.stop)} if decoding.stop else {}),
        }
        sampling = {"top_k": decoding.top_k or 0, "min_p": 0.0, "repetition_penalty": 1.0}
        if self.dialect == "transformers":
            sampling |= {"do_sample": bool(decoding.temperature), "num_beams": 1, "no_repeat_ngram_size": 0}
            ending = {"eos_token_id": self._end_tokens} if self._end_tokens else {}
            return fields | {"generation_config": json.dumps(sampling | ending)}
        if self.dialect == "openai":
            return fields
        fields |= sampling | {"top_k": decoding.top_k or -1, "stop_token_ids": self._end_tokens}
        fields |= {"skip_special_tokens": False, "watermarking": False}
        return fields | {"return_token_ids": True} if self.dialect == "ids" else fields

    def _served_name(self) -> str:
        """A server may know the model by another folder or an alias, so the name proves nothing."""
        import openai

        listed: list[str] = []
        with self._failures(), suppress(openai.APIStatusError, KeyError, TypeError, ValueError):
            body = self._api.with_options(max_retries=2).get("/models", cast_to=str)
            listed = [str(each["id"]) for each in json.loads(body)["data"]]
        if self._model in listed:
            return self._model
        alike = [name for name in listed if name.rstrip("/").split("/")[-1] == self._model.split("/")[-1]]
        return (alike or listed)[0] if len(alike or listed) == 1 else self._model

    def _set_headers(self, request: Any) -> None:
        """The client adds whatever the environment holds for OpenAI, none of which is for this server."""
        for name in [name for name in request.headers if name.lower() not in _HEADERS]:
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    @contextmanager
    def _failures(self) -> Iterator[None]:
        import openai

        try:
            yield
        except openai.APIConnectionError:
            raise self.error(
                "cannot be reached, or keeps dropping the connection. Start it, check `server`, and run "
                "again: finished responses are cached.",
                _Broken,
            ) from None
        except openai.APIStatusError as error:
            status = error.status_code
            fix = "See its log, and run again: finished responses are cached."
            if status in (401, 403):
                fix = f"Put its key in the environment variable {KEY_VARIABLE}."
            elif status == 404 or status < 400:
                fix = "Check that it has the model, and that `server` is its address, which ends in /v1."
            problem = f"answered {status}: {self.quoted(error.response.text).strip()}. {fix}"
            kinds = {400: _Rejected, 422: _Rejected, 500: _Broken}
            raise self.error(problem, kinds.get(status, ModelError)) from None
