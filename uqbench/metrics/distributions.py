"""The predictive distributions of a regressor, each for N examples at once and in float64.

All have the same methods. `cdf(y)`, `nll(y)` and `crps(y)` take the targets [N], and `quantile`
takes one level. The CRPS is the continuous ranked probability score. The names of the fields are
those of the stored arrays.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from uqbench.core.levels import LEVELS
from uqbench.runtime.bands import interpolation_weights, shifted_log

_PAIRS_AT_ONCE = 2**18
_BISECTIONS = 48
_MAX_DOF = 1e7  # beyond this a t is a Gaussian, and its formulas lose their digits
_MIN_DOF = 1.001  # at 1 a t has no mean, and its CRPS formula is 0 / 0


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mixture of K Gaussians. With K = 1 it is a plain Gaussian."""

    means: np.ndarray  # [N, K]
    scales: np.ndarray  # [N, K] standard deviations
    weights: np.ndarray | None = None  # [N, K], or None if they are equal

    @property
    def _weights(self) -> np.ndarray:
        if self.weights is None:
            return np.broadcast_to(1 / self.means.shape[1], self.means.shape)
        return self.weights

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.vecdot(special.ndtr((y[:, None] - self.means) / self.scales), self._weights)

    def quantile(self, level: float) -> np.ndarray:
        """Find the quantile by bisection, between the outermost of the components' own."""
        component_quantiles = self.means + special.ndtri(level) * self.scales
        low, high = component_quantiles.min(axis=1), component_quantiles.max(axis=1)
        if self.means.shape[1] > 1:
            for _ in range(_BISECTIONS):
                middle = (low + high) / 2
                is_below = self.cdf(middle) < level
                low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return (low + high) / 2

    def nll(self, y: np.ndarray) -> np.ndarray | None:
        z = (y[:, None] - self.means) / self.scales
        log_densities = -np.square(z) / 2 - np.log(self.scales)
        return math.log(2 * math.pi) / 2 - special.logsumexp(log_densities, axis=1, b=self._weights)

    def crps(self, y: np.ndarray) -> np.ndarray:
        """Return E|X - y| - E|X - X'| / 2, in closed form (Grimit et al., 2006)."""
        crps = np.vecdot(mean_distance(y[:, None] - self.means, self.scales), self._weights)
        rows_at_once = _PAIRS_AT_ONCE // self.means.shape[1] ** 2 + 1
        for start in range(0, len(y), rows_at_once):
            rows = slice(start, start + rows_at_once)
            distances = mutual_distances(self.means[rows], self.scales[rows])
            weights = self._weights[rows]
            crps[rows] -= np.einsum("ni,nij,nj->n", weights, distances, weights) / 2
        return crps


@dataclass(frozen=True, eq=False)
class StudentT:
    """Student's t distribution, shifted and scaled."""

    mean: np.ndarray  # [N]
    scale: np.ndarray  # [N]
    dof: np.ndarray  # [N] degrees of freedom

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return special.stdtr(self.dof.clip(max=_MAX_DOF), (y - self.mean) / self.scale)

    def quantile(self, level: float) -> np.ndarray:
        return self.mean + self.scale * special.stdtrit(self.dof.clip(max=_MAX_DOF), level)

    def nll(self, y: np.ndarray) -> np.ndarray | None:
        z = (y - self.mean) / self.scale
        return np.log(self.scale) - _t_log_density(z, self.dof.clip(max=_MAX_DOF))

    def crps(self, y: np.ndarray) -> np.ndarray:
        """Return the CRPS in closed form, from the standard t's density f and distribution F.

        For z = (y - mean) / scale, v degrees of freedom and the beta function B, it is scale times
        z (2 F(z) - 1) + 2 (f(z) (v + z^2) - sqrt(v) B(1/2, v - 1/2) / B(1/2, v/2)^2) / (v - 1).
        """
        z = (y - self.mean) / self.scale
        dof = self.dof.clip(_MIN_DOF, _MAX_DOF)
        density = np.exp(_t_log_density(z, dof))
        beta_ratio = np.exp(special.betaln(0.5, dof - 0.5) - 2 * special.betaln(0.5, dof / 2))
        second_term = 2 * (density * (dof + z * z) - np.sqrt(dof) * beta_ratio) / (dof - 1)
        return self.scale * (z * (2 * special.stdtr(dof, z) - 1) + second_term)


@dataclass(frozen=True, eq=False)
class Quantiles:
    """A quantile function that is linear between Q levels and flat beyond. It has no density."""

    quantiles: np.ndarray  # [N, Q], rising
    levels: np.ndarray  # [Q]

    def cdf(self, y: np.ndarray) -> np.ndarray:
        levels, values = self._knots()
        return _share_of_segments_below(y, values) @ np.diff(levels)

    def quantile(self, level: float) -> np.ndarray:
        return self.quantiles @ interpolation_weights(self.levels, level)

    def nll(self, y: np.ndarray) -> np.ndarray | None:
        return None

    def crps(self, y: np.ndarray) -> np.ndarray:
        """Return twice the integral of the pinball loss over the levels.

        On each segment the loss is quadratic before and after the point where the quantile passes
        y. So Simpson's rule on those two pieces is exact.
        """
        levels, values = self._knots()
        crossing = _share_of_segments_below(y, values)
        crps = np.zeros(len(y))
        for start, end in ((np.zeros_like(crossing), crossing), (crossing, np.ones_like(crossing))):
            for position, weight in ((start, 1), ((start + end) / 2, 4), (end, 1)):
                level = levels[:-1] + position * np.diff(levels)
                error = y[:, None] - values[:, :-1] - position * np.diff(values)
                pinball = np.maximum(level * error, (level - 1) * error)
                crps += weight / 3 * (pinball * (end - start)) @ np.diff(levels)
        return crps

    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the levels [Q + 2] and the quantiles [N, Q + 2], extended to 0 and to 1."""
        return np.r_[0, self.levels, 1], np.pad(self.quantiles, ((0, 0), (1, 1)), "edge")


def _share_of_segments_below(y: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return how much of each segment between two knots lies below y, from 0 to 1."""
    offsets = y[:, None] - knots[:, :-1]
    widths = np.diff(knots)
    if_no_width = np.sign(offsets) / 2 + 0.5
    return np.divide(offsets, widths, out=if_no_width, where=widths > 0).clip(0, 1)


@dataclass(frozen=True, eq=False)
class LogNormal:
    """A shifted log-normal distribution, under which log(y + shift) is Gaussian."""

    log_mean: np.ndarray  # [N]
    log_scale: np.ndarray  # [N]
    shift: np.ndarray  # [N]

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return special.ndtr(self._standardised(y))

    def quantile(self, level: float) -> np.ndarray:
        return np.exp(self.log_mean + special.ndtri(level) * self.log_scale) - self.shift

    def nll(self, y: np.ndarray) -> np.ndarray | None:
        z = self._standardised(y)
        gaussian_nll = z**2 / 2 + np.log(math.sqrt(2 * math.pi) * self.log_scale)
        return gaussian_nll + shifted_log(y, self.shift)  # the second term is the log's Jacobian

    def crps(self, y: np.ndarray) -> np.ndarray:
        """Return the CRPS in the closed form of Baran and Lerch (2015)."""
        z, scale = self._standardised(y), self.log_scale
        mean = np.exp(self.log_mean + scale**2 / 2)
        cdf_gap = special.ndtr(z - scale) - special.ndtr(-scale / math.sqrt(2))
        return (y + self.shift) * (2 * special.ndtr(z) - 1) - 2 * mean * cdf_gap

    def _standardised(self, y: np.ndarray) -> np.ndarray:
        return (shifted_log(y, self.shift) - self.log_mean) / self.log_scale


Distribution = Mixture | StudentT | Quantiles | LogNormal


def distribution_from_arrays(arrays: Mapping[str, np.ndarray | float | None]) -> Distribution:
    """Return the distribution whose parameters are among these arrays, by their stored names."""

    def array(name: str) -> np.ndarray:
        return np.asarray(arrays[name])

    if "quantiles" in arrays:
        return Quantiles(array("quantiles"), np.asarray(arrays.get("levels", LEVELS)))
    if "log_mean" in arrays:
        return LogNormal(array("log_mean"), array("log_scale"), array("shift"))
    if "dof" in arrays:
        return StudentT(array("mean"), array("scale"), array("dof"))
    weights = array("weights") if "weights" in arrays else None
    return Mixture(array("means"), array("scales"), weights)


def mutual_distances(means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return E|X - X'| as [N, K, K], for each pair of K independent Gaussians."""
    gaps = means[:, None] - means[:, :, None]
    return mean_distance(gaps, np.hypot(scales[:, None], scales[:, :, None]))


def mean_distance(mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return E|X| for a Gaussian X with this mean and standard deviation."""
    z = mean / scale
    from_mean = mean * special.erf(z / math.sqrt(2))
    return from_mean + scale * math.sqrt(2 / math.pi) * np.exp(-z * z / 2)


def _t_log_density(z: np.ndarray, dof: np.ndarray) -> np.ndarray:
    return -special.betaln(0.5, dof / 2) - np.log(dof) / 2 - (dof + 1) / 2 * np.log1p(z * z / dof)
