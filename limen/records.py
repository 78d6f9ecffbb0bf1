"""Frozen types that cross packages."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Kind = Literal["generate", "choice", "given", "pairs", "text", "logged", "logged_choice", "spans"]
Location = Literal["residual", "normed"]
State = Literal["before", "after"]  # a row holds the states that predict its token, or that have read it
# What a forward pass can reduce besides paths and baselines.
Reduction = Literal["lens", "attention", "across_tokens", "last_state", "certainty"]
Span = Literal["response", "reasoning", "answer"]  # a response is its reasoning and its answer
CharacterSpan = tuple[int, int]  # text[start:end]
Axis = Literal["batch", "tokens", "layers", "width"]  # of saved states
Message = Mapping[str, Any]  # a turn of a chat: "role", "content", and any more that a template reads
BASE_REVISION = "+base:"  # an adapter's revision is its own, this mark, and its base model's
AXES: tuple[Axis, ...] = ("tokens", "layers", "width")
UNSTATED = "unstated"  # the revision or architecture of saved states, where the study gives none
ATTACHED = "limen.attached"  # in a frame's attrs: the columns that came from .npy files
HUGE_STATE_RATIO = 10
_HUGE_PEAK_RATIO = 3
# With no max_new_tokens, a response that reaches one of these limits is generated again with the next.
# Short answers then keep their large batches. The last is the ceiling.
TOKEN_LIMITS = (16, 128, 1024)
MAX_NEW_TOKENS = 131_072
Unanswered = Literal["leave_out", "wrong"]  # what becomes of a response that is empty or cut off
MOST_UNANSWERED = 0.25  # the share of them beyond which the rest no longer stands for the model


def layer_at(depth: float, blocks: int) -> int:
    """The layer nearest to a fraction of the depth. Between two, it is the later."""
    return int(depth * blocks + 0.5)


def transcript(messages: Sequence[Message]) -> str:
    """All that the messages say, as the text that is shown, compared and locked."""
    lines = []
    for message in messages:
        rest = {key: value for key, value in message.items() if key not in ("role", "content")}
        extra = f" {json.dumps(rest, ensure_ascii=False, sort_keys=True)}" if rest else ""
        lines.append(f"{message['role']}: {message['content']}{extra}")
    return "\n".join(lines)


@dataclass(frozen=True)
class Origin:
    """The row that an item was written from, by which a later study knows it again."""

    place: str  # such as "line 12"
    cells: Mapping[str, str | tuple[str, ...]]
    used: tuple[str, ...]  # the columns that the prompt, the response and the answer come from


@dataclass(frozen=True)
class Logged:
    """What a harness recorded of a response, besides its score."""

    answer: str  # as the harness took it from the response; empty where it did not say
    sample: int | None  # which of the item's samples this is; None where decoding was greedy
    option_scores: tuple[float, ...] = ()  # in multiple choice, what the options were ranked by
    log_probability: float | None = None  # of the response, where the log has it


@dataclass(frozen=True)
class Item:
    """One prompt of a family. Which of the optional fields are set follows from the family's kind."""

    id: str  # unique in its family, and stable when rows are added or reordered
    cluster: str  # shared by everything that must stay on one side of a split, across families too
    prompt: str
    fixed_prefix: int = 0  # characters of instructions and few-shot examples that open the prompt
    answers: tuple[str, ...] = ()  # generate: what the grader accepts
    choices: tuple[str, ...] = ()  # choice: the continuations to score
    gold: int | None = None  # choice: index of the right one
    response: str | None = None  # given, pairs, text, logged: the text to score
    label: float | None = None  # given, pairs, logged: the outcome
    columns: Mapping[str, str | float] = field(default_factory=dict)  # the user's own, for controls
    template: int = 0  # which of the family's templates wrote the prompt
    messages: tuple[Message, ...] = field(default=(), hash=False)  # if any, `prompt` is their transcript
    fixed_content: int = 0  # as `fixed_prefix`, in the messages' contents laid end to end
    origin: Origin | None = field(default=None, compare=False, repr=False)
    logged: Logged | None = None
    spans: tuple[CharacterSpan, ...] | None = None  # spans: the labelled stretches of `response`
    gap: int = 0  # characters that were put before the file's response, to part it from the prompt
    file_keys: Mapping[str, str] = field(default_factory=dict)  # the cells that name its saved states
    # logged: what the replay needs to know
    tools: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)  # that the model was offered
    reasoning_apart: bool = False  # as in Request
    cut_at: int | None = None  # tokens at which the harness would have cut the response before its answer


@dataclass(frozen=True)
class Family:
    """A loaded prompt family."""

    name: str
    kind: Kind
    items: tuple[Item, ...]
    grade: Callable[[str, Item], float] | None = None  # generate: (response, item) -> outcome
    read_answer: Callable[[str], str] | None = None  # generate: response -> the answer that it gives
    stop: tuple[str, ...] = ()
    max_new_tokens: int | None = None
    chat: bool = False
    closed: bool = False  # few answers are possible, so `read_answer` counts all others as one
    length_normalised: bool = False  # choice: rank by mean, not summed, log-probability
    source: Mapping[str, Any] = field(default_factory=dict)  # data digest and counts; never a path or text
    notes: tuple[str, ...] = ()  # warnings about its data, for the terminal and the report
    respelt: Mapping[str, Any] = field(default_factory=dict)  # keys that name cells' values, as the cells do
    sees_reasoning: bool = False  # generate: the grader gets whole responses, not only their answers
    grading: str | None = None  # generate: the built-in grader's method
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    name_answer: Callable[[str], str] | None = None  # generate: as `read_answer`, whether or not `closed`
    is_decided: Callable[[str, Item], bool] | None = None  # generate: whether a cut response can be graded
    stop_after_text: bool = False  # as in Decoding
    unanswered: Unanswered = "leave_out"
    # The items at the file's face value, before any was left out, recovered or shuffled. Locks that predate
    # those corrections froze these.
    uncorrected: tuple[Item, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Request:
    """One sequence to run: `response` is scored, or generated where it is None."""

    prompt: str | Sequence[Message]  # messages always go through the chat template
    response: str | None = None
    fixed_prefix: int = 0  # characters that scrambling leaves in place; messages' contents count end to end
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict, hash=False)  # these imply chat
    seed: int | None = None  # replaces the decoding's, so that one call can sample a prompt many times
    # The response opens with <think>…</think>, which stands for whatever marks the chat template writes.
    reasoning_apart: bool = False

    @property
    def prompt_characters(self) -> int:
        if isinstance(self.prompt, str):
            return len(self.prompt)
        return sum(len(message.get("content") or "") for message in self.prompt)


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int | None = 16  # None goes on until the response ends, within TOKEN_LIMITS
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    seed: int = 0
    stop: tuple[str, ...] = ()
    stop_after_text: bool = False  # a stop string in the white space that opens an answer is passed over

    @property
    def token_limit(self) -> int:
        """The room that a response gets at first."""
        return self.max_new_tokens or TOKEN_LIMITS[0]


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    revision: str  # a 40-hex hub commit, or "sha256:…" of a folder's or a loaded model's contents
    tokenizer_revision: str
    model_type: str
    layers: int  # blocks; a path has one more point
    width: int


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Rows of all responses, end to end. Row t holds what predicts response token t.

    With `state` "after", its paths and states are instead those from reading that token.

    `paths` are compact coordinates: every distance, angle and norm within a path is that of the real
    states, but each path has a basis of its own.
    """

    model: ModelIdentity
    location: Location
    offsets: Array  # [responses + 1]; response i owns rows offsets[i]:offsets[i + 1], at least one
    texts: tuple[str, ...]  # each response, cut before its stop string or end token
    prompt_tokens: Array  # [responses]
    truncated_tokens: Array  # [responses] tokens removed by a declared truncation
    hit_token_limit: Array  # [responses] generation ended at max_new_tokens
    mean_paths: (
        Array  # [responses, layers + 1, k] over rows that are not `is_sink`; NaN if none, or one `is_huge`
    )
    token_id: Array  # [rows]
    input_token_id: Array  # [rows] the token whose states these are
    top1_token_id: Array  # [rows]
    is_sink: Array  # [rows] the input is the sequence's first token
    baselines: Mapping[str, Array]  # the four probability baselines, [rows] each
    paths: Array  # [rows, layers + 1, k]
    states: Array | None = None  # [rows, layers + 1, width], only when asked for
    devices: tuple[str, ...] = ()  # the device types that computed the rows, cached ones included
    precisions: tuple[str, ...] = ()  # likewise their arithmetic: the dtype, and any quantisation or TF32
    answers: tuple[str, ...] = ()  # each text without its reasoning; empty text where that never ended
    is_reasoning: Array | None = None  # [rows] the token is reasoning or one of its marks
    char_offsets: Array | None = None  # [rows, 2] the token's place in its response, only when asked for
    state: State = "before"
    readings: Mapping[str, Array] = field(default_factory=dict)  # what else was asked for, by row or response

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def prompt_index(self) -> Array:
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def position(self) -> Array:
        return np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], self.lengths)

    def is_within(self, span: Span) -> Array:
        """[rows]"""
        if span == "response" or self.is_reasoning is None:
            return np.full(len(self.token_id), span != "reasoning")
        return self.is_reasoning if span == "reasoning" else ~self.is_reasoning

    @cached_property
    def is_huge(self) -> Array:
        """[rows] not a sink, yet after some block its state is far longer than the median of these rows."""
        ordinary, outputs = ~self.is_sink, self.paths[:, 1:]
        if not ordinary.any():
            return ordinary
        sizes = np.sqrt(np.einsum("rlk,rlk->rl", outputs, outputs, dtype=np.float64))
        usual = np.quantile(sizes[ordinary], 0.5, axis=0, method="lower")
        # States grow with depth, so one that stands out in an early layer may still be small for its path.
        limits = np.maximum(HUGE_STATE_RATIO * usual, _HUGE_PEAK_RATIO * usual.max())
        return ordinary & (sizes > limits).any(axis=1)

    def without_huge_means(self) -> "Trajectories":
        """With NaN for what was reduced over a huge state, before the whole run showed it to be one."""
        if not self.is_huge.any():
            return self
        has_huge = np.logical_or.reduceat(self.is_huge, self.offsets[:-1])
        # A token's curvature is taken from its own state and the two before it.
        is_bent = self.is_huge.copy()
        for lag in (1, 2):
            is_bent |= np.roll(self.is_huge, lag) & (self.position >= lag)
        spoilt = {"effective_rank": has_huge, "token_curvature": is_bent}
        readings = {
            name: np.where(spoilt[name], np.nan, values) if name in spoilt else values
            for name, values in self.readings.items()
        }
        means = np.where(has_huge[:, None, None], np.nan, self.mean_paths)
        return replace(self, mean_paths=means, readings=readings)
