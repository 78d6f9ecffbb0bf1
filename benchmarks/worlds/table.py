"""What all simulated tables are made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from limen.records import Array

ROWS, CANDIDATES = 600, 6


@dataclass(frozen=True, eq=False)
class Sample:
    frame: pd.DataFrame
    columns: dict[str, Any]  # the keywords that tell `compare` each column's role


def sample_of(
    rng: Generator,
    c: Array,
    log_odds: Array,
    candidates: Array,
    *,
    cluster: Array | None = None,
    crossed: Array | None = None,
    baselines: Mapping[str, Array] | None = None,
    **controls: Array,
) -> Sample:
    """`candidates` is [candidates, rows]. Entropy and margin are curved, and each gives c exactly."""
    baselines = {"entropy": np.logaddexp(0, -c), "margin": expit(1.5 * c - 0.5), **(baselines or {})}
    metrics = {f"metric_{index}": values for index, values in enumerate(candidates)}
    outcome = (rng.random(len(c)) < expit(log_odds)).astype(float)
    groupings = {name: codes for name, codes in (("item", cluster), ("group", crossed)) if codes is not None}
    return Sample(
        pd.DataFrame({"outcome": outcome, **baselines, **controls, **metrics, **groupings}),
        {
            "outcome": "outcome",
            "baselines": list(baselines),
            "candidates": list(metrics),
            "controls": list(controls),
            "cluster": list(groupings) or None,
        },
    )


def following(rng: Generator, signal: Array, noise: float = 1.0, count: int = CANDIDATES) -> Array:
    return signal + noise * rng.standard_normal((count, len(signal)))


def shared(rng: Generator, cluster: Array, share: float, count: int = 1) -> Array:
    """Standard normals [count, rows], with `share` of their variance common to a cluster."""
    common = rng.standard_normal((count, cluster.max() + 1))[:, cluster]
    return np.sqrt(share) * common + np.sqrt(1 - share) * rng.standard_normal(common.shape)
