"""A cell, the unit of extraction: one model on one family, under one seed if it samples."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from limen.extraction import Extractor
from limen.features.outcomes import requests_for
from limen.features.selection import keeps_states
from limen.prompts.kinds import KINDS
from limen.records import Axis, Decoding, Family, ModelIdentity, Request, Trajectories
from limen.saved.trajectories import SavedItem, read_trajectories
from limen.storage import default_cache_dir
from limen.study.design.materials import Variant
from limen.study.design.models import Model


@dataclass(frozen=True, eq=False)
class CellJob:
    """A cell's extraction as plain data, which any worker can run."""

    name: str
    model: str
    options: dict[str, Any]
    requests: list[Request]
    decoding: Decoding
    chat: bool
    scrambles: int
    locates_tokens: bool = field(default=False, kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        decoding = Decoding(**saved["decoding"] | {"stop": tuple(saved["decoding"]["stop"])})
        requests = [Request(**each) for each in saved["requests"]]
        return cls(**{**saved, "decoding": decoding, "requests": requests})

    @cached_property
    def _extractor(self) -> Extractor:
        return Extractor(self.model, **self.options)

    @property
    def _passes(self) -> list[int | None]:
        return [None, *range(self.scrambles)]

    @property
    def size(self) -> int:
        return len(self.requests) * len(self._passes)

    def count_cached(self) -> int:
        count = self._extractor.count_cached
        return sum(
            count(self.requests, self.decoding, chat=self.chat, scramble=each) for each in self._passes
        )

    def fill_cache(self, progress: Callable[[int], Any]) -> None:
        for each in self._passes:
            self._extractor.extract_only(
                self.requests, self.decoding, chat=self.chat, scramble=each, progress=progress
            )

    def read(self) -> list[Trajectories]:
        """The real run, then the scrambled ones."""
        real, *scrambled = (
            self._extractor.run(self.requests, self.decoding, chat=self.chat, scramble=each)
            for each in self._passes
        )
        if self.locates_tokens:
            _, offsets = self._extractor.token_locator(self.requests)(real)
            real = replace(real, char_offsets=offsets)
        return [real, *scrambled]


@dataclass(frozen=True, eq=False)
class SavedJob(CellJob):
    """The files are its cache, so no worker has anything to do."""

    identity: ModelIdentity
    axes: tuple[Axis, ...]
    items: tuple[SavedItem, ...]

    def count_cached(self) -> int:
        return self.size

    def read(self) -> list[Trajectories]:
        return [read_trajectories(self.items, self.axes, self.identity, self.options["keep_states"])]


@dataclass(frozen=True, eq=False)
class Cell:
    model: Model
    family: Family
    seed: int | None
    job: CellJob


def make_cells(model: Model, family: Family, variant: Variant) -> list[Cell]:
    """One cell per seed where decoding samples. Otherwise seeds change nothing, and there is one."""
    study, label, settings = variant.study, variant.label, variant.study.decoding
    generates = KINDS[family.kind].generates
    samples = generates and settings.temperature > 0
    options = {
        **model.options,
        **study.model_dump(
            include={"dtype", "truncate", "device", "device_map", "batch_size", "token_budget"}
        ),
        "location": study.features.location,
        "state": study.features.state,
        "keep_states": keeps_states(study.features, variant.signals[model.name]),
        "cache_dir": str(study.cache_dir or default_cache_dir()),
    }
    requests = requests_for(family.items, family.chat_template_kwargs)
    if saved := model.saved:
        name = " / ".join(filter(None, [model.name, family.name, label]))
        files = model.identity, saved.axes, saved.items(family)
        return [
            Cell(model, family, None, SavedJob(name, "", options, requests, Decoding(), False, 0, *files))
        ]
    seeds: list[int | None] = [*sorted(study.seeds)] if samples else [None]
    cells = []
    for seed in seeds:
        sampling = {} if seed is None else {"seed": seed, **settings.model_dump(exclude={"max_new_tokens"})}
        decoding = Decoding(settings.max_new_tokens or family.max_new_tokens, stop=family.stop, **sampling)
        name = " / ".join(
            filter(None, [model.name, family.name, "" if seed is None else f"seed {seed}", label])
        )
        decoding = decoding if generates else Decoding()
        job = CellJob(
            name,
            model.source,
            options,
            requests,
            decoding,
            family.chat,
            study.features.token_input_shuffles,
            locates_tokens=family.items[0].spans is not None,
        )
        cells.append(Cell(model, family, seed, job))
    return cells
