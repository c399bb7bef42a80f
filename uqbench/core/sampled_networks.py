"""Networks drawn from a distribution over the weights, and averaged."""

from collections.abc import Callable
from itertools import islice

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.network import Network
from uqbench.core.predictors import Average, ScoredNetwork

_BATCH_NORM_BATCHES = 100


def flat_weights(network: nn.Module) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def set_weights(network: nn.Module, weights: Tensor) -> None:
    parameters = list(network.parameters())
    parts = weights.split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.detach().copy_(part.view(parameter.shape))


def require_copies(blueprint: Blueprint, copies: int, method: str) -> None:
    size = 2 * 4 * copies * len(flat_weights(blueprint.network()))  # saving copies them once more
    blueprint.require_memory(size, f"{method} with its sampled networks", "Lower method.samples.")


def sampled_average(
    ctx: Context, fresh: Callable[[], Network], sample: Callable[[], Tensor], count: int
) -> Predictor:
    """Each network gets its own BatchNorm statistics."""
    members = []
    for _ in range(count):
        set_weights(network := fresh(), sample())
        update_bn(islice(ctx.batches("train", as_in_training=True), _BATCH_NORM_BATCHES), network)
        members.append(ScoredNetwork(network))
    return Average(members)


def empty_average(blueprint: Blueprint, count: int) -> Predictor:
    return Average([ScoredNetwork(blueprint.network()) for _ in range(count)])
