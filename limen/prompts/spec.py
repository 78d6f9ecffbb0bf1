"""The schema of a family, as a study file writes it."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from limen._util.spec import Spec
from limen.errors import suggest
from limen.io.tables import Format
from limen.io.tables.files import format_suffix
from limen.io.tables.values import to_text
from limen.prompts.builtin.recipes import RECIPES
from limen.prompts.kinds import KINDS
from limen.prompts.patterns import pattern_problem
from limen.prompts.writing.templates import Template
from limen.records import MAX_NEW_TOKENS, Kind, Unanswered

_CHAT_KEYS = ("system", "messages", "shots_as_turns", "chat_template_kwargs")
_LOG_KEYS = (
    *("name", "kind", "log", "filter", "scorer", "metric", "chat", "chat_template_kwargs", "unanswered"),
    *("where", "exclude", "cluster", "cluster_pattern", "columns", "per_cluster", "limit"),
)
_KIND_KEYS = sorted({key for kind in KINDS.values() for key in (*kind.required_keys, *kind.optional_keys)})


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


class FamilySpec(FileSpec):
    """A built-in family or a mapping of a table's columns. docs/data.md describes every key."""

    name: Text
    kind: Kind
    builtin: str | None = None
    dataset: DatasetSpec | None = None
    log: FilePath | None = None
    filter: Text | PositiveInt | None = None
    scorer: Text | None = None
    metric: Text | PositiveInt | None = None

    prompt: Prompts = ()
    templates: TemplateFile | None = None
    paraphrases: PositiveInt | None = None
    instruction: str = ""
    shots: NonNegativeInt = 0
    shot_separator: Text | None = None
    chat: bool = False
    system: Prompt = ""
    messages: Text | tuple[Turn, ...] = ()  # a column of conversations, or the turns before `prompt`
    shots_as_turns: bool = False
    chat_template_kwargs: dict[Text, JsonValue] = Field(default_factory=dict)
    verbatim: bool | None = None
    replace: dict[Text, str] = Field(default_factory=dict)
    normalise_text: bool = True

    answer: Text | None = None
    answer_pattern: Pattern | None = None
    list_separator: Text | None = None
    grader: GraderSpec | CustomGrader | None = None
    stop: Texts | None = None
    max_new_tokens: Annotated[PositiveInt, Field(le=MAX_NEW_TOKENS)] | None = None
    unanswered: Unanswered = "leave_out"
    closed: bool | None = None

    choices: Texts = ()
    answer_format: Literal["index0", "index1", "letter", "text"] | None = None
    lettered: bool = False
    length_normalised: bool = False

    response: Text | None = None
    label: Text | None = None
    label_values: dict[Annotated[str, BeforeValidator(lambda key: str(to_text(key)))], float] = Field(
        default_factory=dict
    )
    spans: Text | None = None
    good: Text | None = None
    bad: Text | None = None
    text: Text | None = None
    passages: PassageSpec | None = None

    where: dict[Text, Values] = Field(default_factory=dict)
    exclude: dict[Text, Values] = Field(default_factory=dict)
    cluster: Texts = ()
    cluster_pattern: Pattern | None = None
    columns: Texts = ()
    per_cluster: PositiveInt | None = None
    limit: PositiveInt | None = None

    @property
    def grading(self) -> str | None:
        """The built-in grader's method; None with the user's own."""
        return None if isinstance(self.grader, CustomGrader) else (self.grader or GraderSpec()).method

    @property
    def has_message_column(self) -> bool:
        return isinstance(self.messages, str)

    @property
    def scores_last_message(self) -> bool:
        return (
            self.kind == "given"
            and self.has_message_column
            and not (self.response or self.prompt or self.templates)
        )

    @property
    def lacks_responses(self) -> bool:
        return self.kind == "given" and not (self.response or self.scores_last_message)

    @property
    def turns(self) -> list[Turn]:
        """The messages that the study file writes, but for `prompt`."""
        system = [Turn(role="system", content=self.system)] if self.system else []
        return system if isinstance(self.messages, str) else [*system, *self.messages]

    @property
    def named_columns(self) -> list[str]:
        """The columns that keys name. Templates name more."""
        single: tuple[str | None, ...] = (
            self.answer,
            self.response,
            self.label,
            self.spans,
            self.good,
            self.bad,
            self.text,
        )
        single += (self.messages,) if isinstance(self.messages, str) else ()
        return [
            *filter(None, single),
            *self.choices,
            *self.cluster,
            *self.columns,
            *self.where,
            *self.exclude,
        ]

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        """Spell out what is implied, so that a dump shows, and a lock freezes, the real settings."""
        if not isinstance(given, Mapping):
            return given
        data = dict(given)
        if unknown := [key for key in data if key not in cls.model_fields]:
            raise ValueError(f"unknown key {unknown[0]!r}. {suggest(unknown[0], cls.model_fields)}")
        sources = [key for key in ("builtin", "path", "url", "dataset", "log") if data.get(key) is not None]
        if len(sources) != 1:
            found = " and ".join(f"`{key}`" for key in sources) or "none"
            raise ValueError(
                f"a family needs one of `builtin`, `path`, `url`, `dataset` or `log`; this has {found}"
            )
        if sources == ["log"]:
            data.setdefault("chat", True)
        if sources == ["builtin"]:
            if str(data["builtin"]) not in RECIPES:
                raise ValueError(
                    f"unknown built-in family {data['builtin']!r}. {suggest(data['builtin'], RECIPES)}"
                )
            data = RECIPES[data["builtin"]] | data
        if isinstance(data.get("dataset"), str):
            data["dataset"] = {"id": data["dataset"]}
        chat_keys = [key for key in _CHAT_KEYS if data.get(key)]
        if chat_keys and data.setdefault("chat", True) is False:
            raise ValueError(f"`{chat_keys[0]}` needs the chat template. Remove it, or `chat: false`")
        if data.get("name") is None:
            data["name"] = default_name(data[sources[0]])
        if data.get("kind") is None:
            data["kind"] = _infer_kind(data, str(data[sources[0]]))
        return data

    @field_validator("grader", mode="before")
    @classmethod
    def _pick_grader(cls, value: Any) -> Any:
        # Choosing here gives one error about the grader that was meant, not one for each of the two.
        if isinstance(value, str):
            value = {"method": value}
        if isinstance(value, Mapping):
            return (CustomGrader if "_target_" in value else GraderSpec).model_validate(value)
        return value

    @field_validator("messages", mode="before")
    @classmethod
    def _pick_messages(cls, value: Any) -> Any:
        # As for the grader: one error, about the form that was meant.
        if isinstance(value, list | tuple):
            return tuple(map(Turn.model_validate, value))
        if not isinstance(value, str) or not value:
            raise ValueError("name a column, or list turns as {role: user, content: …}")
        return value

    @model_validator(mode="after")
    def _turns_make_a_conversation(self) -> Self:
        roles = [turn.role for turn in self.turns]
        if "system" in roles[1:]:
            raise ValueError("a conversation has one system message, at its start. Remove or move the others")
        if roles and "user" not in roles and not (self.prompt or self.templates or self.has_message_column):
            raise ValueError("the conversation has no message from the user. Add one, or a `prompt`")
        if self.shots and roles[-1:] == ["assistant"] and not (self.prompt or self.templates):
            raise ValueError("`shots` cannot follow a last message from the assistant. Remove one of the two")
        return self

    @model_validator(mode="after")
    def _keys_fit_kind(self) -> Self:
        kind = KINDS[self.kind]
        if self.log is not None:
            return self._keys_fit_log()
        has_own_grader = isinstance(self.grader, CustomGrader)
        for key in kind.required_keys:
            if not getattr(self, key) and not has_own_grader:
                raise ValueError(f"a family of kind {self.kind} needs `{key}`, the name of a column")
        for key in _KIND_KEYS:
            if getattr(self, key) and key not in kind.required_keys + kind.optional_keys:
                raise ValueError(f"`{key}` has no meaning in a family of kind {self.kind}. Remove it")
        if self.unanswered != "leave_out" and not kind.generates:
            raise ValueError(f"`unanswered` has no meaning in a family of kind {self.kind}. Remove it")
        if self.spans and self.replace:
            raise ValueError("`replace` would move the characters that `spans` counts. Remove it")
        if self.prompt and self.templates:
            raise ValueError("give either `prompt` or `templates`, not both")
        if len(set(self.prompt)) < len(self.prompt):
            raise ValueError("`prompt` lists the same template twice. Remove one")
        if not (self.prompt or self.templates or self.messages) and (kind.has_model_answer or self.chat):
            raise ValueError('this family needs a `prompt`, such as "Q: {question}\\nA:"')
        if self.shots and kind.generates and not self.answer:
            raise ValueError("`shots` needs `answer`, the column that the examples show")
        return self

    def _keys_fit_log(self) -> Self:
        if not KINDS[self.kind].is_logged:
            raise ValueError("a `log` says itself which kind of family it is. Remove `kind`")
        for key, field in type(self).model_fields.items():
            if key not in _LOG_KEYS and getattr(self, key) != field.get_default(call_default_factory=True):
                raise ValueError(f"a `log` is used as it was written, so `{key}` has no meaning. Remove it")
        return self

    @model_validator(mode="after")
    def _pattern_has_a_column(self) -> Self:
        if self.cluster_pattern and not self.cluster:
            raise ValueError("`cluster_pattern` needs `cluster`, the column to search")
        return self


def default_name(source: Any) -> str:
    if isinstance(source, DatasetSpec):
        source = source.id
    elif isinstance(source, Mapping):
        source = source.get("id", "dataset")
    path = unquote(urlsplit(source).path) if "://" in str(source) else str(source)
    return PurePath(path.removesuffix(".gz")).stem


def _infer_kind(data: Mapping[str, Any], source: str) -> Kind:
    # Keys of a second kind are refused afterwards, by name.
    for name, kind in KINDS.items():
        if any(data.get(key) for key in kind.telling_keys):
            return name
    if data.get("format") == "text" or format_suffix(source) in (".txt", ".md"):
        return "text"
    raise ValueError(
        "name the columns to use: `answer` (generated answers), `choices` and `answer` (multiple choice), "
        "`response` and `label` (given responses), `response` and `spans` (span labels), `good` and `bad` "
        "(pairs), or `text` (running text)"
    )
