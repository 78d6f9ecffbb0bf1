"""Solving and factoring where columns repeat each other, as the words of templated questions do.

LAPACK's default, divide and conquer, sometimes fails to converge on such matrices.
"""

import numpy as np
from scipy.linalg import lstsq, svd

from limen.records import Array

SVD_DRIVER = "gesvd"


def least_squares(design: Array, target: Array) -> Array:
    """The shortest coefficients that fit best. `design` is [rows, columns]."""
    return lstsq(design, target, cond=np.finfo(float).eps * max(design.shape), lapack_driver="gelss")[0]


def row_space(terms: Array, least_size: float) -> Array:
    """Orthonormal rows that span `terms`, without the directions that are smaller than `least_size`."""
    directions, sizes, _ = svd(terms.T, full_matrices=False, lapack_driver=SVD_DRIVER)
    return directions.T[sizes > least_size]
