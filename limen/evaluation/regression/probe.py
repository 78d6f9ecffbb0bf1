"""A linear probe as one column: a ridge regression from residualised vectors to the outcome's residuals.

Each row's score leaves out its own cluster, in closed form. So the vectors are decomposed once, and a fit to
any other residuals costs a few matrix products.
"""

from collections.abc import Iterator
from itertools import repeat

import numpy as np
from scipy.linalg import eigh

from limen.evaluation.data.columns import Vectors, standardised
from limen.evaluation.data.observations import Observations
from limen.evaluation.data.rows import cells, renumbered, signed_groupings, sums_by
from limen.evaluation.regression.residualise import Residualiser
from limen.records import Array
from limen.results.detector import Readout

RIDGES = (0.1, 1.0, 10.0)  # in units of the mean eigenvalue
FOLDS = 5  # each of which has its layer and ridge chosen by the others
TUNING_COLUMNS, COLUMNS_AT_ONCE = 32, 256
NULL_DRAWS = 64  # which leaves an error of an eighth of the null's standard deviation


class LinearProbe:
    def __init__(self, vectors: Vectors, data: Observations, residualiser: Residualiser) -> None:
        self._vectors, self._mass_mean, self._cluster = vectors, vectors.mass_mean, data.cluster
        # Where levels are held out, a row is scored without its whole level.
        groupings = [*data.groupings, *([] if data.leave_out is None else [data.leave_out.codes])]
        self._groupings = list(signed_groupings([renumbered(codes) for codes in groupings]))
        layers = self._read = [data.questions.vectors(e) if data.questions else e for e in vectors.layers]
        sample = np.hstack(
            [layer[:, :: -(-layer.shape[1] * len(layers) // TUNING_COLUMNS)] for layer in layers]
        )
        self._smoother = residualiser.tuned_to(standardised(sample.astype(float)))
        self._layers = [self._principal_components(layer) for layer in layers]
        self.kept = residualiser.kept(self._smoother, data.cluster, 0)
        # Residuals share their level's mean and the smoother's fit with other rows. Leaving a cluster out
        # means undoing both, or the other rows would give its own residual back (Kline et al. 2020).
        level = residualiser.finest_levels
        self._cell = cells(level, data.cluster)
        others = np.bincount(level)[level] - np.bincount(self._cell)[self._cell]
        self._over_others = np.where(others, 1 / np.maximum(others, 1), 0)
        of_levels = 1 - 1 / np.bincount(level)[level]
        exact = np.maximum(of_levels - (residualiser.directions**2).sum(axis=1), 0.05 * of_levels)
        self._inflation = of_levels / np.maximum(exact, 1e-9) * exact.mean() / max(self.kept.mean(), 0.01)
        # A fold's residuals keep their share of a fitted baseline's components. To undo a removal that never
        # happened would turn the training rows' scores against their outcomes.
        self._fold_inflation = self._inflation * exact / np.maximum(of_levels, 1e-9)

    def _principal_components(self, layer: Array) -> tuple[Array, Array]:
        """The residualised layer's components [rows, k], and their sums of squares."""
        residual: Array = np.empty(layer.shape, np.float32)
        scale = max(float(layer.std(axis=0, dtype=float).mean()), 1e-300)
        for start in range(0, layer.shape[1], COLUMNS_AT_ONCE):
            part = layer[:, start : start + COLUMNS_AT_ONCE].astype(float)
            part = part / scale if self._mass_mean else standardised(part)
            residual[:, start : start + COLUMNS_AT_ONCE] = self._smoother(part)
        if self._mass_mean:
            return residual, np.zeros(residual.shape[1])
        is_wide = residual.shape[1] > len(residual)
        sizes, vectors = eigh((residual @ residual.T if is_wide else residual.T @ residual).astype(float))
        sizes, vectors = np.maximum(sizes, 0), vectors.astype(np.float32)
        return vectors * np.sqrt(sizes, dtype=np.float32) if is_wide else residual @ vectors, sizes

    def _ridges(self, sizes: Array) -> Array:
        return np.array(RIDGES[:1] if self._mass_mean else RIDGES) * (sizes.mean() or 1)

    def _own(self, residuals: Array, inflation: Array) -> Array:
        """What columns of residuals would be if their own cluster had had no part in the residualising."""
        own = residuals + sums_by(self._cell, residuals)[self._cell] * self._over_others[:, None]
        return own * inflation[:, None]

    def _own_weights(self, residual: Array) -> Iterator[Array]:
        """For each layer and ridge, the weight of a cluster's own part at which a null's scores gain nothing.

        `_inflation` is right for rows that vary independently. Where a cluster's rows are alike, the smoother
        takes more from the few directions that are left, and a wide probe gives back all that is not undone.
        The null is the residuals with each cluster's sign drawn at random.
        """
        cluster = renumbered(self._cluster)
        if cluster.max() + 1 == len(cluster):
            yield from repeat(np.ones(1), len(self._layers))
            return
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (cluster.max() + 1, NULL_DRAWS))
        nulls = self._smoother(residual[:, None] * signs[cluster])
        nulls, owns = (each.astype(np.float32) for each in (nulls, self._own(nulls, self._inflation)))
        for components, sizes in self._layers:
            whole, own = ((nulls.T @ components).astype(float) ** 2).sum(axis=0), np.zeros(len(sizes))
            for sign, codes in self._groupings:
                for pair in zip(nulls.T, owns.T, strict=True):
                    left, right = (sums_by(codes, components, each) for each in pair)
                    own += sign * np.einsum("ij,ij->j", left, right, dtype=float)
            shrinkage = 1 / (sizes[:, None] + self._ridges(sizes))
            whole, own = whole @ shrinkage, own @ shrinkage
            yield np.divide(whole, own, out=np.ones_like(own), where=own > 0)

    def _all_scores(
        self, residuals: Array, inflation: Array, weights: Iterator[Array] | None = None
    ) -> Iterator[Array]:
        """For each layer and ridge, the scores [rows, m] that each of m columns of residuals gives."""
        own = self._own(residuals, inflation)
        for (components, sizes), weight in zip(self._layers, weights or repeat(np.ones(1)), strict=False):
            shrinkage = (1 / (sizes[:, None] + self._ridges(sizes))).astype(np.float32)
            slopes = components.T @ residuals.astype(np.float32)
            scores = np.array([components @ (slopes * each[:, None]) for each in shrinkage.T], dtype=float)
            shrinkage *= weight
            for sign, codes in self._groupings:
                if codes.max() + 1 == len(codes):
                    scores -= sign * ((components**2) @ shrinkage).T[:, :, None] * own
                    continue
                for index, column in enumerate(own.T.astype(np.float32)):
                    of_group = sums_by(codes, components * column[:, None])[codes]
                    scores[:, :, index] -= sign * ((components * of_group) @ shrinkage).T
            yield from scores

    def _chosen(self, residual: Array, training: Array, is_whole: bool) -> Array:
        """Scores [rows, m] by the layer and ridge that do best on each of m sets of training rows."""
        seen = residual[:, None] * training
        best, chosen = np.full(seen.shape[1], -np.inf), np.zeros(seen.shape)
        if is_whole:
            each = self._all_scores(
                np.column_stack([seen, residual]), self._inflation, self._own_weights(residual)
            )
        else:
            each = self._all_scores(seen, self._fold_inflation)
        for scores in each:
            on_training = scores[:, : seen.shape[1]] * training
            merit = (on_training * seen).sum(axis=0) / (np.linalg.norm(on_training, axis=0) + 1e-300)
            scaled = standardised(scores[:, -1:] if is_whole else scores)
            chosen, best = np.where(merit > best, scaled, chosen), np.maximum(merit, best)
        return chosen

    def cross_fitted(self, residual: Array) -> Array:
        """Each row's score, from a probe that was fitted and chosen without the row's cluster."""
        fold = renumbered(self._cluster) % FOLDS
        residual = self._smoother(residual[:, None])[:, 0]
        scores = self._chosen(residual, fold[:, None] != np.arange(FOLDS), is_whole=True)
        return self._smoother(scores[np.arange(len(fold)), fold, None])[:, 0]

    def readout(self, residual: Array) -> tuple[Readout, Array]:
        """The probe that all rows choose, on raw vectors; and what it would give each row as a new one."""
        residual = self._smoother(residual[:, None])[:, 0]
        scores = np.hstack(
            list(self._all_scores(residual[:, None], self._inflation, self._own_weights(residual)))
        )
        best = int((residual @ scores / (np.linalg.norm(scores, axis=0) + 1e-300)).argmax())
        index, ridge = divmod(best, scores.shape[1] // len(self._layers))
        (components, sizes), layer = self._layers[index], self._read[index]
        penalty = self._ridges(sizes)[ridge]
        fitted = components @ (residual @ components / (sizes + penalty))
        # A ridge regression's coefficients are its inputs times its errors, over its penalty.
        errors = self._smoother((residual - (not self._mass_mean) * fitted)[:, None])[:, 0]
        spread = layer.std(axis=0, dtype=float)
        spread = np.full_like(spread, spread.mean()) if self._mass_mean else spread
        weights = errors @ (layer - layer.mean(axis=0)) / np.where(spread > 0, spread, np.inf) ** 2 / penalty
        shape = [len(self._layers), layer.shape[1]]
        found: Readout = {
            "weights": weights.tolist(),
            "offset": 0.0,
            "shape": shape,
            "index": index,
            "layer": index,
        }
        return found, self._vectors.layers[index] @ weights - fitted + scores[:, best]

    def trained(self, residual: Array, train: Array) -> Array:
        """Each row's score, from a probe that saw the residuals of the rows `train` alone."""
        padded, is_training = np.zeros((2, len(self._cell)))
        padded[train], is_training[train] = residual, 1
        return self._chosen(padded, is_training[:, None], is_whole=False)[:, 0]
