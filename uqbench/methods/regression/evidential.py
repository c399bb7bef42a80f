"""Amini et al. (2020), Deep Evidential Regression.

The outputs are a Normal-Inverse-Gamma (gamma, nu, alpha, beta), whose prediction is a Student-t.
The loss is its NLL, plus the absolute error times the evidence 2 nu + alpha. The likelihood cannot
tell the aleatoric part from the epistemic, so the penalty alone splits them (Meinert et al., 2023).
"""

import math
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import softplus

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast, SplitScore
from uqbench.core.likelihoods import LEAST_VARIANCE
from uqbench.core.network import Network
from uqbench.core.options import NonNegative
from uqbench.core.regression import RegressionMethod
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.methods.single_stage import SingleStage


class EvidenceHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 4)

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        """gamma, nu, alpha - 1 and beta, and the squared scale of their Student-t."""
        outputs = self.linear(features)
        nu, excess, beta = (softplus(outputs[:, 1:]) + LEAST_VARIANCE).unbind(1)
        return outputs[:, 0], nu, excess, beta, beta * (1 + nu) / (nu * (1 + excess))

    def predict(self, features: Tensor) -> Forecast:
        gamma, nu, excess, beta, square = self(features)
        return Forecast.from_student_t(gamma, square.sqrt(), 2 + 2 * excess).with_scores(
            aleatoric=(beta / excess).sqrt(), epistemic=(beta / excess / nu).sqrt()
        )


@dataclass(frozen=True, kw_only=True)
class EvidenceStage(Stage):
    weight: float

    def build(self, network: Network, task: Task) -> Network:
        network.head = EvidenceHead(network.width)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, None]:
        gamma, nu, excess, _, square = network(batch.inputs)
        alpha, errors = 1 + excess, batch.labels - gamma
        width = 2 * alpha * square
        nll = (math.pi * width).log() / 2 + alpha.lgamma() - (alpha + 0.5).lgamma()
        nll = nll + (alpha + 0.5) * (errors.square() / width).log1p()
        weight = self.weight if network.training else 0  # training stops by the true NLL
        return (nll + weight * errors.abs() * (2 * nu + alpha)).mean(), None


@dataclass(frozen=True, kw_only=True)
class Evidential(RegressionMethod, SingleStage):
    """A network that predicts a mean, its noise, and how much evidence it has for both."""

    stage_type = EvidenceStage

    ood_score: SplitScore
    weight: NonNegative
