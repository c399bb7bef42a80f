"""The forms of a forecast, for N examples at once and in float64."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from uqbench.core.levels import LEVELS
from uqbench.runtime.bands import interpolation, shifted_log

_PAIRS_AT_ONCE = 2**18
_BISECTIONS = 48
_NEARLY_NORMAL = 1e7  # degrees of freedom, beyond which the t's formulas cancel
_LEAST_DOF = 1.001  # at 1 it has no mean, and its CRPS formula is 0 / 0


@dataclass(frozen=True, eq=False)
class Mixture:
    """Of Gaussians."""

    means: np.ndarray  # [N, K]
    scales: np.ndarray
    weights: np.ndarray | None = None  # None if they are equal

    @property
    def _shares(self) -> np.ndarray:
        equal = np.broadcast_to(1 / self.means.shape[1], self.means.shape)
        return equal if self.weights is None else self.weights

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.vecdot(special.ndtr((y[:, None] - self.means) / self.scales), self._shares)

    def quantile(self, level: float) -> np.ndarray:
        parts = self.means + special.ndtri(level) * self.scales
        low, high = parts.min(axis=1), parts.max(axis=1)
        for _ in range(_BISECTIONS if parts.shape[1] > 1 else 0):
            is_below = self.cdf(middle := (low + high) / 2) < level
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return (low + high) / 2

    def nll(self, y: np.ndarray) -> np.ndarray | None:
        logs = -np.square((y[:, None] - self.means) / self.scales) / 2 - np.log(self.scales)
        return math.log(2 * math.pi) / 2 - special.logsumexp(logs, axis=1, b=self._shares)

    def crps(self, y: np.ndarray) -> np.ndarray:
        """E|X - y| - E|X - X'| / 2, in closed form (Grimit et al., 2006)."""
        scores = np.vecdot(mean_distance(y[:, None] - self.means, self.scales), self._shares)
        size = _PAIRS_AT_ONCE // self.means.shape[1] ** 2 + 1
        for start in range(0, len(y), size):
            rows = slice(start, start + size)
            between, shares = (
                mutual_distances(self.means[rows], self.scales[rows]),
                self._shares[rows],
            )
            scores[rows] -= np.einsum("ni,nij,nj->n", shares, between, shares) / 2
        return scores


@dataclass(frozen=True, eq=False)
class StudentT:
    mean: np.ndarray  # [N]
    scale: np.ndarray
    dof: np.ndarray

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return special.stdtr(self.dof.clip(max=_NEARLY_NORMAL), (y - self.mean) / self.scale)

    def quantile(self, level: float) -> np.ndarray:
        return self.mean + self.scale * special.stdtrit(self.dof.clip(max=_NEARLY_NORMAL), level)

    def nll(self, y: np.ndarray) -> np.ndarray | None:
        return np.log(self.scale) - _log_t(
            (y - self.mean) / self.scale, self.dof.clip(max=_NEARLY_NORMAL)
        )

    def crps(self, y: np.ndarray) -> np.ndarray:
        z, dof = (y - self.mean) / self.scale, self.dof.clip(_LEAST_DOF, _NEARLY_NORMAL)
        betas = np.exp(special.betaln(0.5, dof - 0.5) - 2 * special.betaln(0.5, dof / 2))
        rest = 2 * (np.exp(_log_t(z, dof)) * (dof + z * z) - np.sqrt(dof) * betas) / (dof - 1)
        return self.scale * (z * (2 * special.stdtr(dof, z) - 1) + rest)


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Linear between its levels, and flat beyond them. It has no density."""

    quantiles: np.ndarray  # [N, Q], rising
    levels: np.ndarray  # [Q]

    def cdf(self, y: np.ndarray) -> np.ndarray:
        levels, values = self._knots()
        return self._reached(y, values) @ np.diff(levels)

    def quantile(self, level: float) -> np.ndarray:
        return self.quantiles @ interpolation(self.levels, level)

    def nll(self, y: np.ndarray) -> np.ndarray | None:
        return None

    def crps(self, y: np.ndarray) -> np.ndarray:
        """Twice the integral of the pinball loss, which Simpson's rule gives exactly."""
        levels, values = self._knots()
        turn, total = self._reached(y, values), np.zeros(len(y))
        for start, end in ((np.zeros_like(turn), turn), (turn, np.ones_like(turn))):
            for place, weight in ((start, 1), ((start + end) / 2, 4), (end, 1)):
                level = levels[:-1] + place * np.diff(levels)
                error = y[:, None] - values[:, :-1] - place * np.diff(values)
                pinball = np.maximum(level * error, (level - 1) * error)
                total += weight / 3 * (pinball * (end - start)) @ np.diff(levels)
        return total

    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        return np.r_[0, self.levels, 1], np.pad(self.quantiles, ((0, 0), (1, 1)), "edge")

    @staticmethod
    def _reached(y: np.ndarray, values: np.ndarray) -> np.ndarray:
        """How far through each stretch between two levels y lies."""
        above, widths = y[:, None] - values[:, :-1], np.diff(values)
        shares = np.divide(above, widths, out=np.sign(above) / 2 + 0.5, where=widths > 0)
        return shares.clip(0, 1)


@dataclass(frozen=True, eq=False)
class LogNormal:
    """log(y + shift) is Gaussian."""

    log_mean: np.ndarray  # [N]
    log_scale: np.ndarray
    shift: np.ndarray

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return special.ndtr(self._standardised(y))

    def quantile(self, level: float) -> np.ndarray:
        return np.exp(self.log_mean + special.ndtri(level) * self.log_scale) - self.shift

    def nll(self, y: np.ndarray) -> np.ndarray | None:
        of_logs = self._standardised(y) ** 2 / 2 + np.log(math.sqrt(2 * math.pi) * self.log_scale)
        return of_logs + shifted_log(y, self.shift)

    def crps(self, y: np.ndarray) -> np.ndarray:
        """Baran and Lerch (2015)."""
        z, scale = self._standardised(y), self.log_scale
        rest = special.ndtr(z - scale) - special.ndtr(-scale / math.sqrt(2))
        mean = np.exp(self.log_mean + scale**2 / 2)
        return (y + self.shift) * (2 * special.ndtr(z) - 1) - 2 * mean * rest

    def _standardised(self, y: np.ndarray) -> np.ndarray:
        return (shifted_log(y, self.shift) - self.log_mean) / self.log_scale


Distribution = Mixture | StudentT | Quantiles | LogNormal


def distribution_of(arrays: Mapping[str, Any]) -> Distribution:
    if "quantiles" in arrays:
        return Quantiles(arrays["quantiles"], np.asarray(arrays.get("levels", LEVELS)))
    if "log_mean" in arrays:
        return LogNormal(arrays["log_mean"], arrays["log_scale"], arrays["shift"])
    if "dof" in arrays:
        return StudentT(arrays["mean"], arrays["scale"], arrays["dof"])
    return Mixture(arrays["means"], arrays["scales"], arrays.get("weights"))


def mutual_distances(means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """E|X - X'| [N, K, K] for each pair of K independent Gaussians."""
    gaps = means[:, None] - means[:, :, None]
    return mean_distance(gaps, np.hypot(scales[:, None], scales[:, :, None]))


def mean_distance(gap: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """E|X| of a Gaussian."""
    z = gap / scale
    return gap * special.erf(z / math.sqrt(2)) + scale * math.sqrt(2 / math.pi) * np.exp(-z * z / 2)


def _log_t(z: np.ndarray, dof: np.ndarray) -> np.ndarray:
    return -special.betaln(0.5, dof / 2) - np.log(dof) / 2 - (dof + 1) / 2 * np.log1p(z * z / dof)
