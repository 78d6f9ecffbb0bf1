"""The files that lm-eval writes with --log_samples, in the layouts of 0.4.0 and later."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np

from limen.errors import DataError
from limen.logs.log import Log, LoggedSample, as_id, choose
from limen.records import Message

Record = Mapping[str, Any]
TELLING_KEYS = {"doc_id", "doc", "arguments", "resps", "filtered_resps"}
_OTHER_KEYS = {"target", "filter", "metrics", "doc_hash", "prompt_hash", "target_hash"}
_FILE_NAME = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.:-]+)\.jsonl(\.gz)?")


def read_lm_eval(records: Sequence[Record], path: Path, filter: object, metric: object) -> Log:
    name = str(path)
    model, task = _about_the_run(path)
    by_filter = _by_filter(records, task, name)
    are_numbered = all(map(str.isdecimal, by_filter))
    hint = " This file does not name them: they count from 1 down the task's filter_list." * are_numbered
    filter = choose("filter", filter, by_filter, name, hint)
    records = by_filter[filter]
    metric = choose("metric", metric, _metrics(records, metric, name), name)
    samples: list[LoggedSample] = []
    for record in records:
        try:
            samples += _samples(record, metric, task.get("target_delimiter", " "))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise DataError(
                f"{name}: document {record['doc_id']} is not as lm-eval writes one ({error!r:.80}). "
                "Use the file as it was written."
            ) from error
    return Log(
        name=name,
        harness="lm-eval",
        model=model,
        chosen={"filter": filter if len(by_filter) > 1 else "", "metric": metric},
        samples=tuple(samples),
        remarks=tuple(_remarks(samples, metric)),
        scores_given_text=any(each.probabilities and not each.option_scores for each in samples),
    )


def _about_the_run(path: Path) -> tuple[str, Record]:
    """The model's name and the task's settings, which only the results file beside the samples has."""
    if named := _FILE_NAME.fullmatch(path.name):
        with suppress(OSError, ValueError, LookupError, TypeError):
            results = json.loads(path.with_name(f"results_{named['time']}.json").read_bytes())
            return str(results["model_name"] or ""), dict(results["configs"][named["task"]])
    return "", {}


def _by_filter(records: Sequence[Record], task: Record, name: str) -> dict[str, list[Record]]:
    """Every document is logged once for each filter. Before 0.4.7, only the order tells which."""
    names = [each["name"] for each in task.get("filter_list") or ()] or ["none"] * bool(task)
    groups: dict[str, list[Record]] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for record in records:
        key = str(as_id(record["doc_id"])), str(record.get("filter", ""))
        seen[key] += 1
        if key[1] and seen[key] > 1:
            raise DataError(
                f"{name} has document {key[0]} twice under one filter, so it mixes several tasks or runs. "
                "Keep each in a file of its own."
            )
        unnamed = names[seen[key] - 1] if seen[key] <= len(names) else str(seen[key])
        groups.setdefault(key[1] or unnamed, []).append(record)
    if len(sizes := {len(group) for group in groups.values()}) > 1:
        raise DataError(
            f"{name} has {max(sizes)} documents under one filter and {min(sizes)} under another, so it was "
            "cut off or edited. Use the file as it was written."
        )
    return groups


def _metrics(records: Sequence[Record], asked: object, name: str) -> list[str]:
    """Those that give each document a number. F1, BLEU and the like log a pair, to be pooled later."""
    is_number: dict[str, bool] = {}
    for record in records:
        for key in record.get("metrics") or [key for key in record if key not in TELLING_KEYS | _OTHER_KEYS]:
            is_number[key] = is_number.get(key, True) and _as_score(record.get(key)) is not None
    usable = [key for key in is_number if is_number[key]]
    if asked in is_number and asked not in usable:
        others = f"Choose from: {', '.join(usable)}." if usable else "Run the task with one such as acc."
        raise DataError(f"{name}: the metric {asked!r} gives no score to a single document. {others}")
    return usable


def _as_score(value: Any) -> float | None:
    try:
        return math.nan if value is None else float({"True": 1, "False": 0}.get(value, value))
    except (TypeError, ValueError):
        return None


def _samples(record: Record, metric: str, delimiter: str) -> Iterator[LoggedSample]:
    requests = [_in_order(request) for request in _in_order(record["arguments"])]
    common = {
        "item": as_id(record["doc_id"]),
        "question": record["doc"],
        "target": str(record.get("target", "")),
        "fields": {"doc": record["doc"]},
    }
    score = _as_score(record.get(metric))
    assert score is not None
    context, *rest = requests[0]
    if rest and isinstance(rest[0], Mapping):
        if len(requests) > 1:
            raise ValueError("it has several generations that are no repeats")
        settings, answer = rest[0], record["filtered_resps"][0]
        # lm-eval scores a document once, however often it repeats the request.
        for repeat, response in enumerate(record["resps"][0], 1):
            yield LoggedSample(
                **common,
                repeat=repeat,
                prompt=_prompt(context),
                response=_text(response),
                score=score if repeat == 1 else math.nan,
                answer=str(answer) if repeat == 1 else "",
                is_sampled=bool(settings.get("do_sample", float(settings.get("temperature") or 0) > 0)),
                is_whole=len(rest) == 1,  # a third argument holds images or audio
            )
    else:
        pairs = [(_text(each[0]), _text(each[1])) if rest else ("", _text(each[0])) for each in requests]
        likelihoods = np.array([float(each[0][0] if rest else each[0]) for each in record["resps"]])
        picked = _picked(pairs, likelihoods, metric, delimiter, record)
        yield LoggedSample(**common | picked, repeat=1, score=score, is_whole=len(rest) < 2)


def _in_order(arguments: Any) -> list[Any]:
    if not isinstance(arguments, Mapping):
        return list(arguments)
    return [arguments[key] for key in sorted(arguments, key=lambda key: int(key.rpartition("_")[2]))]


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} is no text")
    return value


def _prompt(context: Any) -> str | tuple[Message, ...]:
    """For a chat API, the context is a list of one text: the messages as JSON."""
    if isinstance(context, list):
        return tuple({**each, "content": _text(each["content"])} for each in json.loads(context[0]))
    return _text(context)


def _picked(
    pairs: list[tuple[str, str]], likelihoods: Any, metric: str, delimiter: str, record: Record
) -> dict[str, Any]:
    """The option that the metric takes for the model's answer."""
    from scipy.special import entr, softmax  # late: a study file is checked without SciPy

    count = len(pairs) // 2 if "acc_mutual_info" in record else len(pairs)
    contexts, continuations = map(list, zip(*pairs[:count], strict=True))
    options = [text.removeprefix(delimiter) for text in continuations]
    if len(set(contexts)) > 1:  # as in WinoGrande, where the options share what follows them
        shared = re.sub(r"\S*\Z", "", commonprefix(contexts))  # noqa: RUF071
        options = [text.removeprefix(shared) for text in contexts]
    scores = likelihoods[:count]
    if metric == "acc_mutual_info":
        scores = scores - likelihoods[count:]
    elif metric in ("acc_norm", "acc_bytes"):
        with np.errstate(divide="ignore"):
            scores = scores / [len(text if metric == "acc_norm" else text.encode()) for text in options]
    pick = int(np.argmax(scores))
    probabilities = {"log_probability_sum": float(likelihoods[pick])}
    if count > 1:
        shares = softmax(scores)
        second, first = np.sort(shares)[-2:].tolist()
        probabilities |= {
            "choice_probability": first,
            "choice_margin": first - second,
            "choice_entropy": float(entr(shares).sum()),
        }
    target = str(record.get("target", ""))
    is_index = (
        len(set(contexts)) == 1 and target.isdecimal() and target not in options and int(target) < count
    )
    return {
        "target": options[int(target)] if is_index else target,
        "prompt": contexts[pick],
        "response": continuations[pick],
        "answer": options[pick],
        "option_scores": tuple(scores.tolist()) if count > 1 else (),
        "probabilities": probabilities,
    }


def _remarks(samples: Sequence[LoggedSample], metric: str) -> Iterator[str]:
    if not metric:
        yield "None of its metrics gives a score to a single document."
    if (repeats := max(sample.repeat for sample in samples)) > 1:
        yield (
            f"lm-eval gives one score to a document's {repeats} repeats, and it stands with the first. "
            "Under a filter that votes, it is the score of the vote."
        )
