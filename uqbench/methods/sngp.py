"""Liu et al. (2020), Simple and Principled Uncertainty Estimation via Distance Awareness.

A spectrally bounded encoder seen random Fourier features phi of an RBF kernel, and a linear layer
on them. One pass then gives the Gaussian process's variance, which scales the logits down.

As in the authors' code, and unlike the paper, all classes share one precision matrix.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.fitting import warn_of_unbounded_layers
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.network import Network
from uqbench.core.options import NonNegative, Positive, Size
from uqbench.core.prediction import LogitScore, Prediction
from uqbench.core.spectral_stage import SpectralStage
from uqbench.maths.precision import fitted_buffer, precise
from uqbench.maths.spectral import was_bound_active

_ROWS_AT_ONCE = 2048


class RandomFeatureHead(nn.Module):
    def __init__(self, width: int, classes: int, count: int, length_scale: float) -> None:
        super().__init__()
        self.frequencies = nn.Buffer(torch.randn(width, count) / length_scale)
        self.phases = nn.Buffer(2 * math.pi * torch.rand(count))
        self.output = nn.Linear(count, classes, bias=False)

    def expand(self, features: Tensor) -> Tensor:
        return math.sqrt(2 / len(self.phases)) * self.phases.addmm(features, self.frequencies).cos()

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.expand(features))


@dataclass(frozen=True, kw_only=True)
class RandomFeatureStage(SpectralStage):
    random_features: int
    length_scale: float

    def build(self, network: Network, task: Task) -> Network:
        length_scale = self.length_scale * math.sqrt(network.width)
        network.head = RandomFeatureHead(
            network.width, task.n_classes, self.random_features, length_scale
        )
        return super().build(network, task)


class SNGPPredictor(Predictor):
    def __init__(self, network: Network, mean_field: float) -> None:
        super().__init__()
        self.network, self.mean_field = network, mean_field
        self.root = fitted_buffer()  # R R^T = ridge (ridge I + sum phi phi^T)^-1

    def fit(self, features: Tensor, ridge: float) -> None:
        identity = precise(torch.ones_like(self.network.head.phases)).diag()
        precision = identity.clone()
        for part in features.split(_ROWS_AT_ONCE):
            phi = precise(self.network.head.expand(part))
            precision.addmm_(phi.T, phi, alpha=1 / ridge)
        factor = torch.linalg.cholesky(precision)
        self.root = torch.linalg.solve_triangular(factor, identity, upper=False).T.contiguous()

    def forward(self, inputs: Tensor) -> Prediction:
        phi = self.network.head.expand(self.network.encoder(inputs))
        variance = (precise(phi) @ self.root).square().sum(1)
        logits = (
            precise(self.network.head.output(phi))
            / (1 + self.mean_field * variance[:, None]).sqrt()
        )
        dempster_shafer = (math.log(logits.shape[1]) - logits.logsumexp(1)).sigmoid()
        return Prediction.from_logits(logits).with_scores(
            dempster_shafer=dempster_shafer, gp_variance=variance
        )


@dataclass(frozen=True, kw_only=True)
class SNGP(Method):
    """A smoothed network whose last layer approximates a Gaussian process."""

    ood_score: Literal["dempster_shafer", "gp_variance", LogitScore]
    coefficient: Positive
    random_features: Size
    length_scale: Positive
    ridge: Positive
    mean_field: NonNegative

    def check(self, blueprint: Blueprint) -> None:
        what = f"A precision matrix of {self.random_features:,} random features"
        blueprint.require_memory(
            40 * self.random_features**2, what, "Lower method.random_features."
        )

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(self.shared_with(RandomFeatureStage))
        predictor = SNGPPredictor(trained.network(), self.mean_field)
        predictor.fit(trained.features("train").inputs, self.ridge)
        ctx.note(spectral_bound_active=was_bound_active(predictor))
        warn_of_unbounded_layers(ctx, predictor.network)
        if ctx.blueprint.backbone.is_trained:
            ctx.warn(
                "SNGP trains your network on, under its spectral bound. Add backbone.finetune=true "
                "to say that you mean this."
            )
        if not ctx.blueprint.has_encoder:
            ctx.warn(
                "The encoder is not trained here, so SNGP is its Gaussian process alone. For the "
                "spectral bound, use a backbone that is trained."
            )
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return SNGPPredictor(
            blueprint.network(self.shared_with(RandomFeatureStage)), self.mean_field
        )
