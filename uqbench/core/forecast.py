"""A distribution over a number, with named scores. Larger scores always mean more uncertain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Literal

import torch
from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.levels import LEVELS
from uqbench.maths.precision import precise

SpreadScore = Literal["spread"]
SplitScore = Literal[SpreadScore, "aleatoric", "epistemic"]

_PLACES = ("mean", "means", "quantiles")
SIZES = ("scales", "scale", "spread", "aleatoric", "epistemic")
_MOST_GROWTH, _WIDEST_LOGS = 1.0, 5.0  # an exponential must not run away from the data
_MIDDLE = LEVELS.index(0.15), LEVELS.index(0.85)
_MIDDLE_WIDTH = 2.0729  # of a standard normal


@dataclass(frozen=True)
class Forecast:
    """A predictor gives it in standardised units, as it got the labels."""

    levels: ClassVar[tuple[float, ...]] = LEVELS

    parameters: dict[str, Tensor]  # `mean` [N], and those of its form
    scores: dict[str, Tensor]  # each [N]; `spread`, `aleatoric` and `epistemic` are deviations

    @classmethod
    def from_gaussians(
        cls, means: Tensor, noise: Tensor, doubt: Tensor | None = None
    ) -> "Forecast":
        """An equal mixture, from means [N, K] and the variances of the noise around them.

        `doubt` is each mean's own variance. With it or with several means, the spread is split.
        """
        means = precise(means)
        noise, mean = precise(noise).expand_as(means), means.mean(1)
        variances = noise if doubt is None else noise + precise(doubt)
        epistemic = (means - mean[:, None]).square().mean(1)
        epistemic = epistemic if doubt is None else epistemic + precise(doubt).mean(1)
        scores = {"spread": (noise.mean(1) + epistemic).sqrt()}
        if doubt is not None or means.shape[1] > 1:
            scores |= {"aleatoric": noise.mean(1).sqrt(), "epistemic": epistemic.sqrt()}
        return cls({"mean": mean, "means": means, "scales": variances.sqrt()}, scores)

    @classmethod
    def from_student_t(cls, mean: Tensor, scale: Tensor, dof: Tensor) -> "Forecast":
        """Each [N]. Its deviation may be infinite, so its spread is half of its central 68%."""
        mean, scale, dof = map(precise, (mean, scale, dof))
        spread = scale * (1 + (1 / 2 + 1 / (3 * dof)) / dof)
        return cls({"mean": mean, "scale": scale, "dof": dof}, {"spread": spread})

    @classmethod
    def from_quantiles(cls, quantiles: Tensor) -> "Forecast":
        """[N, Q] at `Forecast.levels`. Any that cross are sorted."""
        quantiles = precise(quantiles).sort(1).values
        edges = [0, *((a + b) / 2 for a, b in pairwise(LEVELS)), 1]
        mean = quantiles @ quantiles.new_tensor([b - a for a, b in pairwise(edges)])
        spread = (quantiles[:, _MIDDLE[1]] - quantiles[:, _MIDDLE[0]]) / _MIDDLE_WIDTH
        return cls({"mean": mean, "quantiles": quantiles}, {"spread": spread})

    @classmethod
    def averaged(cls, votes: Sequence["Forecast"]) -> "Forecast":
        """A mixture in which each vote counts as a Gaussian."""
        means = torch.stack([vote.parameters["mean"] for vote in votes], 1)
        if "epistemic" not in votes[0].scores:
            return cls.from_gaussians(
                means, torch.stack([v.scores["spread"] for v in votes], 1) ** 2
            )
        noise, doubt = (
            torch.stack([v.scores[n] for v in votes], 1) ** 2 for n in ("aleatoric", "epistemic")
        )
        return cls.from_gaussians(means, noise, doubt)

    @classmethod
    def typical(cls, votes: Sequence["Forecast"]) -> "Forecast":
        """The mean of their parameters and scores, to which their disagreement adds nothing."""

        def mean(named: list[dict[str, Tensor]]) -> dict[str, Tensor]:
            return {name: torch.stack([each[name] for each in named]).mean(0) for name in named[0]}

        return cls(mean([v.parameters for v in votes]), mean([v.scores for v in votes]))

    @classmethod
    def mixed(cls, votes: Sequence["Forecast"], weights: Tensor) -> "Forecast":
        """A mixture in which each vote counts as a Gaussian, with weights [M] that sum to 1."""
        means = torch.stack([vote.parameters["mean"] for vote in votes], 1)
        scales = torch.stack([vote.scores["spread"] for vote in votes], 1)
        mean, noise = means @ weights, scales.square() @ weights
        doubt = (means - mean[:, None]).square() @ weights
        return cls(
            {"mean": mean, "means": means, "scales": scales, "weights": weights.expand_as(means)},
            {
                "spread": (noise + doubt).sqrt(),
                "aleatoric": noise.sqrt(),
                "epistemic": doubt.sqrt(),
            },
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Forecast"]) -> "Forecast":
        return cls(
            {n: torch.cat([part.parameters[n] for part in parts]) for n in parts[0].parameters},
            {n: torch.cat([part.scores[n] for part in parts]) for n in parts[0].scores},
        )

    def take(self, rows: Tensor | slice) -> "Forecast":
        """On the CPU."""
        return Forecast(
            {name: values.cpu()[rows] for name, values in self.parameters.items()},
            {name: values.cpu()[rows] for name, values in self.scores.items()},
        )

    def as_one_gaussian(self) -> "Forecast":
        mean, spread = self.parameters["mean"], self.scores["spread"]
        return replace(
            self, parameters={"mean": mean, "means": mean[:, None], "scales": spread[:, None]}
        )

    def widened(self, factor: Tensor | float) -> "Forecast":
        """Stretched about its mean."""
        mean = self.parameters["mean"][:, None]

        def stretched(name: str, values: Tensor) -> Tensor:
            if name in _PLACES and values.ndim > 1:
                return mean + factor * (values - mean)
            return factor * values if name in SIZES else values

        return Forecast(
            {name: stretched(name, values) for name, values in self.parameters.items()},
            {name: stretched(name, values) for name, values in self.scores.items()},
        )

    def with_scores(self, **scores: Tensor) -> "Forecast":
        added = {name: precise(score) for name, score in scores.items()}
        return replace(self, scores=self.scores | added)

    def in_units_of(self, task: Task) -> "Forecast":
        assert task.target
        # As tensors, since an exported graph rounds plain numbers to float32 and drops tiny terms.
        target, like = task.target, self.parameters["mean"]
        mean, deviation = target.scaling
        shift, factor = map(like.new_tensor, (mean / deviation, deviation))

        def converted(named: dict[str, Tensor]) -> dict[str, Tensor]:
            places = {name: own + shift for name, own in named.items() if name in _PLACES}
            sizes = {name: own for name, own in named.items() if name in SIZES}
            return named | {name: own * factor for name, own in (places | sizes).items()}

        forecast = Forecast(converted(self.parameters), converted(self.scores))
        if target.logs:
            forecast = forecast._of_exponential(*map(like.new_tensor, target.logs[::3]))
        if target.floor is not None:
            floor = like.new_tensor(target.floor)
            forecast.parameters["mean"] = forecast.parameters["mean"].maximum(floor)
        if target.ceiling is not None:
            ceiling = like.new_tensor(target.ceiling)
            forecast.parameters["mean"] = forecast.parameters["mean"].minimum(ceiling)
        return forecast

    def _of_exponential(self, shift: Tensor, largest: Tensor) -> "Forecast":
        """From a forecast of log(y + shift) to one of y. A density counts as one Gaussian there."""
        most, spread = largest + _MOST_GROWTH, self.scores["spread"].clamp(min=1e-9)
        if (logs := self.parameters.get("quantiles")) is not None:
            found = Forecast.from_quantiles(logs.minimum(most).exp() - shift)
        else:
            middle, scale = self.parameters["mean"].minimum(most), spread.clamp(max=_WIDEST_LOGS)
            mean = (middle + scale.square() / 2).minimum(most).exp()
            form = {"log_mean": middle, "log_scale": scale, "shift": shift.expand_as(middle)}
            deviation = mean * (scale.square().exp() - 1).sqrt()
            found = Forecast({"mean": mean - shift} | form, {"spread": deviation})
        ratio = found.scores["spread"] / spread
        sizes = {name: ratio * own for name, own in self.scores.items() if name in SIZES}
        return replace(found, scores=self.scores | sizes)

    def arrays(self) -> dict[str, Tensor]:
        """By the names that a run stores them under."""
        return self.parameters | {f"score_{name}": values for name, values in self.scores.items()}
