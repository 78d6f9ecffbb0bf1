"""The parts of a family's schema: its files, turns, grader and passages."""

import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from limen.prompts.patterns import pattern_problem
from limen.prompts.templates import Template
from limen.spec import Spec
from limen.tables import Format
from limen.tables.values import to_text


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


def _compiles(pattern: str) -> str:
    if problem := pattern_problem(pattern):
        raise ValueError(problem)
    return pattern


def _parses(template: str) -> str:
    Template.parse(template)
    return template


Text = Annotated[str, Field(min_length=1)]
FilePath = Annotated[Text, BeforeValidator(lambda v: str(v) if isinstance(v, PurePath) else v)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_listed)]
Pattern = Annotated[Text, AfterValidator(_compiles)]
Values = Annotated[tuple[str, ...], BeforeValidator(lambda value: [str(to_text(v)) for v in _listed(value)])]
Prompt = Annotated[str, AfterValidator(_parses)]
Prompts = Annotated[tuple[Prompt, ...], BeforeValidator(_listed)]


class FileSpec(Spec):
    """Where a table is, and how to read it."""

    path: FilePath | None = None
    url: str | None = None
    sha256: str | None = None
    format: Format | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool | PositiveInt | Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    sheet: str | int | None = None
    records: str | None = None
    decimal: Literal[".", ","] | None = None

    @field_validator("sha256")
    @classmethod
    def _is_digest(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch("[0-9a-fA-F]{64}", value):
            raise ValueError("must be 64 hexadecimal digits, as `sha256sum FILE` prints them")
        return value and value.lower()

    @model_validator(mode="after")
    def _url_is_pinned(self) -> Self:
        if self.url is not None and not self.url.startswith("https://"):
            raise ValueError(f"url {self.url!r} must begin with https://. For a local file, use `path`")
        if self.url is not None and self.sha256 is None:
            raise ValueError("a `url` needs its `sha256`, so that the data cannot change unnoticed")
        if self.path is not None and "://" in self.path:
            raise ValueError("`path` is a local file. Give an address as `url`, with its `sha256`")
        return self

    @property
    def file_name(self) -> str:
        return PurePath(self.path or unquote(urlsplit(self.url or "").path)).name


class TemplateFile(FileSpec):
    """Templates kept in a table of their own, with slots such as ParaRel's [X] and [Y]."""

    column: Text = "pattern"
    slots: dict[Text, Text] = Field(
        default_factory=dict
    )  # slot -> column of the data; the answer's slot must come last

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (self.url is None):
            raise ValueError("give `templates` either a `path` or a `url`")
        return self


class DatasetSpec(Spec):
    """A Hugging Face data set."""

    id: Text
    config: str | None = None
    split: Text = "test"
    revision: str | None = None


class Turn(Spec):
    role: Text
    content: Prompt


class GraderSpec(Spec):
    method: Literal["exact", "prefix", "contains", "numeric", "math", "regex"] = "exact"
    pattern: Pattern | None = None  # grade only the part of the response that this finds
    tolerance: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    number: Literal["first", "last"] = "last"


class CustomGrader(BaseModel):
    """The user's function. Its other keys are the function's arguments."""

    model_config = ConfigDict(extra="allow", frozen=True)
    target: Text = Field(alias="_target_")


class PassageSpec(Spec):
    max_characters: int = Field(default=600, ge=20)
    min_characters: NonNegativeInt = 20
    split: Literal["paragraph", "line"] = "paragraph"
    title_pattern: Pattern | None = r"^= ([^=].*) =$"
    skip_pattern: Pattern | None = r"^= = .* = =$"

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.min_characters > self.max_characters:
            raise ValueError("`min_characters` is above `max_characters`, so no passage could be kept")
        return self
