"""A moving average of the weights, which is what gets validated and kept."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

_HEAD_START = 9  # early on, the average covers about the last tenth of the steps


class WeightAverage:
    """With a `decay` of 0 it holds nothing, and the weights are their own average."""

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
        self.live: list[Tensor] = [*trained, *statistics] if decay else []
        self.means = [tensor.detach().clone() for tensor in self.live]

    @torch.no_grad()
    def update(self, step: int) -> None:
        share = max(1 - self.decay, _HEAD_START / (step + _HEAD_START))
        for mean, tensor in zip(self.means, self.live, strict=True):
            mean.lerp_(tensor, share)

    def restore(self, means: list[Tensor]) -> None:
        _copy(means, into=self.means)

    def apply(self) -> None:
        _copy(self.means, into=self.live)

    @contextmanager
    def applied(self) -> Iterator[None]:
        current = [tensor.detach().clone() for tensor in self.live]
        self.apply()
        yield
        _copy(current, into=self.live)


@torch.no_grad()
def _copy(sources: list[Tensor], into: list[Tensor]) -> None:
    for source, target in zip(sources, into, strict=True):
        target.copy_(source)
