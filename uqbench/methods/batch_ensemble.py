"""Wen, Tran and Ba (2020), BatchEnsemble, trained as in TabM (Gorishniy et al., 2025).

Members share each layer's weights W. Member i's layer is s_i * W(r_i * x) + b_i, with its own
vectors r_i, s_i and b_i. All members see the same batch, and their losses are averaged.

Unlike TabM, which starts the first r at random signs, every r and s starts near 1. That keeps a
pretrained encoder useful.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from uqbench.core.data import Task
from uqbench.core.fitting import warn_of_uncovered_layers
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.network import Network, replace_modules
from uqbench.core.options import Few, Positive
from uqbench.core.prediction import Prediction, SampleScore
from uqbench.core.stage import Batch, Progress, Stage
from uqbench.maths.layers import input_shapes
from uqbench.system.errors import UserError

_PROBE_BATCH_SIZE = 7  # which no sequence's length is likely to equal


class SharedLayer(nn.Module):
    """A layer with shared weights W, which computes s_i * W(r_i * x) + b_i for member i.

    It takes the members' batches one after another, as [members * N, ...].
    """

    def __init__(self, layer: nn.Linear | nn.Conv2d, members: int, spread: float) -> None:
        super().__init__()
        n_outputs = len(layer.weight)
        n_inputs = layer.weight.shape[1] * getattr(layer, "groups", 1)
        self.r = nn.Parameter(1 + spread * torch.randn(members, n_inputs))
        self.s = nn.Parameter(1 + spread * torch.randn(members, n_outputs))
        bias = torch.zeros(n_outputs) if layer.bias is None else layer.bias.detach()
        self.b = nn.Parameter(bias.repeat(members, 1))
        layer.register_parameter("bias", None)
        self.layer = layer
        self.channel_axis = -1 if isinstance(layer, nn.Linear) else 2  # in [members, N, ...]

    def forward(self, inputs: Tensor) -> Tensor:
        members = len(self.r)
        shape = [members] + [1] * inputs.ndim
        shape[self.channel_axis] = -1
        r, s, b = (vectors.view(shape) for vectors in (self.r, self.s, self.b))
        scaled = inputs.unflatten(0, (members, -1)) * r
        outputs = self.layer(scaled.flatten(0, 1)).unflatten(0, (members, -1))
        return b.addcmul(outputs, s).flatten(0, 1)


def member_logits(network: Network, inputs: Tensor) -> Tensor:
    """Return each member's logits [members, N, C] of one batch."""
    members = len(network.head.r)
    return network(torch.cat([inputs] * members)).unflatten(0, (members, -1))


def _shared_layers(network: Network) -> list[SharedLayer]:
    return [layer for layer in network.modules() if isinstance(layer, SharedLayer)]


@dataclass(frozen=True, kw_only=True)
class SharedStage(Stage):
    """Training of all members at once, by the mean of their cross-entropies."""

    members: int
    spread: float  # the standard deviation of r and s at the start

    def build(self, network: Network, task: Task) -> Network:
        batch_first = _batch_first_layers(network, task)

        def shared(layer: nn.Module) -> nn.Module:
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer in batch_first:
                return SharedLayer(layer, self.members, self.spread)
            return layer

        replace_modules(network, shared)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, Tensor]:
        logits = member_logits(network, batch.inputs)
        loss = cross_entropy(logits.flatten(0, 1), batch.labels.repeat(self.members))
        return loss, logits.detach().log_softmax(2).logsumexp(0)

    def undecayed(self, network: Network) -> Iterable[nn.Parameter]:
        layers = _shared_layers(network)
        return [vector for layer in layers for vector in (layer.r, layer.s, layer.b)]


class SharedPredictor(Predictor):
    """The average of the members' probabilities."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Prediction:
        return Prediction.from_samples(member_logits(self.network, inputs))

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        """Return the mean of the members' features."""
        members = len(self.network.head.r)
        features = self.network.encoder(torch.cat([inputs] * members))
        return [features.unflatten(0, (members, -1)).mean(0)]


@dataclass(frozen=True, kw_only=True)
class BatchEnsemble(Method):
    """Several thin variants of one network, trained together and averaged."""

    training_effort = 3

    ood_score: SampleScore
    members: Annotated[Few, Ge(2)]
    spread: Positive

    def check(self, blueprint: Blueprint) -> None:
        if blueprint.backbone.is_trained:
            raise UserError(
                "method=batch_ensemble trains the whole network. Add backbone.finetune=true, or "
                "try method=laplace."
            )

    def fit(self, ctx: Context) -> Predictor:
        network = ctx.train(self.shared_with(SharedStage)).network()
        effect = "All members of the batch ensemble share these layers"
        warn_of_uncovered_layers(ctx, network, _shared_layers(network), effect)
        return SharedPredictor(network)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return SharedPredictor(blueprint.network(self.shared_with(SharedStage)))


def _batch_first_layers(network: Network, task: Task) -> set[nn.Module]:
    """Return the linear and convolutional layers whose input has the batch as its first axis.

    In any other layer the members cannot be told apart, so they share all of it.
    """
    shapes = input_shapes(network, (_PROBE_BATCH_SIZE, *task.input_shape))
    return {
        layer
        for layer, shape in shapes.items()
        if type(layer) in (nn.Linear, nn.Conv2d) and shape[0] == _PROBE_BATCH_SIZE
    }
