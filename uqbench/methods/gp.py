"""A Gaussian process with a length scale for each input (Rasmussen and Williams, 2006).

For classes it regresses on their indicators, as in their section 6.5. A softplus keeps those
estimates of the probabilities positive, and a temperature follows. The OOD score is the posterior
variance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from annotated_types import Le
from torch import Tensor, nn
from torch.nn.functional import one_hot, softplus

from uqbench.core.data import Task
from uqbench.core.learner import Examples, Learned, Learner, State, kept
from uqbench.core.method import Predictor
from uqbench.core.options import Count, Natural
from uqbench.core.prediction import Prediction, ProbabilityScore
from uqbench.core.splitting import Fold
from uqbench.maths.gp import Posterior, best_kernel
from uqbench.maths.precision import precise
from uqbench.methods.learners import LearnerMethod, Squashing, VectorPredictor, with_state

_MOST_WORK = 1.5e10  # rows times the square of the inducing points
_SOFTNESS = 0.05  # below about this, an indicator's estimate is read as a log-probability
InducingPoints = Literal["rows", "blurred"]


class Process(nn.Module):
    """Its outputs are the means, the function's variance and the noise's."""

    prior: Tensor

    def __init__(self, inducing_points: InducingPoints) -> None:
        super().__init__()
        if inducing_points == "rows":
            option = "method.inducing_points=blurred"
            self.held_rows = f"the inducing points of gp, which {option} avoids"
        self.points, self.posterior = Squashing(), Posterior()
        self.prior = nn.Buffer(torch.empty(0))

    def forward(self, inputs: Tensor) -> Tensor:
        means, variance = self.posterior(self.points(inputs))
        noise = (self.posterior.signal * self.posterior.noise).expand_as(variance)
        return torch.cat([means + precise(self.prior), variance, noise], 1)


@dataclass(frozen=True, kw_only=True)
class Regression(Learner):
    steps: int
    inducing: int
    inducing_points: InducingPoints = "rows"

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        """Each fold has its own kernel, since length scales can learn a few rows by heart."""
        inputs, labels = map(torch.from_numpy, examples)
        targets = labels[:, None] if task.target else one_hot(labels, task.n_classes).float()
        states, outputs, blurs = [], [], self.inducing_points == "blurred"
        for k, fold in enumerate(folds):
            process = Process(self.inducing_points)
            process.points.fit(examples.inputs[fold.train])
            process.prior = targets[fold.train].mean(0)
            points, rest = process.points(inputs[fold.train]), targets[fold.train] - process.prior
            # Two classes' indicators say the same, and would count twice.
            kernel = best_kernel(points, rest[:, :1] if task.n_classes == 2 else rest, self.steps)
            inducing = min(self.inducing, math.isqrt(int(_MOST_WORK / len(points))))
            process.posterior.fit(points, rest, kernel, inducing, blurs)
            outputs.append(process(inputs[fold.scored]))
            if k in kept(folds):
                states.append(process.state_dict())
        is_exact = inducing >= len(points) and not blurs
        fitted = {"is_exact": is_exact, "noise_share": kernel.noise.item()}
        return Learned(states, torch.cat(outputs), fitted, [{"epoch": self.steps}])


@dataclass(frozen=True, kw_only=True)
class GP(LearnerMethod):
    """A Gaussian process, which learns how far apart two rows are in each input."""

    training_effort = 2

    ood_score: Literal[ProbabilityScore, "gp_variance"]
    steps: Annotated[Natural, Le(10_000)]
    inducing: Annotated[Count, Le(10_000)]
    inducing_points: InducingPoints = "rows"

    @property
    def learner(self) -> Learner:
        return self.shared_with(Regression)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return VectorPredictor(with_state(Process(self.inducing_points), state), self.read)

    def read(self, outputs: Tensor) -> Any:
        logits = softplus(outputs[:, :-2] / _SOFTNESS).log()
        return Prediction.from_log_probs(logits).with_scores(gp_variance=outputs[:, -2])
