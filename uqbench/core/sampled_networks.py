"""Averages of networks whose weights are drawn from a distribution, as in SWAG and IVON."""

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
    """Return a copy of all the network's parameters, as one vector."""
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def set_weights(network: nn.Module, weights: Tensor) -> None:
    """Copy a vector like that of `flat_weights` into the network's parameters."""
    parameters = list(network.parameters())
    parts = weights.split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.detach().copy_(part.view(parameter.shape))


def require_memory_for_copies(blueprint: Blueprint, copies: int, method: str) -> None:
    """Refuse a method whose copies of the network would not fit into memory."""
    n_weights = len(flat_weights(blueprint.network()))
    n_bytes = 2 * 4 * copies * n_weights  # in float32, and saving copies them once more
    what = f"{method} with its sampled networks"
    blueprint.require_memory(n_bytes, what, "Lower method.samples.")


def sampled_average(
    ctx: Context,
    new_network: Callable[[], Network],
    sample_weights: Callable[[], Tensor],
    n_samples: int,
) -> Predictor:
    """Return the average of networks with sampled weights, each with fresh BatchNorm statistics."""
    members = []
    for _ in range(n_samples):
        network = new_network()
        set_weights(network, sample_weights())
        update_bn(islice(ctx.batches("train", as_in_training=True), _BATCH_NORM_BATCHES), network)
        members.append(ScoredNetwork(network))
    return Average(members)


def unfitted_average(blueprint: Blueprint, n_samples: int) -> Predictor:
    """Return a predictor that can load the state of a `sampled_average`."""
    return Average([ScoredNetwork(blueprint.network()) for _ in range(n_samples)])
