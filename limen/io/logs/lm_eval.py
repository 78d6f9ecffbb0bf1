"""The files that lm-eval writes with --log_samples, in the layouts of 0.4.0 and later.

For multiple choice they state neither the option that was picked nor the right one, so both are worked out
from the requests. Where those can be read in several ways, the logged scores show which way holds.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonprefix
from pathlib import Path
from typing import Any, Self

import numpy as np

from limen._util.reasoning import opens_reasoning, reasoning_spans, without_empty_reasoning
from limen.errors import DataError
from limen.io.logs.log import Log, LoggedSample, as_id, choose
from limen.io.logs.logprobs import Record
from limen.records import Array, Message

SAMPLE_KEYS = {"doc_id", "doc", "arguments", "resps", "filtered_resps"}
_OTHER_KEYS = {"target", "filter", "metrics", "doc_hash", "prompt_hash", "target_hash"}
_LIMIT_KEYS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_DEFAULT_TOKEN_LIMIT = 256
_FILE_NAME = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.:-]+)\.jsonl(\.gz)?")
_BY_LENGTH = ("acc_norm", "acc_bytes")
_ACCURACIES = ("acc", "acc_mutual_info", *_BY_LENGTH)
_TURN_OPENING = re.compile(r"(?s).*(?:<[^<>\s]+>(?:user\n|\n\n)?|\[INST\] ?)")


def read_lm_eval(records: Sequence[Record], path: Path, filter: object, metric: object) -> Log:
    name = str(path)
    model, arguments, task = _run_settings(path)
    by_filter = _by_filter(records, task, name)
    are_numbered = all(map(str.isdecimal, by_filter))
    hint = " This file does not name them: they count from 1 down the task's filter_list." * are_numbered
    filter = choose("filter", filter, by_filter, name, hint)
    records = by_filter[filter]
    metric = choose("metric", metric, _metrics(records, metric, name), name)
    samples: list[LoggedSample] = []
    questions: dict[int, _Options] = {}  # by the place of their sample
    for record in records:
        try:
            requests = [_in_order(request) for request in _in_order(record["arguments"])]
            if len(requests[0]) > 1 and isinstance(requests[0][1], Mapping):
                samples += _generations(record, requests, metric, arguments)
            else:
                options = questions[len(samples)] = _Options.of(record, requests, metric, task)
                samples.append(options.uncorrected(_common_fields(record, metric)))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise DataError(
                f"{name}: document {record['doc_id']} is not as lm-eval writes one ({error!r:.80}). "
                "Use the file as it was written."
            ) from error
    reconciled = _reconciled(list(questions.values()), [samples[place] for place in questions])
    for place, sample in zip(questions, reconciled, strict=True):
        samples[place] = sample
    samples = _with_unclosed_reasoning(samples, arguments)
    return Log(
        name=name,
        harness="lm-eval",
        model=model,
        chosen={"filter": filter if len(by_filter) > 1 else "", "metric": metric},
        samples=tuple(samples),
        remarks=tuple(_remarks(samples, metric)),
        scores_given_text=any(each.probabilities and not each.option_scores for each in samples),
    )


def _run_settings(path: Path) -> tuple[str, Record, Record]:
    """The model's name, its arguments and the task's settings, which only the results file has."""
    if named := _FILE_NAME.fullmatch(path.name):
        with suppress(OSError, ValueError, LookupError, TypeError):
            results = json.loads(path.with_name(f"results_{named['time']}.json").read_bytes())
            arguments = (results.get("config") or {}).get("model_args") or {}
            if isinstance(arguments, str):
                arguments = dict(part.strip().partition("=")[::2] for part in arguments.split(","))
            return str(results["model_name"] or ""), arguments, dict(results["configs"][named["task"]])
    return "", {}, {}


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
        for key in record.get("metrics") or [key for key in record if key not in SAMPLE_KEYS | _OTHER_KEYS]:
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


def _common_fields(record: Record, metric: str) -> LoggedSample:
    score = _as_score(record.get(metric))
    assert score is not None
    return LoggedSample(
        item=as_id(record["doc_id"]),
        repeat=1,
        question=record["doc"],
        prompt="",
        response=None,
        score=score,
        target=str(record.get("target", "")),
        fields={"doc": record["doc"]},
    )


def _generations(
    record: Record, requests: Sequence[list[Any]], metric: str, arguments: Record
) -> Iterator[LoggedSample]:
    if len(requests) > 1:
        raise ValueError("it has several generations that are no repeats")
    base, (context, settings, *media) = _common_fields(record, metric), requests[0]
    limits = (each.get(key) for each in (settings, arguments) for key in _LIMIT_KEYS)
    limit = int(next(filter(None, limits), _DEFAULT_TOKEN_LIMIT))
    # lm-eval scores a document once, however often it repeats the request.
    for repeat, response in enumerate(record["resps"][0], 1):
        stated = replace(
            base,
            repeat=repeat,
            prompt=_prompt(context),
            response=None if response is None else _text(response),
            score=base.score if repeat == 1 else math.nan,
            answer=str(record["filtered_resps"][0]) if repeat == 1 else "",
            is_sampled=bool(settings.get("do_sample", float(settings.get("temperature") or 0) > 0)),
            is_whole=not media,
        )
        yield replace(
            stated,
            is_whole=stated.is_whole and not _lacks_reasoning(stated, arguments),
            cut_at=None if _opening_was_judged(stated, metric) else limit,
            uncorrected=stated,
        )


def _lacks_reasoning(sample: LoggedSample, arguments: Record) -> bool:
    """With `think_end_token`, lm-eval logs only what follows that token."""
    prompt, response = sample.prompt_text, sample.response or ""
    if not response.strip() or reasoning_spans(response):
        return False
    if opens_reasoning(prompt):
        return True
    is_skipped = without_empty_reasoning(prompt) != prompt  # the template closed an empty block
    return str(arguments.get("think_end_token")) != "None" and not is_skipped


def _with_unclosed_reasoning(samples: list[LoggedSample], arguments: Record) -> list[LoggedSample]:
    """If other responses close the reasoning that the prompt opens, none was stripped: these were cut off."""
    if not any(reasoning_spans(each.response or "") for each in samples):
        return samples

    def is_cut(sample: LoggedSample) -> bool:
        return (
            sample.score <= 0 and opens_reasoning(sample.prompt_text) and _lacks_reasoning(sample, arguments)
        )

    return [replace(each, flaw="cut_off") if each.uncorrected and is_cut(each) else each for each in samples]


def _opening_was_judged(sample: LoggedSample, metric: str) -> bool:
    """Whether more text would have left the score as it is. The log does not say how a response ended."""
    text = (sample.response or "").strip().casefold()
    reads_opening = (
        metric == "exact_match" and sample.answer and text.startswith(sample.answer.strip().casefold())
    )
    return bool(reads_opening and not sample.target.strip().casefold().startswith(text))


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


def _remarks(samples: Sequence[LoggedSample], metric: str) -> Iterator[str]:
    if not metric:
        yield "None of its metrics gives a score to a single document."
    if (repeats := max(sample.repeat for sample in samples)) > 1:
        yield (
            f"lm-eval gives one score to a document's {repeats} repeats, and it stands with the first. "
            "Under a filter that votes, it is the score of the vote."
        )


@dataclass(frozen=True, eq=False)
class _Options:
    """One document's requests for likelihoods."""

    contexts: list[str]
    continuations: list[str]
    likelihoods: Array
    unconditional: Array  # for acc_mutual_info
    record: Record
    metric: str
    task: Record
    has_media: bool

    @classmethod
    def of(cls, record: Record, requests: Sequence[list[Any]], metric: str, task: Record) -> Self:
        is_rolling = len(requests[0]) == 1
        pairs = [("", each[0]) if is_rolling else (each[0], each[1]) for each in requests]
        if not all(isinstance(text, str) for pair in pairs for text in pair):
            raise TypeError("a request is no text")
        values = np.array([float(each[0] if is_rolling else each[0][0]) for each in record["resps"]])
        count = len(pairs) // 2 if "acc_mutual_info" in record else len(pairs)
        contexts, continuations = map(list, zip(*pairs[:count], strict=True))
        has_media = len(requests[0]) > 2
        return cls(contexts, continuations, values[:count], values[count:], record, metric, task, has_media)

    @property
    def are_contexts(self) -> bool:
        """As in WinoGrande, where the options share what follows them."""
        return len(set(self.contexts)) > 1

    @cached_property
    def names(self) -> list[str]:
        if not self.are_contexts:
            return [text.removeprefix(self.task.get("target_delimiter", " ")) for text in self.continuations]
        shared = re.sub(r"\S*\Z", "", commonprefix(self.contexts))  # noqa: RUF071
        return [text.removeprefix(shared) for text in self.contexts]

    @cached_property
    def wordings(self) -> list[list[str]]:
        """What the task's options may have been, likeliest first. lm-eval divides by their lengths."""
        if not self.are_contexts:
            return [self.names, self.continuations, [text.lstrip() for text in self.continuations]]
        # The whole sentence, without the instructions, examples and chat template around it.
        opening = commonprefix(self.contexts)  # noqa: RUF071
        ending = commonprefix([text[len(opening) :][::-1] for text in self.contexts])[::-1]  # noqa: RUF071
        closing = re.search(r"(?s)(?:<[^<>\s]+>|\s?\[/INST\]).*", ending)
        turn = _TURN_OPENING.match(opening)
        marks = (self.task.get("fewshot_delimiter") or "\n\n", "\n", self.task.get("description") or "\n")
        starts = [opening.rfind(mark) + len(mark) if mark in opening else 0 for mark in marks]
        starts = [*(max(start, turn.end() if turn else 0) for start in starts), 0]
        whole = [text.removesuffix(closing[0] if closing else "") for text in self.contexts]
        return [*([text[start:] for text in whole] for start in starts), self.names]

    def wording(self, way: int) -> list[str]:
        return self.wordings[min(way, len(self.wordings) - 1)]

    def scores(self, wording: Sequence[str]) -> Array:
        """What the metric ranks the options by."""
        if self.metric == "acc_mutual_info":
            return self.likelihoods - self.unconditional
        if self.metric not in _BY_LENGTH:
            return self.likelihoods
        with np.errstate(divide="ignore"):
            return self.likelihoods / [len(t if self.metric == "acc_norm" else t.encode()) for t in wording]

    def pick(self, way: int) -> int:
        return int(np.argmax(self.scores(self.wording(way))))

    @cached_property
    def targets(self) -> tuple[set[int], set[int]]:
        """The options that `target` names as an index, and as text. It may list several."""
        target = self.record.get("target", "")
        listed = [target]
        if str(target).startswith("[") and str(target) not in self.names:
            with suppress(ValueError):
                listed = json.loads(str(target))
        written = set() if self.are_contexts else set(map(str, listed))
        places = range(len(self.names))
        return {n for n in places if str(n) in written}, {n for n in places if self.names[n] in written}

    def fits(self, right: set[int], pick: int, metric: str) -> bool:
        """Whether the logged score is possible, if the right option is among `right`."""
        score = self.record.get(metric)
        if metric not in _ACCURACIES or score not in (0, 1):
            return True
        return pick in right if score else bool(right - {pick})

    @property
    def likeliest(self) -> int:
        return int(np.argmax(self.likelihoods))

    @cached_property
    def right_by_acc(self) -> set[int]:
        """The options that can be the right one, going by plain accuracy alone."""
        return {n for n in range(len(self.names)) if self.fits({n}, self.likeliest, "acc")}

    def uncorrected(self, base: LoggedSample) -> LoggedSample:
        """Under the likeliest reading, before the scores are checked against it."""
        by_index, by_text = self.targets
        is_index = base.target.isdecimal() and by_index and not by_text
        target = self.names[min(by_index)] if is_index else base.target
        return self.picked(replace(base, target=target, is_whole=not self.has_media), self.names)

    def picked(self, base: LoggedSample, wording: Sequence[str]) -> LoggedSample:
        from scipy.special import entr, softmax  # late: a study file is checked without SciPy

        scores = self.scores(wording)
        pick = int(np.argmax(scores))
        probabilities = {"log_probability_sum": float(self.likelihoods[pick])}
        if len(scores) > 1:
            shares = softmax(scores)
            second, first = np.sort(shares)[-2:].tolist()
            probabilities |= {
                "choice_probability": first,
                "choice_margin": first - second,
                "choice_entropy": float(entr(shares).sum()),
            }
        return replace(
            base,
            prompt=self.contexts[pick],
            response=self.continuations[pick],
            answer=self.names[pick],
            option_scores=tuple(scores.tolist()) if len(scores) > 1 else (),
            probabilities=probabilities,
        )


def _reconciled(questions: Sequence[_Options], stated: Sequence[LoggedSample]) -> list[LoggedSample]:
    """The samples under the one reading of targets, and of lengths, that contradicts the fewest scores."""
    if not any(sample.option_scores for sample in stated):
        return list(stated)

    def rights(style: int) -> list[set[int]]:
        return [each.targets[style] or each.targets[1 - style] or each.right_by_acc for each in questions]

    def contradictions(style: int, way: int) -> list[bool]:
        picks = (each.pick(way) for each in questions)
        return [
            not (each.fits(right, pick, each.metric) and each.fits(right, each.likeliest, "acc"))
            for each, right, pick in zip(questions, rights(style), picks, strict=True)
        ]

    ways = max(len(each.wordings) for each in questions) if questions[0].metric in _BY_LENGTH else 1
    # Where the scores cannot tell, a reading that names an option in every document goes first.
    styles = sorted((0, 1), key=lambda style: sum(not each.targets[style] for each in questions))
    readings = {(style, way): contradictions(style, way) for style in styles for way in range(ways)}
    (style, way), wrong = min(readings.items(), key=lambda reading: sum(reading[1]))
    samples = []
    for each, sample, right, is_contradicted in zip(questions, stated, rights(style), wrong, strict=True):
        found = each.picked(sample, each.wording(way))
        pick = each.pick(way)
        # A task with scoring of its own may log any target. Then only the scores name the right option.
        if not any(each.targets) or not each.fits(right, each.likeliest, "acc"):
            right = {n for n in each.right_by_acc if each.fits({n}, pick, each.metric)}
            is_contradicted, right = not right, right if len(right) == 1 else set()
        target = " | ".join(each.names[n] for n in sorted(right)) or sample.target * (not each.are_contexts)
        is_unknown = is_contradicted and each.metric in _BY_LENGTH  # no other metric leaves the pick in doubt
        samples.append(
            replace(found, target=target, flaw="contradictory" if is_unknown else None, uncorrected=sample)
        )
    return samples
