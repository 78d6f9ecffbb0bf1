"""Multiple choice in lm-eval's logs, which state neither the option that was picked nor the right one.

Both are worked out from the requests. Where those can be read in several ways, the scores show which holds.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonprefix
from typing import Any, Self

import numpy as np

from limen.logs.log import LoggedSample
from limen.records import Array

_BY_LENGTH = ("acc_norm", "acc_bytes")
_ACCURACIES = ("acc", "acc_mutual_info", *_BY_LENGTH)
_TURN_OPENING = re.compile(r"(?s).*(?:<[^<>\s]+>(?:user\n|\n\n)?|\[INST\] ?)")


@dataclass(frozen=True, eq=False)
class Options:
    """One document's requests for likelihoods."""

    contexts: list[str]
    continuations: list[str]
    likelihoods: Array
    unconditional: Array  # for acc_mutual_info
    record: Mapping[str, Any]
    metric: str
    task: Mapping[str, Any]
    has_media: bool

    @classmethod
    def of(
        cls, record: Mapping[str, Any], requests: Sequence[list[Any]], metric: str, task: Mapping[str, Any]
    ) -> Self:
        is_rolling = len(requests[0]) == 1
        pairs = [("", each[0]) if is_rolling else (each[0], each[1]) for each in requests]
        if not all(isinstance(text, str) for pair in pairs for text in pair):
            raise TypeError("a request is no text")
        values = np.array([float(each[0] if is_rolling else each[0][0]) for each in record["resps"]])
        count = len(pairs) // 2 if "acc_mutual_info" in record else len(pairs)
        contexts, continuations = map(list, zip(*pairs[:count], strict=True))
        return cls(
            contexts,
            continuations,
            values[:count],
            values[count:],
            record,
            metric,
            task,
            len(requests[0]) > 2,
        )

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

    def scores(self, wording: Sequence[str]) -> Array:
        """What the metric ranks the options by."""
        if self.metric == "acc_mutual_info":
            return self.likelihoods - self.unconditional
        if self.metric not in _BY_LENGTH:
            return self.likelihoods
        with np.errstate(divide="ignore"):
            return self.likelihoods / [len(t if self.metric == "acc_norm" else t.encode()) for t in wording]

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

    def at_face_value(self, base: LoggedSample) -> LoggedSample:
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


def as_scored(questions: Sequence[Options], stated: Sequence[LoggedSample]) -> list[LoggedSample]:
    """The samples under the one reading of targets, and of lengths, that contradicts the fewest scores."""
    if not any(sample.option_scores for sample in stated):
        return list(stated)

    def rights(style: int) -> list[set[int]]:
        return [each.targets[style] or each.targets[1 - style] or each.right_by_acc for each in questions]

    def misfits(style: int, way: int) -> list[bool]:
        picks = (int(np.argmax(each.scores(_wording(each, way)))) for each in questions)
        return [
            not (each.fits(right, pick, each.metric) and each.fits(right, each.likeliest, "acc"))
            for each, right, pick in zip(questions, rights(style), picks, strict=True)
        ]

    ways = max(len(each.wordings) for each in questions) if questions[0].metric in _BY_LENGTH else 1
    # Where the scores cannot tell, a reading that names an option in every document goes first.
    styles = sorted((0, 1), key=lambda style: sum(not each.targets[style] for each in questions))
    readings = {(style, way): misfits(style, way) for style in styles for way in range(ways)}
    (style, way), wrong = min(readings.items(), key=lambda reading: sum(reading[1]))
    samples = []
    for each, sample, right, is_misfit in zip(questions, stated, rights(style), wrong, strict=True):
        found = each.picked(sample, _wording(each, way))
        pick = int(np.argmax(each.scores(_wording(each, way))))
        # A task with scoring of its own may log any target. Then only the scores name the right option.
        if not any(each.targets) or not each.fits(right, each.likeliest, "acc"):
            right = {n for n in each.right_by_acc if each.fits({n}, pick, each.metric)}
            is_misfit, right = not right, right if len(right) == 1 else set()
        target = " | ".join(each.names[n] for n in sorted(right)) or sample.target * (not each.are_contexts)
        is_unknown = is_misfit and each.metric in _BY_LENGTH  # no other metric leaves the pick in doubt
        samples.append(
            replace(found, target=target, flaw="contradictory" if is_unknown else None, uncorrected=sample)
        )
    return samples


def _wording(question: Options, way: int) -> list[str]:
    return question.wordings[min(way, len(question.wordings) - 1)]
