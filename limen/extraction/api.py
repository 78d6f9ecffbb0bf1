"""`limen.extract`: prompts in, a table of per-token metrics out."""

import inspect
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from limen._util.spans import checked_spans, in_spans
from limen._util.storage import digest
from limen.errors import ConfigError, DataError, LimenWarning, suggest
from limen.extraction.extractor import Extractor, Progress
from limen.extraction.inputs.chat import INSTRUCTING_ROLES, as_messages, checked_messages
from limen.extraction.inputs.offsets import TokenLocator
from limen.records import HUGE_STATE_RATIO, TOKEN_LIMITS, Array, Decoding, Message, Request, Trajectories
from limen.signals.geometry import METRIC_NAMES, trajectory_metrics

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_A_TIME = 1024  # bounds the float64 copies that the metrics make


@dataclass(frozen=True, eq=False)
class Extraction:
    """The responses of a call of `limen.extract`, with a trajectory for each of their tokens.

    Its length is the number of responses, which are in the order of the prompts.

    Attributes
    ----------
    trajectories : limen.records.Trajectories
        All that was recorded, as arrays: the paths, any full states, and any readings.
    texts : tuple of str
        Each response, cut before its stop string or end token.
    answers : tuple of str
        The same without their reasoning and its marks, such as ``<think>…</think>``. A block that the chat
        template opened counts too. An answer is empty where the reasoning never ended.
    hit_token_limit : tuple of bool
        For each response, whether the token limit cut it off.

    Examples
    --------
    >>> import limen
    >>> run = limen.extract("distilbert/distilgpt2", ["Q: 2 + 2?"], responses=["<think>Easy.</think> 4"])
    >>> len(run), run.answers, run.hit_token_limit
    (1, ('4',), (False,))
    """

    trajectories: Trajectories
    _locate: TokenLocator
    _given: tuple[str, ...]  # the responses that were scored, before any truncation

    @property
    def texts(self) -> tuple[str, ...]:
        """Each response, cut before its stop string or end token."""
        return self.trajectories.texts

    @property
    def answers(self) -> tuple[str, ...]:
        """The texts without their reasoning."""
        return self.trajectories.answers

    @property
    def hit_token_limit(self) -> tuple[bool, ...]:
        """For each response, whether `max_new_tokens` cut it off."""
        return tuple(self.trajectories.hit_token_limit.tolist())

    def __len__(self) -> int:
        return len(self.trajectories)

    def __repr__(self) -> str:
        rows = self.trajectories
        return f"Extraction({rows.model.name}, {len(rows)} responses, {len(rows.paths)} tokens)"

    def to_frame(
        self, *, flags: bool = False, text: bool = False, spans: Iterable[Any] | None = None
    ) -> "pd.DataFrame":
        """Tabulate the run, with a row for each response token.

        A row holds what came just before its token was chosen: the states of the preceding token, and the
        distribution that they gave. So the row at position 0 has the states of the prompt's last token. With
        ``state="after"`` its states are those from reading its own token, and its baselines stay the same.

        A generated response's last row is its end token, or the token that completes a stop string. Scoring
        adds no end token. After an empty prompt the response follows the tokenizer's start token; where there
        is none, its own first token is context and has no row. A decoder's opening tokens have none either.

        Parameters
        ----------
        flags : bool, default False
            Add ``is_huge`` and ``is_reasoning``, as in `limen.records.Trajectories`, and ``hit_token_limit``.
        text : bool, default False
            Add ``token_text``, and its characters in the response as ``char_start`` and ``char_end``. Tokens
            that share a character each get all of it. What a token has beyond the response, such as a stop
            string, is in its text but not within its offsets. This loads the tokenizer.
        spans : iterable, optional
            For each response, a list of ``[start, end]`` in characters, or of mappings with those keys. Adds
            ``in_span``: whether a span holds any of the token's characters, not counting the space before its
            word. Compare such rows with ``cluster="prompt_index"``.

        Returns
        -------
        pandas.DataFrame
            Its columns are:

            - ``prompt_index``, ``position``: the response, and the token's place in it, both from 0.
            - ``token_id``, ``input_token_id``: the response's token, and the token whose states these are.
            - The seven of `limen.trajectory_metrics`, and the four of `limen.probability_baselines`.
            - ``top1_token_id``: the likeliest token.
            - ``is_sink``: whether the input is a causal model's first token, or the state is huge. Such
              states can be far larger than all others, so leave them out of means, as a study does.

        Examples
        --------
        >>> import limen
        >>> run = limen.extract("distilbert/distilgpt2", ["It is in"], responses=[" northern Peru"])
        >>> run.to_frame(text=True, spans=[[[10, 14]]])[["position", "token_text", "in_span"]]
           position token_text  in_span
        0         0   northern    False
        1         1       Peru     True
        """
        import pandas as pd

        rows = self.trajectories
        starts = range(0, max(len(rows.paths), 1), _ROWS_AT_A_TIME)
        parts = [trajectory_metrics(rows.paths[start : start + _ROWS_AT_A_TIME]) for start in starts]
        frame = pd.DataFrame(
            {
                "prompt_index": rows.prompt_index,
                "position": rows.position,
                "token_id": rows.token_id,
                "input_token_id": rows.input_token_id,
                **{name: np.concatenate([part[name] for part in parts]) for name in METRIC_NAMES},
                **rows.baselines,
                "top1_token_id": rows.top1_token_id,
                "is_sink": rows.is_sink | rows.is_huge,
            }
        )
        if flags:
            frame["is_huge"], frame["is_reasoning"] = rows.is_huge, rows.is_reasoning
            frame["hit_token_limit"] = rows.hit_token_limit[rows.prompt_index]
        if text or spans is not None:
            pieces, offsets = self._locate(rows)
            if text:
                frame["token_text"], (frame["char_start"], frame["char_end"]) = pieces, offsets.T
            if spans is not None:
                frame["in_span"] = self._in_spans(_as_list("spans", spans), offsets)
        return frame

    def _in_spans(self, spans: list[Any], offsets: Array) -> Array:
        if len(spans) != len(self):
            raise DataError(f"spans has {len(spans)} entries for {len(self)} responses. Give each a list.")
        labels, rows = np.zeros(len(offsets), bool), self.trajectories.offsets
        for index, text in enumerate(self._given or self.texts):
            own = slice(rows[index], rows[index + 1])
            labels[own] = in_spans(offsets[own], text, checked_spans(spans[index], text, f"Response {index}"))
        return labels


def extract(
    model: Any,
    prompts: Iterable[str | Sequence[Message]],
    *,
    responses: Iterable[str] | None = None,
    max_new_tokens: int | None = None,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    stop: str | Sequence[str] = (),
    chat: bool = False,
    system: str | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    batch_size: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Extraction:
    """Run a model on prompts, and record each response token's path through the layers and its confidence.

    The model either generates a response, or scores one that you give. Generation ends at a stop string, at
    an end token that any of the model's configs names, or where the chat template ends the assistant's turn.

    Parameters
    ----------
    model : str, path or transformers.PreTrainedModel
        A hub id, a folder, or a loaded model, which needs its loaded ``tokenizer=``.
    prompts : iterable of str or of lists of messages
        Text is passed exactly as it is, unless `chat`, `system` or `chat_template_kwargs` make it a user's
        message. Messages, such as ``{"role": "user", "content": "Hello"}``, always go through the chat
        template. If the last is the assistant's, the model continues it.
    responses : iterable of str, optional
        A text to score after each prompt. Without them the model generates. Prompt and response are
        tokenised as one text: trailing spaces and a token that straddles both go to the response. In chat, a
        response goes where the template puts the answer of a finished turn, and one with reasoning of its
        own is read as if the model had generated it.
    max_new_tokens : int, optional
        The most tokens to generate, at most 131,072. By default a reply in chat, or a response with a `stop`,
        runs until it ends, up to 1,024 tokens or 64 short of the model's context. Other text has no end to
        wait for, and is continued for 16.
    temperature : float, default 0
        0 is greedy decoding. The checkpoint's own generation settings never apply.
    top_k : int, optional
        Sample among this many of the likeliest tokens.
    top_p : float, optional
        Sample among the fewest tokens that have this much probability.
    seed : int, default 0
        A sample follows from the seed and its prompt, whatever the batch. A CUDA card draws other samples
        than a CPU.
    stop : str or sequence of str, optional
        Strings that end a generated answer. One is ignored in the reasoning, unless it holds a mark of
        reasoning, as ``"</think>"`` does.
    chat : bool, default False
        Put text prompts through the tokenizer's chat template. A prompt that it has already rendered is
        refused, and so is a template that would drop a message.
    system : str, optional
        A system prompt for every prompt.
    chat_template_kwargs : mapping, optional
        Arguments for the chat template, such as ``{"enable_thinking": False}``. One that the template never
        reads gives a warning.
    batch_size : int, optional
        The most sequences in a batch. By default only the token budget limits it.
    cache_dir : str or path, optional
        Where results are kept for later calls. Without it nothing is cached.
    progress : callable, optional
        Called with each count of newly finished prompts, as tqdm's ``update`` is. Where they take two passes,
        each counts as half.
    **options
        Those of `limen.extraction.Extractor`. For the model: ``tokenizer``, ``revision``,
        ``tokenizer_revision`` and ``trust_remote_code``. For what is recorded: ``location``, ``state``,
        ``keep_states``, ``readings`` and ``reading_depth``. For how it runs: ``dtype``, ``device``,
        ``device_map``, ``token_budget``, ``truncate`` and ``server``.

    Returns
    -------
    Extraction
        The responses in the order of the prompts. Its ``to_frame()`` has a row for each token.

    Raises
    ------
    LimenError
        If an argument is wrong, or the model cannot be loaded or cannot take a prompt.

    Warns
    -----
    LimenWarning
        If responses met a token limit that you did not set, some states are huge, or a repeated prompt is
        sampled, which gives the same sample each time.

    Examples
    --------
    >>> import limen
    >>> run = limen.extract("distilbert/distilgpt2", ["One, two, three,"], max_new_tokens=3)
    >>> run.texts
    (' four, five',)
    >>> run.to_frame()[["entropy", "tortuosity"]].shape
    (3, 2)
    """
    questions = _as_list("prompts", prompts)
    answers = [None] * len(questions) if responses is None else _as_list("responses", responses)
    if len(answers) != len(questions):
        raise DataError(f"There are {len(questions)} prompts and {len(answers)} responses. Give one each.")
    if responses is not None and any(answer is None for answer in answers):
        raise DataError("A response is None. Give every prompt a response, or leave responses out.")
    known = [*inspect.signature(extract).parameters, *inspect.signature(Extractor).parameters]
    known.remove("options")  # the name of **options, which Extractor would not take
    if unknown := [name for name in options if name not in known]:
        raise ConfigError(f"extract has no option {unknown[0]!r}. {suggest(unknown[0], known)}")
    if progress is not None and not callable(progress):
        raise ConfigError(
            f"progress is {progress!r}. Give a function that takes a count, such as tqdm's update."
        )
    stops = (stop,) if isinstance(stop, str) else () if stop is None else tuple(stop)
    if system is not None:
        questions = [_with_system(index, prompt, system) for index, prompt in enumerate(questions)]
    arguments = {} if chat_template_kwargs is None else chat_template_kwargs
    has_end = stops or chat or arguments or not all(isinstance(prompt, str) for prompt in questions)
    limit = TOKEN_LIMITS[0] if max_new_tokens is None and not has_end else max_new_tokens
    decoding = Decoding(limit, temperature, top_k, top_p, seed, stops)
    requests = [
        Request(prompt, answer, chat_template_kwargs=arguments)
        for prompt, answer in zip(questions, answers, strict=True)
    ]
    extractor = Extractor(model, batch_size=batch_size, cache_dir=cache_dir, **options)
    trajectories = extractor.run(requests, decoding, chat=chat, progress=progress)
    if responses is None and temperature and len(set(map(digest, questions))) < len(questions):
        message = "A repeated prompt gets the same sample each time. Call again with another seed for more."
        warnings.warn(message, LimenWarning, stacklevel=2)
    if max_new_tokens is None and (cut := int(trajectories.hit_token_limit.sum())):
        message = (
            f"{cut:,} of {len(trajectories):,} responses had not ended within {limit or TOKEN_LIMITS[-1]:,} "
            "tokens or the model's context. hit_token_limit marks them. Set max_new_tokens, `stop` or `chat`."
        )
        warnings.warn(message, LimenWarning, stacklevel=2)
    if huge := int(trajectories.is_huge.sum()):
        message = (
            f"{huge:,} of {len(trajectories.paths):,} tokens have a state over {HUGE_STATE_RATIO} times the "
            "usual size at its layer. Like a first token they are marked is_sink: leave them out of means."
        )
        warnings.warn(message, LimenWarning, stacklevel=2)
    return Extraction(trajectories, extractor.token_locator(requests), tuple(filter(None, answers)))


def _with_system(index: int, prompt: Any, system: str) -> list[Message]:
    if not isinstance(system, str):
        raise ConfigError(f"system is {system!r:.60}. Give the system prompt as text.")
    messages = as_messages(prompt) if isinstance(prompt, str) else checked_messages(index, prompt)
    if messages[0]["role"] in INSTRUCTING_ROLES:
        raise ConfigError(f"Prompt {index} has a system message, and system= gives another. Remove one.")
    return [{"role": "system", "content": system}, *messages]


def _as_list(name: str, texts: Iterable[Any]) -> list[Any]:
    # Iterating over a table or a dict gives its keys, and a set has no order to pair by.
    unordered = isinstance(texts, Mapping | AbstractSet) or hasattr(texts, "columns")
    if unordered or isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise DataError(f"{name} is a {type(texts).__name__}. Give a list of strings, even for one.")
    return list(texts)
