"""Prompts as text or messages, and messages as text through any tokenizer's own chat template."""

import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from inspect import signature
from typing import Any

from jinja2 import TemplateError

from limen._util.reasoning import (
    reasoning_marks,
    reasoning_spans,
    starts_with_reasoning,
    without_empty_reasoning,
)
from limen.errors import ConfigError, DataError, LimenWarning, ModelError, require_whole
from limen.records import Message, Request

_EXAMPLE = '{"role": "user", "content": "Hello"}'
INSTRUCTING_ROLES = ("system", "developer")

MARK = "\ue000limen\ue000"  # private-use characters, which merge with no token before them
_TEMPLATE_DATE = "26 Jul 2024"  # Llama's chat templates would print today's, which no rerun could repeat
_OTHER_MARK = "\ue000other\ue000"
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")  # by which templates take it
_SHORTEST_ENDING = 3  # characters; a lone quote or full stop also occurs within answers
_OPEN_ARGUMENTS = {"tools", "documents", "chat_template"}  # of apply_chat_template's own


def checked_request(index: int, request: Request, chat: bool) -> tuple[Request, bool]:
    """The request in its one form, and whether it goes through the chat template.

    A lone user message becomes its text, so both ways to write it share cache entries and samples.
    """
    require_whole(f"fixed_prefix of prompt {index}", request.fixed_prefix, least=0)
    if request.seed is not None:
        request = replace(request, seed=require_whole(f"seed of prompt {index}", request.seed))
    if request.response is not None:
        _check_text(f"Response {index}", request.response)
        if not request.response:
            raise DataError(f"Response {index} is empty, so it has no token to score. Leave it out.")
    arguments = _checked_arguments(request.chat_template_kwargs)
    if isinstance(request.prompt, str):
        _check_text(f"Prompt {index}", request.prompt)
        return replace(request, chat_template_kwargs=arguments), chat or bool(arguments)
    messages = checked_messages(index, request.prompt)
    is_lone = messages == as_messages(messages[0].get("content", ""))
    prompt = messages[0]["content"] if is_lone else messages
    return replace(request, prompt=prompt, chat_template_kwargs=arguments), True


def checked_messages(index: int, prompt: Any) -> list[Message]:
    """Plain messages, each with its content as one string."""
    if isinstance(prompt, Mapping):
        raise DataError(
            f"Prompt {index} is one message. A prompt is a list of them, so one conversation is "
            f"[[{_EXAMPLE}]]."
        )
    messages = _plain(prompt)
    if not isinstance(messages, list) or not messages:
        raise DataError(f"Prompt {index} is {prompt!r:.60}. Give text, or a list of messages.")
    return [
        _checked_message(f"Message {number} of prompt {index}", message)
        for number, message in enumerate(messages)
    ]


def as_messages(prompt: str | Sequence[Message]) -> list[Message]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)


def _checked_message(label: str, message: Any) -> Message:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise DataError(f"{label} is {message!r:.60}. Write it as {_EXAMPLE}.")
    # A table gives every message the keys that any has, and leaves the others empty.
    message = {key: value for key, value in message.items() if value is not None}
    content = message.get("content", "" if "tool_calls" in message else None)
    if isinstance(content, list):
        texts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if not all(isinstance(text, str) for text in texts):
            raise DataError(f"{label} has a part that is not text. LIMEN reads no images or audio.")
        content = "".join(map(str, texts))
    _check_text(f"The content of {label.lower()}", content)
    _check_json(label, message)
    return {**message, "content": content}


def _checked_arguments(arguments: Any) -> dict[str, Any]:
    if not isinstance(arguments, Mapping) or not all(isinstance(name, str) for name in arguments):
        raise ConfigError(
            f'chat_template_kwargs is {arguments!r:.60}. Give a dict, such as {{"enable_thinking": False}}.'
        )
    plain = _plain(arguments)
    _check_json("chat_template_kwargs", plain)
    return plain


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # pandas holds a Parquet list as an array
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _check_json(label: str, value: Any) -> None:
    """The cache is keyed on it, so it must be plain data."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{label} is not plain data ({error}). Use text, numbers, lists and dicts."
        ) from error


def _check_text(label: str, text: object) -> None:
    if not isinstance(text, str):
        raise DataError(f"{label} is {text!r:.60}, not a string. Give text.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise DataError(f"{label} is not valid Unicode ({error}). Check the file's encoding.") from error


class ChatTemplate:
    """Writes messages as text. It finds its way in a template by rendering `MARK` as a message."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        self._tokenizer, self._name = tokenizer, name
        self._source = getattr(tokenizer, "chat_template", None)

    def prompt_text(self, request: Request) -> str:
        """All that the model reads before the response."""
        messages = as_messages(request.prompt)
        arguments, response = request.chat_template_kwargs, request.response
        if messages[-1]["role"] == "assistant":
            return self._render(messages, arguments, continue_final_message=True)
        if response is None:
            return self.generation_text(request)
        if reasoning_spans(response):  # it fills the reasoning slot itself, as it did when it was generated
            text = self.generation_text(request)
            return without_empty_reasoning(text) if starts_with_reasoning(response) else text
        # A finished turn can differ from an open one: it closes or drops the reasoning, or names a channel.
        finished = self._render([*messages, {"role": "assistant", "content": MARK}], arguments)
        text, found, _ = finished.rpartition(MARK)
        if not found:  # the template writes no answers
            return self.generation_text(request)
        return text.removesuffix(" ") if response.startswith(" ") else text

    def with_own_marks(self, request: Request) -> tuple[str, str]:
        """The prompt and the response, whose <think>…</think> is written as this model writes reasoning."""
        reasoning, _, answer = str(request.response).removeprefix("<think>").partition("</think>")
        prompt = self.generation_text(request)
        reply = {"role": "assistant", "content": MARK} | dict.fromkeys(_REASONING_KEYS, _OTHER_MARK)
        turn = self._render([*as_messages(request.prompt), reply], request.chat_template_kwargs)
        opening, is_written, closing = turn.rpartition(MARK)[0].rpartition(_OTHER_MARK)
        if is_written and opening.startswith(prompt):
            return prompt, opening.removeprefix(prompt) + reasoning.strip() + closing + answer.lstrip()
        known = [str(self._source), *self._tokenizer.get_added_vocab()]
        opening, closing = reasoning_marks(" ".join(known))
        opening = "" if prompt.rstrip().endswith(opening) else opening
        return without_empty_reasoning(prompt) if opening else prompt, opening + reasoning + closing + answer

    @cached_property
    def end_of_turn(self) -> str:
        """The first line that follows an answer: what closes its turn, or else what opens the next one."""
        if not self._source:
            return ""
        turns = [*as_messages("a"), {"role": "assistant", "content": MARK}]
        # The last turn first: gpt-oss closes earlier ones with the mark that also closes its reasoning.
        for messages in (turns, [*turns, *as_messages(_OTHER_MARK)]):
            with suppress(ModelError):
                _, found, rest = self._render(messages, {}).rpartition(MARK)
                ending = rest.partition(_OTHER_MARK)[0].strip().partition("\n")[0].strip()
                if found and len(ending) >= _SHORTEST_ENDING:
                    return ending
        return ""

    def generation_text(self, request: Request) -> str:
        return self._render(
            as_messages(request.prompt), request.chat_template_kwargs, add_generation_prompt=True
        )

    def fixed_text(self, request: Request, characters: int) -> str:
        """The text up to the end of the system prompt, or of the messages' first `characters` if later."""
        messages = as_messages(request.prompt)
        for number, message in enumerate(messages):
            content = message["content"]
            is_fixed = message["role"] in INSTRUCTING_ROLES or 0 < len(content) <= characters
            if not is_fixed or number == len(messages) - 1:
                messages[number] = {**message, "content": content[: max(characters, 0)] + MARK}
                break
            characters -= len(content)
        return self._render(messages, request.chat_template_kwargs).rpartition(MARK)[0]

    def check(self, requests: Iterable[Request]) -> None:
        """Refuse or warn of what the template would silently get wrong."""
        shapes = {}
        for request in requests:
            roles = [message["role"] for message in as_messages(request.prompt)]
            shapes[(*roles, *request.chat_template_kwargs)] = roles, request.chat_template_kwargs
            if isinstance(request.prompt, str) and self._is_rendered(request.prompt):
                raise ConfigError(
                    f"A prompt already ends as the chat template of {self._name} ends one, and would be "
                    "wrapped twice. Turn chat off to pass it as it is."
                )
        for roles, arguments in shapes.values():
            self._check_arguments(arguments)
            marks = [f"{MARK}{number}." for number in range(len(roles))]
            text = self._render(
                [{"role": r, "content": c} for r, c in zip(roles, marks, strict=True)], arguments
            )
            # A tool's result shows only beside its call, which these stand-ins lack.
            if lost := [r for r, mark in zip(roles, marks, strict=True) if mark not in text and r != "tool"]:
                raise ModelError(
                    f"The chat template of {self._name} leaves out a message with the role {lost[0]!r}. "
                    "Use system, user and assistant, or move its text into a user message."
                )

    def _check_arguments(self, arguments: Mapping[str, Any]) -> None:
        own = set(signature(self._tokenizer.apply_chat_template).parameters) - _OPEN_ARGUMENTS
        if taken := own & set(arguments):
            raise ConfigError(
                f"{min(taken)} is no argument of a chat template. Remove it from chat_template_kwargs."
            )
        source = str(arguments.get("chat_template") or self._source)
        if "strftime_now" in source and "date_string" not in source:
            _warn(
                f"The chat template of {self._name} prints today's date, so a run on another day can differ "
                "from this one and from the cache. Name a tokenizer whose template has a fixed date."
            )
        for name in set(arguments) - {"chat_template"}:
            if not re.search(rf"\b{re.escape(name)}\b", source):
                _warn(f"The chat template of {self._name} does not read {name!r}, so it has no effect.")

    def _is_rendered(self, prompt: str) -> bool:
        return bool(self._ending) and prompt.rstrip().endswith(self._ending)

    @cached_property
    def _ending(self) -> str:
        return self.generation_text(Request(MARK)).rpartition(MARK)[2].strip() if self._source else ""

    def _render(self, messages: Sequence[Message], arguments: Mapping[str, Any], **ending: bool) -> str:
        if not arguments.get("chat_template") and not self._source:
            raise ModelError(
                f"{self._name} has no chat template. Give prompts as text with chat off, or choose a chat "
                "model."
            )
        try:
            return self._apply(_in_parts(messages) if self._needs_parts else messages, arguments, ending)
        except (TemplateError, TypeError, ValueError) as error:
            roles = ", ".join(message["role"] for message in messages)
            raise ModelError(
                f"The chat template of {self._name} failed on the roles {roles}: {error}. "
                "Change the messages, or turn chat off."
            ) from error

    @cached_property
    def _needs_parts(self) -> bool:
        """Some templates of models that also see images skip a content that is a plain string."""
        for needs_parts, messages in ((False, as_messages(MARK)), (True, _in_parts(as_messages(MARK)))):
            with suppress(TemplateError, TypeError, ValueError):
                if MARK in self._apply(messages, {}, {}):
                    return needs_parts
        return False

    def _apply(
        self, messages: Sequence[Message], arguments: Mapping[str, Any], ending: dict[str, bool]
    ) -> str:
        settings = {"date_string": _TEMPLATE_DATE, **arguments, **ending}
        return self._tokenizer.apply_chat_template(list(messages), tokenize=False, **settings)


def _in_parts(messages: Sequence[Message]) -> list[Message]:
    return [{**message, "content": [{"type": "text", "text": message["content"]}]} for message in messages]


def _warn(message: str) -> None:
    warnings.warn(message, LimenWarning, stacklevel=2)
