"""Collier et al. (2021), Correlated Input-Dependent Label Noise.

Logits are u ~ N(mu, V V^T + diag d^2), all three depending on the input, and the prediction is the
mean of softmax(u / temperature). The noise models labels, not weights, so no score is epistemic.

Unlike the paper, the inputs of a batch share their draws, except in training with few samples. Each
input's estimate is unchanged, and drawing costs almost nothing.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss, softplus

from uqbench.core.data import Task
from uqbench.core.method import Blueprint, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Many, Positive, Size
from uqbench.core.prediction import Prediction, ProbabilityScore
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.maths.sampling import chunk_draws, normal_draws
from uqbench.methods.single_stage import SingleStage

_MIN_SCALE = 1e-3
_SMALL_START = 0.1  # of the usual weights of V, whose mean gradient at zero is zero
_AUTO_RANK = 6
_AUTO_TRAIN_SAMPLES = 100
_MANY_CLASSES = 64  # with more, the samples cost more than the network
_MIN_SHARED_SAMPLES = 32  # with fewer, only separate draws average out over a batch


class LogitNoise(NamedTuple):
    """The Gaussian N(mu, V V^T + diag d^2) over each input's logits, with V of rank R.

    The inputs are on the last axis, so that the softmax over a few classes runs along long rows.
    """

    mean: Tensor  # mu [C, N]
    scale: Tensor  # d [C, N]
    factors: Tensor  # V [R, C, N]

    def sample(self, draws: Tensor) -> Tensor:
        """Turn standard normal draws into logits [S, C, N].

        The draws are [S, C + R] if the inputs share them, and otherwise [S, C + R, N].
        """
        diagonal, low_rank = draws.split([len(self.mean), len(self.factors)], dim=1)
        if draws.ndim == 3:
            return self.mean + diagonal * self.scale + (low_rank[:, :, None] * self.factors).sum(1)
        correlated = torch.addmm(self.mean.flatten(), low_rank, self.factors.flatten(1))
        return correlated.view(-1, *self.mean.shape).addcmul(diagonal[:, :, None], self.scale)


class NoisyHead(nn.Module):
    """Linear layers from the features to mu, d and V, all divided by the temperature."""

    def __init__(self, width: int, n_classes: int, options: "NoisyStage") -> None:
        super().__init__()
        self.rank = min(n_classes, _AUTO_RANK) if options.rank == "auto" else options.rank
        self.mean = nn.Linear(width, n_classes)
        self.scale = nn.Linear(width, n_classes)
        self.shared_factors: nn.Parameter | None
        if options.efficient:  # scale the rows of one learned matrix, in place of predicting all V
            self.factors = nn.Linear(width, n_classes)
            shared_factors = nn.init.xavier_normal_(torch.empty(self.rank, n_classes))
            self.shared_factors = nn.Parameter(shared_factors)
        else:
            self.factors = nn.Linear(width, self.rank * n_classes)
            self.shared_factors = None
        for layer in (self.mean, self.scale, self.factors):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        if options.starts_at_zero:
            nn.init.zeros_(self.mean.weight)
            nn.init.zeros_(self.scale.weight)
            self.factors.weight.data.mul_(_SMALL_START)
        nn.init.constant_(self.scale.bias, math.log(math.e - 1))  # so that the scale starts near 1
        self.temperature = options.temperature
        self.noise_size = n_classes + self.rank

    def forward(self, features: Tensor) -> LogitNoise:
        # One product for all three, since so narrow a layer costs the same for a few more rows.
        layers = self.mean, self.scale, self.factors
        weights = torch.cat([layer.weight for layer in layers])
        biases = torch.cat([layer.bias for layer in layers])
        outputs = torch.addmm(biases[:, None], weights, features.T)
        mean, scale, factors = outputs.split([layer.out_features for layer in layers])
        if self.shared_factors is None:
            factors = factors.unflatten(0, (self.rank, -1))
        else:
            factors = self.shared_factors[:, :, None] * factors
        scale = softplus(scale) + _MIN_SCALE
        return LogitNoise(*(part / self.temperature for part in (mean, scale, factors)))


@dataclass(frozen=True, kw_only=True)
class NoisyStage(Stage):
    """Training by the NLL of the mean probability over sampled logits.

    With `starts_at_zero`, the logits and their noise first hardly depend on the input. On frozen
    features, training stops too early to forget a random start.
    """

    rank: int | Literal["auto"]
    efficient: bool
    temperature: float
    train_samples: int
    starts_at_zero: bool = False

    def build(self, network: Network, task: Task) -> Network:
        network.head = NoisyHead(network.width, task.n_classes, self)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, Tensor]:
        noise = network(batch.inputs)
        shape = [self.train_samples, network.head.noise_size]
        if self.train_samples < _MIN_SHARED_SAMPLES:
            shape.append(len(batch.labels))
        draws = noise.mean.new_empty(shape).normal_()
        log_probs = noise.sample(draws).log_softmax(1).logsumexp(0).T - math.log(self.train_samples)
        return nll_loss(log_probs, batch.labels), log_probs


class HetNetPredictor(Predictor):
    """The mean probability over logits that are sampled with fixed, saved draws."""

    def __init__(self, network: Network, samples: int) -> None:
        super().__init__()
        self.network = network
        self.draws = nn.Buffer(normal_draws(samples, network.head.noise_size).float())

    def forward(self, inputs: Tensor) -> Prediction:
        noise = self.network(inputs)
        chunks = (noise.sample(draws).mT for draws in chunk_draws(self.draws, noise.mean))
        sampled = Prediction.from_samples(chunks)
        variance = noise.scale.square().sum(0) + noise.factors.square().sum((0, 1))  # the trace
        # Built anew, to drop the mutual information, which would pass for an epistemic score.
        mean = Prediction.from_log_probs(sampled.log_probs)
        return replace(mean, probs_std=sampled.probs_std).with_scores(
            mean_sample_entropy=sampled.scores["expected_entropy"],
            noise_variance=variance * self.network.head.temperature**2,
        )


@dataclass(frozen=True, kw_only=True)
class HetNet(SingleStage):
    """A network that also predicts how noisy each input's label is."""

    stage_type: ClassVar[type[NoisyStage]] = NoisyStage

    ood_score: Literal[ProbabilityScore, "mean_sample_entropy", "noise_variance"]
    rank: Size | Literal["auto"]
    efficient: bool
    temperature: Positive
    train_samples: Size | Literal["auto"]
    samples: Many

    def predictor(self, network: Network) -> Predictor:
        return HetNetPredictor(network, self.samples)

    def stage(self, blueprint: Blueprint) -> NoisyStage:
        stage = self.shared_with(self.stage_type)
        if blueprint.backbone.has_stem and not blueprint.has_encoder:
            stage = replace(stage, starts_at_zero=True)
        if self.train_samples != "auto":
            return stage
        if blueprint.task.n_classes > _MANY_CLASSES:
            return replace(stage, train_samples=_MIN_SHARED_SAMPLES)
        return replace(stage, train_samples=_AUTO_TRAIN_SAMPLES)
