"""From a deviance reduction to a gain, its interval, and the gains that a sample of some size can settle."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, chndtr, chndtrinc, fdtrc, ndtri, stdtrit

TAIL = 0.025  # on each side of the interval
POWER = 0.8
LINES_SHARE = 0.7  # of alpha
MAX_EXTRAPOLATION = 10  # times the sample's own size


@dataclass(frozen=True)
class Reduction:
    """A fall in deviance D. Under no effect it is a weighted sum of χ² variables (Rao and Scott)."""

    deviance: float = 0.0
    noise: float = 0.0  # the sum of the weights, which is D's mean
    noise_squared: float = 0.0  # the sum of their squares

    def __add__(self, other: "Reduction") -> "Reduction":
        return Reduction(
            self.deviance + other.deviance, self.noise + other.noise, self.noise_squared + other.noise_squared
        )

    @property
    def scale(self) -> float:
        return self.noise_squared / self.noise

    @property
    def freedom(self) -> float:
        return self.noise / self.scale

    def less(self, allowance: float) -> "Reduction":
        """With the root of D lowered by so many standard errors."""
        root = max(np.sqrt(self.deviance) - allowance * np.sqrt(self.scale), 0)
        return replace(self, deviance=float(root**2))

    def tail(self, units: int) -> float:
        """About the chance of so large a D under no effect."""
        return float(fdtrc(self.freedom, units - 1, self.deviance / self.noise))

    def _widened_scale(self, units: int) -> float:
        """The weights are estimated from the units, which widens an interval as Student's t does."""
        return float(self.scale * (stdtrit(units - 1, TAIL) / ndtri(TAIL)) ** 2)

    def _noncentrality(self, units: int, share_below: float) -> float:
        """The effect under which this share of samples would give a smaller D."""
        scale = self._widened_scale(units)
        x, freedom = self.deviance / scale, self.noise / scale
        return (
            0.0 if chndtr(x, freedom, 0) <= share_below else float(chndtrinc(x, freedom, share_below) * scale)
        )

    def lower(self, units: int) -> float:
        return self._noncentrality(units, 1 - TAIL)

    def upper(self, units: int, least_quantile: float = 0.5) -> float:
        """D counts as at least its median under no effect: an unusually small one would rule out too much."""
        scale = self._widened_scale(units)
        least = scale * chdtri(self.noise / scale, 1 - least_quantile)
        return replace(self, deviance=max(self.deviance, least))._noncentrality(units, TAIL)


@dataclass(frozen=True)
class Forecast:
    """What a sample can settle. Both gains fall in proportion to its size."""

    units: int
    loss: float  # the baseline's deviance, times the share of information that residualising keeps
    lines: Reduction  # only the noise counts: of the block that finds most effects
    family: Reduction  # and of all those that the upper bound always includes

    @classmethod
    def assuming(cls, units: int, loss: float, columns: int, probes: int) -> "Forecast":
        """For independent rows. A column has a line and a square; a probe, a score of doubled variance."""
        lines, scores = Reduction(0, columns, columns), Reduction(0, 2 * probes, 4 * probes)
        return cls(units, loss, lines if columns else scores, lines + lines + scores)

    def for_units(self, units: int) -> "Forecast":
        return replace(self, units=units, loss=self.loss * units / self.units)

    def findable(self, alpha: float) -> float:
        """The gain, from lines in the candidates, at which p ≤ alpha in 80% of samples."""
        freedom = self.lines.freedom
        needed = float(chndtrinc(chdtri(freedom, LINES_SHARE * alpha), freedom, 1 - POWER))
        return min(needed * self.lines.scale / self.loss, 1.0)

    @property
    def excludable(self) -> float:
        """The gain that the upper bound stays under in 80% of samples without an effect."""
        return min(replace(self.family, deviance=0).upper(self.units, POWER) / self.loss, 1.0)


def units_needed(units: int, settled: float, min_gain: float) -> int | None:
    """About how many units settle `min_gain`, if these settle the gain `settled`. None if that is far off."""
    if settled >= 1 or settled > MAX_EXTRAPOLATION * min_gain:
        return None
    return int(float(f"{max(units * settled / min_gain, 20):.2g}"))
