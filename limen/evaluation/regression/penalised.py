"""Logistic or linear regression with one ridge penalty a block, each chosen by marginal likelihood.

scikit-learn has one penalty for all terms. The levels of one category are a further block, whose matrix is
diagonal and is eliminated, so it may have any number of them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.lapack import dtrtri
from scipy.sparse import csr_array
from scipy.special import expit, logit

from limen.evaluation.data.rows import count_groups, sums_by
from limen.evaluation.regression.basis import Design
from limen.records import Array

FREE, LEAST, MOST = 1e-3, 1e-2, 1e5  # penalties
STANDS_OUT = 12  # times its block's prior variance, a squared coefficient gets a penalty of its own
TUNING_STEPS, MAX_STEPS = 10, 30
STALE = 0.05  # the mean squared change in log-odds after which the weights are computed again


def losses(outcome: Array, linear: Array, binary: bool) -> Array:
    """Log loss in nats, or squared error."""
    if not binary:
        return (outcome - linear) ** 2
    return np.log1p(np.exp(-np.abs(linear))) + np.maximum(linear, 0) - outcome * linear


def deviance_of(outcome: Array, linear: Array, binary: bool) -> float:
    return float(losses(outcome, linear, binary).sum() * (2 if binary else 1))


def first_penalties(block: Array) -> Array:
    """Where tuning starts: none on the first block's terms, and a light one on the lines in the second."""
    return np.array([FREE, 1.0, 30.0])[np.minimum(block, 2)]


def tuned_penalties(penalties: Array, block: Array, used: Array, squares: Array) -> tuple[Array, bool]:
    """MacKay's update for each term, and whether it has settled.

    It reads each term's effective degrees of freedom and its squared coefficients [terms, targets], and suits
    the target that needs the lightest penalty. A block's terms share one, but for a term that stands out:
    many idle products must not shrink the one that matters.
    """

    def shared_by(counts: Array) -> Array:
        return (
            sums_by(block, used * counts) / (sums_by(block, squares * counts[:, None]).max(axis=1) + 1e-12)
        )[block]

    own = used / (squares.max(axis=1) + 1e-12)
    stands_out = own * (STANDS_OUT + 2 * np.log(squares.shape[1])) < shared_by(np.ones(len(block)))
    updated = np.where(
        block == 0, FREE, np.clip(np.where(stands_out, own, shared_by(~stands_out)), LEAST, MOST)
    )
    return updated, bool(used @ np.abs(np.log(updated / penalties)) < 0.03 * used.sum() + 0.5)


def inverse_root(matrix: Array) -> Array:
    """R, such that RᵀR is the inverse of a positive definite matrix."""
    return np.tril(dtrtri(cho_factor(matrix, lower=True, check_finite=False)[0], lower=True)[0])


class Curvature:
    """The Hessian of the penalised deviance at given row weights."""

    def __init__(self, design: Design, levels: Array, weights: Array) -> None:
        self.design, self.levels, self.weights = design, levels, weights
        self._gram, self._of_level = design.gram(weights), np.bincount(levels, weights)
        self._of_terms, self._of_levels = np.zeros(0), 0.0
        by_level = csr_array((weights, levels, np.arange(len(levels) + 1)))
        self._sums = sum(by_level[rows].T @ chunk for rows, chunk in design.chunks())

    def penalise(self, of_terms: Array, of_levels: float) -> None:
        if of_levels == self._of_levels and np.array_equal(of_terms, self._of_terms):
            return
        self._of_terms, self._of_levels, self._diagonal = of_terms, of_levels, self._of_level + of_levels
        scaled = self._sums / np.sqrt(self._diagonal)[:, None]
        self._means = self._sums / self._diagonal[:, None]
        self._factor = cho_factor(
            self._gram - scaled.T @ scaled + np.diag(of_terms), lower=True, check_finite=False
        )

    def solve(self, of_terms: Array, of_levels: Array) -> tuple[Array, Array]:
        terms = cho_solve(self._factor, of_terms - self._means.T @ of_levels, check_finite=False)
        return terms, (of_levels.T / self._diagonal).T - self._means @ terms

    def effective_terms(self) -> tuple[Array, float]:
        """The degrees of freedom that each term uses, and that all the levels use."""
        root = np.tril(dtrtri(self._factor[0], lower=True)[0])
        variance = (1 / self._diagonal).sum() + ((self._means @ root.T) ** 2).sum()
        return 1 - self._of_terms * (root**2).sum(axis=0), len(self._diagonal) - self._of_levels * variance

    def unexplained(self, terms: Array) -> Array:
        """Further terms [rows, k], less what the fit's own coefficients would absorb of them."""
        weighted = terms * self.weights[:, None]
        of_terms, of_levels = self.solve(self.design.cross(weighted), sums_by(self.levels, weighted))
        del weighted  # such arrays are a large table's peak of memory
        left = of_levels[self.levels]
        return self.design.subtract_from(np.subtract(terms, left, out=left), of_terms)


@dataclass(frozen=True, eq=False)
class Fit:
    outcome: Array
    binary: bool
    coefficients: Array
    effects: Array  # of the levels
    penalties: Array  # of each term, and last of the levels
    linear: Array  # log-odds, or the mean
    cost: float  # the penalised deviance
    curvature: Curvature
    freedom: float  # the effective number of coefficients, fixed effects apart
    row_share: float  # of a row's noise, what fixed effects leave: 1 if the levels are penalised instead

    @property
    def residual(self) -> Array:
        return self.outcome - (expit(self.linear) if self.binary else self.linear)

    @property
    def weights(self) -> Array:
        return self.curvature.weights

    @property
    def leverage(self) -> float:
        """The share of the noise's variance that the fit has absorbed."""
        share = self.freedom * float(self.weights @ self.weights) / self.weights.sum() ** 2
        return min(share / self.row_share, 0.9)

    @property
    def dispersion(self) -> float:
        """Pearson's estimate of the noise's variance over the model's."""
        seen = float(self.residual @ self.residual) / self.weights.sum()
        return max(seen / (1 - self.leverage) / self.row_share, 1e-12)

    @property
    def loss(self) -> float:
        """The deviance, or the squared error, that the true coefficients would leave."""
        deviance = deviance_of(self.outcome, self.linear, self.binary)
        return (
            deviance + self.freedom / self.row_share if self.binary else self.dispersion * len(self.outcome)
        )

    def predict(self, design: Design, levels: Array) -> Array:
        """A level that the fit never saw has no effect."""
        effects = np.append(self.effects, 0)[np.minimum(levels, len(self.effects))]
        return design @ self.coefficients + effects

    def refitted(self, design: Design, levels: Array, outcome: Array) -> "Fit":
        """The same terms and penalties on other rows. These coefficients are only where the search starts."""
        start = self.coefficients, self.effects[: levels.max() + 1]
        return _newton(
            design, levels, outcome, self.binary, start, self.penalties, 0, self.row_share, self.freedom
        )

    def fall_with(self, terms: Array) -> float:
        """How far the penalised deviance falls when `terms` join, with next to no penalty on them."""
        design, start = self.curvature.design.with_blocks(terms), np.zeros(terms.shape[1])
        penalties = np.insert(self.penalties, -1, np.full(terms.shape[1], FREE))
        start_at = np.append(self.coefficients, start), self.effects
        wider = _newton(
            design, self.curvature.levels, self.outcome, self.binary, start_at, penalties, 0, self.row_share
        )
        return max(self.cost - wider.cost, 0.0)


def fit(design: Design, levels: Array, outcome: Array, binary: bool, fixed: bool = False) -> Fit:
    """The design's first term must be a constant. A continuous outcome should have a variance near 1.

    `fixed` levels have no penalty, and each needs rows with different outcomes.
    """
    coefficients = np.zeros(len(design.block_of_term))
    coefficients[0] = logit(outcome.mean()) if binary else outcome.mean()
    penalties = np.append(first_penalties(design.block_of_term), FREE if fixed else 3.0)
    start = coefficients, np.zeros(levels.max() + 1)
    row_share = 1 - count_groups(levels) / len(levels) if fixed else 1.0
    return _newton(design, levels, outcome, binary, start, penalties, TUNING_STEPS, row_share)


def _newton(
    design: Design,
    levels: Array,
    outcome: Array,
    binary: bool,
    start: tuple[Array, Array],
    penalties: Array,
    tuning_steps: int,
    row_share: float,
    freedom: float = 0.0,
) -> Fit:
    """Newton's method with step halving. The penalties are updated after each of the first steps."""
    (coefficients, effects), is_fixed = start, row_share < 1
    block = np.append(design.block_of_term, 0 if is_fixed else len(design.blocks))
    linear = design @ coefficients + effects[levels]
    weighted_at, curvature = linear, None

    def cost(linear: Array, coefficients: Array, effects: Array) -> float:
        penalty = penalties[:-1] @ coefficients**2 + penalties[-1] * effects @ effects
        return deviance_of(outcome, linear, binary) + float(penalty)

    for step in range(MAX_STEPS):
        mean = expit(linear) if binary else linear
        if curvature is None or (binary and np.mean((linear - weighted_at) ** 2) > STALE):
            weights = mean * (1 - mean) + 1e-10 if binary else np.ones(len(mean))
            weighted_at, curvature = linear, Curvature(design, levels, weights)
        curvature.penalise(penalties[:-1], penalties[-1])
        slopes = (
            design.cross(outcome - mean) - penalties[:-1] * coefficients,
            np.bincount(levels, outcome - mean) - penalties[-1] * effects,
        )
        moves = curvature.solve(*slopes)
        change, size = design @ moves[0] + moves[1][levels], 1.0
        before = cost(linear, coefficients, effects) + 1e-9
        while size > 1e-6 and before < cost(
            linear + size * change, coefficients + size * moves[0], effects + size * moves[1]
        ):
            size /= 2
        linear = linear + size * change
        coefficients, effects = coefficients + size * moves[0], effects + size * moves[1]
        if step < tuning_steps:
            of_terms, of_levels = curvature.effective_terms()
            used = np.append(of_terms, 0 if is_fixed else of_levels)
            squares, freedom = np.append(coefficients**2, effects @ effects)[:, None], used.sum()
            left = max(row_share * len(outcome) - freedom, 1)
            noise = 1 / row_share if binary else deviance_of(outcome, linear, False) / left
            penalties, has_settled = tuned_penalties(penalties, block, used, squares / max(noise, 1e-8))
            tuning_steps = 0 if has_settled and step else tuning_steps
        elif not binary or slopes[0] @ moves[0] + slopes[1] @ moves[1] < 0.05:
            break
    assert curvature is not None
    final = cost(linear, coefficients, effects)
    return Fit(
        outcome, binary, coefficients, effects, penalties, linear, final, curvature, float(freedom), row_share
    )
