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
    """A family's `templates`: a table of prompt templates, such as ParaRel's.

    A template that ends in the answer is cut there, so ``The capital of [X] is [Y].`` becomes a prompt. One
    with words after the answer is left out, with a warning.

    Parameters
    ----------
    path, url, sha256 : str, default None
        Where the table is, as in `FamilySpec`. Give `path` or `url`.
    format, encoding, delimiter, header, sheet, records, decimal : various, default None
        How to read it, as in `FamilySpec`.
    column : str, default "pattern"
        The column of templates.
    slots : mapping of str to str, default {}
        Where the templates mark fields in their own way: the column of the data for each mark, as in
        ``{"[X]": "sub_label", "[Y]": "obj_label"}``. Braces are then plain text.
    """

    column: Text = "pattern"
    slots: dict[Text, Text] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (self.url is None):
            raise ValueError("give `templates` either a `path` or a `url`")
        return self


class DatasetSpec(Spec):
    """A family's `dataset`: a Hugging Face data set, which needs the ``datasets`` extra.

    A ``ClassLabel`` is its name in prompts, answers and controls, and its number as a `label` or a choice's
    index. Classes named true and false, or yes and no, mean that whichever is numbered 0. The class −1 is a
    blank, so unlabelled rows are refused until you leave them out with `exclude`.

    Parameters
    ----------
    id : str
        Its id on the hub.
    config : str, default None
        Its configuration, if it has several.
    split : str, default "test"
        The split to read.
    revision : str, default None
        A branch, tag or commit.
    """

    id: Text
    config: str | None = None
    split: Text = "test"
    revision: str | None = None


class Turn(Spec):
    """An entry of a family's `messages`.

    Parameters
    ----------
    role : str
        Such as "user" or "assistant". Only the first may be "system".
    content : str
        A template, as `prompt` is.
    """

    role: Text
    content: Prompt


class GraderSpec(Spec):
    """A family's `grader`: a built-in one. A name alone stands for its `method`.

    Reasoning is left out before grading, and a block of it that never closes leaves no answer. A response is
    right if it is so for any accepted answer.

    Parameters
    ----------
    method : str, default "exact"
        When a response is right:

        - "exact", "prefix", "contains": it is the answer, begins with it, or holds it, in whole words. Case,
          accents, punctuation, Markdown emphasis and a leading article are ignored. Operators and signs are
          not, so ``-5`` and ``C++`` are not ``5`` and ``C``. A hyphen between two terms is punctuation, so
          use "math" for formulas. Chinese, Japanese, Thai, Lao, Khmer and Burmese are compared by character,
          so an answer there is also found inside a longer word. A Korean answer must start a word, and may
          have an ending.
        - "numeric": its `number` is within `tolerance` of the answer. A fraction or a power is one number,
          the decimal mark is a point, and number words are not read. ``12 500`` is right as one number or as
          two. A root, or a time such as 9:30, equals no answer.
        - "math": its boxed, delimited or else last formula has the answer's value, as Math-Verify judges it.
          This needs the ``math`` extra. A formula that takes over five seconds is graded wrong.
        - "regex": the answer, as a regular expression, is found in it.
    pattern : str, default None
        A regular expression. Only the part of the response that it finds is graded. One that names a mark of
        reasoning searches the whole response.
    tolerance : float, default 0
        For "numeric": the largest absolute error.
    number : {"last", "first"}, default "last"
        For "numeric": which of the response's numbers counts.

    Notes
    -----
    A response that met the token limit is graded only if more text could not change its grade:

    - "exact", "prefix", and "numeric" with the first number: if it is right, or could not become right.
    - "contains" and "regex": if it is right.
    - "numeric" with the last number: never, since that may be still to come.
    - "math": if its last boxed formula is closed.
    - With a `pattern`: if the match ends before the text does, or else by the method's rule.

    The grader also says which answers are the same, for the signal ``consistency`` and the control
    ``emitted_answer``. An item's accepted answers are one, and so are formulas of one value, and numbers
    within the `tolerance` of one accepted answer. With over 200 answers under "regex", responses are compared
    by their words.
    """

    method: Literal["exact", "prefix", "contains", "numeric", "math", "regex"] = "exact"
    pattern: Pattern | None = None
    tolerance: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    number: Literal["first", "last"] = "last"


class CustomGrader(BaseModel):
    """A family's `grader`: a function of your own. The family's `answer` is then optional.

    It is called with the whole response, reasoning included, and the item, which has `answers`, `prompt`,
    `columns` and `cluster`. It returns a boolean or any finite number. The other keys are its arguments.

    A response that met the token limit is graded if it scores above 0, or if the function uses neither
    `answers` nor `columns`. LIMEN tells that by grading again without them. Two responses give the same
    answer if they have the same words.

    Parameters
    ----------
    _target_ : str
        The function, as ``module.name``. A class is built from the other keys, and its instance is called.
        In a study, a module that is not beside the study file needs ``--trust-code``.
    """

    model_config = ConfigDict(extra="allow", frozen=True)
    target: Text = Field(alias="_target_")


class PassageSpec(Spec):
    """A family's `passages`: how running text is cut.

    In a text file, lines run on until a blank one. In a table, each value of `text` is a paragraph.

    Parameters
    ----------
    max_characters : int, default 600
        Longer paragraphs are cut, after a sentence where possible. At least 20.
    min_characters : int, default 20
        Shorter passages are left out, with a warning.
    split : {"paragraph", "line"}, default "paragraph"
        "line" makes each line a paragraph.
    title_pattern : str or None, default "^= ([^=].*) =$"
        Finds the title in a line that starts a document, which becomes the cluster. Without titles, the
        paragraph is.
    skip_pattern : str or None, default "^= = .* = =$"
        Finds the lines to leave out, such as section headings.
    """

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
    `dataset` or `log`), and name the columns to use. Names match regardless of case, spaces, hyphens and
    underscores, and nested keys are dotted. A regular expression has the syntax of the ``regex`` package; its
    result is its first group, or else the whole match.

    Parameters
    ----------
    name : str, default None
        The family's name in results. By default the built-in's name or the file's stem.
    kind : str, default None
        What the model does with a row. By default it follows from the keys:

        - "generate" (`answer`): it writes an answer, and the outcome is the grader's score.
        - "choice" (`choices`, `answer`): it scores each choice, and is right if the likeliest is.
        - "given" (`response`, `label`): it scores your response, and the outcome is your label.
        - "spans" (`response`, `spans`): likewise, with an outcome for each token: whether it is in a span.
        - "steps" (`steps`, `first_error`): likewise, for each step up to the first error: whether it is
          right.
        - "pairs" (`good`, `bad`): it scores both, as two items of one cluster with the outcomes 1 and 0.
        - "text" (`text`, or a text file): it scores passages, and is right where it predicts the next token.
        - "logged" (`log`): it reads a log's responses, and the outcome is the log's score.
    builtin : str, default None
        A family that ships with LIMEN: "facts", "arithmetic", "lookup", "agreement", "word_forms", "cities",
        "running_text" or "passages". Other keys override its settings.
    path : str or path, default None
        A local table or text file, which may be gzipped. A relative path resolves from the study file, and
        then from the study's ``data_dir``.
    url : str, default None
        The https address of one. It needs `sha256`, and is fetched only if no file of that name and digest is
        below ``data_dir`` or among earlier downloads.
    sha256 : str, default None
        The digest that the file must have. It also pins a `path`.
    dataset : str or DatasetSpec, default None
        A Hugging Face data set, or its id alone.
    log : str or path, default None
        A log of lm-eval or Inspect, which brings its own prompts, responses and scores; or a batch job's
        output. Besides the keys that mention a log, it takes `name`, `chat_template_kwargs`, and those from
        `where` on. They can name any column that `limen.read_log` gives.
    filter, scorer, metric : str or int, default None
        Which of a log's scores to use, as in `limen.read_log`. Required where it has several.
    requests : str or path, default None
        The input file of the batch job whose output is the log.
    join : str or path, default None
        A table that adds columns to a log. It scores a batch job through its column `label`, with any
        `label_values`; or `answer`, with any `answer_pattern`, `list_separator` and built-in `grader`.
    join_on : str or list of str, default ()
        What its rows and the log's are matched by, such as "item=id". By default its column ``custom_id`` or
        ``item``, and ``repeat`` if it has one.
    format : str, default None
        "csv", "tsv", "json", "jsonl", "parquet", "xlsx" or "text". By default it is told from the content.
    encoding : str, default None
        Any of Python's, such as "cp1251". Detected by default.
    delimiter : str, default None
        One character, or "tab", "space", "comma", "semicolon" or "pipe". Detected by default.
    header : int, False or list of str, default None
        The line of the column names, which is detected by default. For a file without them: the names, or
        False for ``column1``, ``column2`` and so on.
    sheet : str or int, default None
        A workbook's sheet, by name or by number from 1. Required if several hold a table.
    records : str, default None
        The dotted key of nested records, in JSON or Parquet. Required if several keys hold some. It reaches
        through lists, and a record also has the fields of the objects around it.
    decimal : str, default None
        The decimal mark, "." or ",". Required where the file leaves it in doubt.
    prompt : str or list of str, default ()
        A template, or several paraphrases. ``{name}`` is a column, and ``{{`` and ``}}`` are braces. The
        kinds "generate" and "choice" need a prompt; for the others it is optional context. One space parts it
        from a scored text, unless it is empty, ends in a line break or goes through a chat template.
    templates : TemplateFile, default None
        A file of templates, in place of `prompt`.
    paraphrases : int, default None
        How many templates each row gets. By default all.
    instruction : str, default ""
        Text before the few-shot examples, followed by a blank line.
    shots : int, default 0
        Solved examples before each item, for "generate", "choice" and "pairs", which show the good side. Each
        comes from a cluster of its own, which is then not tested.
    shot_separator : str, default None
        What ends each example. By default a line break, or a blank line if examples have several lines.
    chat : bool, default False
        Send the prompt, with its instruction and examples, through the chat template as the user's message.
        The next four keys turn it on. So does `log`: with False, a logged conversation is written as
        ``role: content`` lines. A prompt that was logged as text is never changed.
    system : str, default ""
        A template for the system prompt. A row for which it comes out empty has none.
    messages : str or list of Turn, default ()
        The turns before `prompt`, which becomes optional. The model continues a last turn of the assistant's.
        Or a column of conversations, with ``role`` and ``content`` or ShareGPT's ``from`` and ``value``.
        Their last reply is kept if a `prompt` follows it, is the scored response if there is a `label` and no
        `response`, and is otherwise left out with a warning. Of a message's other keys, ``name``,
        ``tool_calls``, ``tool_call_id``, ``thinking`` and ``reasoning_content`` reach the template.
    shots_as_turns : bool, default False
        Show each example as a turn of the user and a reply. With `messages`, examples always are turns.
    chat_template_kwargs : mapping, default {}
        Arguments of the chat template, such as ``{"enable_thinking": False}``.
    verbatim : bool, default None
        Keep the white space and characters of prompts and scored responses as the file has them, and add no
        space between the two. By default only prompts that a chat template has already written are kept so.
        Give those as ``prompt: "{column}"`` without `chat`. The model then ends its own turn.
    replace : mapping of str to str, default {}
        Literal replacements in every value of the file.
    normalise_text : bool, default True
        Compose accents (NFC), and turn no-break spaces into spaces.
    answer : str, default None
        The column of the right answer, or of a list of accepted answers, of which examples show the first.
        With `choices`, the column that names the right one, or lists 1 for it and 0 for the others.
    answer_pattern : str, default None
        A regular expression that finds the answer in that column's value. Examples still show all of it.
    list_separator : str, default None
        Splits a value into accepted answers, choices or steps. Without it, a list as JSON, Python, NumPy or R
        prints it is a list. ``[0, 1]`` may be an interval, so as an answer it is one, unless the column holds
        only lists or the grader is "numeric".
    grader : str, GraderSpec or CustomGrader, default "exact"
        "exact", "prefix", "contains", "numeric", "math" or "regex"; a mapping with one of these as `method`;
        or one with a function of your own as ``_target_``.
    stop : str or list of str, default None
        Strings that end generation; ``[]`` for none. By default a line break, a blank line if answers have
        several lines, and none in chat. A default stop waits until the answer has some text.
    max_new_tokens : int, default None
        The longest response, at most 131,072. By default a response runs until it ends, up to 1,024 tokens.
    unanswered : {"leave_out", "wrong"}, default "leave_out"
        What becomes of responses that are empty, end inside their reasoning, or are cut off before the grader
        can decide. If over a quarter are left out, there is no verdict. With "wrong" they score 0, or in a
        log keep the harness's score.
    closed : bool, default None
        Whether few answers are possible, so that the control for the answer given counts all others as one.
        By default true for at most ten distinct answers or choices, with at least twice as many rows.
    choices : str or list of str, default ()
        For multiple choice: one column of lists or objects, or a column for each choice, of which a row's
        last may be blank. With ``{"A": "cork", "B": "lead"}`` the `answer` is a key. With
        ``{"cork": 1, "lead": 0}``, name the same column as `answer`. Where ``choices.text`` has a
        ``choices.label`` beside it, as in ARC, answers are looked up among each row's own labels.
    answer_format : str, default None
        How `answer` names the right choice: "index0", "index1", "letter" or "text". Required where two
        readings fit every row.
    lettered : bool, default False
        List the choices as ``A. …`` where the prompt says ``{options}``, and score the letters. If the right
        one is in one place in at least 90% of ten or more rows, each row's options are shuffled. Where
        that cannot be done, as when an option is "All of the above", the family is refused.
    length_normalised : bool, default False
        Rank choices by their mean log-probability, not their sum.
    response : str, default None
        The column of given responses, which the model scores. With `label`, it is optional for saved states,
        or for a reading point at the prompt alone.
    label : str, default None
        The column of their outcomes: numbers, yes/no, y/n, true/false, t/f, correct/incorrect or right/wrong.
        A row may list several responses and an outcome for each. Each is then an item, and any of `columns`
        that lists as many values follows them. Its place in the list is its ``seed``.
    label_values : mapping of str to float, default {}
        The number that each word of that column stands for, as in ``{"supported": 1, "refuted": 0}``.
    spans : str, default None
        The column that lists each response's labelled spans, with ``[]`` for none. A span is
        ``[start, end]``, or an object with those keys, and means Python's ``response[start:end]``. Any
        ``text`` that it has must be those characters. A token's label is 1 if a span holds any of its
        characters, not counting the space before its word. In a CSV file each line ending counts as one
        character, so use JSON Lines or Parquet if your offsets count ``\r\n`` as two.
    tokens : str, default None
        Beside `spans`, the column of your own tokens: texts that spell the response exactly, or a
        ``[start, end]`` for each. Any of `columns` that holds lists then has a value for each of them.
        A token of the model takes the value of the one of yours that holds all its characters, and otherwise
        has none. Over a quarter of tokens with none is an error.
    steps : str, default None
        The column that lists a trace's steps. The model reads them once, a step to a line.
    first_error : str, default None
        The column of its first wrong step: from 0, and blank or −1 for none.
    good, bad : str, default None
        The two columns of minimal pairs.
    text : str, default None
        The column of running text. A text file needs none.
    passages : PassageSpec, default None
        How running text is cut.
    where : mapping, default {}
        Keep the rows in which each of these columns has one of the given values, as in
        ``{"split": "test", "level": [1, 2]}``. Case is ignored, and a list matches if any of its entries
        does. A value that matches no row gives a warning. In a study file a value is compared as it is
        written, so ``010`` and ``off`` need no quotes. In an override they do.
    exclude : mapping, default {}
        Likewise, leave out the rows in which any column has one of its values. ``""`` matches a blank.
    cluster : str or list of str, default ()
        The columns whose values group rows that are not independent, across families too. A cluster stays on
        one side of every split. By default it comes from the values that the prompt uses, or from the
        response if the prompt uses none; in a log, from the item's document or input.
    cluster_pattern : str, default None
        A regular expression that finds the cluster in that value, such as a statement's subject.
    columns : str or list of str, default ()
        Columns to carry along. Any can be a control; one of numbers, or of true and false, also a baseline or
        a candidate.
    per_cluster : int, default None
        The most rows to keep from a cluster.
    limit : int, default None
        The most items to keep, in whole clusters. Raising it only adds items. Like examples and paraphrases,
        they are drawn by hashing content, whatever the seeds, the order of rows or the file's format.
    skip : int, default 0
        Pass over the items that a `limit` of this size takes, such as those of a pilot whose other keys were
        the same. `limit` then counts from there.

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
