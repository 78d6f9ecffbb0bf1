"""The schema of a family, as a study file writes it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
_GRADING_KEYS = ("answer_pattern", "list_separator", "grader")
_LOG_KEYS = (
    *("name", "kind", "log", "filter", "scorer", "metric", "chat", "chat_template_kwargs", "unanswered"),
    *("where", "exclude", "cluster", "cluster_pattern", "columns", "per_cluster", "limit", "skip"),
    *("requests", "join", "join_on", "label", "label_values", "answer", *_GRADING_KEYS),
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
        """The last part of `path` or `url`."""
        return PurePath(self.path or unquote(urlsplit(self.url or "").path)).name


class TemplateFile(FileSpec):
    """Templates kept in a table of their own, with slots such as ParaRel's [X] and [Y]."""

    column: Text = "pattern"
    # From each slot to a column of the data. The answer's slot must come last.
    slots: dict[Text, Text] = Field(default_factory=dict)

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
    r"""The settings of a family: a set of prompts with a way to tell right from wrong.

    The keys are those of an entry of `families` in a study file. Give one source (`builtin`, `path`, `url`,
    `dataset` or `log`), and name the columns to use. docs/data.md has the detail.

    Parameters
    ----------
    name : str, optional
        The family's name in results. By default the built-in's name or the file's stem.
    kind : {"generate", "choice", "given", "spans", "steps", "pairs", "text", "logged"}, optional
        What the model does with a row. By default it follows from the columns that are named.
    builtin : str, optional
        A family that ships with LIMEN, such as "facts". Other keys override its settings.
    path : str or path, optional
        A local table or text file.
    url : str, optional
        The https address of one. It needs `sha256`.
    sha256 : str, optional
        The digest that the file must have.
    dataset : str or mapping, optional
        A Hugging Face data set: its id, or `id`, `config`, `split` and `revision`.
    log : str or path, optional
        A log of lm-eval or Inspect, which brings its own prompts, responses and scores; or a batch job's
        output.
    filter, scorer, metric : str or int, optional
        Which of a log's scores to use, as in `limen.read_log`.
    requests, join, join_on : str or path, optional
        A batch job's input file, a table that adds columns to a log, and what its rows are matched by, as in
        `limen.read_log`. `label` or `answer` then names a column of that table.
    format : {"csv", "tsv", "json", "jsonl", "parquet", "xlsx", "text"}, optional
        The file's format. By default it is told from the content.
    encoding, delimiter : str, optional
        The encoding of a text file, and the delimiter of a CSV file. Detected by default.
    header : int, False or list of str, optional
        The line of the column names; or, for a file without them, False or the names.
    sheet : str or int, optional
        A workbook's sheet, by name or by number from 1.
    records : str, optional
        The dotted key of nested records, in JSON or Parquet.
    decimal : {".", ","}, optional
        The decimal mark, where the file leaves it in doubt.
    prompt : str or list of str, optional
        A template in which `{name}` is a column, or several paraphrases.
    templates : mapping, optional
        A file of templates in place of `prompt`: its `path` or `url`, `column` and `slots`.
    paraphrases : int, optional
        How many templates each row gets. By default all.
    instruction : str, optional
        Text before the few-shot examples.
    shots : int, default 0
        Solved examples before each item. Their clusters are not tested.
    shot_separator : str, optional
        What ends each example. By default a line break, or a blank line if examples have several lines.
    chat : bool, default False
        Send the prompt through the model's chat template. The next four keys, and `log`, turn it on.
    system : str, optional
        A template for the system prompt.
    messages : str or list of mappings, optional
        The turns before `prompt`: a column of conversations, or a `role` and `content` for each.
    shots_as_turns : bool, default False
        Show each example as a turn of the user and a reply.
    chat_template_kwargs : mapping, optional
        Arguments of the chat template.
    verbatim : bool, optional
        Keep the white space and characters of prompts and responses. By default only prompts that a chat
        template has already written are kept so.
    replace : mapping of str to str, optional
        Literal replacements in every cell.
    normalise_text : bool, default True
        Compose accents (NFC), and turn no-break spaces into spaces.
    answer : str, optional
        The column of the right answer, of a list of accepted answers, or of the right choice.
    answer_pattern : str, optional
        A regular expression that finds the answer in that cell.
    list_separator : str, optional
        Splits a cell into accepted answers, choices or steps.
    grader : str or mapping, default "exact"
        "exact", "prefix", "contains", "numeric", "math" or "regex"; a mapping with one of these as `method`,
        and `pattern`, `tolerance` or `number`; or a function of your own as `_target_`.
    stop : str or list of str, optional
        Strings that end generation. By default a line break, and none in chat.
    max_new_tokens : int, optional
        The longest response. By default a response runs until it ends.
    unanswered : {"leave_out", "wrong"}, default "leave_out"
        What becomes of responses that are empty or cut off.
    closed : bool, optional
        Whether few answers are possible. Inferred by default.
    choices : str or list of str, optional
        For multiple choice: one column of lists, or a column for each choice.
    answer_format : {"index0", "index1", "letter", "text"}, optional
        How `answer` names the right choice. Inferred by default.
    lettered : bool, default False
        List the choices by letter where the prompt says `{options}`, and score the letters.
    length_normalised : bool, default False
        Rank choices by their mean log-probability, not their sum.
    response : str, optional
        The column of given responses, which the model scores.
    label : str, optional
        The column of their outcomes. A row may list several responses, and an outcome for each.
    label_values : mapping of str to float, optional
        The number that each word of that column stands for.
    spans : str, optional
        The column of the labelled `[start, end]` ranges of each response.
    tokens : str, optional
        Beside `spans`, the column of your own tokens, as their texts or `[start, end]` ranges. Any of
        `columns` that holds lists then has a value for each of them.
    steps, first_error : str, optional
        The column that lists a trace's steps, and that of its first wrong step: from 0, and blank for none.
    good, bad : str, optional
        The two columns of minimal pairs.
    text : str, optional
        The column of running text.
    passages : mapping, optional
        How running text is cut: `max_characters`, `min_characters`, `split`, `title_pattern` and
        `skip_pattern`.
    where, exclude : mapping, optional
        For each column, the values whose rows are kept, or left out.
    cluster : str or list of str, optional
        The columns whose values group rows that are not independent. By default those that the prompt uses.
    cluster_pattern : str, optional
        A regular expression that finds the cluster in that value.
    columns : str or list of str, optional
        Columns to carry along, as controls, baselines or candidates.
    per_cluster : int, optional
        The most rows to keep from a cluster.
    limit : int, optional
        The most items to keep, in whole clusters.
    skip : int, default 0
        Pass over the items that a `limit` of this size takes, such as those of a pilot.

    Raises
    ------
    pydantic.ValidationError
        If a key is unknown, has a wrong value, or has no meaning for the family's kind.

    See Also
    --------
    load_family : Read the data and write the prompts.

    Examples
    --------
    >>> from limen.prompts import FamilySpec
    >>> spec = FamilySpec(path="qa.csv", prompt="Q: {question}\nA:", answer="answer", shots=4)
    >>> spec.name, spec.kind
    ('qa', 'generate')
    """

    name: Text
    kind: Kind
    builtin: str | None = None
    dataset: DatasetSpec | None = None
    log: FilePath | None = None
    filter: Text | PositiveInt | None = None
    scorer: Text | None = None
    metric: Text | PositiveInt | None = None
    requests: FilePath | None = None
    join: FilePath | None = None
    join_on: Texts = ()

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
    tokens: Text | None = None
    steps: Text | None = None
    first_error: Text | None = None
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
    skip: NonNegativeInt = 0

    @property
    def grading(self) -> str | None:
        """The built-in grader's method; None with the user's own."""
        return None if isinstance(self.grader, CustomGrader) else (self.grader or GraderSpec()).method

    @property
    def has_message_column(self) -> bool:
        """Whether `messages` names a column, and is not written out."""
        return isinstance(self.messages, str)

    @property
    def scores_last_message(self) -> bool:
        """Whether each conversation's last message is the given response."""
        return (
            self.kind == "given"
            and self.has_message_column
            and not (self.response or self.prompt or self.templates)
        )

    @property
    def lacks_responses(self) -> bool:
        """Whether the responses are said to be given, but nothing says where."""
        return self.kind == "given" and not (self.response or self.scores_last_message)

    @property
    def turns(self) -> list[Turn]:
        """The messages that the study file writes, but for `prompt`."""
        system = [Turn(role="system", content=self.system)] if self.system else []
        return system if isinstance(self.messages, str) else [*system, *self.messages]

    @property
    def named_columns(self) -> list[str]:
        """The columns that keys name. Templates name more."""
        single = [self.answer, self.response, self.label, self.spans, self.good, self.bad, self.text]
        single += [self.steps, self.first_error, self.tokens]
        single += [self.messages] if isinstance(self.messages, str) else []
        several = [*self.choices, *self.cluster, *self.columns, *self.where, *self.exclude]
        return [*filter(None, single), *several]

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
        if self.tokens and not self.columns:
            raise ValueError("`tokens` places the values of `columns`. Name those columns, or remove it")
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
        needs = dict.fromkeys(("label", "answer", "join_on"), "join") | {"label_values": "label"}
        for key, needed in (needs | dict.fromkeys(_GRADING_KEYS, "answer")).items():
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(
                    f"with a `log`, `{key}` has no meaning without `{needed}`. Add that, or remove it"
                )
        if self.label and self.answer:
            raise ValueError("give either `label` or `answer`, not both")
        if isinstance(self.grader, CustomGrader):
            raise ValueError("a `log` takes a built-in grader. Join the grades of your own as its `label`")
        return self

    @model_validator(mode="after")
    def _pattern_has_a_column(self) -> Self:
        if self.cluster_pattern and not self.cluster:
            raise ValueError("`cluster_pattern` needs `cluster`, the column to search")
        return self


@dataclass(frozen=True)
class ModelNeeds:
    """What a study's models need from each of its families."""

    file_columns: Sequence[str] = ()  # the columns that name files of saved states
    reads_text: bool = True  # some model runs, and so needs prompts and responses
    reads_responses: bool = True  # some reading point lies beyond the prompt


def default_name(source: Any) -> str:
    """A family's name, from its built-in, path, address or data set."""
    if isinstance(source, DatasetSpec):
        source = source.id
    elif isinstance(source, Mapping):
        source = source.get("id", "dataset")
    path = unquote(urlsplit(source).path) if "://" in str(source) else str(source)
    return PurePath(path.removesuffix(".gz")).stem


def _infer_kind(data: Mapping[str, Any], source: str) -> Kind:
    # Keys of a second kind are refused afterwards, by name.
    for name, kind in KINDS.items():
        if any(data.get(key) for key in kind.implied_by):
            return name
    if data.get("format") == "text" or format_suffix(source) in (".txt", ".md"):
        return "text"
    raise ValueError(
        "name the columns to use: `answer` (generated answers), `choices` and `answer` (multiple choice), "
        "`response` and `label` (given responses), `response` and `spans` (span labels), `steps` and "
        "`first_error` (step labels), `good` and `bad` (pairs), or `text` (running text)"
    )
