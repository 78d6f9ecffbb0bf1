"""Measures of several tokens' states at one layer, where a trajectory is one token's at every layer.

Extraction applies the formulas while the model runs, so the states themselves need not be kept.
"""

import numpy as np
from scipy.special import entr

from limen.records import Array
from limen.signals.arrays import consecutive_angles, unit
from limen.signals.signal import Metric, Signal

_STATES = "At the layer that `reading_depth` sets. The authors' states are those of `state: after`."


def token_curvatures(states: Array) -> Array:
    """[tokens, width] -> the angle between the two steps that lead to each token. The first two have none."""
    angles = np.full(len(states), np.nan)
    angles[2:] = consecutive_angles(np.diff(states.astype(np.float64), axis=0))
    return angles


TOKEN_CURVATURE = Signal(
    name="token_curvature",
    title="the curvature from token to token",
    metrics=(Metric("token_curvature", "the turn from token to token, at one layer", "a change of thought"),),
    compute=lambda trace: {"token_curvature": trace.reading("token_curvature")},
    level="token",
    needs={"across_tokens"},
    shuffles=("token_rows", "token_input"),
    source="Hosseini and Fedorenko, arXiv 2311.04930",
    variant=f"The angle, in radians, between the two steps that lead to a token's state. {_STATES}",
    caveat="A response's first two tokens have no value, so a response of fewer than three is left out.",
)


def effective_rank(states: Array) -> float:
    """[tokens, width] -> exp of the entropy of the spectrum of the centred states, each of unit length."""
    if len(states) < 2:
        return np.nan
    units = unit(states - states.mean(axis=0, dtype=np.float64))
    if np.isnan(units).any():
        return np.nan
    # The two products have the same non-zero eigenvalues.
    product = units @ units.T if len(units) < units.shape[1] else units.T @ units
    return float(np.exp(entr(np.linalg.eigvalsh(product / len(units)).clip(0)).sum()))


EFFECTIVE_RANK = Signal(
    name="effective_rank",
    title="the states' effective rank",
    metrics=(
        Metric(
            "effective_rank", "how many directions a response's states span, at one layer", "richer content"
        ),
    ),
    compute=lambda trace: {"effective_rank": trace.reading("effective_rank")},
    level="response",
    needs={"across_tokens", "whole_response"},
    shuffles={"token_input"},
    source="Wei et al., arXiv 2401.17139",
    variant="exp of the entropy of the covariance's eigenvalues, for the response's states once they are "
    f"centred and of unit length. {_STATES}",
    caveat="It is less than the number of tokens, so on short answers it is mostly length. One token has "
    "none.",
)
