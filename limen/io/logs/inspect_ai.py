"""Inspect's logs: one JSON object, or an .eval archive with a file for each sample."""

import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from backports.zstd import ZstdError, zipfile

from limen._util.reasoning import reasoning_spans
from limen.errors import DataError
from limen.io.logs.log import Log, LoggedSample, as_id, choose, with_confidence
from limen.io.logs.logprobs import Logprobs, Record
from limen.io.tables.files import MAX_UNPACKED_BYTES, check_size
from limen.records import Message

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_HEADERS = ("header.json", "_journal/start.json")  # a run that crashed has only the second
_USED_KEYS = (
    *("id", "epoch", "input", "choices", "target", "messages", "output"),
    *("scores", "metadata", "error", "invalidation", "limit"),
)
_REFUSALS = ("model_length", "content_filter")  # stop reasons; the message then holds the provider's text
_LIKELIEST_ONLY = ("hf/", "nnterp/")  # providers that log the likeliest token in place of the sampled one
_ATTACHMENT = re.compile(r"(?:attachment|tc)://(.+)")


def read_archive(path: Path) -> dict[str, Any]:
    """As the JSON form of the log, less most of each sample's events, which are most of its size."""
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
            return {**read(header), "samples": list(map(_without_other_events, samples))}
    except DataError:
        raise
    except (LookupError, TypeError, AttributeError) as error:
        raise _malformed(str(path), error) from error
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise DataError(
            f"{path} is a damaged or unfinished archive ({error}). Copy it again once the run has ended."
        ) from error


def read_inspect(log: Record, name: str, scorer: object, metric: object) -> Log:
    if not log.get("samples"):
        raise DataError(f"{name} holds no samples. Run the task again, without --no-log-samples.")
    try:
        records = sorted(
            map(_without_other_events, log["samples"]),
            key=lambda one: (isinstance(one["id"], str), one["id"], one["epoch"]),
        )
        scorers = dict.fromkeys(key for record in records for key in record.get("scores") or ())
        scorer = choose("scorer", scorer, scorers, name)
        scores = [(record.get("scores") or {}).get(scorer) or {} for record in records]
        values = [_score_parts(score.get("value")) for score in scores]
        metric = choose("metric", metric, dict.fromkeys(key for one in values for key in one if key), name)
        samples, lacking = with_confidence(
            [
                _sample(record, _score_value(value.get(metric), record, name), score.get("answer"), log)
                for record, score, value in zip(records, scores, values, strict=True)
            ]
        )
        model, remarks = str(log["eval"]["model"]), [*_remarks(log, samples), *lacking]
        if _logs_likeliest_only(log, samples):
            samples = list(map(_without_log_probabilities, samples))
            remarks.append(
                "Its provider logs the likeliest token's log-probability, not that of the token that it "
                "sampled, so the log_probability columns are left out."
            )
    except (LookupError, TypeError, AttributeError) as error:
        raise _malformed(name, error) from error
    return Log(name, "Inspect", model, {"scorer": scorer, "metric": metric}, tuple(samples), tuple(remarks))


def _malformed(name: str, error: Exception) -> DataError:
    return DataError(
        f"{name} is not as Inspect writes a log ({error!r:.80}). Use the file as it was written."
    )


def _score_parts(value: Any) -> Record:
    """A score may be several: named, or in a list that counts from 1."""
    if isinstance(value, list):
        return {str(number): part for number, part in enumerate(value, 1)}
    return value if isinstance(value, Mapping) else {"": value}


def _score_value(value: Any, record: Record, name: str) -> float:
    if value is None:
        return math.nan
    try:
        return float(_GRADES.get(value, _WORDS.get(str(value).lower(), value)))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name}: sample {record['id']} has the score {value!r:.40}, which is no number and none of "
            "C, P, I, N, yes or no. Inspect would count it as 0. Choose another `scorer`, or change this one."
        ) from error


def _settings(log: Record) -> dict[str, Any]:
    return (log["eval"].get("model_generate_config") or {}) | ((log.get("plan") or {}).get("config") or {})


def _is_sampled(log: Record) -> bool:
    """Providers sample unless they are told not to."""
    is_greedy = (log["eval"].get("model_args") or {}).get("do_sample") is False
    return not (is_greedy or _settings(log).get("temperature") == 0)


def _without_other_events(record: Record) -> dict[str, Any]:
    """The sample with one event at most: the call that gave its output, or else its solver's last."""
    calls = []
    for event in record.get("events") or ():
        if event.get("event") in ("span_begin", "step") and event.get("type") in ("scorer", "scorers"):
            break
        if event.get("event") == "model" and event.get("origin") != "scorer" and _choice(event):
            calls.append(event)
    attachments, pool = record.get("attachments") or {}, (record.get("events_data") or {}).get("messages")

    def resolved(value: Any) -> Any:
        if isinstance(value, str):
            reference = _ATTACHMENT.fullmatch(value)
            return attachments.get(reference[1], value) if reference else value
        if isinstance(value, Mapping):
            return {key: resolved(each) for key, each in value.items()}
        return list(map(resolved, value)) if isinstance(value, list) else value

    kept = {key: record.get(key) for key in _USED_KEYS}
    if not calls:
        return kept
    own = (call for call in reversed(calls) if _is_final_output(resolved(call["output"]), record))
    call = dict(next(own, calls[-1]))
    if call.get("input_refs") is not None:
        call["input"] = [each for start, end in call["input_refs"] for each in (pool or [])[start:end]]
    used = ("event", "input", "tools", "config", "output")
    return kept | {"events": [{key: resolved(call.get(key)) for key in used}]}


def _choice(record: Record) -> Any:
    """Of a sample or a call."""
    return next(iter((record.get("output") or {}).get("choices") or ()), None)


def _is_final_output(output: Record, record: Record) -> bool:
    """Whether a call's output is the sample's. A solver that edits the message leaves its id."""
    if not (final := _choice(record)):
        return False
    message, kept = output["choices"][0]["message"], final["message"]
    return bool(kept.get("id") and kept["id"] == message.get("id")) or _text(kept) == _text(message)


def _sample(record: Record, score: float, answer: Any, log: Record) -> LoggedSample:
    """As the model's call has it. A solver may have rewritten `messages` and `output` afterwards."""
    stated = _uncorrected(record, score, answer, _is_sampled(log))
    call = next(iter(record.get("events") or ()), None)
    if call and _is_final_output(call["output"], record) and call["input"]:
        found, source = _as_called(stated, call, record.get("choices") or ()), call
    else:
        has_tools = any(isinstance(one, dict) and one["role"] == "tool" for one in stated.prompt)
        is_lost = (call and _choice(record)) or has_tools or _shuffles_choices(log)
        found, source = replace(stated, is_whole=stated.is_whole and not is_lost), record
    choice, output = _choice(source) or {}, source.get("output") or {}
    parts, usage = _content(choice["message"]) if choice else [], output.get("usage") or {}
    reasoning = [part for part in parts if part["type"] == "reasoning"]
    has_reasoned = usage.get("reasoning_tokens") or any(part.get("summary") for part in reasoning)
    hides_reasoning = has_reasoned and not (
        any(part["reasoning"].strip() for part in reasoning) or reasoning_spans(_plain_text(parts))
    )
    reason = choice.get("stop_reason", "unknown")
    limit = (_settings(log) | (source.get("config") or {})).get("max_tokens") or math.inf
    # Local providers give no reason.
    is_full = reason == "unknown" and (usage.get("output_tokens") or 0) >= limit
    is_cut = reason == "max_tokens" or is_full or bool(record.get("limit"))
    refusal = output.get("error") or (reason in _REFUSALS and f"{reason}: {found.response}")
    return replace(
        found,
        response=None if refusal else found.response,
        error=stated.error or refusal or "",
        is_whole=found.is_whole and not hides_reasoning,
        flaw="invalidated" if record.get("invalidation") else "cut_off" if is_cut else None,
        reasoning_apart=len(reasoning) == 1 and parts[0] is reasoning[0],
        logprobs=Logprobs.of_chat(_tokens(choice)),
        uncorrected=stated,
    )


def _uncorrected(record: Record, score: float, answer: Any, is_sampled: bool) -> LoggedSample:
    """As the sample's own `messages` and `output` have it."""
    choice = _choice(record)
    given = record["input"]
    given = [{"role": "user", "content": given}] if isinstance(given, str) else given
    history = record.get("messages") or given
    response = choice and _text(choice["message"])
    # The conversation holds the response too, and a solver may have added to it afterwards.
    own = [n for n, one in enumerate(history) if one["role"] == "assistant" and _text(one) == response]
    history = history[: own[-1]] if own else history
    target, logged = record.get("target") or "", [token["logprob"] for token in _tokens(choice)]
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
        probabilities={"log_probability_sum": math.fsum(logged)} if logged and None not in logged else {},
        fields={"metadata": record.get("metadata") or {}},
    )


def _as_called(stated: LoggedSample, call: Record, options: Sequence[str]) -> LoggedSample:
    message, prompt = _choice(call)["message"], tuple(map(_message, call["input"]))
    is_detached = any(_ATTACHMENT.fullmatch(_text(each)) for each in (*call["input"], message))
    described = ("name", "description", "parameters")
    found = replace(
        stated,
        prompt=prompt,
        response=_text(message),
        is_whole=_are_text(call["input"]) and not _lacks_some_output(message) and not is_detached,
        tools=tuple(
            {"type": "function", "function": {key: tool.get(key) for key in described}}
            for tool in call["tools"] or ()
        ),
    )
    if not options or found.prompt == stated.prompt:
        return found

    def as_shown(letters: str) -> str:
        """The harness states letters in the order of the data set, which the model never saw."""
        if not re.fullmatch(r"[A-Z](?:\W+[A-Z])*", letters):
            return letters
        places = [ord(letter) - ord("A") for letter in re.findall("[A-Z]", letters)]
        lines = (rf"^([A-Z])\) {re.escape(options[place])}$" for place in places if place < len(options))
        shown = (re.findall(line, found.prompt_text, re.MULTILINE)[-1:] for line in lines)
        return ", ".join(sorted(letter for each in shown for letter in each))

    return replace(found, answer=as_shown(stated.answer), target=as_shown(stated.target))


def _shuffles_choices(log: Record) -> bool:
    steps = (log.get("plan") or {}).get("steps") or ()
    return any(
        "multiple_choice" in step["solver"] and (step.get("params") or {}).get("shuffle") for step in steps
    )


def _plain_text(parts: Sequence[Record]) -> str:
    return "".join(part["text"] for part in parts if part["type"] == "text")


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


def _tokens(choice: Record | None) -> Sequence[Record]:
    return ((choice or {}).get("logprobs") or {}).get("content") or ()


def _logs_likeliest_only(log: Record, samples: Sequence[LoggedSample]) -> bool:
    if not (_is_sampled(log) and str(log["eval"]["model"]).startswith(_LIKELIEST_ONLY)):
        return False
    listed = [each.logprobs for each in samples if each.logprobs]
    # A release that fixes this shows it by any token that was not the likeliest.
    return bool(listed) and not any((each.own < each.top[:, 0]).any() for each in listed)


def _without_log_probabilities(sample: LoggedSample) -> LoggedSample:
    kept = {name: value for name, value in sample.probabilities.items() if not name.startswith("log_prob")}
    return replace(sample, probabilities=kept)


def _remarks(log: Record, samples: Sequence[LoggedSample]) -> Iterator[str]:
    if (status := log.get("status", "started")) != "success":
        yield f"The run did not finish (its status is {status!r}), so samples may be missing."
    called = [(one, one.uncorrected) for one in samples if one.uncorrected and one.response is not None]
    if count := sum(
        (one.prompt_text, one.response) != (kept.prompt_text, kept.response) for one, kept in called
    ):
        yield (
            f"In {count:,} of {len(samples):,} samples the messages were rewritten after the model's call. "
            "Their prompts and responses are those of the call."
        )
