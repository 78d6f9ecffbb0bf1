"""Tables whose candidate is a column of vectors, shaped like hidden states."""

from string import ascii_lowercase

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from benchmarks.worlds.table import ROWS, Sample, shared
from limen.records import Array

FACTORS, WORD_WIDTH = 60, 64


def _states(rng: Generator, encoded: list[Array], item: Array, width: int) -> Array:
    """A few strong directions, a long tail and noise, with half of each shared by an item's rows."""
    factors = np.vstack([*encoded, shared(rng, item, 0.5, FACTORS) * 3 / np.arange(1, FACTORS + 1)[:, None]])
    own, of_item = (rng.standard_normal((count, width), np.float32) for count in (len(item), item[-1] + 1))
    mixing = rng.standard_normal((len(factors), width), np.float32)
    return factors.T.astype(np.float32) @ mixing + own + of_item[item]


def probed(
    rng: Generator,
    width: int,
    rows: int = ROWS,
    tokens: int = 1,
    effect: float = 0.0,
    intercept: float = 0.0,
    hidden: str | None = None,
    layers: int = 1,
) -> Sample:
    """The states encode confidence, length and s. `hidden` adds something that the outcome follows too."""
    item = np.arange(rows) // tokens
    confidence, length, s = rng.standard_normal((3, rows))
    log_odds = intercept + confidence + 0.3 * length + effect * s + (tokens > 1) * shared(rng, item, 1)[0]
    encoded, group = [confidence, length, np.tanh(confidence * length), s], np.zeros(rows, dtype=int)
    if hidden == "corner":
        encoded.append(np.sign(confidence * length))
        log_odds += encoded[-1]
    elif hidden is not None:
        count = rows // 3 if hidden == "answers" else 20
        group = rng.integers(0, count, rows)
        encoded += list(rng.standard_normal((10, count))[:, group])
        log_odds += 0.8 * (encoded[-1] if hidden == "answers" else rng.standard_normal(count)[group])
    frame = pd.DataFrame(
        {"confidence": confidence, "length": length, "item": item, "group": group.astype(str)}
    )
    frame["outcome"] = (rng.random(rows) < expit(log_odds)).astype(float)
    frame["state"] = list(np.stack([_states(rng, encoded, item, width) for _ in range(layers)], axis=1))
    roles = {
        "controls": ["length", "group"] if hidden == "answers" else ["length"],
        "cluster": ["item", "group"] if hidden == "templates" else "item",
    }
    return Sample(
        frame, {"outcome": "outcome", "baselines": ["confidence"], "candidates": ["state"], **roles}
    )


def cross_validated(rng: Generator, width: int, effect: float = 0.0) -> Sample:
    """The candidate is the out-of-fold score of a logistic probe on such states, and is named as `fitted`."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import scale

    sample = probed(rng, width, effect=effect)
    frame = sample.frame
    states = scale(np.concatenate(frame["state"].to_list()).astype(float))
    frame["score"] = cross_val_predict(
        LogisticRegression(C=0.1), states, frame["outcome"], method="decision_function"
    )
    return Sample(frame, sample.columns | {"candidates": ["score"], "fitted": ["score"]})


def worded(
    rng: Generator,
    baseline: str = "text",
    candidate: str = "state",
    vocabulary: int = 60,
    length: int = 2,
    of_words: float = 0.0,
    effect: float = 0.0,
    rows: int = ROWS,
) -> Sample:
    """The candidate is a sum over a text's words, which the fitted baseline sees too, and a part of its own.

    The outcome follows another such sum by `of_words` log-odds per SD, and that own part by `effect`.
    """
    frequency = 1 / (np.arange(vocabulary) + 10)
    words = rng.choice(vocabulary, (rows, length), p=frequency / frequency.sum())
    spelling = np.array(["".join(each) for each in rng.choice(list(ascii_lowercase), (vocabulary, 5))])
    meaning = rng.standard_normal((vocabulary, WORD_WIDTH))[words].sum(axis=1) / np.sqrt(length)
    confidence, s = rng.standard_normal((2, rows))
    own = np.outer(s, rng.standard_normal(WORD_WIDTH)) + 0.1 * rng.standard_normal(meaning.shape)
    frame = pd.DataFrame({"confidence": confidence, "text": list(map(" ".join, spelling[words]))})
    log_odds = confidence + of_words * meaning[:, 0] + effect * s
    frame["outcome"] = (rng.random(rows) < expit(log_odds)).astype(float)
    frame["state"], frame["metric"] = list(meaning + own * 0.3), meaning[:, 0] + s
    frame["embedding"] = list(meaning)
    roles = {"baselines": ["confidence", "embedding"]}
    if baseline == "text":
        roles = {"baselines": ["confidence"], "text": ["text"]}
    return Sample(frame, {"outcome": "outcome", "candidates": [candidate], **roles})
