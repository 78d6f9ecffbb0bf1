"""The output of a batch job of OpenAI or vLLM: a line for each request, with no prompt and no score."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from limen.errors import DataError
from limen.io.logs.log import Log, LoggedSample, as_id, with_confidence
from limen.io.logs.logprobs import Logprobs, Record
from limen.records import LoggedTokens, Message

Lines = Iterable[tuple[int, Any]]
_FAILED_ENDINGS = ("content_filter", "abort", "error")
_CUT_ENDINGS = ("length", "model_length", "repetition")  # the last two are Mistral's and vLLM's
# With these, a server writes the prompt in a way that the messages alone do not give.
_REWRITING_KEYS = ("chat_template", "documents", "suffix", "truncate_prompt_tokens", "prompt_embeds")
_NO_OUTPUT = "the output has no line for this request"


def is_batch_output(record: Any) -> bool:
    """A response that was saved as the API returned it counts too."""
    if not isinstance(record, Mapping):
        return False
    if "custom_id" in record and isinstance(record.get("response", ""), Mapping | None):
        return True
    return record.get("object") in ("chat.completion", "text_completion") and "choices" in record


@dataclass(frozen=True)
class BatchRequest:
    """A line of a job's input file."""

    unanswered: LoggedSample
    choices: int = 1
    top_k: int | None = None  # of a plain completion

    def failed(self, error: str) -> list[LoggedSample]:
        return [replace(self.unanswered, repeat=number + 1, error=error) for number in range(self.choices)]


def read_requests(lines: Lines, name: str) -> dict[str, BatchRequest]:
    requests: dict[str, BatchRequest] = {}
    for number, record in lines:
        where = f"{name}, line {number}"
        if not isinstance(record, Mapping) or not record.keys() >= {"custom_id", "body"}:
            raise DataError(f"{where} has no `custom_id` and `body`. Give the job's input as `requests`.")
        if (item := str(as_id(record["custom_id"]))) in requests:
            raise DataError(f"{where} repeats the request {item!r:.60}. Keep one.")
        with _as_written(where):
            body = record["body"]
            if body.get("echo"):
                raise _echoes(where)
            top_k = None if "messages" in body else body.get("logprobs")
            requests[item] = BatchRequest(_asked(item, body, where), int(body.get("n") or 1), top_k)
    return requests


def read_batch(lines: Lines, name: str, requests: Mapping[str, BatchRequest] | None) -> Log:
    """In the order of `requests`, or else of the ids: a job writes its lines in any order."""
    found = {item: request.failed(_NO_OUTPUT) for item, request in (requests or {}).items()}
    models: dict[str, str] = {}  # of the requests that have a result
    for number, record in lines:
        where = f"{name}, line {number}"
        if not is_batch_output(record):
            raise DataError(f"{where} is no result of a batch job. Use the file as it was written.")
        with _as_written(where):
            item = str(as_id(record["custom_id"] if "custom_id" in record else record["id"]))
            if requests is not None and item not in requests:
                raise DataError(f"{where} answers {item!r:.60}, which `requests` lacks. Give its own input.")
            request = requests[item] if requests else BatchRequest(_unknown(item))
            body, error = _body(record)
            # Files that were put end to end hold a failed request twice, if it was sent again.
            if item not in models:
                found[item] = request.failed(error) if error else _samples(request, body, where)
                models |= {} if error else {item: str(body.get("model") or "")}
            elif not error:
                raise DataError(f"{where} is a second result for the request {item!r:.60}. Keep one.")
    if len(names := sorted(set(models.values()))) > 1:
        raise DataError(f"{name} mixes the models {', '.join(names)}. Keep each in a file of its own.")
    order = requests or sorted(found, key=lambda item: (len(item), item))
    samples, remarks = with_confidence([sample for item in order for sample in found[item]])
    if requests is None:
        remarks.append(
            "Without `requests`, the job's input file, its prompts are unknown, and so are requests that "
            "failed or ask the same."
        )
    return Log(name, "batch job", "".join(names), {}, tuple(samples), tuple(remarks))


@contextmanager
def _as_written(where: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise DataError(
            f"{where} is not as the API of chat or plain completions has it ({error!r:.80}). Use the file as "
            "it was written."
        ) from error


def _echoes(where: str) -> DataError:
    return DataError(f"{where}: the response repeats its prompt. Run the job without `echo`.")


def _body(record: Record) -> tuple[Record, str]:
    """The completion, and why there is none. vLLM's first versions had no `body` around it."""
    response = record.get("response", record) or {}
    body = response.get("body", response) or {}
    error = record.get("error") or body.get("error")
    if not error and (response.get("status_code", 200) != 200 or not body):
        error = body.get("message") or f"status {response.get('status_code')}"
    while isinstance(error, Mapping):
        error = error.get("error") or error.get("message") or error.get("code") or "failed"
    return body, str(error or "")


def _samples(request: BatchRequest, body: Record, where: str) -> list[LoggedSample]:
    if not body.get("choices"):
        raise DataError(
            f"{where} has no `choices`. LIMEN reads jobs of /v1/chat/completions and /v1/completions."
        )
    choices = {int(each.get("index", place)): each for place, each in enumerate(body["choices"])}
    if len(choices) < len(body["choices"]):
        raise DataError(f"{where} has two choices with one `index`. Use the file as it was written.")
    samples = dict(enumerate(request.failed("the output lacks this choice")))
    for index, choice in choices.items():
        samples[index] = replace(_answered(request, choice, body, where), repeat=index + 1)
    return [samples[index] for index in sorted(samples)]


def _unknown(item: str) -> LoggedSample:
    return LoggedSample(item, 1, item, "", None, awaits_score=True, is_sampled=True)


def _asked(item: str, request: Record, where: str) -> LoggedSample:
    is_plain = not any(request.get(key) for key in _REWRITING_KEYS)
    sample = replace(_unknown(item), is_sampled=request.get("temperature") != 0)
    if "messages" in request:
        given = request["messages"]
        messages = tuple(map(_message, given))
        # LIMEN continues a last message of the assistant's, and a server does so only when told to.
        ends_alike = (messages[-1]["role"] == "assistant") == bool(request.get("continue_final_message"))
        is_text = all(part["type"] == "text" for message in given for part in _parts(message))
        return replace(
            sample,
            prompt=messages,
            question=[[message["content"] for message in messages], []] if is_text else given,
            is_whole=is_plain and is_text and ends_alike,
            tools=tuple(request.get("tools") or ()),
            chat_template_kwargs=request.get("chat_template_kwargs") or {},
        )
    prompt = request["prompt"]
    if isinstance(prompt, list) and not isinstance(prompt[0], int):
        prompt, *others = prompt
        if others:
            raise DataError(f"{where}: the request {item!r:.60} has several prompts. Send one a request.")
    if isinstance(prompt, str):
        return replace(sample, prompt=prompt, question=prompt, is_whole=is_plain)
    return replace(sample, prompt=" ".join(map(str, prompt)), question=prompt, is_whole=False)  # token ids


def _parts(message: Record) -> Sequence[Record]:
    content = message.get("content") or ""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(message: Record) -> str:
    return "\n".join(part["text"] for part in _parts(message) if part["type"] == "text")


def _message(message: Record) -> Message:
    """As vLLM hands it to a chat template."""
    plain = {key: value for key, value in message.items() if value is not None} | {"content": _text(message)}
    if calls := message.get("tool_calls"):
        plain["tool_calls"] = [
            {**call, "function": {**call["function"], "arguments": _arguments(call["function"])}}
            for call in calls
        ]
    return plain


def _arguments(function: Record) -> Any:
    given = function.get("arguments") or {}
    return json.loads(given) if isinstance(given, str) else given


def _answered(request: BatchRequest, choice: Record, body: Record, where: str) -> LoggedSample:
    listed, usage, ending = choice.get("logprobs") or {}, body.get("usage") or {}, choice.get("finish_reason")
    message = choice.get("message") or {"content": choice["text"]}
    if "message" in choice:
        logprobs = Logprobs.of_chat(listed.get("content") or ())
        pieces = [each["token"] for each in listed.get("content") or ()]
    else:
        logprobs, pieces = Logprobs.of_completion(listed, request.top_k), listed.get("tokens") or []
    if (listed.get("token_logprobs") or [0])[0] is None:
        raise _echoes(where)
    text, reasoning = _text(message), message.get("reasoning") or message.get("reasoning_content")
    if reasoning:
        text = f"<think>{reasoning}" + ("" if ending in _CUT_ENDINGS and not text else f"</think>{text}")
    hides_reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") and not reasoning
    refusal = message.get("refusal") and f"refusal: {message['refusal']}"
    error = refusal or (ending if ending in _FAILED_ENDINGS else "")
    states = (body.get("kv_transfer_params") or {}).get("hidden_states_path")
    return replace(
        request.unanswered,
        response=None if error else text,
        error=error,
        flaw="cut_off" if ending in _CUT_ENDINGS else None,
        is_whole=request.unanswered.is_whole and not (hides_reasoning or message.get("tool_calls")),
        reasoning_apart=bool(reasoning),
        logprobs=None if error else logprobs,
        tokens=_tokens(choice, body, pieces),
        text_tokens=_count_spelling(pieces, text),
        fields={"states_file": PurePosixPath(states).name} if states else {},
    )


def _tokens(choice: Record, body: Record, pieces: Sequence[str]) -> LoggedTokens:
    """vLLM gives ids with `return_token_ids`, or in place of the text with `return_tokens_as_token_ids`."""
    ids, prompt_ids = choice.get("token_ids"), choice.get("prompt_token_ids") or body.get("prompt_token_ids")
    if not ids and pieces and all(piece.startswith("token_id:") for piece in pieces):
        ids = [int(piece.removeprefix("token_id:")) for piece in pieces]
    return LoggedTokens(
        prompt_tokens=len(prompt_ids) if prompt_ids else (body.get("usage") or {}).get("prompt_tokens"),
        prompt_ids=np.array(prompt_ids, np.int32) if prompt_ids else None,
        token_ids=np.array(ids, np.int32) if ids else None,
    )


def _count_spelling(pieces: Sequence[str], text: str) -> int:
    """How many tokens spell the text, or 0 if none do. vLLM also lists the end token or the stop string."""
    ends = accumulate(map(len, pieces))
    count = next((count for count, end in enumerate(ends, 1) if end == len(text)), 0)
    return count if "".join(pieces[:count]) == text else 0
