import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from limen.evaluation.data.guards import Notes
from limen.evaluation.data.preparation import prepare
from limen.evaluation.options import Options, Roles


@pytest.fixture
def make_frame():
    """Log-odds c + effect·s. The baseline `confidence` is c, `signal` carries s, and `noise` nothing."""

    def make(rows=400, effect=0.0, seed=0, continuous=False):
        rng = np.random.default_rng(seed)
        c, s, other = rng.standard_normal((3, rows))
        linear = c + effect * s
        outcome = linear + rng.standard_normal(rows) if continuous else rng.random(rows) < expit(linear)
        return pd.DataFrame(
            {
                "y": outcome.astype(float),
                "confidence": c,
                "signal": 0.7 * c + s,
                "noise": 0.7 * c + other,
                "family": rng.choice(list("abc"), rows),
                "item": np.arange(rows) // 4,
            }
        )

    return make


@pytest.fixture
def roles():
    return {"outcome": "y", "baselines": ["confidence"], "candidates": ["signal", "noise"]}


@pytest.fixture
def quick(roles):
    return roles | {"permutations": 999, "repeats": 1}


@pytest.fixture
def make_table(roles):
    return lambda frame, **more: prepare(frame, Roles.named(**roles | more), Options(), Notes())


@pytest.fixture
def make_attempts():
    """`level` knows only how easy the question is, and `attempt` only which response is the better."""

    def make(questions=120, samples=6, effect=1.0, seed=0):
        rng = np.random.default_rng(seed)
        question = np.repeat(np.arange(questions), samples)
        level, (sure, attempt, noise) = (
            2 * rng.standard_normal(questions)[question],
            rng.standard_normal((3, len(question))),
        )
        correct = rng.random(len(question)) < expit(level + 0.5 * sure + effect * attempt)
        return pd.DataFrame(
            {
                "question": [f"q{each}" for each in question],
                "confidence": sure,
                "level": level + 0.2 * noise,
                "attempt": attempt,
                "correct": correct,
                "given": np.where(correct, "right", rng.choice(["x", "y"], len(question))),
            }
        )

    return make
