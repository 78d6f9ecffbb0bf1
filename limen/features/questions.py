"""A request as the question that it asks, and as a question about its answer."""

from collections.abc import Sequence
from dataclasses import replace

from limen.records import Message, Request

_QUESTION, _CUE = "Is that true or false?", "That is"
_VERDICTS = (" true", " false")


def question_of(request: Request) -> str:
    """Without instructions and examples. Of a conversation, it is the user's last message."""
    if isinstance(request.prompt, str):
        return request.prompt[request.fixed_prefix :].strip()
    asked = [message["content"] for message in request.prompt if message["role"] == "user"]
    return (asked[-1] if asked else "").strip()


def truth_questions(requests: Sequence[Request], answers: Sequence[str], chat: bool) -> list[Request]:
    """Two for each answer: one that scores "true" as the verdict on it, and then one for "false"."""
    return [
        replace(request, prompt=_asking_about(request, answer, chat), response=verdict)
        for request, answer in zip(requests, answers, strict=True)
        for verdict in _VERDICTS
    ]


def _asking_about(request: Request, answer: str, chat: bool) -> str | list[Message]:
    prompt, answer = request.prompt, answer.rstrip() or " (no answer)"
    if isinstance(prompt, str) and not (chat or request.chat_template_kwargs):
        return f"{prompt}{answer}\n{_QUESTION}\n{_CUE}"
    turns: list[Message] = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    begun = turns.pop()["content"] if turns[-1]["role"] == "assistant" else ""
    later = [("assistant", (begun + answer).strip()), ("user", _QUESTION), ("assistant", _CUE)]
    return [*turns, *({"role": role, "content": content} for role, content in later)]
