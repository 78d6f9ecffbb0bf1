"""Signals of how far further samples of the model's answer differ from it and from each other."""

import numpy as np
from scipy.special import entr

from limen.records import Array
from limen.signals.signal import Metric, Signal, Trace

_TRUTH = "truth: a model can be wrong every time"
_RIDGE = 1e-3


def _entropies(groups: Array) -> Array:
    """[responses, samples] -> the entropy of the shares of each response's groups, in nats."""
    counts = (np.unique(each, return_counts=True)[1] for each in groups)
    return np.array([entr(each / each.sum()).sum() for each in counts])


def _consistency(trace: Trace) -> dict[str, Array]:
    texts, answers = trace.reading("sample_texts"), trace.reading("sample_answers")
    name = np.frompyfunc(trace.name_answer, 2, 1)
    sampled = np.asarray(name(texts, answers))
    judged = name(np.array(trace.run.texts, object), np.array(trace.run.answers, object))
    return {"agreement": (sampled == judged[:, None]).mean(axis=1), "sample_entropy": _entropies(sampled)}


CONSISTENCY = Signal(
    name="consistency",
    metrics=(
        Metric("agreement", "the share of samples that give the judged answer", _TRUTH),
        Metric("sample_entropy", "how spread out the samples' answers are", _TRUTH),
    ),
    compute=_consistency,
    level="response",
    needs={"samples"},
    role="baseline",
    source="after self-consistency: Wang et al., arXiv 2203.11171",
    variant="10 samples at temperature 1. Two answers are the same if they agree in the part that the "
    "family's grader reads, as for the control `emitted_answer`. Responses in which it finds no answer "
    "count as one.",
    caveat="Two wordings of one answer count as different.",
)

SEMANTIC_ENTROPY = Signal(
    name="semantic_entropy",
    metrics=(Metric("semantic_entropy", "how spread out the samples' meanings are", _TRUTH),),
    compute=lambda trace: {"semantic_entropy": _entropies(trace.reading("meanings"))},
    level="response",
    needs={"meanings"},
    role="baseline",
    source="Farquhar et al., Nature 630, 2024",
    variant="The discrete form, from the shares of groups among the samples of `consistency`. Each answer "
    "follows its question, and joins the first group whose first answer it entails and is entailed by. The "
    "model that judges this is `features.entailment`, by default cross-encoder/nli-deberta-v3-base, which is "
    "smaller than the authors'.",
    caveat="The groups are only as good as that model. The default knows English, and little arithmetic.",
)


def _eigenscore(states: Array) -> float:
    """[samples, width] -> the mean log10 eigenvalue of the samples' covariance over coordinates."""
    centred = states - states.mean(axis=1, keepdims=True, dtype=np.float64)
    covariance = centred @ centred.T / (states.shape[1] - 1)
    return float(np.log10(np.linalg.eigvalsh(covariance).clip(0) + _RIDGE).mean())


EIGENSCORE = Signal(
    name="eigenscore",
    title="EigenScore",
    metrics=(
        Metric("eigenscore", "how spread out the states of sampled answers are", "a spread of meanings"),
    ),
    compute=lambda trace: {"eigenscore": np.array([*map(_eigenscore, trace.reading("sample_states"))])},
    level="response",
    needs={"sample_states", "whole_response"},
    source="INSIDE: Chen et al., arXiv 2402.03744",
    variant="As the authors' code: 10 samples at temperature 0.5, top-p 0.99 and top-k 10, and of each the "
    "state that predicts its last token before the stop, at the layer that `reading_depth` sets. The score "
    "is the mean log10 eigenvalue of their covariance plus 0.001. lm-polygraph takes the natural log and "
    "does not divide by the width, which can rank items differently.",
    caveat="Answers of one token all have the same state, unless `state` is `after`.",
)
