"""The declaration of a signal, and the trace that it is computed from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal, Self, get_args

import numpy as np

from limen.errors import ConfigError, require_one_of, require_whole
from limen.records import Array, Span, Trajectories, layer_at

PathFunction = Callable[[Array], dict[str, Array]]  # paths [..., layers, width] -> {metric: array[...]}
_VALUES_PER_CHUNK = 2**21

Need = Literal[
    "probabilities",  # of the next token
    "options",  # the likelihoods of an item's options
    "paths",  # in compact coordinates
    "states",  # in full
    "probed_states",  # those of a built-in probe's layers and tokens
    "segments",  # one layer's states, pooled over each segment
    "text",  # the words of question and response
    "peers",  # the other models' outcomes
    # Readings that are reduced in the forward pass:
    "lens",
    "attention",
    "across_tokens",
    "certainty",
    "top_k",
    # Readings that take further passes:
    "samples",
    "sample_states",
    "meanings",
    "self_evaluation",
    "whole_response",  # it cannot be limited to the reasoning or the answer, nor cut at a reading point
    "long_response",  # on a few tokens it tells nothing new
]
Level = Literal["token", "response", "item"]
Role = Literal["candidate", "baseline", "confidence"]
Fit = Literal["logistic", "mass_mean", "text"]
Summary = Literal["mean", "max", "min", "sum", "std", "first", "last"]
Shuffle = Literal["layers", "token_rows", "token_input", "segments"]
SHUFFLES: tuple[Shuffle, ...] = ("layers", "token_rows", "token_input")  # those of a path through the layers
_INTERNALS: set[Need] = {"paths", "states", "lens", "attention", "across_tokens", "sample_states"}
_INTERNALS |= {"probed_states", "segments"}


@dataclass(frozen=True)
class Caveat:
    """What reports and ``limen list`` say of a metric.

    Parameters
    ----------
    label : str
        The metric's name in a table.
    describes : str, optional
        What it measures.
    no_evidence_of : str, optional
        What a reader might wrongly take it to show.

    Examples
    --------
    >>> from limen.signals import Metric
    >>> Metric("path_length", "total movement", "reasoning effort").caveat
    Caveat(label='path_length', describes='total movement', no_evidence_of='reasoning effort')
    """

    label: str
    describes: str = "the study's own measure"
    no_evidence_of: str = "a mechanism or a cause"


@dataclass(frozen=True)
class Metric:
    """One of the quantities that a signal gives.

    Parameters
    ----------
    name : str
        Its name in hypotheses, in columns and in what the signal's ``compute`` returns.
    describes : str
        What it measures, for the report.
    no_evidence_of : str
        What a reader might wrongly take it to show.
    summaries : tuple of {"mean", "max", "min", "sum", "std", "first", "last"}, optional
        Summaries over a response's tokens that it always gets, besides those that the study asks for.
    reveals_token : bool, default False
        It tells whether the token was the model's first choice, so it may not predict that outcome.
    per_layer : callable, optional
        From a model's number of blocks to a range of layers. There is then a metric ``name_l`` for each l.
    label : str, optional
        The name of its row in a report, where several metrics share one.
    layer : int, optional
        The layer that it describes. `for_depth` sets it.

    Examples
    --------
    >>> from limen.signals import Metric
    >>> step = Metric("step", "one block's step", "effort", per_layer=lambda blocks: range(1, blocks + 1))
    >>> [each.name for each in step.for_depth(3)]
    ['step_1', 'step_2', 'step_3']
    """

    name: str
    describes: str
    no_evidence_of: str
    summaries: tuple[Summary, ...] = ()
    reveals_token: bool = False
    per_layer: Callable[[int], range] | None = None
    label: str | None = None
    layer: int | None = None

    def __post_init__(self) -> None:
        for summary in self.summaries:
            require_one_of("summary", summary, get_args(Summary))

    @property
    def caveat(self) -> Caveat:
        """What reports say of it."""
        label = self.label or (f"{self.name}_l" if self.per_layer else self.name)
        return Caveat(label, self.describes, self.no_evidence_of)

    def for_depth(self, blocks: int) -> list[Self]:
        """Spell out a per-layer metric.

        Parameters
        ----------
        blocks : int
            The model's number of blocks.

        Returns
        -------
        list of Metric
            Itself, or with `per_layer` a metric for each layer.
        """
        if self.per_layer is None:
            return [self]
        shared = replace(self, per_layer=None, label=self.caveat.label)
        return [replace(shared, name=f"{self.name}_{layer}", layer=layer) for layer in self.per_layer(blocks)]


@dataclass(frozen=True, kw_only=True)
class Signal:
    """Metrics that are computed together from a trace. A hypothesis can give each of them any role.

    A study's ``features.signals`` names a function that returns one, and any arguments for it, as in
    ``[{_target_: my_signals.early_doubt, layer: 4}]``. It can ask for all that the built-in signals use,
    but for other models' outcomes. All parameters are keywords.

    Parameters
    ----------
    name : str
        The name by which a hypothesis asks for all its metrics.
    metrics : tuple of Metric
        What it gives.
    compute : callable
        From a `Trace` to a dict that has, for each metric, an array with a value for each unit of `level`.
    level : {"token", "response", "item"}
        What has one value. An item has several responses only in multiple choice, one for each option.
    needs : collection of str
        What the trace must bring. From ``lens`` on, these are arrays that `Trace.reading` gives by name. L is
        the model's number of blocks.

        - ``probabilities``: ``trace.run.baselines``, each of shape (tokens,)
        - ``options``: ``trace.option_shares``, in multiple choice
        - ``paths``: paths in compact coordinates, (tokens, L + 1, coordinates)
        - ``states``: the full states, (tokens, L + 1, width)
        - ``segments``: ``trace.time_paths()``, for each response (segments, width)
        - ``text``: ``trace.texts``, each item's question with its response
        - ``lens``: ``lens_top_token``, ``lens_entropy`` and ``lens_divergence``, each (tokens, L + 1)
        - ``attention``: ``lookback``, (tokens, L, heads); and ``self_attention``, the mean log of a token's
          attention to itself, (responses, L, heads)
        - ``across_tokens``: ``token_curvature``, (tokens,); and ``effective_rank``, (responses,)
        - ``certainty``: ``self_certainty``, (tokens,)
        - ``top_k``: ``top_k``, a token's confidence as for the signal ``deepconf``, (tokens,)
        - ``self_evaluation``: ``p_true``, (responses,)
        - ``samples``: ``sample_texts``, and ``sample_answers`` without their reasoning, each (responses, 10)
        - ``meanings``: ``meanings``, which are equal for samples that mean the same, (responses, 10)
        - ``sample_states``: ``sample_states``, as for the signal ``eigenscore``, (responses, 10, width)

        Two more bring nothing, and say where the signal applies:

        - ``whole_response``: not at a reading point or a step, where the trace holds only that part of each
          response and no array of whole responses; nor to a ``span``
        - ``long_response``: at a reading point, only beyond one ``confidence_window``
    role : {"candidate", "baseline", "confidence"}, default "candidate"
        Where a hypothesis's ``default`` puts it. Confidence is a baseline that every claim must beat.
    shuffles : collection of {"layers", "token_rows", "token_input", "segments"}, optional
        The shuffles that can change it. A claim speaks of these alone. "token_rows" needs ``level="token"``.
    fitted : {"logistic", "mass_mean", "text"}, optional
        If it gives no numbers, what the evaluation fits on training rows: "logistic" or "mass_mean" to the
        vectors of a probe, or "text" to a baseline of words. It then has no `shuffles`.
    layers : tuple of int, optional
        If it gives a vector for each of several layers, which those are.
    version : int, default 1
        Raise it when the values change. A study that was registered with another then deviates.
    in_default : bool, default True
        False keeps it out of ``default``, so that only a hypothesis that names it uses it.
    target : str, optional
        The ``_target_`` that made a user's signal. LIMEN sets it.
    title : str, optional
        How a sentence names a whole built-in signal, in the singular: "the deep-thinking ratio".
    source, variant, caveat : str, optional
        Who defined it, which of its definitions this is, and where it misleads.

    Examples
    --------
    >>> from limen.signals import Metric, Signal
    >>> early_doubt = Signal(
    ...     name="early_doubt",
    ...     metrics=(Metric("early_entropy", "how spread out an early prediction is", "doubt"),),
    ...     compute=lambda trace: {"early_entropy": trace.by_layer("lens_entropy")[:, 2]},
    ...     level="token",
    ...     needs={"lens"},
    ...     shuffles={"layers", "token_rows", "token_input"},
    ... )
    >>> early_doubt.role, early_doubt.reads_internals
    ('candidate', True)
    """

    name: str
    metrics: tuple[Metric, ...]
    compute: Callable[["Trace"], Mapping[str, Array]]
    level: Level
    needs: Collection[Need]
    role: Role = "candidate"
    shuffles: Collection[Shuffle] = ()
    fitted: Fit | None = None
    layers: tuple[int, ...] = ()
    version: int = 1
    in_default: bool = True
    target: str | None = None
    title: str = ""
    source: str = ""
    variant: str = ""
    caveat: str = ""

    def __post_init__(self) -> None:
        require_one_of("level", self.level, get_args(Level))
        require_one_of("role", self.role, get_args(Role))
        require_whole("version", self.version, least=1)
        if self.fitted is not None:
            require_one_of("fitted", self.fitted, get_args(Fit))
        for need in self.needs:
            require_one_of("need", need, get_args(Need))
        for shuffle in self.shuffles:
            require_one_of("shuffle", shuffle, get_args(Shuffle))
        if not isinstance(self.metrics, tuple | list) or {*map(type, self.metrics)} != {Metric}:
            raise ConfigError(f"The `metrics` of {self.name!r} must be a tuple of Metric, and not empty.")
        if self.fitted and self.shuffles:
            raise ConfigError(
                f"{self.name!r} is fitted, so shuffled labels replace its `shuffles`. Leave those out."
            )
        if "segments" in self.needs and "token_input" in self.shuffles:
            raise ConfigError(
                f"{self.name!r} reads segments, which scrambled input does not have. In its `shuffles`, "
                "replace token_input with segments."
            )
        if "token_rows" in self.shuffles and self.level != "token":
            raise ConfigError(
                f"{self.name!r} has one value for each {self.level}, and so no token rows to shuffle. "
                "Take token_rows out of its `shuffles`."
            )

    @property
    def reads_internals(self) -> bool:
        """Whether it needs more than the text and the output probabilities."""
        return not _INTERNALS.isdisjoint(self.needs)

    @property
    def notes(self) -> dict[str, str]:
        """What `limen list` and the manual say of it as a whole."""
        notes = {"Source": self.source, "Variant": self.variant, "Caveat": self.caveat}
        return {title: text for title, text in notes.items() if text}

    def for_depth(self, blocks: int) -> Self:
        """Spell out each per-layer metric.

        Parameters
        ----------
        blocks : int
            The model's number of blocks.

        Returns
        -------
        Signal
            A copy with those metrics.
        """
        metrics = (each for metric in self.metrics for each in metric.for_depth(blocks))
        return replace(self, metrics=tuple(metrics))


def declaration_of(signal: Signal) -> dict[str, Any]:
    """All that decides its columns and their grade."""
    return {
        **{key: getattr(signal, key) for key in ("name", "target", "level", "role", "fitted", "in_default")},
        "needs": sorted(signal.needs),
        "shuffles": sorted(signal.shuffles),
        "metrics": [
            {"name": each.name, "summaries": list(each.summaries), "reveals_token": each.reveals_token}
            for each in signal.metrics
        ],
    }


def as_declared(declaration: dict[str, Any]) -> Signal:
    """The inverse of `declaration_of`, for checking a finished run. The signal computes nothing."""
    metrics = tuple(Metric(describes="", no_evidence_of="", **each) for each in declaration["metrics"])
    return Signal(**{**declaration, "metrics": metrics}, compute=lambda _: {})


def caveats_of(names: Iterable[str], signals: Iterable[Signal]) -> list[Caveat]:
    """A name is a metric, one summary of a metric, or else a column of the user's own."""
    metrics = [metric for signal in signals for metric in signal.metrics]
    known = {f"{metric.name}_{summary}": metric.caveat for metric in metrics for summary in get_args(Summary)}
    known |= {metric.name: metric.caveat for metric in metrics}
    return list(dict.fromkeys(known.get(name, Caveat(name)) for name in names))


def _as_written(_text: str, answer: str) -> str:
    """With no grader, two answers are the same if they are written alike."""
    return answer


@dataclass(frozen=True, eq=False)
class Trace:
    """One model's run on one family, from which a signal is computed.

    A shuffle computes the same signal on a shuffled trace. `of_token_paths`, `of_mean_paths` and
    `by_layer` follow the layer shuffle. `run`, `states` and `reading` keep the real order of layers, so a
    signal that reads only them cannot beat that shuffle.

    At a reading point or a step, a trace holds only that part of each response, and no array of whole
    responses. A signal that cannot do without those has "whole_response" in its ``needs``.

    Attributes
    ----------
    run : limen.records.Trajectories
        The responses and their rows.
    option_shares : sequence of ndarray
        In multiple choice, each item's options' likelihoods, scaled to sum to one.
    texts : sequence of str
        Each item's question and response.
    layer_order : ndarray or None
        The order of a path's points under the layer shuffle.
    span : {"response", "reasoning", "answer"}
        The tokens that a mean path is taken over.
    reading_depth : float
        Where signals of one layer are read, as a fraction of the model's depth.
    name_answer : callable
        From a response's text and its part outside the reasoning, to a name that equal answers share.
    window : int or None
        The study's ``confidence_window``.
    segment_draw : int or None
        Which order of segments `time_paths` gives under their shuffle.

    Examples
    --------
    >>> import limen
    >>> from limen.signals import Trace
    >>> run = limen.extract("distilbert/distilgpt2", ["It is in"], responses=[" New York"], readings=["lens"])
    >>> trace = Trace(run.trajectories)
    >>> trace.of_token_paths(limen.trajectory_metrics)["tortuosity"].shape
    (2,)
    >>> trace.by_layer("lens_entropy").shape, trace.layer
    ((2, 7), 3)
    """

    run: Trajectories
    option_shares: Sequence[Array] = ()
    texts: Sequence[str] = field(default=(), kw_only=True)
    layer_order: Array | None = None
    span: Span = "response"
    reading_depth: float = 0.5
    name_answer: Callable[[str, str], str] = _as_written
    window: int | None = None
    segment_draw: int | None = None

    @property
    def layer(self) -> int:
        """Where signals of one layer are read."""
        return layer_at(self.reading_depth, self.run.model.layers)

    def reading(self, name: str) -> Array:
        """Get an array that the signal's ``needs`` have brought.

        Parameters
        ----------
        name : str
            Such as "lens_entropy" or "lookback". `Signal` lists them under ``needs``.

        Returns
        -------
        ndarray
            Its first axis is of tokens or of responses.
        """
        if name not in self.run.readings:
            raise ConfigError(
                f"A signal reads {name!r}, and this run has {', '.join(self.run.readings) or 'no readings'}. "
                "Check the name, and the signal's `needs`."
            )
        return self.run.readings[name]

    def by_layer(self, name: str) -> Array:
        """Get a reading that has a value for each layer, in the order of the layer shuffle.

        Parameters
        ----------
        name : {"lens_top_token", "lens_entropy", "lens_divergence"}
            The reading.

        Returns
        -------
        ndarray of shape (tokens, layers + 1)
        """
        return self.reading(name)[:, slice(None) if self.layer_order is None else self.layer_order]

    @property
    def states(self) -> Array:
        """[tokens, layers + 1, width] the full states, for a signal that has "states" in its `needs`."""
        assert self.run.states is not None, "a signal that reads states must list them in its `needs`"
        return self.run.states

    def of_token_paths(self, function: PathFunction, *, full: bool = False) -> dict[str, Array]:
        """Apply a function to each token's path, a batch of paths at a time.

        Parameters
        ----------
        function : callable
            From paths of shape (n, layers + 1, coordinates) to a dict of arrays of shape (n,).
        full : bool, default False
            Give it the full states, and not compact coordinates.

        Returns
        -------
        dict of str to ndarray of shape (tokens,)
            What ``compute`` can return at the level "token".
        """
        return self._apply(function, self.states if full else self.run.paths)

    def of_mean_paths(self, function: PathFunction, *, full: bool = False) -> dict[str, Array]:
        """Apply a function to each response's mean path, a batch of paths at a time.

        Parameters
        ----------
        function : callable
            From paths of shape (n, layers + 1, coordinates) to a dict of arrays of shape (n,).
        full : bool, default False
            Give it the full states, and not compact coordinates.

        Returns
        -------
        dict of str to ndarray of shape (responses,)
            What ``compute`` can return at the level "response".
        """
        run = self.run
        if self.span == "response" and not full and (run.states is None or not run.is_huge.any()):
            return self._apply(function, run.mean_paths)
        kept = run.is_within(self.span) & ~run.is_sink & ~run.is_huge
        return self._apply(function, response_means(self.states, run.offsets, kept))

    def time_paths(self) -> Iterator[Array]:
        """Give each response's path through time, for a signal that has "segments" in its ``needs``.

        Yields
        ------
        ndarray of shape (segments, width)
            Without segments that hold a huge state or leave the `span`. It follows the shuffle of segments.
        """
        run = self.run
        faults = np.cumsum(np.concatenate([[0], run.is_huge | ~run.is_within(self.span)]))
        for start, stop in pairwise(run.offsets):
            segments = run.stretches["segments"].within(start, stop)
            path = segments.values[np.equal(*faults[start + segments.bounds.T])].astype(np.float64)
            if self.segment_draw is not None:
                path = path[_segment_order(len(path), self.segment_draw)]
            yield path

    def _apply(self, function: PathFunction, paths: Array) -> dict[str, Array]:
        """In chunks, so that memory stays bounded."""
        size = max(1, _VALUES_PER_CHUNK // paths[0].size)
        layers = slice(None) if self.layer_order is None else self.layer_order
        parts = [function(paths[start : start + size, layers]) for start in range(0, len(paths), size)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _segment_order(count: int, draw: int) -> Array:
    """Neither the real order nor its reverse, which has the same shape, where there is any other."""
    generator, real = np.random.default_rng([count, draw]), np.arange(count)
    order = real
    while count > 2 and (np.array_equal(order, real) or np.array_equal(order, real[::-1])):
        order = generator.permutation(count)
    return order


def response_means(values: Array, offsets: Array, keep: Array) -> Array:
    """The mean over each response's kept rows of an array [rows, ...], entry by entry."""
    means = np.empty((len(offsets) - 1, *values.shape[1:]))
    for index in range(len(means)):
        rows = slice(offsets[index], offsets[index + 1])
        kept = values[rows][keep[rows]]
        finite = np.isfinite(kept)
        with np.errstate(invalid="ignore"):
            means[index] = kept.sum(axis=0, where=finite, dtype=np.float64) / finite.sum(axis=0)
    return means
