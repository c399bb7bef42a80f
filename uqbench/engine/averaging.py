"""The moving averages of training: that of the weights, and BatchNorm's running statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

_WARM_UP = 9  # early on, the average covers about the last tenth of the steps


class WeightAverage:
    """An exponential moving average of the weights, which is what gets validated and kept.

    With a `decay` of 0 it holds nothing, and the weights are their own average.
    """

    def __init__(self, network: nn.Module, decay: float) -> None:
        self.decay = decay
        # BatchNorm's statistics belong to the weights that they were measured with.
        statistics = [
            buffer
            for layer in network.modules()
            if layer.training
            for name, buffer in layer.named_buffers(recurse=False)
            if name in ("running_mean", "running_var")
        ]
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.tracked: list[Tensor] = [*trained, *statistics] if decay else []
        self.means = [tensor.detach().clone() for tensor in self.tracked]

    @torch.no_grad()
    def update(self, step: int) -> None:
        share = max(1 - self.decay, _WARM_UP / (step + _WARM_UP))
        for mean, tensor in zip(self.means, self.tracked, strict=True):
            mean.lerp_(tensor, share)

    def restore(self, means: list[Tensor]) -> None:
        _copy(means, into=self.means)

    def apply(self) -> None:
        """Give the network the averaged weights for good."""
        _copy(self.means, into=self.tracked)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the network the averaged weights within the block, and then its own again."""
        current = [tensor.detach().clone() for tensor in self.tracked]
        self.apply()
        yield
        _copy(current, into=self.tracked)


class BatchNormMomenta:
    """The momenta of BatchNorm's layers, raised wherever their memory would outlast the data seen.

    At the usual 0.1, the statistics need about fifty steps to forget their arbitrary start, and
    then lag ten steps behind the weights. A network has fitted a few hundred images long before
    that, so every validation would judge it with wrong statistics.
    """

    def __init__(self, encoder: nn.Module) -> None:
        self._momenta = {
            layer: layer.momentum
            for layer in encoder.modules()
            if isinstance(layer, _BatchNorm) and layer.training and layer.momentum
        }

    def raise_to(self, share: float) -> None:
        """Give the next batch at least this share of the statistics."""
        for layer, momentum in self._momenta.items():
            layer.momentum = max(momentum, share)

    def reset(self) -> None:
        for layer, momentum in self._momenta.items():
            layer.momentum = momentum


@torch.no_grad()
def _copy(sources: list[Tensor], into: list[Tensor]) -> None:
    for source, target in zip(sources, into, strict=True):
        target.copy_(source)
