"""The keys of a study file, as typed sections, and the errors for a file that breaks them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, field_validator, model_validator

from limen._util.address import checked_address
from limen._util.spec import Spec
from limen.errors import ConfigError, suggest
from limen.prompts import FamilySpec
from limen.prompts.writing.templates import Template
from limen.records import AXES, MAX_NEW_TOKENS, Axis, Location, ReadingPoint, Span, State
from limen.signals import BUILT_IN
from limen.signals.custom import CustomMetric, DeclaredSignal
from limen.signals.signal import Summary

LOCATION_KEYS = ("output_dir", "cache_dir", "data_dir", "ledger")
# These change where or how fast a study runs, never its results: no deviation, and nothing to sweep.
RUNTIME_KEYS = (
    "name",
    "report",
    "device",
    "device_map",
    "batch_size",
    "token_budget",
    "jobs_per_cell",
    *LOCATION_KEYS,
)
GRID_KEYS = {"model": "models", "family": "families", "seed": "seeds"}
MAX_SWEEP = 10_000  # combinations of swept values, and seeds in a list
# The evaluation's options that a hypothesis can set for itself.
HYPOTHESIS_OPTIONS = {"alpha", "min_gain", "transform"}
MAX_SHUFFLES = 1000
MAX_READING_POINTS = 64

Depth = Annotated[float, Field(ge=0, le=1)]


class EntailmentSpec(Spec):
    """The model that judges whether two answers mean the same."""

    id: str = Field(min_length=1)
    revision: str | None = None


_ENTAILMENT = EntailmentSpec(
    id="cross-encoder/nli-deberta-v3-base", revision="6c749ce3425cd33b46d187e45b92bbf96ee12ec7"
)


class SegmentSettings(Spec):
    """How a response is cut for its path through time."""

    every: int | None = Field(default=None, ge=1, le=MAX_NEW_TOKENS, strict=True)
    split: str | None = Field(default=None, min_length=1, max_length=100)
    pool: Literal["mean", "last"] = "mean"

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if (self.every is None) == (self.split is None):
            raise ValueError(
                "give either `every`, a number of tokens, or `split`, the text that ends a segment"
            )
        return self


def tokens_at(point: ReadingPoint | None) -> int | None:
    """How many of a response's tokens are known there. None stands for all."""
    return point if isinstance(point, int) else 0 if point == "prompt" else None


def _reading_point(given: Any) -> ReadingPoint:
    text = str(given).strip().casefold()
    if text in ("prompt", "end"):
        return "prompt" if text == "prompt" else "end"
    if text.isdecimal() and len(text) < 10:
        return int(text) or "prompt"
    if re.fullmatch(r"0?[.,]\d+|1\.0|[\d.,]+ ?%|\d+/\d+", text):
        raise ValueError(
            f"{given!r} is a share of the final length, which would give that length away. Give a number of "
            "tokens, such as 64"
        )
    raise ValueError(f"{given!r:.40} is no reading point. Give prompt, end, or a whole number of tokens")


def _in_order(given: Any) -> list[ReadingPoint]:
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return sorted(set(map(_reading_point, listed)), key=lambda each: (each == "end", tokens_at(each)))


ReadingPoints = Annotated[
    tuple[ReadingPoint, ...], Field(max_length=MAX_READING_POINTS), BeforeValidator(_in_order)
]


class FeatureSettings(Spec):
    sets: tuple[str, ...] = ("trajectory",)
    windows: tuple[tuple[Depth, Depth], ...] = ()
    custom: tuple[CustomMetric, ...] = ()
    signals: tuple[DeclaredSignal, ...] = ()
    summaries: tuple[Summary, ...] = Field(default=("mean",), min_length=1)
    span: Span = "response"
    state: State = "before"
    reading_depth: Depth = 0.5
    read_at: ReadingPoints = ()
    segments: SegmentSettings | None = None
    confidence_window: int | None = Field(default=None, ge=1, strict=True)
    strong_baselines: bool = False
    entailment: EntailmentSpec = _ENTAILMENT
    endpoint_norms: bool = False
    probe_depths: tuple[Depth, ...] = Field(default=(0.25, 0.5, 0.75, 1.0), min_length=1)
    keep_states: bool = False
    location: Location = "residual"
    include_first_token: bool = False
    layer_shuffles: int = Field(default=5, ge=0, le=MAX_SHUFFLES)
    token_row_shuffles: int = Field(default=3, ge=0, le=MAX_SHUFFLES)
    token_input_shuffles: int = Field(default=1, ge=0, le=MAX_SHUFFLES)
    segment_shuffles: int = Field(default=3, ge=0, le=MAX_SHUFFLES)

    @field_validator("sets")
    @classmethod
    def _are_built_in(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in names if name not in BUILT_IN]:
            raise ValueError(f"there is no signal {unknown[0]!r}. {suggest(unknown[0], BUILT_IN)}")
        return names

    @model_validator(mode="after")
    def _has_a_metric(self) -> Self:
        if not (self.sets or self.windows or self.custom or self.signals or self.segments):
            raise ValueError("no metric is left to test; give sets, windows, custom or signals")
        return self

    @property
    def points(self) -> tuple[ReadingPoint | None, ...]:
        """Each has a comparison of its own. None stands for a study that names no reading point."""
        return self.read_at or (None,)

    @property
    def early_points(self) -> list[int]:
        """Those before the end, in tokens."""
        return [tokens for tokens in map(tokens_at, self.read_at) if tokens is not None]

    @property
    def shuffle_draws(self) -> dict[str, int]:
        return {
            "layers": self.layer_shuffles,
            "token_rows": self.token_row_shuffles,
            "token_input": self.token_input_shuffles,
            **({"segments": self.segment_shuffles} if self.segments else {}),
        }

    def possible_draws(self, *, has_model: bool) -> dict[str, int]:
        return self.shuffle_draws if has_model else self.shuffle_draws | {"token_input": 0}


class ModelSpec(Spec):
    id: str = Field(min_length=1)
    name: str | None = None
    revision: str | None = None
    tokenizer: str | None = None
    tokenizer_revision: str | None = None
    trust_remote_code: bool = False
    server: Annotated[str, BeforeValidator(checked_address)] | None = None  # it writes the responses
    states: str | None = None  # saved arrays, in place of a model that runs
    axes: tuple[Axis, ...] = AXES
    layout: Literal["limen", "vllm"] = "limen"
    architecture: str | None = Field(default=None, min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _saved_states_need_no_id(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("states") is not None:
            return {"id": given.get("name") or "saved states", **given}
        return given

    @model_validator(mode="after")
    def _keys_fit_source(self) -> Self:
        if self.states is None:
            if self.axes != AXES or self.architecture or self.layout != "limen":
                raise ValueError("`axes`, `layout` and `architecture` describe saved `states`. Remove them")
        elif self.tokenizer or self.trust_remote_code or self.server:
            raise ValueError(
                "saved `states` load no model, so remove `tokenizer`, `trust_remote_code` and `server`"
            )
        elif self.layout == "vllm" and self.axes != AXES:
            raise ValueError("vLLM's files have one order of axes. Remove `axes`")
        elif not Template.parse(self.states).fields:
            raise ValueError('`states` needs a column in braces to name each file, as in "states/{id}.npz"')
        elif len(set(self.axes)) < len(self.axes) or not {"layers", "width"} <= set(self.axes):
            raise ValueError("`axes` lists layers and width, and may list tokens and batch, each once")
        return self


class DecodingSettings(Spec):
    temperature: float = Field(default=0.0, ge=0)
    top_k: int | None = Field(default=None, ge=1)
    top_p: float | None = Field(default=None, gt=0, le=1)
    max_new_tokens: int | None = Field(default=None, ge=1, le=MAX_NEW_TOKENS)


class EvaluationSettings(Spec):
    """These defaults are part of every lock, so they stay even if those of `compare` change."""

    alpha: float = 0.05
    min_gain: float = 0.01
    permutations: int = 9999
    folds: int = 5
    repeats: int = 3
    seed: int = 0
    correction: Literal["holm", "bh"] = "holm"
    learner: dict[str, Any] | None = None


class Hypothesis(Spec):
    name: str = Field(min_length=1)
    statement: str | None = None
    role: Literal["primary", "secondary"] = "primary"
    families: tuple[str, ...] | None = Field(default=None, min_length=1)
    outcome: str | None = None
    transform: str = "none"
    candidates: tuple[str, ...] = Field(default=("default",), min_length=1)
    baselines: tuple[str, ...] = Field(default=("default",), min_length=1)
    controls: tuple[str, ...] = ("default",)
    split: Literal["folds", "leave_family_out"] = "folds"
    within: str | None = Field(default=None, min_length=1)
    answer: str | None = Field(default=None, min_length=1)
    read_at: ReadingPoints = ()  # some of those of `features`; by default all
    alpha: float | None = None
    min_gain: float | None = None

    def points(self, features: FeatureSettings) -> tuple[ReadingPoint | None, ...]:
        return self.read_at or features.points


class Confirmation(Spec):
    fraction: float = Field(default=0.5, gt=0, lt=1)


class ReportSettings(Spec):
    examples: int = Field(default=6, ge=0)
    keep_labels: bool = False


class Study(Spec):
    name: str = Field(pattern=r"^\w[\w .+-]*$")
    question: str = "Do the model's internal signals predict the outcome beyond its own confidence?"
    models: tuple[ModelSpec, ...] = Field(min_length=1)
    families: tuple[FamilySpec, ...] = Field(min_length=1)
    seeds: tuple[Annotated[int, Field(ge=0)], ...] = Field(default=(0,), min_length=1, max_length=MAX_SWEEP)
    hypotheses: tuple[Hypothesis, ...] = ()
    confirmation: Confirmation | None = None
    decoding: DecodingSettings = DecodingSettings()
    features: FeatureSettings = FeatureSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    truncate: bool = False
    frozen_files: tuple[Annotated[str, Field(min_length=1)], ...] = ()

    report: ReportSettings = ReportSettings()
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    device_map: str | None = None
    batch_size: int | None = Field(default=None, ge=1)
    token_budget: int | None = Field(default=None, ge=1)
    jobs_per_cell: int | None = Field(default=None, ge=1)
    output_dir: Path | None = None
    cache_dir: Path | None = None
    data_dir: Path | None = None
    ledger: Path | None = None

    @model_validator(mode="after")
    def _entries_are_distinct(self) -> Self:
        lists: dict[str, list[Any]] = {
            "models": [model.name or (model.id, model.revision) for model in self.models],
            "families": [family.name for family in self.families],
            "hypotheses": [hypothesis.name for hypothesis in self.hypotheses],
            "seeds": list(self.seeds),
        }
        for key, names in lists.items():
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"{key} lists {repeated[0]!r} twice; remove one, or name them apart")
        return self

    @model_validator(mode="after")
    def _evaluation_accepts_the_options(self) -> Self:
        from limen.evaluation import Options  # late, so that a misspelt key is reported without loading it

        sections = {"evaluation": self.evaluation.model_dump(exclude={"correction", "learner"})}
        for number, hypothesis in enumerate(self.hypotheses):
            sections[f"hypotheses.{number}"] = hypothesis.model_dump(
                include=HYPOTHESIS_OPTIONS, exclude_none=True
            )
        for section, options in sections.items():
            for key, value in options.items():
                try:
                    Options(**{key: value})
                except ConfigError as error:
                    raise ValueError(f"{section}.{key}: {error}") from error
        return self


def validate_study(config: dict[str, Any], source: str) -> Study:
    """Errors name the file `source`, the key, and what may have been meant."""
    try:
        return Study.model_validate(config)
    except ValidationError as error:
        found = error.errors()
        # A list whose only entry is faulty is also reported as too short, which misleads.
        causes = [
            each
            for each in found
            if not any(
                other is not each and other["loc"][:-1][: len(each["loc"])] == each["loc"] for other in found
            )
        ]
        lines = [_describe(each) for each in causes or found]
        raise ConfigError(f"{source}: " + "\n  ".join(lines)) from None


def _describe(error: Any) -> str:
    location = error["loc"]
    key = ".".join(map(str, location))
    if error["type"] == "extra_forbidden":
        return f"unknown key {key!r}. {suggest(location[-1], _keys_at(location[:-1]))}"
    if error["type"] == "missing":
        return f"{key!r} is missing. Add it."
    prefix = f"{key}: " if key else ""
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
        return prefix + (message if message.endswith((".", "?")) else f"{message}.")
    if error["type"] == "tuple_type":
        return f"{prefix}needs a list, not {error['input']!r:.80}. Put it in square brackets."
    return f"{prefix}{error['msg']}, not {error['input']!r:.80}."


def _keys_at(location: Sequence[str | int]) -> list[str]:
    section: type[BaseModel] = Study
    for part in location:
        if isinstance(part, str) and part in section.model_fields:
            section = _section_in(section.model_fields[part].annotation) or section
    return [field.alias or name for name, field in section.model_fields.items()]


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(_section_in, inner)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
