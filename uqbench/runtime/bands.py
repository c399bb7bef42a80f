"""A forecast's median, and the band that its conformal interval grows from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Interval = tuple[np.ndarray, np.ndarray]
_LEAST_SPREAD, _LARGEST_LOG = 1e-300, 700
_HALVINGS = 12


def interpolation(levels: Any, level: float) -> np.ndarray:
    """The weights of the quantiles at `levels` in the one at `level`."""
    return np.array([np.interp(level, levels, row) for row in np.eye(len(levels))])


def shifted_log(values: np.ndarray, shift: Any) -> np.ndarray:
    """Of a target that training never saw below 0."""
    return np.log(np.maximum(values + shift, 1e-6 * shift))


def median_of(forecast: Mapping[str, np.ndarray]) -> np.ndarray:
    if "quantiles" in forecast:
        return forecast["quantiles"] @ interpolation(forecast["levels"], 0.5)
    if "log_mean" in forecast:
        return np.exp(forecast["log_mean"]) - forecast["shift"]
    if "means" not in forecast or (means := forecast["means"]).shape[1] == 1:
        return forecast["mean"]
    low, step = means.min(axis=1), np.ptp(means, axis=1)
    for _ in range(_HALVINGS):
        z = ((low + (step := step / 2))[:, None] - means) / forecast["scales"]
        # NumPy has no erf. This is twice a Gaussian's distribution function less 1, within 3e-4.
        excess = np.tanh(0.7988 * z * (1 + 0.04417 * z * z)) * forecast.get("weights", 1)
        low = low + step * (excess.sum(axis=1) < 0)
    return low + step / 2


class Band(NamedTuple):
    """Quantiles are moved outwards (Romano et al., 2019), and a density's spread is scaled."""

    low: np.ndarray
    high: np.ndarray
    unit: np.ndarray | float
    shift: np.ndarray | None = None  # if the band is of the log of the target plus this

    @classmethod
    def of(cls, forecast: Mapping[str, np.ndarray], spread: np.ndarray, alpha: float) -> "Band":
        if (middle := forecast.get("log_mean")) is not None:
            return cls(middle, middle, forecast["log_scale"], forecast["shift"])
        if "quantiles" not in forecast:
            return cls(forecast["mean"], forecast["mean"], spread.clip(min=_LEAST_SPREAD))
        ends = (interpolation(forecast["levels"], level) for level in (alpha / 2, 1 - alpha / 2))
        low, high = (forecast["quantiles"] @ weights for weights in ends)
        return cls(low, high, 1.0)

    def reach_to(self, targets: np.ndarray) -> np.ndarray:
        targets = targets if self.shift is None else shifted_log(targets, self.shift)
        return np.maximum(self.low - targets, targets - self.high) / self.unit

    def grown(self, reach: float | np.ndarray, floor: float, ceiling: float) -> Interval:
        """A negative reach narrows a band of quantiles, but not past its middle."""
        middle, growth = (self.low + self.high) / 2, np.ravel(reach) * self.unit
        low, high = np.minimum(self.low - growth, middle), np.maximum(self.high + growth, middle)
        if self.shift is not None:
            high = np.where(high > _LARGEST_LOG, np.inf, high)
            low, high = np.exp(low) - self.shift, np.exp(high) - self.shift
        return low.clip(floor, ceiling), high.clip(floor, ceiling)
