"""Outcome and candidates, each with what baselines and controls predict of it removed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from limen.evaluation.baseline import MAX_FLEXIBLE, Baseline
from limen.evaluation.clusters import count_groups, renumbered
from limen.evaluation.columns import Numeric
from limen.evaluation.guards import Notes, listed, without_duplicates
from limen.evaluation.kernel import Smoothed
from limen.evaluation.learned import Learned
from limen.evaluation.level_means import LevelMeans, without_rare_levels
from limen.evaluation.mirrors import MirrorLearner, visible_share
from limen.evaluation.observations import Given, Observations
from limen.evaluation.relevance import ProductSearch, merged
from limen.evaluation.ridge import Projector, deviance_of, mean_of, solve
from limen.evaluation.screen import MAX_COLUMNS
from limen.evaluation.shapes import squares
from limen.evaluation.terms import Terms, gram
from limen.records import Array

FOLDS = 10
MAX_TRIPLES, MIN_SPARE_ROWS = 12, 10
NOTABLE_DOUBT = 1.0
COMPONENT_SHARE, MAX_COMPONENTS, MAX_CELLS = 0.4, 1000, 3e7  # the share is of the clusters


class Adjustment:
    """Fitted on all of `data`'s rows. `lines` and `squares` are what is left of each numeric candidate.

    A probe's cross-fitted score stands for it here, so that it too gets mirrors. A fitted baseline enters
    by its principal components, or `by_scores` as a column.
    """

    fit: Baseline
    _terms: Terms

    def __init__(self, data: Observations, notes: Notes, by_scores: bool = False) -> None:
        self._original = data = _with_left_out_levels(data)
        self.data = data = data if by_scores else _with_components(data)
        self.probes = [column for column in data.candidates if isinstance(column, Learned)]
        self.candidates = without_duplicates([each for each in data.candidates if each not in self.probes])
        self._learner = MirrorLearner(data)
        columns, k = [*self.candidates, *self.probes], len(self.candidates)
        scores = np.array([column.scores for column in columns])
        self._choose_columns(scores, notes)
        self._refit()
        of_lines = self._add_mirrors(scores)
        raw_squares = squares(columns, self.leftover(scores), len(data.outcome))
        of_squares = self._add_mirrors(raw_squares[:k]) if k else {}
        self.all_lines = self.leftover(scores)
        self.lines, self.squares = self.all_lines[:k], self.leftover(raw_squares)[:k]

        self.noise, self.loss = self._noise_and_loss()
        self.visible = min(map(visible_share, of_lines.values()), default=1.0)
        self.doubt = np.zeros(len(scores))  # the bias that each candidate may hold, over its score's variance
        dispersion = max(self.noise @ self.noise / self.fit.weights.sum(), 1e-300)
        for index, mirror in (*of_lines.items(), *of_squares.items()):
            self.doubt[index] += self._learner.squared_bias(mirror, self.fit) / dispersion
        self._note_doubt(columns, notes)

    @property
    def mended(self) -> Given:
        """For a held-out predictor: what it was given, and the products and mirrors found here."""
        return replace(self._original.given, triples=self.given.triples, mirrors=self.given.mirrors)

    def for_numeric_candidates(self) -> list["Adjustment"]:
        """They must add to a fitted baseline's score too, which may know more than its leading components."""
        if not self.candidates:
            return []
        if not self.data.given.components:
            return [self]
        numeric_only = replace(self._original, candidates=tuple(self.candidates))
        return [self, Adjustment(numeric_only, Notes(), by_scores=True)]

    def leftover(self, terms: Array) -> Array:
        """What neither the baseline's terms, nor the mirrors, nor any level's mean explains of these."""
        return self._projector.residuals(self._terms, self._means.removed(terms), self.fit.starts)

    def cleared(self, terms: Array) -> Array:
        """The same by one linear map, which can also be applied to simulated noise."""
        return self._projector.cleared(self._terms, self._means.removed(terms))

    def _choose_columns(self, scores: Array, notes: Notes) -> None:
        """Those that matter for the outcome or for a candidate get curves and products."""
        data, numeric = self.data, self.data.given.numeric
        rows = np.arange(len(data.outcome))
        search = ProductSearch([c.scores for c in numeric], data.given.categories, rows, data.cluster, 3)
        found = [
            search.search(target) for target in self._learner.straightened(np.vstack([data.outcome, scores]))
        ]
        self._flexible = merged([each.leading(0, MAX_FLEXIBLE) for each in found])[: MAX_COLUMNS[3]]
        self._columns = list(dict.fromkeys(self._flexible + merged([each.columns for each in found])))
        self.given = replace(
            data.given, triples=tuple(np.vstack([each.triples for each in found])[:MAX_TRIPLES])
        )
        if len(numeric) > MAX_COLUMNS[3]:
            notes.add(
                f"All {len(numeric)} numeric baselines and controls are used. Joint shapes were searched "
                "most fully among those that relate most to the outcome or a candidate: "
                f"{listed([numeric[index].name for index in self._columns[: MAX_COLUMNS[3]]])}.",
                warn=False,
            )

    def _add_mirrors(self, targets: Array) -> dict[int, Smoothed]:
        found = self._learner.mirrors(targets, self.leftover(targets), self.fit.residual, self._columns)
        if found:
            mirrors = (Numeric("mirror", each.fitted) for each in found.values())
            self.given = replace(self.given, mirrors=(*self.given.mirrors, *mirrors))
            self._refit()
        return found

    def _refit(self) -> None:
        given = self.given
        if hasattr(self, "fit"):
            del self.fit, self._terms  # a large table has no room for two
        self.fit = fit = Baseline(self.data, given, np.arange(len(self.data.outcome)), None, self._flexible)
        self._means = LevelMeans(given.categories, fit.weights)
        self._n_rare_levels = sum(len(category.levels) - category.n_pooled for category in given.categories)
        self._terms = self._means.within_levels(fit.terms)
        self._projector = Projector(self._terms, fit.projector.n_free, fit.weights, self._n_rare_levels)

    def _noise_and_loss(self) -> tuple[Array, float]:
        """Residuals of the noise's size, and the deviance that a gain is a share of."""
        fit, data = self.fit, self.data
        # In-sample residuals are too small and held-out ones too large; midway they are right.
        linear = (fit.linear + self._left_out_predictions()) / 2
        noise = residual = fit.outcome - mean_of(linear, data.binary)
        for category in data.given.categories:
            noise = without_rare_levels(noise, fit.weights, category, data.cluster)
        # The baseline pools the rare levels, which unlimited data would not. With a binary outcome, that
        # both raises its loss and flattens a candidate's slope.
        known = min(float(noise @ noise / (residual @ residual + 1e-300)), 1) ** (2 if data.binary else 1)
        deviance = deviance_of(fit.outcome, linear, data.binary)
        return noise, max(deviance * known * max(self._spare_rows, 1) / len(noise), 1e-300)

    @property
    def _spare_rows(self) -> int:
        """Each free term, and each rare level's mean, spends a row, which then cannot show a gain."""
        return self.fit.n_train - self._n_rare_levels - self.fit.projector.n_free

    @property
    def can_bound_gain(self) -> bool:
        """Where nothing is left of the candidates, that may be for want of rows or of variation in them."""
        return self._spare_rows >= MIN_SPARE_ROWS and any(c.n_distinct > 1 for c in self.candidates)

    def _left_out_predictions(self) -> Array:
        """Each fold's, after one Newton step away from its rows. No seed moves these folds."""
        fit = self.fit
        fold = renumbered(self.data.cluster) % FOLDS
        folds = [np.flatnonzero(fold == code) for code in np.unique(fold)]
        grams, scores = [], []
        for rows in folds:
            terms = fit.terms[:, rows]
            grams.append(gram(terms, fit.weights[rows]))
            scores.append(terms @ fit.residual[rows])
        total = np.sum(grams, axis=0) + np.diag(fit.ridge)
        steps = np.array([solve(total - own, score) for own, score in zip(grams, scores, strict=True)])
        return fit.linear - (steps @ fit.terms)[renumbered(fold), np.arange(len(fold))]

    def _note_doubt(self, columns: Sequence[Numeric], notes: Notes) -> None:
        if doubted := [c.name for c, doubt in zip(columns, self.doubt, strict=True) if doubt > NOTABLE_DOUBT]:
            notes.add(
                f"The outcome and the candidate {listed(doubted)} follow a function of baselines and "
                "controls that these rows are too few to learn exactly. The test allows for that, and so "
                "needs a larger effect there.",
                warn=False,
            )


def _with_left_out_levels(data: Observations) -> Observations:
    """Differences between the levels that are held out in turn must not count as a gain."""
    categories = data.given.categories
    if data.leave_out is None or any(category.name == data.leave_out.name for category in categories):
        return data
    return replace(data, given=replace(data.given, categories=(*categories, data.leave_out)))


def _with_components(data: Observations) -> Observations:
    """What each fitted baseline reads, in place of its score.

    The score carries other rows' outcomes, so residuals beside it are alike wherever the words are, which a
    probe would take for an effect. It is also a noisy estimate, which any function of the words improves on.
    """
    if not (fitted := data.given.fitted):
        return data
    count = min(COMPONENT_SHARE * count_groups(data.cluster), MAX_COMPONENTS, MAX_CELLS / len(data.outcome))
    components = tuple(column.reader.components(int(count / len(fitted))) for column in fitted)
    given = data.given.without([column.name for column in fitted])
    return replace(data, given=replace(given, components=components))
