"""A distribution over a number, with named scores. Larger scores always mean more uncertain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.levels import LEVELS
from uqbench.core.predictive import Predictive, concatenate_by_name, mean_by_name, take_by_name
from uqbench.maths.precision import as_float64

# Every forecast has a `spread`. Some split it, so that spread^2 = aleatoric^2 + epistemic^2.
SpreadScore = Literal["spread"]
DecomposedScore = Literal[SpreadScore, "aleatoric", "epistemic"]

# Under y -> a y + b, locations become a x + b, and scales become a x. The others stay.
_LOCATIONS = ("mean", "means", "quantiles")
SCALE_NAMES = ("scales", "scale", "spread", "aleatoric", "epistemic")

# These keep the exponential of a forecast of log(y) from running away from the data.
_MAX_LOG_EXCESS = 1.0  # over the largest training target
_MAX_LOG_SCALE = 5.0

_LOWER_LEVEL = LEVELS.index(0.15)
_UPPER_LEVEL = LEVELS.index(0.85)
_NORMAL_WIDTH = 2.0729  # between those two quantiles of a standard normal


@dataclass(frozen=True)
class Forecast(Predictive):
    """A distribution over a numeric target for N inputs, with named uncertainty scores.

    A regressor's `Predictor` returns one, in the standardised units in which it got the labels.
    uqbench converts it back. Build it with a `from_...` constructor.

    Args:
        parameters: The `mean` [N], and the parameters of the distribution's family.
        scores: A tensor [N] for each score's name. Larger means more uncertain. `spread`,
            `aleatoric` and `epistemic` are standard deviations, in the units of the target.

    Example:
        >>> forecast = Forecast.from_gaussians(torch.tensor([[1.0]]), torch.tensor([[4.0]]))
        >>> forecast.parameters["mean"].item(), forecast.scores["spread"].item()
        (1.0, 2.0)
    """

    levels: ClassVar[tuple[float, ...]] = LEVELS

    parameters: dict[str, Tensor]
    scores: dict[str, Tensor]

    @classmethod
    def from_gaussians(cls, means: Tensor, noise: Tensor, doubt: Tensor | None = None) -> Self:
        """Build an equal mixture of K Gaussians, each N(mean, noise + doubt).

        With `doubt` or with several means, it also has the scores `aleatoric` and `epistemic`.

        Args:
            means: The means [N, K].
            noise: The aleatoric variance around each mean, broadcastable to [N, K].
            doubt: The epistemic variance of each mean [N, K], such as the posterior variance of a
                Gaussian process. It adds to the variance between the means. Pass it as the third
                argument, or by this name, which released programs use.

        Example:
            >>> mean, noise, doubt = torch.tensor([[[0.0]], [[9.0]], [[16.0]]])
            >>> scores = Forecast.from_gaussians(mean, noise, doubt).scores
            >>> {name: values.item() for name, values in scores.items()}
            {'spread': 5.0, 'aleatoric': 3.0, 'epistemic': 4.0}
        """
        means = as_float64(means)
        mean = means.mean(1)
        noise = as_float64(noise).expand_as(means)
        variances = noise
        epistemic_variance = (means - mean[:, None]).square().mean(1)
        if doubt is not None:
            variances = variances + as_float64(doubt)
            epistemic_variance = epistemic_variance + as_float64(doubt).mean(1)
        if doubt is None and means.shape[1] == 1:
            scores = {"spread": (noise.mean(1) + epistemic_variance).sqrt()}
        else:
            scores = _decomposed_scores(noise.mean(1), epistemic_variance)
        return cls({"mean": mean, "means": means, "scales": variances.sqrt()}, scores)

    @classmethod
    def from_student_t(cls, mean: Tensor, scale: Tensor, dof: Tensor) -> Self:
        """Build a Student's t distribution.

        Its standard deviation may be infinite, so its `spread` is half the width of its central
        68%, by a series in 1 / dof.

        Args:
            mean: The location [N].
            scale: The scale [N].
            dof: The degrees of freedom [N].

        Example:
            >>> mean, scale, dof = torch.tensor([[0.0], [2.0], [1000.0]])
            >>> round(Forecast.from_student_t(mean, scale, dof).scores["spread"].item(), 2)
            2.0
        """
        mean, scale, dof = map(as_float64, (mean, scale, dof))
        spread = scale * (1 + (1 / 2 + 1 / (3 * dof)) / dof)
        return cls({"mean": mean, "scale": scale, "dof": dof}, {"spread": spread})

    @classmethod
    def from_quantiles(cls, quantiles: Tensor) -> Self:
        """Build a distribution from its quantiles. Quantiles that cross are sorted.

        Its `spread` is that of the Gaussian whose central 70% is as wide.

        Args:
            quantiles: The values [N, Q] at `Forecast.levels`.

        Example:
            >>> uniform = torch.tensor([Forecast.levels])
            >>> round(Forecast.from_quantiles(uniform).parameters["mean"].item(), 2)
            0.5
        """
        quantiles = as_float64(quantiles).sort(1).values
        # Each quantile stands for the probability between the midpoints to its neighbours.
        edges = [0, *((lower + upper) / 2 for lower, upper in pairwise(LEVELS)), 1]
        mean = quantiles @ quantiles.new_tensor([upper - lower for lower, upper in pairwise(edges)])
        spread = (quantiles[:, _UPPER_LEVEL] - quantiles[:, _LOWER_LEVEL]) / _NORMAL_WIDTH
        return cls({"mean": mean, "quantiles": quantiles}, {"spread": spread})

    @classmethod
    def equal_mixture(cls, members: Sequence[Self]) -> Self:
        """Mix several models' forecasts equally, each as the Gaussian of its mean and spread."""
        means = _stacked_means(members)
        if "epistemic" not in members[0].scores:
            return cls.from_gaussians(means, _stacked_score(members, "spread") ** 2)
        noise = _stacked_score(members, "aleatoric") ** 2
        return cls.from_gaussians(means, noise, _stacked_score(members, "epistemic") ** 2)

    @classmethod
    def weighted_mixture(cls, members: Sequence[Self], weights: Tensor) -> Self:
        """Mix the Gaussians of several models' means and spreads, by `weights` [M]."""
        means = _stacked_means(members)
        scales = _stacked_score(members, "spread")
        mean = means @ weights
        scores = _decomposed_scores(
            aleatoric_variance=scales.square() @ weights,
            epistemic_variance=(means - mean[:, None]).square() @ weights,
        )
        components = {"means": means, "scales": scales, "weights": weights.expand_as(means)}
        return cls({"mean": mean} | components, scores)

    @classmethod
    def elementwise_mean(cls, members: Sequence[Self]) -> Self:
        return cls(
            mean_by_name([member.parameters for member in members]),
            mean_by_name([member.scores for member in members]),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            concatenate_by_name([part.parameters for part in parts]),
            concatenate_by_name([part.scores for part in parts]),
        )

    def take(self, rows: Tensor | slice) -> Self:
        return type(self)(take_by_name(self.parameters, rows), take_by_name(self.scores, rows))

    def arrays(self) -> dict[str, Tensor]:
        return self.parameters | self._score_arrays()

    def as_one_gaussian(self) -> Self:
        """Return the single Gaussian that has the same mean and spread."""
        mean = self.parameters["mean"]
        gaussian = {"mean": mean, "means": mean[:, None], "scales": self.scores["spread"][:, None]}
        return replace(self, parameters=gaussian)

    def widened(self, factor: Tensor | float) -> Self:
        """Return a copy that is stretched about its mean.

        Args:
            factor: What the spread is multiplied by. Below 1, it narrows the distribution.

        Example:
            >>> forecast = Forecast.from_gaussians(torch.zeros(1, 1), torch.ones(1, 1))
            >>> forecast.widened(3).scores["spread"].item()
            3.0
        """
        mean = self.parameters["mean"][:, None]

        def stretched(name: str, values: Tensor) -> Tensor:
            if name in _LOCATIONS and name != "mean":
                return mean + factor * (values - mean)
            return factor * values if name in SCALE_NAMES else values

        return type(self)(
            {name: stretched(name, values) for name, values in self.parameters.items()},
            {name: stretched(name, values) for name, values in self.scores.items()},
        )

    def with_scores(self, **scores: Tensor) -> Self:
        """Return a copy with further scores. One of the same name is replaced.

        Args:
            **scores: A tensor [N] for each name. Larger must mean more uncertain.

        Example:
            >>> forecast = Forecast.from_gaussians(torch.zeros(1, 1), torch.ones(1, 1))
            >>> list(forecast.with_scores(distance=torch.ones(1)).scores)
            ['spread', 'distance']
        """
        added = {name: as_float64(score) for name, score in scores.items()}
        return replace(self, scores=self.scores | added)

    def in_units_of(self, task: Task) -> Self:
        """Undo the target's standardisation and any logarithm, and keep the mean within bounds."""
        target = task.target
        assert target
        # As tensors, since an exported graph rounds plain numbers to float32 and drops tiny terms.
        constant = self.parameters["mean"].new_tensor
        target_mean, target_std = target.scaling
        forecast = self._affine(constant(target_mean / target_std), constant(target_std))
        if target.logs:
            shift, _, _, largest_log = target.logs
            forecast = forecast._exponentiated(constant(shift), constant(largest_log))
        mean = forecast.parameters["mean"]
        if target.floor is not None:
            mean = mean.maximum(constant(target.floor))
        if target.ceiling is not None:
            mean = mean.minimum(constant(target.ceiling))
        return replace(forecast, parameters=forecast.parameters | {"mean": mean})

    def _affine(self, shift: Tensor, factor: Tensor) -> Self:
        """Turn a forecast of y into one of (y + shift) * factor."""

        def converted(name: str, values: Tensor) -> Tensor:
            if name in _LOCATIONS:
                return (values + shift) * factor
            return values * factor if name in SCALE_NAMES else values

        return type(self)(
            {name: converted(name, values) for name, values in self.parameters.items()},
            {name: converted(name, values) for name, values in self.scores.items()},
        )

    def _exponentiated(self, shift: Tensor, largest_log: Tensor) -> Self:
        """Turn a forecast of log(y + shift) into one of y.

        Quantiles are mapped one by one. A density counts as one Gaussian, and becomes a log-normal.
        """
        max_log = largest_log + _MAX_LOG_EXCESS
        log_spread = self.scores["spread"].clamp(min=1e-9)
        if "quantiles" in self.parameters:
            quantiles = self.parameters["quantiles"].minimum(max_log).exp() - shift
            forecast = self.from_quantiles(quantiles)
        else:
            log_mean = self.parameters["mean"].minimum(max_log)
            log_scale = log_spread.clamp(max=_MAX_LOG_SCALE)
            shifted_mean = (log_mean + log_scale.square() / 2).minimum(max_log).exp()
            parameters = {
                "mean": shifted_mean - shift,
                "log_mean": log_mean,
                "log_scale": log_scale,
                "shift": shift.expand_as(log_mean),
            }
            spread = shifted_mean * (log_scale.square().exp() - 1).sqrt()
            forecast = type(self)(parameters, {"spread": spread})
        # The aleatoric and the epistemic part keep their shares of the spread.
        growth = forecast.scores["spread"] / log_spread
        scaled = {
            name: growth * values for name, values in self.scores.items() if name in SCALE_NAMES
        }
        return replace(forecast, scores=self.scores | scaled)


def _decomposed_scores(aleatoric_variance: Tensor, epistemic_variance: Tensor) -> dict[str, Tensor]:
    return {
        "spread": (aleatoric_variance + epistemic_variance).sqrt(),
        "aleatoric": aleatoric_variance.sqrt(),
        "epistemic": epistemic_variance.sqrt(),
    }


def _stacked_means(members: Sequence[Forecast]) -> Tensor:
    return torch.stack([member.parameters["mean"] for member in members], 1)  # [N, M]


def _stacked_score(members: Sequence[Forecast], name: str) -> Tensor:
    return torch.stack([member.scores[name] for member in members], 1)  # [N, M]
