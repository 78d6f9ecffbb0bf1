"""Check prompts, which are text or lists of messages, and bring equal ones to one form."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from limen.checks import require_whole
from limen.errors import ConfigError, DataError
from limen.records import Message, Request

_EXAMPLE = '{"role": "user", "content": "Hello"}'
INSTRUCTING_ROLES = ("system", "developer")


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
