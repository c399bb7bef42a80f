"""Wen, Tran and Ba (2020), BatchEnsemble, trained as in TabM (Gorishniy et al., 2025).

Members share each layer's weights W. Member i's layer is s_i * W(r_i * x) + b_i, all members see
the same batch, and their losses are averaged.

Unlike TabM, which starts the first r at random signs, every r and s starts near 1. That keeps a
pretrained encoder useful.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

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

_PROBES = 7  # a batch size that no sequence is likely to share


class SharedLayer(nn.Module):
    """Takes the members' batches one after another, as [members * B, ...]."""

    def __init__(self, layer: nn.Linear | nn.Conv2d, members: int, spread: float) -> None:
        super().__init__()
        is_linear = isinstance(layer, nn.Linear)
        outputs = len(layer.weight)
        inputs = layer.weight.shape[1] * getattr(layer, "groups", 1)
        self.r = nn.Parameter(1 + spread * torch.randn(members, inputs))
        self.s = nn.Parameter(1 + spread * torch.randn(members, outputs))
        bias = torch.zeros(outputs) if layer.bias is None else layer.bias.detach()
        self.b = nn.Parameter(bias.repeat(members, 1))
        self.layer, self.axis = layer, -1 if is_linear else 2
        layer.register_parameter("bias", None)

    def forward(self, inputs: Tensor) -> Tensor:
        def each(values: Tensor) -> Tensor:
            shape = [len(values), *[1] * inputs.ndim]
            shape[self.axis] = -1
            return values.view(shape)

        by_member = (len(self.r), -1)
        outputs = self.layer((inputs.unflatten(0, by_member) * each(self.r)).flatten(0, 1))
        return each(self.b).addcmul(outputs.unflatten(0, by_member), each(self.s)).flatten(0, 1)


def member_logits(network: Network, inputs: Tensor) -> Tensor:
    """[members, N, C]"""
    members = len(network.head.r)
    return network(torch.cat([inputs] * members)).unflatten(0, (members, -1))


@dataclass(frozen=True, kw_only=True)
class SharedStage(Stage):
    members: int
    spread: float

    def build(self, network: Network, task: Task) -> Network:
        layers = _layers_over_batches(network, task)

        def shared(layer: Any) -> nn.Module:
            return SharedLayer(layer, self.members, self.spread) if layer in layers else layer

        replace_modules(network, shared)
        return network

    def loss(self, network: Network, batch: Batch, progress: Progress) -> tuple[Tensor, Tensor]:
        logits = member_logits(network, batch.inputs)
        loss = cross_entropy(logits.flatten(0, 1), batch.labels.repeat(self.members))
        return loss, logits.detach().log_softmax(2).logsumexp(0)

    def undecayed(self, network: Network) -> Iterable[nn.Parameter]:
        layers = (layer for layer in network.modules() if isinstance(layer, SharedLayer))
        return [vector for layer in layers for vector in (layer.r, layer.s, layer.b)]


class SharedPredictor(Predictor):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Prediction:
        return Prediction.from_samples(member_logits(self.network, inputs))

    def features_of(self, inputs: Tensor) -> list[Tensor]:
        """The members' mean."""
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
        shared = (layer for layer in network.modules() if isinstance(layer, SharedLayer))
        warn_of_uncovered_layers(
            ctx, network, shared, "All members of the batch ensemble share these layers"
        )
        return SharedPredictor(network)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return SharedPredictor(blueprint.network(self.shared_with(SharedStage)))


def _layers_over_batches(network: Network, task: Task) -> set[nn.Module]:
    """Where the batch is not an input's first axis, members cannot be told apart, and share all."""
    shapes = input_shapes(network, (_PROBES, *task.input_shape))
    return {
        layer
        for layer, shape in shapes.items()
        if type(layer) in (nn.Linear, nn.Conv2d) and shape[0] == _PROBES
    }
