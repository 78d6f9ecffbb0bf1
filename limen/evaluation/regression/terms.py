"""The family of predictors: the terms in the candidates that a predictor may add to the covariates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from limen.evaluation.data.columns import Numeric, Vectors, standardised
from limen.evaluation.data.guards import without_duplicates
from limen.evaluation.data.observations import Candidate, Observations
from limen.evaluation.data.rows import count_groups, sums_by
from limen.evaluation.regression.basis import expansion, large_levels, stacked
from limen.evaluation.regression.probe import LinearProbe
from limen.evaluation.regression.residualise import Residualiser
from limen.records import Array

LINES, SCORES, SQUARES = "lines", "fitted scores", "squares"
PRODUCTS, WAVES, PAIRS, BY_LEVEL = "products with the baseline", "waves", "pairs", "slopes by level"
CLIP, FREQUENCY = 3, 2.5  # in standard deviations of a residual, and per one
SLOPE_LEVEL, MAX_SLOPE_LEVELS = 0.05, 20  # the share of the rows from which a level has slopes of its own
MAX_PAIRED, MAX_TERMS, MAX_CELLS = 10, 200, 25_000_000  # of one further block
COMPONENT_SHARE, MAX_COMPONENTS = 0.4, 1000  # of the clusters, for all fitted baselines together
Probes = dict[str, LinearProbe]


def normal_scores(candidates: Sequence[Candidate], data: Observations) -> Array:
    columns = (each for each in candidates if isinstance(each, Numeric))
    scores = [data.questions.scores(each) if data.questions else each.scores for each in columns]
    return stacked(scores, len(data.outcome)).astype(float)


def residualiser_for(data: Observations, extra: Array | None = None) -> Residualiser:
    """The columns `extra` are removed exactly, and so are the leading components of fitted baselines.

    A fitted baseline's score alone would not do: it is a noisy estimate, which any function of the same words
    or vectors improves on.
    """
    n, covariates = len(data.outcome), data.covariates
    count = min(COMPONENT_SHARE * count_groups(data.cluster), MAX_COMPONENTS, MAX_CELLS / n)
    exact = [each.components(int(count / len(covariates.fitted))) for each in covariates.fitted]
    exact.append(np.zeros((n, 0)) if extra is None else extra)
    basis = expansion(covariates, normal_scores(data.candidates, data))
    codes = [each.codes for each in covariates.categories] + (
        [data.questions.codes] if data.questions else []
    )
    return Residualiser(basis, codes, np.hstack(exact))


class Terms:
    """The residualised candidates, and the blocks of terms [rows, k] made of them. No outcome is read."""

    def __init__(
        self, data: Observations, residualiser: Residualiser | None = None, probes: Probes | None = None
    ) -> None:
        self._data, self.residualiser = data, residualiser or residualiser_for(data)
        residualiser, candidates, n = self.residualiser, data.candidates, len(data.outcome)
        self.columns = without_duplicates([each for each in candidates if isinstance(each, Numeric)])
        self.probes = {
            each.name: (probes or {}).get(each.name) or LinearProbe(each, data, residualiser)
            for each in candidates
            if isinstance(each, Vectors)
        }
        self.is_cross_validated = np.array([each.name in data.cross_validated for each in self.columns], bool)
        self.lines = self.squares = self.explained = np.zeros((n, 0))
        kept = [probe.kept for probe in self.probes.values()]
        if self.columns:
            scores = normal_scores(self.columns, data)
            smoother = residualiser.tuned_to(scores)
            self.lines = smoother(scores)
            self.explained = scores - self.lines
            self.squares = residualiser(self._clipped(self.lines) ** 2 * self.lines.std(axis=0) / np.sqrt(2))
            kept.append(
                residualiser.kept(smoother, data.cluster, _correlation_within(data.cluster, self.lines))
            )
        self.kept: Array = np.mean(kept, axis=0)
        self._further: dict[str, Array] = {}

    def of(self, candidates: Sequence[Candidate]) -> "Terms":
        """The terms of other candidates on the same rows."""
        return Terms(replace(self._data, candidates=tuple(candidates)), self.residualiser, self.probes)

    @staticmethod
    def _clipped(lines: Array) -> Array:
        return np.clip(standardised(lines), -CLIP, CLIP)

    def _leading(self, count: float) -> tuple[Array, Array]:
        """The clipped lines and their spreads; or, if there are too many, their leading components."""
        lines = self.lines
        if lines.shape[1] > count:
            lines = lines @ np.linalg.eigh(lines.T @ lines)[1][:, -max(int(count), 1) :]
        return self._clipped(lines), lines.std(axis=0)

    def further(self, linear: Array) -> Iterator[tuple[str, Array]]:
        """The blocks beyond lines and squares, residualised. `linear` is the baseline's prediction."""
        if not self.columns:
            return
        if self._data.questions:  # a question's own effect is not known before its outcomes are
            linear = self._data.questions.centred(linear)
        most = min(MAX_TERMS, MAX_CELLS / len(linear))
        lines, spread = self._leading(most)
        # The prediction is itself made of the basis, so the product has no part that the basis explains.
        yield PRODUCTS, self.residualiser.within(lines * spread * standardised(linear)[:, None])
        if self._further:
            yield from self._further.items()
            return
        made: dict[str, Array] = {}
        for name, terms in self._outcome_free(most):
            if terms.shape[1]:
                terms = self.residualiser(terms).astype(terms.dtype, copy=False)
                yield name, terms
                made |= {name: terms} if most == MAX_TERMS else {}  # a large table has no room for them
        self._further = made

    def _outcome_free(self, most: float) -> Iterator[tuple[str, Array]]:
        n = len(self.lines)
        lines, spread = self._leading(most / 2)
        yield WAVES, np.sqrt(2) * np.hstack([wave(FREQUENCY * lines) * spread for wave in (np.sin, np.cos)])
        lines, spread = self._leading(min(MAX_PAIRED, np.sqrt(2 * most)))
        yield PAIRS, stacked([a * b for a, b in combinations((lines * np.sqrt(spread)).T, 2)], n)
        levels = sorted(
            large_levels(self._data.covariates.categories, SLOPE_LEVEL), key=lambda level: -level.sum()
        )
        levels = levels[: int(min(MAX_SLOPE_LEVELS, most))]
        lines, spread = self._leading(most / max(len(levels), 1))
        yield (
            BY_LEVEL,
            stacked([line * level / level.std() for line in (lines * spread).T for level in levels], n),
        )


def _correlation_within(cluster: Array, lines: Array) -> float:
    """Between two rows of one cluster, on average over the columns."""
    sizes, squares = np.bincount(cluster), float((lines**2).sum())
    pairs = float(sizes @ (sizes - 1)) / len(cluster)
    if not pairs * squares:
        return 0.0
    return float(np.clip(((sums_by(cluster, lines) ** 2).sum() - squares) / (pairs * squares), 0, 1))
