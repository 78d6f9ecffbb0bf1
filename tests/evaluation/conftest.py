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
