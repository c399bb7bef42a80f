"""Quantile regression (Koenker and Bassett, 1978): one output for each level, by the pinball loss.

It assumes no shape, so it suits skewed noise, and it has no density and so no NLL. With the cal
split, its intervals are those of conformalised quantile regression (Romano et al., 2019).
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast, SpreadScore
from uqbench.core.network import Network
from uqbench.core.regression import RegressionMethod
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.methods.single_stage import SingleStage


class QuantileHead(nn.Module):
    """A linear layer from the features to the quantiles at `Forecast.levels`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, len(Forecast.levels))
        self.levels = nn.Buffer(torch.tensor(Forecast.levels))

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features)

    def predict(self, features: Tensor) -> Forecast:
        return Forecast.from_quantiles(self(features))


@dataclass(frozen=True, kw_only=True)
class PinballStage(Stage):
    """Training by the pinball loss, max(q e, (q - 1) e) for the error e at the level q."""

    def build(self, network: Network, task: Task) -> Network:
        network.head = QuantileHead(network.width)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, None]:
        errors = batch.labels[:, None] - network(batch.inputs)
        levels = network.head.levels
        return (levels * errors).maximum((levels - 1) * errors).mean(), None


@dataclass(frozen=True, kw_only=True)
class Quantile(RegressionMethod, SingleStage):
    """A network that predicts the target's quantiles, and assumes no shape for its noise."""

    stage_type = PinballStage

    ood_score: SpreadScore
