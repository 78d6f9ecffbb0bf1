"""Baselines that are fitted to the outcome from text or vectors, and so only on training rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import issparse

from limen.errors import DataError
from limen.evaluation.data.rows import renumbered
from limen.records import Array
from limen.results.detector import Readout

INNER_FOLDS = 4
RIDGES = (0.03, 0.3, 3.0, 30.0, 300.0)  # for rows whose mean squared length is 1
MAX_CHOOSING_ROWS = 1200
MAX_TEXT_FEATURES = 100_000
STANDARDISED, CENTRED = "standardised", "centred"
COUNTERS: dict[Literal["words", "characters"], dict[str, Any]] = {
    "words": {"token_pattern": r"\w+|\S", "ngram_range": (1, 2)},
    "characters": {"analyzer": "char_wb", "ngram_range": (2, 4)},  # which also suit unspaced scripts
}
Matrix = Any  # [rows, features]: an array, or sparse counts


def text_views(texts: Sequence[str], name: str) -> tuple[list[Matrix], list[Array]]:
    """The counts of each of COUNTERS, and what it counted."""
    from sklearn.feature_extraction.text import CountVectorizer

    if not any(text.strip() for text in texts):
        raise DataError(f"The text column {name!r} is empty in every row. Name one that holds words.")
    counters = [CountVectorizer(**settings, max_features=MAX_TEXT_FEATURES) for settings in COUNTERS.values()]
    counts = [each.fit_transform(texts) for each in counters]
    return counts, [each.get_feature_names_out() for each in counters]


def read_text(texts: Sequence[str], readout: Readout) -> Array:
    from sklearn.feature_extraction.text import TfidfVectorizer

    settings = COUNTERS[readout["counter"]]
    counter = TfidfVectorizer(**settings, vocabulary=readout["vocabulary"], sublinear_tf=True)
    counter.idf_ = np.array(readout["idf"])
    return counter.transform(texts) @ np.array(readout["weights"]) + readout["offset"]


def scaled(features: Matrix, n_train: int, scaling: str) -> Matrix:
    """At a mean squared length of 1 on the leading rows. An array is overwritten."""
    if issparse(features):
        from sklearn.feature_extraction.text import TfidfTransformer

        return TfidfTransformer(sublinear_tf=True).fit(features[:n_train]).transform(features)
    features -= features[:n_train].mean(axis=0, dtype=np.float64).astype(features.dtype)
    variance = np.einsum("ij,ij->j", features[:n_train], features[:n_train], dtype=np.float64) / n_train
    if scaling == CENTRED:
        variance = np.full_like(variance, variance.mean())
    features /= np.sqrt(np.where(variance > 0, variance, np.inf) * len(variance)).astype(features.dtype)
    return features


@dataclass(frozen=True, eq=False)
class FittedBaseline:
    """A linear predictor of the outcome: logistic, or by least squares."""

    name: str
    views: Sequence[Matrix]  # alternatives, such as layers, of which the training rows choose one
    vocabularies: Sequence[Array]  # of each view of a text
    outcome: Array
    binary: bool
    cluster: Array
    level: Array | None = None  # set where whole levels are held out
    mass_mean: bool = False
    _known: dict[bytes | int, Array] = field(default_factory=dict, init=False)  # both are slow to compute

    def only(self, rows: Array) -> Self:
        return replace(
            self,
            views=[view[rows] for view in self.views],
            outcome=self.outcome[rows],
            cluster=self.cluster[rows],
            level=None if self.level is None else self.level[rows],
        )

    def scores(self, rows: Array, n_train: int) -> Array:
        """Each of `rows`, as read by models that saw the first `n_train`, less the row's own cluster."""
        key = np.append(rows, n_train).tobytes()
        if key not in self._known:
            self._known[key] = self._scores(rows, n_train)
        return self._known[key]

    def components(self, count: int) -> Array:
        """[rows, at most `count`]: the leading principal components of the view that all rows choose."""
        if count not in self._known:
            self._known[count] = self._components(count)
        return self._known[count]

    @property
    def fewest_errors(self) -> int:
        """Of a binary outcome, by the best threshold on the cross-fitted scores."""
        place = renumbered(self.scores(np.arange(len(self.outcome)), len(self.outcome)))
        ones, zeros = np.bincount(place, self.outcome), np.bincount(place, 1 - self.outcome)
        return int(zeros.sum() + min(np.cumsum(ones - zeros).min(), 0))

    def readout(self) -> tuple[Readout, Array]:
        """The mean of the inner folds' models, on raw cells; and each row's score from the one without it."""
        from sklearn.feature_extraction.text import TfidfTransformer

        rows, fold = np.arange(len(self.outcome)), renumbered(self.cluster) % INNER_FOLDS
        view, scaling, ridge = self._choice(rows, fold)
        raw = self.views[view]
        features = scaled(raw[rows], len(rows), scaling)
        others = [rows[fold != each] for each in np.unique(fold)]
        weights = np.mean(
            [self._direction(features[each], self.outcome[each], ridge) for each in others], axis=0
        )
        found: Readout
        if self.vocabularies:
            found = {
                "weights": weights.tolist(),
                "offset": -float((features @ weights).mean()),
                "counter": list(COUNTERS)[view],
                "vocabulary": self.vocabularies[view].tolist(),
                "idf": TfidfTransformer().fit(raw).idf_.tolist(),
            }
        else:
            spread = raw.std(axis=0, dtype=float)
            weights = weights * features.std(axis=0, dtype=float) / np.where(spread > 0, spread, np.inf)
            offset, shape = -float((raw @ weights).mean()), [len(self.views), raw.shape[1]]
            found = {
                "weights": weights.tolist(),
                "offset": offset,
                "shape": shape,
                "index": view,
                "layer": view,
            }
        return found, self.scores(rows, len(rows))

    def _components(self, count: int) -> Array:
        from sklearn.utils.extmath import randomized_svd

        rows = np.arange(len(self.outcome))
        view, scaling, _ = self._choice(rows, renumbered(self.cluster) % INNER_FOLDS)
        features = self.views[view][rows]
        if issparse(features):
            # Plain counts, since under TF-IDF a word's presence is no straight line of its feature.
            recurring = np.flatnonzero((features != 0).sum(axis=0) > 1)
            features = features[:, recurring] / np.sqrt(features.power(2).sum() / len(rows))
        else:
            features = scaled(features, len(rows), scaling)
        if not (count := min(count, *features.shape)):
            return np.zeros((len(rows), 0))
        # The default driver can fail to converge where columns repeat, as the words of templates do.
        vectors, sizes, _ = randomized_svd(
            features, count, n_iter=3, random_state=0, svd_lapack_driver="gesvd"
        )
        return vectors[:, sizes > 1e-4 * sizes[0]].astype(float)

    def _scores(self, rows: Array, n_train: int) -> Array:
        train = rows[:n_train]
        groups = self.cluster[train]
        if self.level is not None and n_train < len(rows) and np.ptp(self.level[train]):
            groups = self.level[train]
        fold = renumbered(groups) % INNER_FOLDS
        view, scaling, ridge = self._choice(train, fold)
        features, outcome = scaled(self.views[view][rows], n_train, scaling), self.outcome[train]
        scores = np.zeros(len(rows))
        for inner in np.unique(fold):
            fitted = np.flatnonzero(fold != inner)
            read = features @ self._direction(features[fitted], outcome[fitted], ridge).astype(features.dtype)
            read -= read[:n_train].mean()
            scores[:n_train][fold == inner] = read[:n_train][fold == inner]
            scores[n_train:] += read[n_train:] / (fold.max() + 1)
        return scores

    def _direction(self, features: Matrix, outcome: Array, ridge: float) -> Array:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression, Ridge

        if not len(outcome) or np.ptp(outcome) == 0:
            return np.zeros(features.shape[1])
        if self.mass_mean:
            return _mass_mean(features, outcome)
        # Near the mean, a logistic fit is least squares with the outcome's variance as each row's weight.
        model = LogisticRegression(C=1 / (ridge * outcome.var())) if self.binary else Ridge(ridge)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return np.ravel(model.fit(features, outcome).coef_)

    def _choice(self, train: Array, fold: Array) -> tuple[int, str, float]:
        """The view, and then the scaling, whose least-squares fits best predict the inner folds."""
        size = min(len(train), MAX_CHOOSING_ROWS)
        sample = np.arange(size) * len(train) // size
        rows, fold = train[sample], fold[sample]

        def merit(view: int, scaling: str) -> tuple[float, int, str, float]:
            features = scaled(self.views[view][rows], size, scaling)
            agreement = self._agreement(features, self.outcome[rows], fold)
            return float(agreement.max()), view, scaling, RIDGES[int(agreement.argmax())]

        best = max(merit(view, STANDARDISED) for view in range(len(self.views)))
        if not issparse(self.views[0]):
            best = max(best, merit(best[1], CENTRED))
        return best[1:]

    def _agreement(self, features: Matrix, outcome: Array, fold: Array) -> Array:
        """For each ridge, the correlation of held-out scores with the outcome."""
        from sklearn.linear_model import ridge_regression

        scores = np.zeros((len(outcome), len(RIDGES)))
        for inner in np.unique(fold) if np.ptp(fold) else ():
            fitted = np.flatnonzero(fold != inner)
            inputs, target = features[fitted].astype(np.float64), outcome[fitted] - outcome[fitted].mean()
            if self.mass_mean:
                directions = _mass_mean(inputs, target)[None]
            else:
                targets = np.repeat(target[:, None], len(RIDGES), axis=1)
                directions = ridge_regression(inputs, targets, np.array(RIDGES), solver="cholesky")
            scores[fold == inner] = features[np.flatnonzero(fold == inner)] @ directions.T
        scores -= scores.mean(axis=0)
        return outcome @ scores / (np.linalg.norm(scores, axis=0) + 1e-300)


def _mass_mean(features: Matrix, outcome: Array) -> Array:
    """The slope of the features on the outcome: for a binary one, one class's mean minus the other's."""
    centred = outcome - outcome.mean()
    return features.T @ (centred / (centred @ centred + 1e-300)).astype(features.dtype)
