"""Frozen types that cross packages: a family and its items, the requests for a model, and what it gives.

`Request`, `Decoding`, `Trajectories` and its `ModelIdentity` are public.
"""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from limen._util.rows import blocks, copied

__all__ = ["Decoding", "Request", "Trajectories"]

Array = NDArray[Any]
Kind = Literal["generate", "choice", "given", "pairs", "text", "logged", "logged_choice", "spans", "steps"]
Location = Literal["residual", "normed"]
State = Literal["before", "after"]  # a row holds the states that predict its token, or that have read it
# What a forward pass can reduce besides paths and baselines.
Reduction = Literal["lens", "attention", "across_tokens", "last_state", "certainty", "top_k"]
# The readings that have a value for each row, and so can be cut at a reading point or into steps.
ROW_READINGS = {
    *("lens_top_token", "lens_entropy", "lens_divergence", "lookback", "token_curvature"),
    *("self_certainty", "top_k", "next_entropy", "next_margin", "next_top1_probability"),
}
Span = Literal["response", "reasoning", "answer"]  # a response is its reasoning and its answer
ReadingPoint = int | Literal["prompt", "end"]  # how much of a response is known: a number is of tokens
CharacterSpan = tuple[int, int]  # text[start:end]
TokenValues = tuple[tuple[int, int, float], ...]  # a start, an end and a value for each of a user's tokens
Columns = Mapping[str, str | float | TokenValues]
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


def rows_known(tokens: int, shift: int) -> int:
    """A response's rows that follow from its first tokens. With `shift` 0, the last predicts the next one."""
    return tokens + 1 - shift


def transcript(messages: Sequence[Message]) -> str:
    """All that the messages say, as the text that is shown, compared and locked."""
    lines = []
    for message in messages:
        rest = {key: value for key, value in message.items() if key not in ("role", "content")}
        extra = f" {json.dumps(rest, ensure_ascii=False, sort_keys=True)}" if rest else ""
        lines.append(f"{message['role']}: {message['content']}{extra}")
    return "\n".join(lines)


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, eq=False)
class LoggedTokens:
    """What a server recorded of a response's tokens, from which saved states take their baselines."""

    prompt_tokens: int | None = None
    prompt_ids: Array | None = None
    token_ids: Array | None = None
    log_probability: Array | None = None
    top_logprobs: Array | None = None  # [tokens, k] of the k likeliest, with NaN for a placeholder


@dataclass(frozen=True, slots=True)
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
    columns: Columns = field(default_factory=dict)  # the user's own, for controls
    template: int = 0  # which of the family's templates wrote the prompt
    messages: tuple[Message, ...] = field(default=(), hash=False)  # if any, `prompt` is their transcript
    fixed_content: int = 0  # as `fixed_prefix`, in the messages' contents laid end to end
    origin: Origin | None = field(default=None, compare=False, repr=False)
    logged: Logged | None = None
    logged_tokens: LoggedTokens | None = field(default=None, compare=False, repr=False)
    spans: tuple[CharacterSpan, ...] | None = None  # spans: the labelled stretches of `response`
    steps: tuple[int, ...] = ()  # steps: the character at which each ends in `response`
    first_error: int | None = None  # steps: from 0. Later steps have no label
    sample: int | None = None  # given: its place among the responses that its row lists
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

    def varying_templates(self) -> set[int]:
        """Those that give several prompts. Any other names no column, and is a fixed lead-in."""
        prompts = Counter(template for template, _ in {(item.template, item.prompt) for item in self.items})
        return {template for template, count in prompts.items() if count > 1}


@dataclass(frozen=True)
class Request:
    """One sequence for `limen.extraction.Extractor` to run.

    Parameters
    ----------
    prompt : str or sequence of messages
        Text is passed as it is, unless the run sets ``chat``. Messages, such as
        ``{"role": "user", "content": "Hello"}``, always go through the chat template.
    response : str, optional
        The text to score, which must not be empty. Without it the model generates one.
    fixed_prefix : int, default 0
        The characters at the prompt's start that scrambling leaves in place. Messages' contents count end
        to end.
    chat_template_kwargs : mapping, optional
        Arguments for the chat template. With any, a text prompt is a user's message.
    seed : int, optional
        Replaces the decoding's seed, so that one call can sample a prompt many times. Each sample is the same
        as from a call with that seed.
    reasoning_apart : bool, default False
        In chat: the response opens with ``<think>…</think>``, which stands for whatever marks the template
        writes around reasoning.
    steps : sequence of int, optional
        The character at which each of the response's steps ends. ``Trajectories.readings["step"]`` then gives
        each token's step, from 0.

    Examples
    --------
    >>> from limen.records import Request
    >>> scored = Request("The capital of Peru is", " Lima")
    >>> samples = [Request("The capital of Peru is", seed=seed) for seed in range(10)]
    >>> scored.response, samples[3].seed
    (' Lima', 3)
    """

    prompt: str | Sequence[Message]
    response: str | None = None
    fixed_prefix: int = 0
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict, hash=False)
    seed: int | None = None
    reasoning_apart: bool = False
    steps: Sequence[int] = ()

    @property
    def prompt_characters(self) -> int:
        """The length of the prompt, or of all its messages together."""
        if isinstance(self.prompt, str):
            return len(self.prompt)
        return sum(len(message.get("content") or "") for message in self.prompt)


@dataclass(frozen=True)
class Decoding:
    """How responses are generated. The checkpoint's own generation settings never apply.

    Parameters
    ----------
    max_new_tokens : int or None, default 16
        The most tokens in a response, at most 131,072. None runs until it ends, up to 1,024 tokens or 64
        short of the model's context: a response gets room for 16, and if need be again for 128 and 1,024.
    temperature : float, default 0
        0 is greedy decoding, which ignores `top_k`, `top_p` and `seed`.
    top_k : int, optional
        Sample among this many of the likeliest tokens.
    top_p : float, optional
        Sample among the fewest tokens that have this much probability.
    seed : int, default 0
        With the prompt, it decides a sample. A CUDA card draws other samples than a CPU.
    stop : tuple of str, optional
        Strings that end an answer. One is ignored in the reasoning, unless it holds a mark of reasoning, as
        ``"</think>"`` does. An end token, or the end of a chat turn, always ends the response.
    stop_after_text : bool, default False
        Pass over a stop string that only white space precedes.

    Examples
    --------
    >>> from limen.records import Decoding
    >>> Decoding(max_new_tokens=64, temperature=0.7, top_p=0.9, stop=("Q:",)).token_limit
    64
    """

    max_new_tokens: int | None = 16
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    seed: int = 0
    stop: tuple[str, ...] = ()
    stop_after_text: bool = False

    @property
    def token_limit(self) -> int:
        """The most tokens that a response gets in its first attempt."""
        return self.max_new_tokens or TOKEN_LIMITS[0]


@dataclass(frozen=True)
class ModelIdentity:
    """A model, pinned to exact revisions.

    Attributes
    ----------
    name : str
        Its hub id or folder, as given.
    revision : str
        A hub commit, or "sha256:" and a digest of a folder's or a loaded model's contents. An adapter's is
        followed by "+base:" and its base model's.
    tokenizer_revision : str
        The same, of its tokenizer.
    model_type : str
        Its architecture, as transformers names it.
    layers : int
        Its number of blocks. A path has one more point.
    width : int
        The size of a hidden state.
    """

    name: str
    revision: str
    tokenizer_revision: str
    model_type: str
    layers: int
    width: int


@dataclass(frozen=True, eq=False)
class Stretches:
    """A value for each of some stretches of rows, in the order of the rows."""

    bounds: Array  # [n, 2] each one's first row, and the row after its last
    values: Array  # [n, ...]

    @classmethod
    def of_rows(cls, rows: Array, values: Array) -> "Stretches":
        return cls(np.stack([rows, rows + 1], axis=1).astype(np.int64), values)

    @classmethod
    def joined(cls, parts: Sequence["Stretches"], offsets: Array) -> "Stretches":
        """From each response's own, where its rows begin at its offset."""
        bounds = [part.bounds + offset for part, offset in zip(parts, offsets, strict=False)]
        return cls(np.concatenate(bounds), np.concatenate([part.values for part in parts]))

    def within(self, start: int, stop: int) -> "Stretches":
        """Those that lie wholly in these rows, counted from `start`."""
        first, last = np.searchsorted(self.starts, [start, stop])
        chosen = first + np.flatnonzero(self.bounds[first:last, 1] <= stop)
        return Stretches(self.bounds[chosen] - start, self.values[chosen])

    @cached_property
    def starts(self) -> Array:
        return self.bounds[:, 0].copy()  # contiguous, or each search would copy it


@dataclass(frozen=True, eq=False, slots=True)
class CacheEntry:
    """One response's result, as the cache holds it.

    A stored path is the lower triangle of the coordinates of [h_0, d_0, …, d_(L-1), post-norm state].
    """

    text: str
    prompt_tokens: int
    truncated_tokens: int
    hit_token_limit: bool
    device: str
    mean_path: Array
    rows: Mapping[str, Array]  # by column, a value for each token
    answer: str = ""  # the text without its reasoning
    precision: str = ""
    whole: Mapping[str, Array] = field(default_factory=dict)  # readings of the response as a whole
    stretches: Mapping[str, Stretches] = field(default_factory=dict)  # what is kept of its full states


@dataclass(frozen=True, eq=False)
class Trajectories:
    """What a model gave for some requests: a row for each response token, all responses end to end.

    A row holds the states and the distribution that predict its token. With `state` "after", its states are
    instead those from reading the token. Its length is the number of responses. A model with L blocks gives
    paths of L + 1 points: what enters the first block, and then what leaves each.

    Attributes
    ----------
    model : ModelIdentity
        The model's name, exact revisions, architecture, depth and width.
    location : str
        "residual" or "normed": whether paths end before or after the final norm.
    state : str
        "before" or "after": whether a row's states predict its token or have read it.
    texts : tuple of str
        Each response, cut before its stop string or end token.
    answers : tuple of str
        Each text without its reasoning. It is empty where that never ended.
    offsets : ndarray of shape (responses + 1,)
        Response i owns the rows ``offsets[i]:offsets[i + 1]``, at least one.
    lengths : ndarray of shape (responses,)
        The rows of each response.
    prompt_tokens : ndarray of shape (responses,)
        The tokens in each prompt, as the model read it.
    truncated_tokens : ndarray of shape (responses,)
        The tokens that truncation removed from prompt and response.
    hit_token_limit : ndarray of shape (responses,)
        Whether generation ended at the token limit.
    mean_paths : ndarray of shape (responses, L + 1, k)
        The path of the mean states of rows that are not `is_sink`. NaN if there is none, or one `is_huge`.
    prompt_index : ndarray of shape (rows,)
        The response that the row belongs to.
    position : ndarray of shape (rows,)
        The row's place in its response, from 0.
    token_id : ndarray of shape (rows,)
        The response's token.
    input_token_id : ndarray of shape (rows,)
        The token whose states these are: the one before, or with `state` "after" the same.
    top1_token_id : ndarray of shape (rows,)
        The likeliest token.
    is_sink : ndarray of shape (rows,)
        Whether the input is a causal model's first token, an attention sink. A decoder's start token is none,
        since its row carries the encoder's reading of the prompt.
    is_huge : ndarray of shape (rows,)
        Whether a row that is no sink has a state, after some block, over 10 times as long as the median of
        these rows there, and over 3 times the largest such median. Some models have these at delimiters.
    is_reasoning : ndarray of shape (rows,) or None
        Whether the token is reasoning or one of its marks. Saved states have None.
    char_offsets : ndarray of shape (rows, 2) or None
        The token's place in its response. Only a study of span labels sets it.
    baselines : mapping of str to ndarray of shape (rows,)
        Those of `limen.probability_baselines`, from the raw logits.
    paths : ndarray of shape (rows, L + 1, k)
        Compact coordinates: every norm, distance and angle within a path is that of the real states, but
        each path has a basis of its own. Where a study reads no path, k is 1 and they are the states' norms.
    states : ndarray of shape (rows, L + 1, width) or None
        The full states, with ``keep_states``. Only they can be compared between tokens.
    readings : mapping of str to ndarray
        What the ``readings`` of `limen.extraction.Extractor` ask for, by row or by response. Those of
        "across_tokens" are NaN where they rest on a huge state. With `state` "after", ``next_entropy``,
        ``next_margin`` and ``next_top1_probability`` are of the prediction that follows the row's token.
    devices : tuple of str
        The types of device that computed the rows, cached ones included.
    precisions : tuple of str
        The arithmetic that they really used, such as "float32 with TF32 matrix products".
    stretches : mapping
        What a study keeps of the full states: a probe's rows, segments, and mean paths of parts of responses.
    opening : Trajectories or None
        With `state` "after" and a reading point at the prompt, a row for each prompt's last token.
    unmasked : Trajectories or None
        The same before anything was set to NaN for a huge state, if anything was.
    known_huge : ndarray of shape (rows,) or None
        `is_huge`, where these responses are a block of a larger run, which decides it.

    Examples
    --------
    >>> import limen
    >>> run = limen.extract("distilbert/distilgpt2", ["It is in"] * 2, responses=[" Peru", " New York"])
    >>> rows = run.trajectories
    >>> rows.paths.shape, rows.prompt_index.tolist(), rows.position.tolist()
    ((3, 7, 7), [0, 1, 1], [0, 0, 1])
    """

    model: ModelIdentity
    location: Location
    offsets: Array
    texts: tuple[str, ...]
    prompt_tokens: Array
    truncated_tokens: Array
    hit_token_limit: Array
    mean_paths: Array
    token_id: Array
    input_token_id: Array
    top1_token_id: Array
    is_sink: Array
    baselines: Mapping[str, Array]
    paths: Array
    states: Array | None = None
    devices: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    is_reasoning: Array | None = None
    char_offsets: Array | None = None
    state: State = "before"
    readings: Mapping[str, Array] = field(default_factory=dict)
    stretches: Mapping[str, Stretches] = field(default_factory=dict)
    opening: "Trajectories | None" = None
    unmasked: "Trajectories | None" = None
    known_huge: Array | None = None

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def lengths(self) -> Array:
        """The rows of each response."""
        return np.diff(self.offsets)

    @property
    def prompt_index(self) -> Array:
        """The response that each row belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def position(self) -> Array:
        """The place of each row in its response, from 0."""
        return np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], self.lengths)

    @property
    def has_paths(self) -> bool:
        """False where `paths` holds only the states' norms."""
        return self.paths.shape[-1] > 1

    def is_within(self, span: Span) -> Array:
        """Mark the rows that lie in one part of their response.

        Parameters
        ----------
        span : str
            "response", "reasoning" or "answer".

        Returns
        -------
        ndarray of shape (rows,)
            True for those rows.
        """
        if span == "response" or self.is_reasoning is None:
            return np.full(len(self.token_id), span != "reasoning")
        return self.is_reasoning if span == "reasoning" else ~self.is_reasoning

    @cached_property
    def is_huge(self) -> Array:
        """Whether each row is no sink, yet after some block has a state far longer than the median there."""
        if self.known_huge is not None:
            return self.known_huge
        ordinary = ~self.is_sink
        if not ordinary.any():
            return ordinary
        sizes = np.empty((self.paths.shape[1] - 1, len(ordinary)), np.float32)
        for first, last in blocks(self.offsets, self.paths[0].size):
            rows = slice(self.offsets[first], self.offsets[last])
            outputs = copied(self.paths, rows)[:, 1:]
            sizes[:, rows] = np.sqrt(np.einsum("rlk,rlk->lr", outputs, outputs, dtype=np.float64))
        usual = np.array([np.quantile(layer[ordinary], 0.5, method="lower") for layer in sizes], float)
        # States grow with depth, so one that stands out in an early layer may still be small for its path.
        limits = np.maximum(HUGE_STATE_RATIO * usual, _HUGE_PEAK_RATIO * usual.max())
        return ordinary & (sizes > limits[:, None]).any(axis=0)

    def without_huge_means(self) -> "Trajectories":
        """With NaN for what was reduced over a huge state, before the whole run showed it to be one."""
        if not self.is_huge.any():
            return self
        has_huge = np.logical_or.reduceat(self.is_huge, self.offsets[:-1])
        # A token's curvature is taken from its own state and the two before it.
        is_near_huge = self.is_huge.copy()
        for lag in (1, 2):
            is_near_huge |= np.roll(self.is_huge, lag) & (self.position >= lag)
        affected = {"effective_rank": has_huge, "token_curvature": is_near_huge}
        readings = {
            name: np.where(affected[name], np.nan, values) if name in affected else values
            for name, values in self.readings.items()
        }
        means = np.where(has_huge[:, None, None], np.nan, self.mean_paths)
        return replace(self, mean_paths=means, readings=readings, unmasked=self)
