"""A Gaussian process with a length scale for each input (Rasmussen and Williams, 2006).

For a number, the forecast is the posterior plus the noise. For classes it regresses on their
indicators, as in their section 6.5, and a softplus keeps those estimates of the probabilities
positive. A temperature follows. The OOD score is the posterior variance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from annotated_types import Le
from torch import Tensor, nn
from torch.nn.functional import one_hot, softplus

from uqbench.core.data import Task
from uqbench.core.forecast import DecomposedScore, Forecast
from uqbench.core.learner import Examples, Learned, Learner, State, kept_fold_indices
from uqbench.core.method import BothTasksMethod, Predictor
from uqbench.core.options import Count, Natural
from uqbench.core.prediction import Prediction, ProbabilityScore
from uqbench.core.splitting import Fold
from uqbench.maths.gp import Posterior, fit_kernel
from uqbench.maths.precision import as_float64
from uqbench.methods.learners import AsinhScaler, LearnerMethod, with_state

InducingPoints = Literal["rows", "blurred"]

_MAX_OPERATIONS = 1.5e10  # rows times the square of the inducing points
_SOFTPLUS_SCALE = 0.05  # below about this, an indicator's estimate is read as a log-probability


class GaussianProcess(nn.Module):
    """A Gaussian process, whose outputs are the means, their variance and that of the noise."""

    prior: Tensor  # the prior mean of each output

    def __init__(self, inducing_points: InducingPoints) -> None:
        super().__init__()
        if inducing_points == "rows":
            option = "method.inducing_points=blurred"
            self.held_rows = f"the inducing points of gp, which {option} avoids"
        self.points = AsinhScaler()  # model.pt stores the scaler under this name
        self.posterior = Posterior()
        self.prior = nn.Buffer(torch.empty(0))

    def forward(self, inputs: Tensor) -> Tensor:
        means, variance = self.posterior(self.points(inputs))
        noise = (self.posterior.signal * self.posterior.noise).expand_as(variance)
        return torch.cat([means + as_float64(self.prior), variance, noise], 1)


@dataclass(frozen=True, kw_only=True)
class Regression(Learner):
    """Gaussian process regression on the target, or on the classes' indicators.

    Each fold fits a kernel of its own, since length scales can memorise a few rows. The cache
    knows the class by this name.
    """

    steps: int
    inducing: int
    inducing_points: InducingPoints = "rows"

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        inputs, labels = map(torch.from_numpy, examples)
        targets = labels[:, None] if task.target else one_hot(labels, task.n_classes).float()
        is_blurred = self.inducing_points == "blurred"
        states, outputs = [], []
        for index, fold in enumerate(folds):
            process = GaussianProcess(self.inducing_points)
            process.points.fit(examples.inputs[fold.train])
            process.prior = targets[fold.train].mean(0)
            points = process.points(inputs[fold.train])
            centred = targets[fold.train] - process.prior
            # Two classes' indicators say the same, and would count twice.
            distinct = centred[:, :1] if task.n_classes == 2 else centred
            kernel = fit_kernel(points, distinct, self.steps)
            n_inducing = min(self.inducing, math.isqrt(int(_MAX_OPERATIONS / len(points))))
            process.posterior.fit(points, centred, kernel, n_inducing, is_blurred)
            outputs.append(process(inputs[fold.scored]))
            if index in kept_fold_indices(folds):
                states.append(process.state_dict())
        last_fold_fit = {
            "is_exact": n_inducing >= len(points) and not is_blurred,
            "noise_share": kernel.noise.item(),
        }
        return Learned(states, torch.cat(outputs), last_fold_fit, [{"epoch": self.steps}])


@dataclass(frozen=True, kw_only=True)
class GP(BothTasksMethod, LearnerMethod):
    """A Gaussian process, which learns how far apart two rows are in each input."""

    training_effort = 2

    ood_score: Literal[ProbabilityScore, DecomposedScore, "gp_variance"]
    steps: Annotated[Natural, Le(10_000)]
    inducing: Annotated[Count, Le(10_000)]
    inducing_points: InducingPoints = "rows"

    @property
    def learner(self) -> Learner:
        return self.shared_with(Regression)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return self.vector_predictor(with_state(GaussianProcess(self.inducing_points), state), task)

    def to_prediction(self, outputs: Tensor, task: Task) -> Prediction | Forecast:
        means, variance, noise = outputs[:, :-2], outputs[:, -2:-1], outputs[:, -1:]
        if task.target:
            forecast = Forecast.from_gaussians(means, noise, variance)
            return forecast.with_scores(gp_variance=variance[:, 0])
        prediction = Prediction.from_log_probs(softplus(means / _SOFTPLUS_SCALE).log())
        return prediction.with_scores(gp_variance=variance[:, 0])
