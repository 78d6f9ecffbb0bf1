"""What signals ask of a model besides a cell's own responses. Each is cached as those are."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from limen.extraction import Extractor, estimate_tokens
from limen.records import Array, Decoding, Request, Trajectories

Progress = Callable[[int], Any]
SAMPLES = 10
_FIRST_SEED = 2**40  # far from any study's, or one sample would be the judged response itself
_FOR_STATES = {"temperature": 0.5, "top_k": 10, "top_p": 0.99}
_PLAIN = {"keep_states": False, "state": "before", "readings": []}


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

    def count_cached(self) -> int:
        return self._extractor.count_cached(self.requests, self.decoding, chat=self.chat)

    def fill_cache(self, progress: Progress) -> None:
        self._extractor.extract_only(self.requests, self.decoding, chat=self.chat, progress=progress)

    def read(self) -> Trajectories:
        return self._extractor.run(self.requests, self.decoding, chat=self.chat)


class FollowUp(Protocol):
    is_per_seed: ClassVar[bool]  # otherwise a study's seeds share it

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int:
        """In the units that `count_cached` and `progress` count."""

    def operations(self, parameters: int) -> float:
        """A rough count for all of it, where the cell's model has this many parameters."""

    def count_cached(self) -> int: ...

    def fill_cache(self, progress: Progress) -> None: ...

    def read(self) -> dict[str, Array]:
        """Readings, with a first axis of the cell's responses."""


@dataclass(frozen=True)
class Samples:
    is_per_seed: ClassVar[bool] = False
    name: str
    passes: list[Pass]
    keep: Callable[[Trajectories], dict[str, Array]]

    @property
    def size(self) -> int:
        return sum(len(each.requests) for each in self.passes)

    def operations(self, parameters: int) -> float:
        return 2 * parameters * sum(each.tokens for each in self.passes)

    def count_cached(self) -> int:
        return sum(each.count_cached() for each in self.passes)

    def fill_cache(self, progress: Progress) -> None:
        for each in self.passes:
            each.fill_cache(progress)

    def read(self) -> dict[str, Array]:
        kept = [self.keep(each.read()) for each in self.passes]
        return {name: np.stack([each[name] for each in kept], axis=1) for name in kept[0]}


def follow_ups(own: Pass, needs: Mapping[str, Any]) -> Iterator[FollowUp]:
    """Those that the signals' `needs` call for, each after any that it builds on."""
    if "sample_states" in needs:
        reading = own.with_options(keep_states=False, readings=["last_state"])
        passes = _sampling(reading, **_FOR_STATES)
        yield Samples(
            "samples for their states", passes, lambda run: {"sample_states": run.readings["last_state"]}
        )


def _sampling(own: Pass, **settings: Any) -> list[Pass]:
    """Of the study's own decoding, only where a response ends carries over."""
    decoding = Decoding(own.decoding.max_new_tokens, stop=own.decoding.stop, **settings)
    return [replace(own, decoding=replace(decoding, seed=_FIRST_SEED + draw)) for draw in range(SAMPLES)]
