"""The typed form of a study file."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from limen.errors import ConfigError
from limen.features.settings import FeatureSettings
from limen.prompts import FamilySpec
from limen.prompts.templates import Template
from limen.records import AXES, MAX_NEW_TOKENS, Axis
from limen.spec import Spec

MAX_SWEEP = 10_000  # combinations of swept values, and seeds in a list
# The evaluation's options that a hypothesis can set for itself.
HYPOTHESIS_OPTIONS = {"alpha", "min_gain", "transform"}


class ModelSpec(Spec):
    id: str = Field(min_length=1)
    name: str | None = None
    revision: str | None = None
    tokenizer: str | None = None
    tokenizer_revision: str | None = None
    trust_remote_code: bool = False
    states: str | None = None  # saved arrays, in place of a model that runs
    axes: tuple[Axis, ...] = AXES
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
            if self.axes != AXES or self.architecture:
                raise ValueError("`axes` and `architecture` describe saved `states`. Remove them")
        elif self.tokenizer or self.trust_remote_code:
            raise ValueError("saved `states` load no model, so remove `tokenizer` and `trust_remote_code`")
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
    alpha: float | None = None
    min_gain: float | None = None


class Confirmation(Spec):
    fraction: float = Field(default=0.5, gt=0, lt=1)


class ReportSettings(Spec):
    examples: int = Field(default=6, ge=0)
    keep_labels: bool = False


class Study(Spec):
    name: str = Field(pattern=r"^\w[\w .+-]*$")
    question: str = "Do trajectory metrics add held-out value over probability baselines?"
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


LOCATION_KEYS = ("output_dir", "cache_dir", "data_dir", "ledger")
# These change where or how fast a study runs, never its results: no deviation, and nothing to sweep.
RUNTIME_KEYS = ("name", "report", "device", "device_map", "batch_size", "token_budget", *LOCATION_KEYS)
GRID_KEYS = {"model": "models", "family": "families", "seed": "seeds"}
