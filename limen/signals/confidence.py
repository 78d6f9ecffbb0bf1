"""The model's own confidence: the baselines that every claim must beat."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, gammaln, log_softmax, logsumexp

from limen.errors import DataError, LimenWarning
from limen.records import Array
from limen.signals.arrays import as_array
from limen.signals.signal import Metric, Signal, Trace, response_means
from limen.signals.top_k import PLACEHOLDER, top_k_baselines, without_placeholders

BASELINE_NAMES = ("entropy", "margin", "top1_probability", "log_probability")

CALIBRATED = "a calibrated belief"
_LEAST_TOP_LOG_PROBABILITY = -np.log(1e6)  # no vocabulary has a million tokens
_SMALLEST_VOCABULARY = 256  # bytes
_MASS_TOLERANCE = 1e-3
_FLOAT32_TOLERANCE = 1e-6
_LOG_COINCIDENCE = np.log(1e6)
_AS_TOP_K = (
    "They are read as top-k log-probabilities, which do not determine the entropy. Pass top_k=True to "
    "confirm that, or top_k=False if they are the logits of a whole vocabulary."
)
_RESCALED = (
    "They are rescaled to sum to one, which overstates every probability and understates the entropy. Pass "
    "log-probabilities, or the raw logits of the whole vocabulary."
)


def probability_baselines(
    logits: ArrayLike, token_ids: ArrayLike | None = None, *, top_k: bool | None = None
) -> dict[str, Array]:
    """Measure a model's confidence in its next token.

    Parameters
    ----------
    logits : array or tensor of shape (..., vocabulary)
        The raw logits of the whole vocabulary, or the log-probabilities of its k likeliest tokens.
    token_ids : array or tensor of shape (...), optional
        The tokens that followed, as places along the last axis. By default they are the likeliest ones.
    top_k : bool, optional
        Whether `logits` holds top-k log-probabilities. By default it does if every row, read as
        log-probabilities, sums to less than one; a warning then says so.

    Returns
    -------
    dict of str to ndarray of shape (...)
        In float64. NaN is what top-k log-probabilities do not determine: the entropy, the margin of one
        token alone, and whatever needs a placeholder such as -9999.

        - ``entropy``: in nats
        - ``margin``: the largest probability minus the second largest
        - ``top1_probability``: the largest probability
        - ``log_probability``: that of `token_ids`

    Examples
    --------
    >>> import limen
    >>> import numpy as np
    >>> baselines = limen.probability_baselines(np.log([0.2, 0.5, 0.3]), token_ids=0)
    >>> {name: round(float(value), 2) for name, value in baselines.items()}
    {'entropy': 1.03, 'margin': 0.2, 'top1_probability': 0.5, 'log_probability': -1.61}
    >>> baselines = limen.probability_baselines(np.log([0.5, 0.3]), top_k=True)
    >>> {name: round(float(value), 2) for name, value in baselines.items()}
    {'entropy': nan, 'margin': 0.2, 'top1_probability': 0.5, 'log_probability': -0.69}
    """
    scores = as_array(logits, "logits")
    if scores.ndim < 1 or scores.shape[-1] < (1 if top_k else 2):
        raise DataError(f"logits has shape {scores.shape}. Pass [..., vocabulary], with two tokens or more.")
    if top_k is None and (sign := sign_of_top_k(scores)):
        top_k = are_log_probabilities(scores)
        warnings.warn(
            f"logits looks like only the likeliest tokens: {sign}. {_AS_TOP_K if top_k else _RESCALED}",
            LimenWarning,
            stacklevel=2,
        )
    if top_k:
        return _from_top_k(scores, token_ids)
    log_probabilities = log_softmax(scores, axis=-1)
    probabilities = np.exp(log_probabilities)
    top_two = np.partition(probabilities, -2, axis=-1)[..., -2:]
    values = (
        entr(probabilities).sum(axis=-1),
        top_two[..., 1] - top_two[..., 0],
        top_two[..., 1],
        log_probabilities.max(axis=-1) if token_ids is None else _pick(log_probabilities, token_ids),
    )
    return {name: np.asarray(value) for name, value in zip(BASELINE_NAMES, values, strict=True)}


def _pick(log_probabilities: Array, token_ids: ArrayLike) -> Array:
    ids = as_array(token_ids, "token_ids", None)
    *shape, vocabulary = log_probabilities.shape
    if list(ids.shape) != shape or ids.dtype.kind not in "iu" or np.any((ids < 0) | (ids >= vocabulary)):
        raise DataError(f"token_ids must be integers from 0 to {vocabulary - 1}, shaped {tuple(shape)}.")
    return np.take_along_axis(log_probabilities, ids[..., None], axis=-1)[..., 0]


def _from_top_k(scores: Array, token_ids: ArrayLike | None) -> dict[str, Array]:
    if not are_log_probabilities(scores):
        raise DataError(
            "With top_k, logits must hold log-probabilities, and these are not: a row sums to more than one, "
            "or to almost nothing. The largest raw logits determine no probability."
        )
    listed = without_placeholders(scores)
    own = np.fmax.reduce(listed, axis=-1) if token_ids is None else _pick(listed, token_ids)
    known = top_k_baselines(listed) | {"log_probability": own}
    return {name: np.asarray(known.get(name, np.full(np.shape(own), np.nan))) for name in BASELINE_NAMES}


def are_log_probabilities(scores: Array) -> bool:
    """Whether each row could be some of a distribution's, the largest among them."""
    listed = np.where(scores > PLACEHOLDER, scores, -np.inf)
    largest = listed.max(axis=-1)
    is_plausible = not np.isfinite(largest).any() or np.median(largest) > _LEAST_TOP_LOG_PROBABILITY
    return bool(is_plausible and (logsumexp(listed, axis=-1) < _MASS_TOLERANCE).all())


def sign_of_top_k(scores: Array) -> str | None:
    """What shows that logits [..., k] are those of only the likeliest tokens, if anything does."""
    if not scores.size:
        return None
    rows = scores.reshape(-1, scores.shape[-1])
    count, width = rows.shape
    is_left_out = np.isneginf(rows)
    if width >= _SMALLEST_VOCABULARY and is_left_out.mean() > 0.5:
        return "most of its values are minus infinity"
    falls = (rows[:, 1:] <= rows[:, :-1]).all() and (rows[:, 1:] < rows[:, :-1]).mean() > 0.5
    is_sorted = falls and count * gammaln(width + 1) > _LOG_COINCIDENCE
    if width >= _SMALLEST_VOCABULARY and not is_sorted:
        return None  # a whole vocabulary's logits can all be negative, as GPT-2's are
    log_mass = logsumexp(rows, axis=-1)
    # A confident model's top 20 sum to one within any rounding of half precision.
    is_short_list = falls and width < _SMALLEST_VOCABULARY and log_mass.max() < _FLOAT32_TOLERANCE
    if (np.abs(log_mass) < (_FLOAT32_TOLERANCE if is_short_list else _MASS_TOLERANCE)).all():
        return None
    if are_log_probabilities(rows):
        return f"read as log-probabilities, a row sums to as little as {np.exp(log_mass.min()):.3g}"
    return "every row is sorted" if is_sorted else None


TOKEN_PROBABILITIES = Signal(
    name="token_probabilities",
    metrics=(
        Metric("entropy", "how spread out the next-token distribution is", CALIBRATED),
        Metric("margin", "the likeliest token's lead over the second", CALIBRATED),
        Metric("top1_probability", "the likeliest token's probability", CALIBRATED),
        Metric(
            "log_probability",
            "how likely the response's own token was",
            CALIBRATED,
            summaries=("sum", "min"),
            reveals_token=True,
        ),
    ),
    compute=lambda trace: trace.run.baselines,
    level="token",
    needs={"probabilities"},
    role="confidence",
    source="in common use",
    variant="From the raw next-token distribution, before any temperature or filter. Entropy is in nats.",
    caveat="A choice between wordings lowers them as a doubt about the answer does.",
)


def _confidence_in_answer(trace: Trace) -> dict[str, Array]:
    run, is_answer = trace.run, trace.run.is_within("answer")
    values = {
        f"answer_{name}": response_means(column, run.offsets, is_answer)
        for name, column in run.baselines.items()
    }
    scores, starts = run.baselines["log_probability"], run.offsets[:-1]
    return values | {
        "answer_log_probability_sum": values["answer_log_probability"] * np.add.reduceat(is_answer, starts),
        "answer_log_probability_min": np.fmin.reduceat(np.where(is_answer, scores, np.nan), starts),
    }


# Signals of the reasoning add nothing if the confidence of the answer that follows tells as much.
ANSWER_PROBABILITIES = Signal(
    name="answer_probabilities",
    metrics=(
        *(
            Metric(f"answer_{each.name}", f"in the answer, {each.describes}", CALIBRATED)
            for each in TOKEN_PROBABILITIES.metrics
        ),
        Metric("answer_log_probability_sum", "how likely the whole answer was", CALIBRATED),
        Metric("answer_log_probability_min", "how likely the answer's least likely token was", CALIBRATED),
    ),
    compute=_confidence_in_answer,
    level="response",
    needs={"probabilities"},
    role="confidence",
)

# A state that has read a token predicts the next one, so it must add to that prediction's confidence too.
NEXT_PROBABILITIES = Signal(
    name="next_probabilities",
    metrics=tuple(
        Metric(
            f"next_{each.name}", f"once the token is read, {each.describes}", CALIBRATED, reveals_token=True
        )
        for each in TOKEN_PROBABILITIES.metrics
        if not each.reveals_token
    ),
    compute=lambda trace: {name: row for name, row in trace.run.readings.items() if name.startswith("next_")},
    level="token",
    needs={"probabilities"},
    role="confidence",
)


def _confidence_in_options(trace: Trace) -> dict[str, Array]:
    second, first = np.array([np.sort(shares)[-2:] for shares in trace.option_shares]).T
    return {
        "choice_probability": first,
        "choice_margin": first - second,
        "choice_entropy": np.array([entr(shares).sum() for shares in trace.option_shares]),
    }


OPTION_PROBABILITIES = Signal(
    name="option_probabilities",
    metrics=(
        Metric("choice_probability", "the picked option's share of the likelihood", CALIBRATED),
        Metric("choice_margin", "the picked option's lead over the second", CALIBRATED),
        Metric("choice_entropy", "how evenly the options share the likelihood", CALIBRATED),
    ),
    compute=_confidence_in_options,
    level="item",
    needs={"options"},
    role="confidence",
    source="in common use",
    variant="Of the options' likelihoods in multiple choice, scaled to sum to one.",
    caveat="A model's liking for a letter or for short options is in them too.",
)

SELF_CERTAINTY = Signal(
    name="self_certainty",
    metrics=(Metric("self_certainty", "how far the next-token distribution is from uniform", CALIBRATED),),
    compute=lambda trace: {"self_certainty": trace.reading("self_certainty")},
    level="token",
    needs={"certainty"},
    role="baseline",
    source="Kang et al., arXiv 2502.18581",
    variant="logsumexp(logits) − mean(logits) − ln V, for a vocabulary of V tokens.",
    caveat="It rests mostly on tokens that are never chosen, and has no value for a model that bans any.",
)

P_TRUE = Signal(
    name="p_true",
    metrics=(Metric("p_true", "how likely the model is to call its response true", CALIBRATED),),
    compute=lambda trace: {"p_true": trace.reading("p_true")},
    level="response",
    needs={"self_evaluation"},
    role="baseline",
    source="Kadavath et al., arXiv 2207.05221",
    variant="After prompt and answer the model reads “Is that true or false?” and “That is”, as turns if it "
    "is a chat. The value is the share of “true” in the likelihood of “true” and “false”. The "
    "semantic-entropy code does not take that share. No other samples are shown.",
    caveat="Small models answer much the same whatever they are shown, and the question is in English.",
)
