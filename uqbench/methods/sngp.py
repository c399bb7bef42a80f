"""Liu et al. (2020), Simple and Principled Uncertainty Estimation via Distance Awareness.

A spectrally bounded encoder feeds random Fourier features phi of an RBF kernel, and a linear layer
on them. One pass over the training data then gives the Gaussian process's variance v, and the
logits are divided by sqrt(1 + mean_field v).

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
from uqbench.maths.precision import as_float64, fitted_buffer
from uqbench.maths.spectral import was_bound_active
from uqbench.system.notice import Notice

_ROWS_AT_ONCE = 2048


class RandomFeatureHead(nn.Module):
    """A linear layer on M fixed random features phi = sqrt(2 / M) cos(W h + b)."""

    def __init__(self, width: int, n_outputs: int, n_features: int, length_scale: float) -> None:
        super().__init__()
        self.frequencies = nn.Buffer(torch.randn(width, n_features) / length_scale)
        self.phases = nn.Buffer(2 * math.pi * torch.rand(n_features))
        self.output = nn.Linear(n_features, n_outputs, bias=False)

    def expand(self, features: Tensor) -> Tensor:
        """Return the random features phi [N, M] of the encoder's features."""
        return math.sqrt(2 / len(self.phases)) * self.phases.addmm(features, self.frequencies).cos()

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.expand(features))


@dataclass(frozen=True, kw_only=True)
class RandomFeatureStage(SpectralStage):
    """Training of a spectrally bounded encoder under a `RandomFeatureHead`."""

    random_features: int
    length_scale: float

    def build(self, network: Network, task: Task) -> Network:
        length_scale = self.length_scale * math.sqrt(network.width)
        network.head = RandomFeatureHead(
            network.width, task.n_classes, self.random_features, length_scale
        )
        return super().build(network, task)


class SNGPPredictor(Predictor):
    """The trained network, with its logits shrunk by the Gaussian process's variance."""

    def __init__(self, network: Network, mean_field: float) -> None:
        super().__init__()
        self.network = network
        self.mean_field = mean_field
        self.root = fitted_buffer()  # R R^T = ridge (ridge I + sum phi phi^T)^-1

    def fit(self, features: Tensor, ridge: float) -> None:
        """Compute the posterior covariance from the encoder's training features."""
        identity = as_float64(torch.ones_like(self.network.head.phases)).diag()
        precision = identity.clone()
        for part in features.split(_ROWS_AT_ONCE):
            phi = as_float64(self.network.head.expand(part))
            precision.addmm_(phi.T, phi, alpha=1 / ridge)
        factor = torch.linalg.cholesky(precision)
        self.root = torch.linalg.solve_triangular(factor, identity, upper=False).T.contiguous()

    def forward(self, inputs: Tensor) -> Prediction:
        phi = self.network.head.expand(self.network.encoder(inputs))
        variance = (as_float64(phi) @ self.root).square().sum(1)
        mean_logits = as_float64(self.network.head.output(phi))
        logits = mean_logits / (1 + self.mean_field * variance[:, None]).sqrt()
        # This is C / (C + sum exp(logits)), without overflow.
        dempster_shafer = (math.log(logits.shape[1]) - logits.logsumexp(1)).sigmoid()
        return Prediction.from_logits(logits).with_scores(
            dempster_shafer=dempster_shafer, gp_variance=variance
        )


def require_memory_for_precision(blueprint: Blueprint, n_features: int) -> None:
    """Refuse more random features than there is memory for their precision matrix."""
    n_bytes = 5 * 8 * n_features**2  # five matrices in float64, while it is inverted
    what = f"A precision matrix of {n_features:,} random features"
    blueprint.require_memory(n_bytes, what, "Lower method.random_features.")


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
        require_memory_for_precision(blueprint, self.random_features)

    def fit(self, ctx: Context) -> Predictor:
        trained = ctx.train(self.shared_with(RandomFeatureStage))
        predictor = SNGPPredictor(trained.network(), self.mean_field)
        predictor.fit(trained.features("train").inputs, self.ridge)
        ctx.note(spectral_bound_active=was_bound_active(predictor))
        warn_of_unbounded_layers(ctx, predictor.network)
        if ctx.blueprint.backbone.is_trained:
            template = (
                "SNGP trains your network on, under its spectral bound. Add backbone.finetune=true "
                "to say that you mean this."
            )
            ctx.warn(Notice("trains_given_network", template))
        if not ctx.blueprint.has_encoder:
            template = (
                "The encoder is not trained here, so SNGP is its Gaussian process alone. For the "
                "spectral bound, use a backbone that is trained."
            )
            ctx.warn(Notice("encoder_not_trained", template))
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        network = blueprint.network(self.shared_with(RandomFeatureStage))
        return SNGPPredictor(network, self.mean_field)
