"""A cell, the unit of extraction: one model on one family, under one seed if it samples."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

from limen._util.reasoning import reasoning_spans, starts_with_reasoning
from limen._util.storage import default_cache_dir
from limen.errors import DataError, ModelError
from limen.extraction import Extractor
from limen.extraction.keep import Keep
from limen.extraction.models.identity import longrope_switch, read_config
from limen.io.states.trajectories import SavedItem, read_trajectories
from limen.prompts.kinds import KINDS
from limen.records import Array, Axis, Decoding, Family, ModelIdentity, Request, Trajectories, layer_at
from limen.study.design.follow_ups import FollowUp, Pass, follow_ups
from limen.study.design.materials import Variant
from limen.study.design.models import Model
from limen.study.features.outcomes import requests_for
from limen.study.features.selection import further_needs, keeps_states, kept_of_states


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
    further: dict[str, Any] = field(default_factory=dict, kw_only=True)  # follow-ups: by need, its settings
    is_later_seed: bool = field(default=False, kw_only=True)  # another runs the follow-ups that seeds share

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
    def conditions(self) -> list[dict[str, Any]]:
        return self._extractor.conditions

    def computed_under(self, conditions: list[dict[str, Any]]) -> Self:
        """To read what workers computed, whose arithmetic may not be this process's. It runs no model."""
        return replace(self, options=self.options | {"computed_under": conditions})

    @property
    def is_cut(self) -> bool:
        """Whether responses are read in parts, none of which may depend on what follows it."""
        return bool(self.requests[0].steps) or "points" in self.options.get("keep", ())

    @property
    def _passes(self) -> list[int | None]:
        return [None, *range(self.scrambles)]

    @cached_property
    def follow_ups(self) -> list[FollowUp]:
        own = Pass(self.model, self.options, self.requests, self.decoding, self.chat)
        return [each for each in follow_ups(own, self.further) if each.is_per_seed or not self.is_later_seed]

    @property
    def size(self) -> int:
        return len(self.requests) * len(self._passes) + sum(each.size for each in self.follow_ups)

    def count_cached(self) -> int:
        count = self._extractor.count_cached
        return sum(
            count(self.requests, self.decoding, chat=self.chat, scramble=each) for each in self._passes
        ) + sum(each.count_cached() for each in self.follow_ups)

    def fill_cache(self, progress: Callable[[int], Any]) -> None:
        for each in self._passes:
            self._extractor.extract_only(
                self.requests, self.decoding, chat=self.chat, scramble=each, progress=progress
            )
        for follow_up in self.follow_ups:
            follow_up.fill_cache(progress)

    def read(self) -> list[Trajectories]:
        """The real run, then the scrambled ones."""
        real, *scrambled = (
            self._extractor.run(self.requests, self.decoding, chat=self.chat, scramble=each, on_disk=True)
            for each in self._passes
        )
        if self.is_cut:
            self._require_causal(real)
        if self.locates_tokens:
            _, offsets = self._extractor.token_locator(self.requests)(real)
            real = replace(real, char_offsets=offsets)
        further = {name: values for each in self.follow_ups for name, values in each.read().items()}
        return [replace(run, readings={**run.readings, **further}) for run in (real, *scrambled)]

    def decode(self, responses: Sequence[Array]) -> list[str]:
        return self._extractor.decode(responses)

    def require_one_prompt_form(self) -> None:
        """A chat template ends the prompt to suit the response's reasoning marks, however late they are."""
        by_marks = {
            (each.reasoning_apart, starts_with_reasoning(text), bool(reasoning_spans(text))): each
            for each in self.requests
            if (text := each.response)
            and (self.chat or each.chat_template_kwargs or not isinstance(each.prompt, str))
        }
        if len(forms := list(by_marks.values())) < 2:
            return
        alike = [
            replace(forms[0], response=each.response, reasoning_apart=each.reasoning_apart) for each in forms
        ]
        if len({text.rstrip(" ") for text in self._extractor.prompt_texts(alike, chat=self.chat)}) > 1:
            raise DataError(
                f"{self.name}: the responses differ in their marks of reasoning, and the chat template ends "
                "the prompt differently for each. An early state would then show what is written later. Open "
                "every response with its mark, such as <think>, or leave out those that do not reason."
            )

    def _require_causal(self, run: Trajectories) -> None:
        switch = longrope_switch(read_config(run.model))
        if beyond := int((run.prompt_tokens + run.lengths > switch).sum()):
            raise ModelError(
                f"{beyond:,} sequences are longer than {switch:,} tokens. {run.model.name} then encodes "
                "every position in another way (LongRoPE), so an early state would show that its response "
                "is long. Use shorter responses or another model."
            )


@dataclass(frozen=True, eq=False)
class _SavedJob(CellJob):
    """The files are its cache, so no worker has anything to do."""

    identity: ModelIdentity
    axes: tuple[Axis, ...]
    items: tuple[SavedItem, ...]

    def count_cached(self) -> int:
        return self.size

    def decode(self, responses: Sequence[Array]) -> list[str]:
        """With no tokenizer, a token's number stands for its text."""
        return [" ".join(map(str, tokens)) for tokens in responses]

    def read(self) -> list[Trajectories]:
        layer = layer_at(self.options["reading_depth"], self.identity.layers)
        reduce = partial(Keep.of(self.options.get("keep", {})).of_states, layer)
        return [read_trajectories(self.items, self.axes, self.identity, self.options["keep_states"], reduce)]


@dataclass(frozen=True, eq=False)
class Cell:
    """`seed` is None where nothing is sampled."""

    model: Model
    family: Family
    seed: int | None
    job: CellJob


def make_cells(model: Model, family: Family, variant: Variant) -> list[Cell]:
    """One cell per seed where decoding samples. Otherwise seeds change nothing, and there is one."""
    study, label, settings = variant.study, variant.label, variant.study.decoding
    kind, signals = KINDS[family.kind], variant.signals_of(model, family)
    readings, needs = further_needs(signals, kind)
    further = {need: variant.entailment if need == "meanings" else None for need in needs}
    options = {
        **model.options,
        "server": model.server,
        **study.model_dump(
            include={"dtype", "truncate", "device", "device_map", "batch_size", "token_budget"}
        ),
        "location": study.features.location,
        "state": study.features.state,
        "readings": readings,
        "reading_depth": study.features.reading_depth,
        "keep_states": keeps_states(study.features, signals),
        "cache_dir": str(study.cache_dir or default_cache_dir()),
    }
    if keep := kept_of_states(study.features, signals, kind):
        options["keep"] = keep
    requests = requests_for(family, family.items)
    if saved := model.saved:
        name = " / ".join(filter(None, [model.name, family.name, label]))
        files = model.identity, saved.axes, saved.items(family)
        return [
            Cell(model, family, None, _SavedJob(name, "", options, requests, Decoding(), False, 0, *files))
        ]
    is_scrambled = any("token_input" in design.shuffles for design in variant.designs.values())
    scrambles = study.features.token_input_shuffles if is_scrambled else 0
    seeds: list[int | None] = (
        [*sorted(study.seeds)] if kind.generates and settings.temperature > 0 else [None]
    )
    cells = []
    for seed in seeds:
        sampling = {} if seed is None else {"seed": seed, **settings.model_dump(exclude={"max_new_tokens"})}
        limit = settings.max_new_tokens or family.max_new_tokens
        decoding = Decoding(limit, stop=family.stop, stop_after_text=family.stop_after_text, **sampling)
        name = " / ".join(
            filter(None, [model.name, family.name, "" if seed is None else f"seed {seed}", label])
        )
        if (
            not kind.generates
        ):  # where only the prompt is given, its state is the one that predicts a first token
            decoding = Decoding(1) if requests[0].response is None else Decoding()
        job = CellJob(
            name,
            model.source,
            options,
            requests,
            decoding,
            family.chat,
            scrambles,
            locates_tokens=family.items[0].spans is not None,
            further=further,
        )
        cells.append(Cell(model, family, seed, job))
    return cells
