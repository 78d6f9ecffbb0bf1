"""Inspect's logs: one JSON object, or an .eval archive with a file for each sample."""

import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from backports.zstd import ZstdError, zipfile

from limen.errors import DataError
from limen.logs.log import Log, LoggedSample, as_id, choose
from limen.records import Message
from limen.tables.limits import MAX_UNPACKED_BYTES, check_size

Record = Mapping[str, Any]
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_HEADERS = ("header.json", "_journal/start.json")  # a run that crashed has only the second
_USED_KEYS = (
    "id",
    "epoch",
    "input",
    "choices",
    "target",
    "messages",
    "output",
    "scores",
    "metadata",
    "error",
)


def read_archive(path: Path) -> dict[str, Any]:
    """As the JSON form of the log, less each sample's events, which are most of its size."""
    try:
        with zipfile.ZipFile(path) as archive:
            # A retried sample is written again under its name, and the last one counts.
            members = {member.filename: member for member in archive.infolist()}

            def read(name: str) -> Any:
                check_size(f"{path}: {name}", members[name].file_size, MAX_UNPACKED_BYTES, "bytes")
                return json.loads(archive.read(members[name]))

            if not (header := next((name for name in _HEADERS if name in members), None)):
                raise DataError(f"{path} is a zip file, but no log of Inspect. Unpack it, or check the path.")
            if any(re.fullmatch(r"samples/.+_epoch_\d+/sample\.json", name) for name in members):
                raise DataError(
                    f"{path} has Inspect's internal layout of chunked samples. Use the log that it came from."
                )
            samples = (read(name) for name in members if re.fullmatch(r"samples/.+\.json", name, re.DOTALL))
            return {**read(header), "samples": [{key: one.get(key) for key in _USED_KEYS} for one in samples]}
    except DataError:
        raise
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise DataError(
            f"{path} is a damaged or unfinished archive ({error}). Copy it again once the run has ended."
        ) from error


def read_inspect(log: Record, name: str, scorer: object, metric: object) -> Log:
    if not log.get("samples"):
        raise DataError(f"{name} holds no samples. Run the task again, without --no-log-samples.")
    try:
        records = sorted(
            log["samples"], key=lambda one: (isinstance(one["id"], str), one["id"], one["epoch"])
        )
        scorers = dict.fromkeys(key for record in records for key in record.get("scores") or ())
        scorer = choose("scorer", scorer, scorers, name)
        scores = [(record.get("scores") or {}).get(scorer) or {} for record in records]
        values = [_parts(score.get("value")) for score in scores]
        metric = choose("metric", metric, dict.fromkeys(key for one in values for key in one if key), name)
        is_sampled = _is_sampled(log)
        samples = tuple(
            _sample(record, _number(value.get(metric), record, name), score.get("answer"), is_sampled)
            for record, score, value in zip(records, scores, values, strict=True)
        )
        model, remarks = str(log["eval"]["model"]), tuple(_remarks(log, samples))
    except (LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"{name} is not as Inspect writes a log ({error!r:.80}). Use the file as it was written."
        ) from error
    return Log(name, "Inspect", model, {"scorer": scorer, "metric": metric}, samples, remarks)


def _parts(value: Any) -> Record:
    """A score may be several: named, or in a list that counts from 1."""
    if isinstance(value, list):
        return {str(number): part for number, part in enumerate(value, 1)}
    return value if isinstance(value, Mapping) else {"": value}


def _number(value: Any, record: Record, name: str) -> float:
    if value is None:
        return math.nan
    try:
        return float(_GRADES.get(value, _WORDS.get(str(value).lower(), value)))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name}: sample {record['id']} has the score {value!r:.40}, which is no number and none of "
            "C, P, I, N, yes or no. Inspect would count it as 0. Choose another `scorer`, or change this one."
        ) from error


def _is_sampled(log: Record) -> bool:
    """Providers sample unless they are told not to."""
    settings = (log["eval"].get("model_generate_config") or {}) | (
        (log.get("plan") or {}).get("config") or {}
    )
    is_greedy = (log["eval"].get("model_args") or {}).get("do_sample") is False
    return not (is_greedy or settings.get("temperature") == 0)


def _sample(record: Record, score: float, answer: Any, is_sampled: bool) -> LoggedSample:
    choice = next(iter((record.get("output") or {}).get("choices") or ()), None)
    given = record["input"]
    given = [{"role": "user", "content": given}] if isinstance(given, str) else given
    history = record.get("messages") or given
    response = choice and _text(choice["message"])
    # The conversation holds the response too, and a solver may have added to it afterwards.
    own = [n for n, one in enumerate(history) if one["role"] == "assistant" and _text(one) == response]
    history = history[: own[-1]] if own else history
    target = record.get("target") or ""
    return LoggedSample(
        item=as_id(record["id"]),
        repeat=int(record["epoch"]),
        question=[list(map(_text, given)), sorted(record.get("choices") or ())],
        prompt=tuple(map(_message, history)),
        response=response,
        score=score,
        answer=str(answer or ""),
        target=target if isinstance(target, str) else " | ".join(target),
        error=(record.get("error") or {}).get("message") or ("failed" if record.get("error") else ""),
        is_sampled=is_sampled,
        is_whole=_are_text(history) and not (choice and _lacks_some_output(choice["message"])),
        probabilities=_probabilities(((choice or {}).get("logprobs") or {}).get("content") or ()),
        fields={"metadata": record.get("metadata") or {}},
    )


def _content(message: Record) -> list[Record]:
    content = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    # Early versions kept the reasoning beside the content.
    early = message.get("reasoning")
    return [{"type": "reasoning", "reasoning": early}, *parts] if early else parts


def _text(message: Record) -> str:
    """Reasoning goes between the marks that Inspect itself writes it with."""
    texts = []
    for part in _content(message):
        if part["type"] == "text":
            texts.append(part["text"])
        elif part["type"] == "reasoning" and not part.get("redacted"):
            texts.append(f"<think>{part['reasoning']}</think>")
    return "".join(texts)


def _are_text(messages: Iterable[Record]) -> bool:
    parts = (part for message in messages for part in _content(message))
    return all(part["type"] in ("text", "reasoning") and not part.get("redacted") for part in parts)


def _lacks_some_output(message: Record) -> bool:
    return bool(message.get("tool_calls")) or not _are_text([message])


def _message(message: Record) -> Message:
    """With the keys that chat templates read."""
    plain: dict[str, Any] = {"role": message["role"], "content": _text(message)}
    if calls := message.get("tool_calls"):
        plain["tool_calls"] = [
            {
                "id": c["id"],
                "type": "function",
                "function": {"name": c["function"], "arguments": c["arguments"]},
            }
            for c in calls
        ]
    if message["role"] == "tool":
        plain |= {"tool_call_id": message.get("tool_call_id") or "", "name": message.get("function") or ""}
    return plain


def _probabilities(tokens: Sequence[Record]) -> dict[str, float]:
    """No entropy: a provider returns only the likeliest few tokens."""
    if not tokens:
        return {}
    own = [token["logprob"] for token in tokens]
    values = {
        "log_probability_mean": math.fsum(own) / len(own),
        "log_probability_sum": math.fsum(own),
        "log_probability_min": min(own),
    }
    tops = [sorted(math.exp(top["logprob"]) for top in token.get("top_logprobs") or ()) for token in tokens]
    if min(map(len, tops)) > 0:
        values["top1_probability_mean"] = math.fsum(top[-1] for top in tops) / len(tops)
    if min(map(len, tops)) > 1:
        values["margin_mean"] = math.fsum(top[-1] - top[-2] for top in tops) / len(tops)
    return values | {"response_length": len(tokens)}


def _remarks(log: Record, samples: Sequence[LoggedSample]) -> Iterator[str]:
    if (status := log.get("status", "started")) != "success":
        yield f"The run did not finish (its status is {status!r}), so samples may be missing."
    if any(
        message["role"] == "tool" for one in samples for message in one.prompt if isinstance(message, dict)
    ):
        yield "Its conversations hold calls of tools, but not the descriptions of them that the model read."
