"""What signals ask of a model besides a cell's own responses. Each is cached as those are."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from scipy.special import softmax

from limen._util.reasoning import answer_of
from limen.errors import LimenError, ModelError
from limen.extraction import Extractor
from limen.extraction.entailment import Meanings
from limen.extraction.models.estimates import estimate_tokens
from limen.records import Array, Decoding, Request, Trajectories
from limen.study.features.outcomes import question_of, truth_questions

Progress = Callable[[int], Any]
Refusals = dict[int, LimenError]  # by the index of a request
SAMPLES = 10
_FIRST_SEED = 2**40  # far from any study's, or one sample would be the judged response itself
_FOR_STATES = {"temperature": 0.5, "top_k": 10, "top_p": 0.99}
_ASKS = "For p_true, each response is followed by a question."
_NO_STATES: dict[str, Any] = {"keep_states": False, "keep": {"paths": False}}
_PLAIN = _NO_STATES | {"state": "before", "readings": []}


@dataclass(frozen=True, eq=False)
class Pass:
    """One run of a model over some requests."""

    model: str
    options: dict[str, Any]
    requests: list[Request]
    decoding: Decoding
    chat: bool

    @cached_property
    def _extractor(self) -> Extractor:
        return Extractor(self.model, **self.options)

    @property
    def tokens(self) -> float:
        return estimate_tokens(self.requests, self.decoding)

    def with_options(self, **options: Any) -> Self:
        return replace(self, options=self.options | options)

    def refusals(self) -> Refusals:
        return self._extractor.refusals(self.requests, self.decoding, chat=self.chat)

    def count_cached(self) -> int:
        return self._extractor.count_cached(self.requests, self.decoding, chat=self.chat)

    def fill_cache(self, progress: Progress) -> None:
        self._extractor.extract_only(self.requests, self.decoding, chat=self.chat, progress=progress)

    @property
    def is_cached(self) -> bool:
        return self.count_cached() == len(self.requests)

    def read(self) -> Trajectories:
        return self._extractor.run(self.requests, self.decoding, chat=self.chat, on_disk=True)


class FollowUp(Protocol):
    """Further work on a cell's requests."""

    is_per_seed: ClassVar[bool]  # otherwise a study's seeds share it

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int:
        """In the units that `count_cached` and `progress` count."""

    @property
    def rows(self) -> int:
        """Roughly how many tokens it adds to the cache."""

    def operations(self, parameters: int) -> float:
        """A rough count for all of it, where the cell's model has this many parameters."""

    def refusals(self) -> Refusals:
        """Of the cell's requests, as far as can be told with no weights."""

    def count_cached(self) -> int: ...

    def fill_cache(self, progress: Progress) -> None: ...

    def read(self) -> dict[str, Array]:
        """Readings, with a first axis of the cell's responses."""


@dataclass(frozen=True)
class Samples:
    """More responses to each prompt."""

    is_per_seed: ClassVar[bool] = False
    name: str
    passes: list[Pass]  # they differ in their requests' seeds alone
    keep: Callable[[Trajectories], dict[str, Array]]

    @property
    def together(self) -> Pass:
        """In one pass, a prompt is read once for all its samples."""
        return replace(self.passes[0], requests=[each for one in self.passes for each in one.requests])

    @property
    def size(self) -> int:
        return sum(len(each.requests) for each in self.passes)

    @property
    def rows(self) -> int:
        return self.size * self.passes[0].decoding.token_limit

    def operations(self, parameters: int) -> float:
        first = self.passes[0]
        further = (self.size - len(first.requests)) * first.decoding.token_limit
        return 2 * parameters * (first.tokens + further)

    def refusals(self) -> Refusals:
        return self.passes[0].refusals()

    def count_cached(self) -> int:
        return self.together.count_cached()

    def fill_cache(self, progress: Progress) -> None:
        self.together.fill_cache(progress)

    def read(self) -> dict[str, Array]:
        kept = [self.keep(each.read()) for each in self.passes]
        return {name: np.stack([each[name] for each in kept], axis=1) for name in kept[0]}


@dataclass(frozen=True)
class _SampleMeanings:
    """Which of a prompt's samples mean the same."""

    is_per_seed: ClassVar[bool] = False
    samples: Samples
    questions: list[str]
    judge: Meanings
    name: str = "entailment between samples"
    rows: int = 0

    @property
    def size(self) -> int:
        return len(self.questions)

    def operations(self, parameters: int) -> float:
        """As if all samples differed, and none entailed another."""
        judge, decoding = self.judge.identity, self.samples.passes[0].decoding
        tokens = 2 * estimate_tokens([Request(question) for question in self.questions], decoding)
        return 2 * 12 * judge.layers * judge.width**2 * tokens * SAMPLES * (SAMPLES - 1) / 2

    def refusals(self) -> Refusals:
        return self.judge.refusals(self.questions)

    def count_cached(self) -> int:
        return self.judge.count_cached(self._texts) if self.samples.together.is_cached else 0

    def fill_cache(self, progress: Progress) -> None:
        self.judge.group(self._texts, progress)

    def read(self) -> dict[str, Array]:
        return {"meanings": self.judge.group(self._texts)}

    @cached_property
    def _texts(self) -> list[list[str]]:
        sampled = zip(self.questions, self.samples.read()["sample_answers"], strict=True)
        return [[f"{question} {each.strip()}" for each in answers] for question, answers in sampled]


@dataclass(frozen=True)
class _SelfEvaluation:
    """The model's own verdict on each of its responses."""

    is_per_seed: ClassVar[bool] = True
    own: Pass
    name: str = "true or false"

    @property
    def size(self) -> int:
        return 2 * len(self.own.requests)

    @property
    def rows(self) -> int:
        return self.size

    def operations(self, parameters: int) -> float:
        """The two verdicts share all but their last token."""
        questions = truth_questions([Request("")], [""], chat=False)[:1] * len(self.own.requests)
        return 2 * parameters * (self.own.tokens + estimate_tokens(questions, Decoding()))

    def refusals(self) -> Refusals:
        """A response that is still to be written counts at its longest."""
        own = self.own.with_options(**_PLAIN)
        if own.requests[0].response is not None:
            asking = replace(own, requests=self._asking.requests[1::2])
        else:
            questions = truth_questions(own.requests, ["."] * len(own.requests), own.chat)[1::2]
            room = Decoding(own.decoding.token_limit + len(questions[0].response or ""))
            asking = replace(
                own, requests=[replace(each, response=None) for each in questions], decoding=room
            )
        return {index: ModelError(f"{_ASKS} {error}") for index, error in asking.refusals().items()}

    def count_cached(self) -> int:
        return self._asking.count_cached() if self.own.is_cached else 0

    def fill_cache(self, progress: Progress) -> None:
        try:
            self._asking.fill_cache(progress)
        except ModelError as error:
            raise ModelError(f"{_ASKS} {error}") from error

    def read(self) -> dict[str, Array]:
        run = self._asking.read()
        scores = np.add.reduceat(run.baselines["log_probability"], run.offsets[:-1])
        return {"p_true": softmax(scores.reshape(-1, 2), axis=1)[:, 0]}

    @cached_property
    def _asking(self) -> Pass:
        own, given = self.own, [request.response for request in self.own.requests]
        answers = own.read().answers if None in given else [answer_of(each or "") for each in given]
        return replace(own.with_options(**_PLAIN), requests=truth_questions(own.requests, answers, own.chat))


def follow_ups(own: Pass, needs: Mapping[str, Any]) -> Iterator[FollowUp]:
    """Those that the signals' `needs` call for, each after any that it builds on."""
    if "samples" in needs or "meanings" in needs:
        samples = Samples("samples", _sampling(own.with_options(**_PLAIN), temperature=1.0), _texts)
        yield samples
        if judge := needs.get("meanings"):
            options = {name: own.options[name] for name in ("device", "truncate", "cache_dir")}
            questions = list(map(question_of, own.requests))
            yield _SampleMeanings(samples, questions, Meanings(judge["id"], judge["revision"], **options))
    if "self_evaluation" in needs:
        yield _SelfEvaluation(own)
    if "sample_states" in needs:
        reading = own.with_options(**_NO_STATES, readings=["last_state"])
        passes = _sampling(reading, **_FOR_STATES)
        yield Samples(
            "samples for their states", passes, lambda run: {"sample_states": run.readings["last_state"]}
        )


def _texts(run: Trajectories) -> dict[str, Array]:
    return {"sample_texts": np.array(run.texts, object), "sample_answers": np.array(run.answers, object)}


def _sampling(own: Pass, **settings: Any) -> list[Pass]:
    """Of the study's own decoding, only where a response ends carries over."""
    ends = own.decoding
    decoding = Decoding(ends.max_new_tokens, stop=ends.stop, stop_after_text=ends.stop_after_text, **settings)
    return [
        replace(own, requests=[replace(each, seed=seed) for each in own.requests], decoding=decoding)
        for seed in range(_FIRST_SEED, _FIRST_SEED + SAMPLES)
    ]
