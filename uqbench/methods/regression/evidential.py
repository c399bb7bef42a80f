"""Amini et al. (2020), Deep Evidential Regression.

The outputs are a Normal-Inverse-Gamma (gamma, nu, alpha, beta), whose prediction is a Student-t.
The loss is its NLL, plus the absolute error times the evidence 2 nu + alpha. The likelihood cannot
tell the aleatoric part from the epistemic, so the penalty alone splits them (Meinert et al., 2023).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import softplus

from uqbench.core.data import Task
from uqbench.core.forecast import DecomposedScore, Forecast
from uqbench.core.likelihoods import MIN_VARIANCE
from uqbench.core.network import Network
from uqbench.core.options import NonNegative
from uqbench.core.regression import RegressionMethod
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.methods.single_stage import SingleStage


class EvidentialOutputs(NamedTuple):
    """The parameters [N] of the Normal-Inverse-Gamma, in the paper's notation."""

    gamma: Tensor  # the mean
    nu: Tensor  # the evidence for the mean
    alpha_minus_one: Tensor  # kept apart from the 1, which would round a small value away
    beta: Tensor

    def squared_scale(self) -> Tensor:
        """Return the squared scale of the predictive Student's t."""
        return self.beta * (1 + self.nu) / (self.nu * (1 + self.alpha_minus_one))


class EvidenceHead(nn.Module):
    """A linear layer from the features to a Normal-Inverse-Gamma."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 4)

    def forward(self, features: Tensor) -> EvidentialOutputs:
        outputs = self.linear(features)
        positive = softplus(outputs[:, 1:]) + MIN_VARIANCE
        return EvidentialOutputs(outputs[:, 0], *positive.unbind(1))

    def predict(self, features: Tensor) -> Forecast:
        outputs = self(features)
        dof = 2 + 2 * outputs.alpha_minus_one
        noise = outputs.beta / outputs.alpha_minus_one
        forecast = Forecast.from_student_t(outputs.gamma, outputs.squared_scale().sqrt(), dof)
        return forecast.with_scores(aleatoric=noise.sqrt(), epistemic=(noise / outputs.nu).sqrt())


@dataclass(frozen=True, kw_only=True)
class EvidenceStage(Stage):
    """Training by the Student's t NLL, plus `weight` times the penalty on misplaced evidence."""

    weight: float

    def build(self, network: Network, task: Task) -> Network:
        network.head = EvidenceHead(network.width)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, None]:
        outputs = network(batch.inputs)
        squared_scale = outputs.squared_scale()
        alpha = 1 + outputs.alpha_minus_one
        errors = batch.labels - outputs.gamma
        dof_times_square = 2 * alpha * squared_scale
        nll = (math.pi * dof_times_square).log() / 2 + alpha.lgamma() - (alpha + 0.5).lgamma()
        nll = nll + (alpha + 0.5) * (errors.square() / dof_times_square).log1p()
        weight = self.weight if network.training else 0  # training stops by the true NLL
        return (nll + weight * errors.abs() * (2 * outputs.nu + alpha)).mean(), None


@dataclass(frozen=True, kw_only=True)
class Evidential(RegressionMethod, SingleStage):
    """A network that predicts a mean, its noise, and how much evidence it has for both."""

    stage_type = EvidenceStage

    ood_score: DecomposedScore
    weight: NonNegative
