"""Measures of several tokens' states at one layer. These are no paths through the layers."""

import numpy as np
from scipy.special import entr

from limen.metrics.geometry import consecutive_angles, unit
from limen.records import Array

_RIDGE = 1e-3


def token_curvatures(states: Array) -> Array:
    """[tokens, width] -> the angle between the two steps that lead to each token. The first two have none."""
    angles = np.full(len(states), np.nan)
    angles[2:] = consecutive_angles(np.diff(states.astype(np.float64), axis=0))
    return angles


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


def eigenscore(states: Array) -> float:
    """[samples, width] -> the mean log10 eigenvalue of the samples' covariance over coordinates."""
    centred = states - states.mean(axis=1, keepdims=True, dtype=np.float64)
    covariance = centred @ centred.T / (states.shape[1] - 1)
    return float(np.log10(np.linalg.eigvalsh(covariance).clip(0) + _RIDGE).mean())
