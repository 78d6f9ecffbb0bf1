"""The `features` section of a study."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from limen.records import Location
from limen.spec import Spec

Summary = Literal["mean", "max", "min", "sum", "std", "first", "last"]
Depth = Annotated[float, Field(ge=0, le=1)]


class CustomMetric(Spec):
    """A user's function of one path. Keys beyond these are its arguments."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")
    name: str = Field(pattern=r"^\w+$")
    path: Literal["token", "response_mean"] = "token"

    @model_validator(mode="before")
    @classmethod
    def _name_after_target(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("_target_"), str):
            return {"name": data["_target_"].rpartition(".")[2], **data}
        return data

    @property
    def call(self) -> dict[str, Any]:
        return {"_target_": self.target, **(self.model_extra or {})}


class FeatureSettings(Spec):
    sets: tuple[Literal["trajectory", "coe", "profiles"], ...] = ("trajectory",)
    windows: tuple[tuple[Depth, Depth], ...] = ()
    custom: tuple[CustomMetric, ...] = ()
    summaries: tuple[Summary, ...] = Field(default=("mean",), min_length=1)
    endpoint_norms: bool = False
    probe: bool = False
    probe_depth: Depth = 0.5
    keep_states: bool = False
    location: Location = "residual"
    include_first_token: bool = False
    identity_levels: int = Field(default=100, ge=1)
    layer_shuffles: int = Field(default=5, ge=0)
    token_row_shuffles: int = Field(default=3, ge=0)
    token_input_shuffles: int = Field(default=1, ge=0)

    @model_validator(mode="after")
    def _has_a_metric(self) -> Self:
        if not (self.sets or self.windows or self.custom):
            raise ValueError("no metric is left to test; give sets, windows or custom")
        return self

    @property
    def needs_states(self) -> bool:
        return self.keep_states or self.probe

    @property
    def shuffle_draws(self) -> dict[str, int]:
        return {
            "layers": self.layer_shuffles,
            "token_rows": self.token_row_shuffles,
            "token_input": self.token_input_shuffles,
        }
