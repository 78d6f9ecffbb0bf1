"""The gain that unlimited data would give, its interval, and the sample that would settle a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, chndtr, chndtrinc, ndtri, stdtrit

from limen.records import Array

TAIL = 0.025
SETTLED = 0.85  # the share of studies that must reach a verdict; a little above the 80% that is promised
SIMULATED_STUDIES = 1000


@dataclass(frozen=True)
class Fall:
    """How far the deviance falls when some terms are fitted, and how far it would by noise alone.

    With u the terms' whitened scores and M their variance, `noise` is tr M, `noise_variance` is 2 tr M², and
    `along` is uᵀMu, rescaled from uᵀu to `size`.
    """

    size: float
    noise: float
    noise_variance: float
    along: float

    @classmethod
    def measured(cls, scores: Array, sums: Array, size: float | None = None) -> "Fall":
        """From u and its sums by unit [terms, units]. Without a `size` from a refit, that is uᵀu."""
        squared = float(scores @ scores)
        size = squared if size is None else size
        own = (sums**2).sum(axis=0)
        # A unit's product with itself is part of `noise`, and so does not make size − noise vary.
        variance = 2 * max(float(((sums @ sums.T) ** 2).sum() - own @ own), 0)
        along = float(((scores @ sums) ** 2).sum()) * size / max(squared, 1e-300)
        return cls(size, float(own.sum()), variance, along)

    def __add__(self, other: "Fall") -> "Fall":
        return Fall(
            self.size + other.size,
            self.noise + other.noise,
            self.noise_variance + other.noise_variance,
            self.along + other.along,
        )

    @property
    def scale(self) -> float:
        """The s for which size / s is taken as a noncentral χ², erring toward a wider one."""
        noise, size = max(self.noise, 1e-300), max(self.size, 1e-300)
        return max(self.noise_variance / (2 * noise), self.along / size, 1e-300)

    def bound(self, units: int, *, upper: bool) -> float:
        """An end of the 95% interval for the part of the fall that is not noise."""
        # The variance comes from few units, so the interval widens as a t interval does.
        scale = self.scale * (stdtrit(units - 1, TAIL) / ndtri(TAIL)) ** 2
        freedom = max(self.noise / scale, 1e-3)
        statistic = self.size / scale
        if upper:
            # Scores that are small by luck would bound the gain at zero, however few the rows.
            statistic = max(statistic, chdtri(max(freedom, 1), 0.5))
        below = TAIL if upper else 1 - TAIL
        if statistic > 1e5:
            return float((np.sqrt(max(statistic - freedom, 0)) - ndtri(below)) ** 2 * scale)
        if chndtr(statistic, freedom, 0) <= below:
            return 0.0
        return float(chndtrinc(statistic, freedom, below) * scale)


@dataclass(frozen=True)
class Outlook:
    """What a larger sample of the same kind would show."""

    clusters: int
    loss: float
    main: Fall
    further: tuple[Fall, ...]

    def clusters_needed(self, alpha: float, min_gain: float) -> int:
        """For most studies to end in a verdict, at whichever true gain is hardest to settle."""
        rng = np.random.default_rng(0)
        scale = self.main.scale
        freedom = max(self.main.noise / scale, 1)
        critical = chdtri(freedom, 0.7 * alpha)
        sizes = np.linspace(0, 1.5 * critical, 8)[:, None]
        main = rng.noncentral_chisquare(freedom, sizes, (len(sizes), SIMULATED_STUDIES))
        upper = normal_upper(scale * (main - freedom), 2 * freedom * scale**2, scale)
        for shape in self.further:
            variance = max(shape.noise_variance, 2 * shape.noise * scale)
            excess = scale * (main - freedom) + np.sqrt(variance) * rng.standard_normal(SIMULATED_STUDIES)
            upper = np.maximum(upper, normal_upper(excess, 2 * freedom * scale**2 + variance, scale))
        hardest = np.quantile(np.where(main > critical, 0, upper), SETTLED, axis=1).max()
        needed = max(self.clusters * hardest / (self.loss * min_gain), 1.5 * self.clusters, 20)
        digits = 10 ** max(int(np.log10(needed)) - 1, 0)
        return int(np.ceil(needed / digits) * digits)


def normal_upper(excess: Array, variance: float, scale: float) -> Array:
    """The λ from which `excess` lies 1.96 standard deviations down, if its variance is variance + 4 sλ."""
    z2, excess = ndtri(TAIL) ** 2, np.maximum(excess, 0)
    return excess + 2 * z2 * scale + np.sqrt(z2 * (variance + 4 * scale * excess + 4 * z2 * scale**2))


def gain_and_interval(
    fitted: Fall, unfound: Sequence[Fall], units: int, loss: float, visible: float
) -> tuple[float, tuple[float, float]]:
    """The relative gain of the `fitted` terms. The upper end allows for any one shape that was not found.

    `visible` is the share of a real effect that the terms can show.
    """
    lower = fitted.bound(units, upper=False)
    upper = max(fall.bound(units, upper=True) for fall in (fitted, *(fitted + f for f in unfound))) / visible
    # Each unit's sum holds its share of the effect, which would otherwise count as noise.
    estimate = (fitted.size - fitted.noise) * units / (units - 1)
    gain, low, high = np.clip(np.array([estimate, lower, upper]) / loss, 0, 1).tolist()
    return gain, (min(low, gain), max(high, gain))
