"""Does any direction of a column of vectors tell something, given baselines and controls?

The statistic adds r·r′·k over pairs of rows that share no cluster, where r is a residual and k the rows'
similarity. No probe is fitted for it: a test of fitted scores would use each outcome twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array

from limen.evaluation.adjustment import Adjustment
from limen.evaluation.clusters import cells, count_groups
from limen.evaluation.learned import Learned
from limen.evaluation.options import Options
from limen.evaluation.population import Fall, Outlook, normal_upper
from limen.evaluation.readers import STANDARDISED, scaled
from limen.evaluation.resampling import flipped_sums, p_value
from limen.evaluation.significance import Test, all_of, transfer_test
from limen.evaluation.units import Units
from limen.records import Array

UNITS = 256
RIDGES, MASS_MEAN_RIDGE = (1.0, 10.0, 100.0), 1e9  # for rows whose mean squared length is 1
BOUNDING_RIDGE = 0.01  # so light that every direction counts in full
EXPLAINED = 1e-3  # with less than this share of their variance left, vectors may be mere approximation error
MOST_SPENT = 0.8  # of the clusters; with more dimensions than that, the gain has no upper bound
TRANSFER_DIRECTIONS = 256
_BATCH = 256


@dataclass(frozen=True, eq=False)
class Form:
    """A quadratic form in the units' signs, and its value in the residuals as they are."""

    observed: float
    matrix: Array
    bias: float  # how much a mirror's error may add to it

    @property
    def mean(self) -> float:
        return float(np.trace(self.matrix))

    @property
    def variance(self) -> float:
        return max(2 * float((self.matrix**2).sum() - (np.diag(self.matrix) ** 2).sum()), 1e-300)

    def standardised(self, values: Array | float) -> Array:
        return (values - self.mean - self.bias) / np.sqrt(self.variance + 2 * self.bias**2)

    def draws(self, signs: Array, luck: Array) -> Array:
        """`luck` is a χ² with one degree of freedom for each draw."""
        return np.einsum("ud,ud->d", signs, self.matrix @ signs) + self.bias * luck


class ProbeTest:
    def __init__(self, adjustment: Adjustment, probe: Learned) -> None:
        self._adjustment, index = adjustment, len(adjustment.candidates) + adjustment.probes.index(probe)
        data, weights = adjustment.data, adjustment.fit.weights
        self._dispersion = float(adjustment.noise @ adjustment.noise / weights.sum())
        self._groupings = [Units(codes, UNITS) for codes in (data.cluster, *data.crossed)]
        self._n_clusters, self._width = count_groups(data.cluster), probe.reader.views[0].shape[1]
        self._residuals = [self._by_unit(units) for units in self._groupings]
        self._forms: list[list[Form]] = [[] for _ in self._groupings]
        self._leading: list[Array] = []  # of each layer, for the transfer test
        self._falls: list[float] = []
        line = adjustment.all_lines[index] / np.sqrt(weights @ adjustment.all_lines[index] ** 2 + 1e-300)
        ridges = (MASS_MEAN_RIDGE,) if probe.reader.mass_mean else RIDGES
        for view in probe.reader.views:
            directions, sizes = self._directions(view)
            shrinkage = (1 / (sizes + np.array([BOUNDING_RIDGE, *ridges])[:, None])).astype(np.float32)
            # The strongest direction counts in full under every ridge.
            shrinkage /= (shrinkage * sizes).max(axis=1, keepdims=True) + 1e-30
            # The doubt lies along the probe's own score, which each ridge weighs differently.
            along = ((weights * line).astype(np.float32) @ directions) ** 2
            biases = adjustment.doubt[index] * self._dispersion * (shrinkage @ along)
            for residuals, forms in zip(self._residuals, self._forms, strict=True):
                bounding, *tested = self._quadratic_forms(directions, shrinkage, residuals, biases)
                forms += tested
                self._falls.append(self._largest_fall(bounding, float(shrinkage[0] @ sizes)))
            if data.leave_out is not None:
                top = slice(-TRANSFER_DIRECTIONS, None)
                self._leading.append((directions[:, top] * np.sqrt(shrinkage[-1, top])).T)

    def _by_unit(self, units: Units) -> Array:
        """[rows, 1 + units]: the residuals, then each unit's noise as the baseline's fit would leave it."""
        adjustment, fit = self._adjustment, self._adjustment.fit
        own = csr_array((adjustment.noise, units.codes, np.arange(fit.n_train + 1))).T.toarray()
        cleared = adjustment.cleared(np.vstack([fit.residual, own]) / fit.weights) * fit.weights
        return np.ascontiguousarray(cleared.T, np.float32)

    def _directions(self, view: Array) -> tuple[Array, Array]:
        """The principal components [rows, k] of what the baseline leaves, and their sizes, ascending."""
        n, width = view.shape
        root = np.sqrt(self._adjustment.fit.weights).astype(np.float32)[:, None]
        states = scaled(view.astype(np.float32), n, STANDARDISED)
        for at in range(0, width, _BATCH):
            states[:, at : at + _BATCH] = self._adjustment.cleared(states[:, at : at + _BATCH].T).T * root
        left = np.einsum("ij,ij->", states, states, dtype=np.float64)
        states *= np.float32(np.sqrt(n / max(left, EXPLAINED * float((root**2).sum()))))
        sizes, vectors = eigh(states.T @ states if width <= n else states @ states.T, driver="evd")
        sizes = np.maximum(sizes, 0)
        directions = states @ vectors if width <= n else vectors * np.sqrt(sizes)
        directions /= root
        return directions, sizes.astype(float)

    def _shared_groups(self) -> Iterator[tuple[int, Array]]:
        """By inclusion and exclusion, signed sets of rows whose pairs are those that share some unit."""
        for size in range(1, len(self._groupings) + 1):
            for some in combinations(self._groupings, size):
                codes = reduce(cells, (units.codes for units in some))
                order = np.argsort(codes, kind="stable")
                for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
                    yield (1 if size % 2 else -1), rows

    def _quadratic_forms(
        self, directions: Array, shrinkage: Array, residuals: Array, biases: Array
    ) -> list[Form]:
        within = np.zeros((len(shrinkage), *residuals.shape), np.float32)
        for sign, rows in self._shared_groups():
            part, own = directions[rows], residuals[rows]
            weighted = sign * part * shrinkage[:, None]
            is_small = len(rows) < residuals.shape[1]
            within[:, rows] += (weighted @ part.T) @ own if is_small else weighted @ (part.T @ own)
        scores = (directions.T @ residuals).astype(float)
        matrices = [
            (scores.T * each) @ scores - residuals.T @ own
            for each, own in zip(shrinkage, within, strict=True)
        ]
        return [
            Form(float(matrix[0, 0]), matrix[1:, 1:], bias)
            for matrix, bias in zip(matrices, biases, strict=True)
        ]

    def _largest_fall(self, form: Form, dimensions: float) -> float:
        """An upper bound on the fall in deviance that the best direction would bring, if it were known."""
        unspent = 1 - dimensions / self._n_clusters
        if unspent < 1 - MOST_SPENT:
            return np.inf
        scale = max(self._dispersion, np.sqrt(form.variance / (2 * max(dimensions, 1) * unspent)))
        return float(normal_upper(np.array(form.observed - form.mean), form.variance, scale)) / unspent

    @property
    def upper_bound(self) -> float:
        adjustment = self._adjustment
        return min(max(self._falls) / (adjustment.loss * adjustment.visible), 1.0)

    @property
    def outlook(self) -> Outlook:
        scale = self._dispersion
        noise = Fall(self._width * scale, self._width * scale, 2 * self._width * scale**2, 0)
        return Outlook(self._n_clusters, self._adjustment.loss * self._adjustment.visible, noise, ())

    def test(self, options: Options) -> Test:
        """Every grouping must agree, and so must the levels that are held out."""
        tests = [self._flip_test(forms, options) for forms in self._forms]
        if (left_out := self._adjustment.data.leave_out) is not None:
            by_row = np.vstack(self._leading) * self._adjustment.noise
            tests += [
                transfer_test(by_row, left_out.codes, units.codes, options) for units in self._groupings
            ]
        return all_of(tests)

    def _flip_test(self, forms: list[Form], options: Options) -> Test:
        """The most outstanding layer and ridge, ranked among the same in each draw."""
        rng, null = np.random.default_rng([options.seed, 5]), []
        for signs in flipped_sums(np.eye(len(forms[0].matrix)), options.permutations, options.seed):
            luck = rng.standard_normal(signs.shape[1:]) ** 2
            null.append(np.max([form.standardised(form.draws(signs, luck)) for form in forms], axis=0))
        observed = max(float(form.standardised(form.observed)) for form in forms)
        return Test(p_value(observed, np.concatenate(null)), observed, np.concatenate(null))
