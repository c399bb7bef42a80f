"""A forecast's median, and the band that its conformal interval is widened from.

A forecast is the arrays of one of the distributions in `uqbench.metrics.distributions`, by name.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

Interval = tuple[np.ndarray, np.ndarray]  # the lower and upper ends, each [N]
_MIN_SPREAD = 1e-300
_MAX_LOG = 700  # float64 overflows soon after exp of this
_MEDIAN_BISECTIONS = 12


def interpolation_weights(levels: np.ndarray, level: float) -> np.ndarray:
    """Return the weights [Q] that interpolate the quantile at `level` from those at `levels`."""
    return np.array([np.interp(level, levels, one_hot) for one_hot in np.eye(len(levels))])


def shifted_log(values: np.ndarray, shift: float | np.ndarray) -> np.ndarray:
    """Return log(values + shift), with a floor that keeps it finite for a negative value."""
    return np.log(np.maximum(values + shift, 1e-6 * shift))


def forecast_median(forecast: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the median [N] of a forecast in any of its forms."""
    if "quantiles" in forecast:
        return forecast["quantiles"] @ interpolation_weights(forecast["levels"], 0.5)
    if "log_mean" in forecast:
        return np.exp(forecast["log_mean"]) - forecast["shift"]
    if "means" in forecast and forecast["means"].shape[1] > 1:
        return _mixture_median(forecast["means"], forecast["scales"], forecast.get("weights", 1))
    return forecast["mean"]


def _mixture_median(
    means: np.ndarray, scales: np.ndarray, weights: np.ndarray | float
) -> np.ndarray:
    """Find the median of a mixture of Gaussians [N, K], by bisection between its outer means."""
    low, step = means.min(axis=1), np.ptp(means, axis=1)
    for _ in range(_MEDIAN_BISECTIONS):
        step = step / 2
        z = ((low + step)[:, None] - means) / scales
        # NumPy has no erf. This is 2 Phi(z) - 1, to within 3e-4.
        centred_cdf = np.tanh(0.7988 * z * (1 + 0.04417 * z * z))
        is_below_median = (centred_cdf * weights).sum(axis=1) < 0
        low = low + step * is_below_median
    return low + step / 2


class Band(NamedTuple):
    """The interval that conformal prediction starts from, and the unit in which it is widened.

    For a forecast of quantiles, it lies between two of them, and its unit is the target's
    (conformalized quantile regression; Romano et al., 2019). For a density, it is the mean alone,
    and its unit is the standard deviation (normalized residuals; Lei et al., 2018).
    """

    low: np.ndarray  # [N]
    high: np.ndarray
    unit: np.ndarray | float
    shift: np.ndarray | None = None  # if it is given, the band is for log(target + shift)

    @classmethod
    def of(cls, forecast: Mapping[str, np.ndarray], spread: np.ndarray, alpha: float) -> "Band":
        """Return the band of a forecast whose standard deviation is `spread`."""
        if "log_mean" in forecast:
            log_mean = forecast["log_mean"]
            return cls(log_mean, log_mean, forecast["log_scale"], forecast["shift"])
        if "quantiles" in forecast:
            quantiles, levels = forecast["quantiles"], forecast["levels"]
            low = quantiles @ interpolation_weights(levels, alpha / 2)
            high = quantiles @ interpolation_weights(levels, 1 - alpha / 2)
            return cls(low, high, 1.0)
        return cls(forecast["mean"], forecast["mean"], spread.clip(min=_MIN_SPREAD))

    def nonconformity_scores(self, targets: np.ndarray) -> np.ndarray:
        """Return how many units each target lies outside the band, which is negative inside it."""
        if self.shift is not None:
            targets = shifted_log(targets, self.shift)
        return np.maximum(self.low - targets, targets - self.high) / self.unit

    def widened(self, half_width: float | np.ndarray, floor: float, ceiling: float) -> Interval:
        """Return the band with `half_width` units added on each side, within the target's bounds.

        A negative half-width narrows a band of quantiles, but not past its middle.
        """
        middle = (self.low + self.high) / 2
        margin = np.ravel(half_width) * self.unit
        low = np.minimum(self.low - margin, middle)
        high = np.maximum(self.high + margin, middle)
        if self.shift is not None:
            high = np.where(high > _MAX_LOG, np.inf, high)
            low, high = np.exp(low) - self.shift, np.exp(high) - self.shift
        return low.clip(floor, ceiling), high.clip(floor, ceiling)
