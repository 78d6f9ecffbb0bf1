"""The `features` section of a study."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from limen.errors import suggest
from limen.records import Location, Span, State
from limen.signals import BUILT_IN
from limen.signals.custom import CustomMetric, DeclaredSignal
from limen.signals.signal import Summary
from limen.spec import Spec

MAX_SHUFFLES = 1000
Depth = Annotated[float, Field(ge=0, le=1)]


class EntailmentSpec(Spec):
    """The model that judges whether two answers mean the same."""

    id: str = Field(min_length=1)
    revision: str | None = None


_ENTAILMENT = EntailmentSpec(
    id="cross-encoder/nli-deberta-v3-base", revision="6c749ce3425cd33b46d187e45b92bbf96ee12ec7"
)


class FeatureSettings(Spec):
    sets: tuple[str, ...] = ("trajectory",)
    windows: tuple[tuple[Depth, Depth], ...] = ()
    custom: tuple[CustomMetric, ...] = ()
    signals: tuple[DeclaredSignal, ...] = ()
    summaries: tuple[Summary, ...] = Field(default=("mean",), min_length=1)
    span: Span = "response"
    state: State = "before"
    reading_depth: Depth = 0.5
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

    @field_validator("sets")
    @classmethod
    def _are_built_in(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in names if name not in BUILT_IN]:
            raise ValueError(f"there is no signal {unknown[0]!r}. {suggest(unknown[0], BUILT_IN)}")
        return names

    @model_validator(mode="after")
    def _has_a_metric(self) -> Self:
        if not (self.sets or self.windows or self.custom or self.signals):
            raise ValueError("no metric is left to test; give sets, windows, custom or signals")
        return self

    @property
    def shuffle_draws(self) -> dict[str, int]:
        return {
            "layers": self.layer_shuffles,
            "token_rows": self.token_row_shuffles,
            "token_input": self.token_input_shuffles,
        }

    def possible_draws(self, *, has_model: bool) -> dict[str, int]:
        return self.shuffle_draws if has_model else self.shuffle_draws | {"token_input": 0}
