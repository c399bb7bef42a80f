"""Residual networks for small images: a 3x3 first layer, and no early pooling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.backbones.layers import Activation, Residual, activation, conv3x3
from uqbench.core.data import Task
from uqbench.core.network import Backbone, Network
from uqbench.core.options import Few, Fraction, Size
from uqbench.system.errors import UserError

Shortcut = Literal["conv", "pool"]


@dataclass(frozen=True, kw_only=True)
class ResNet18(Backbone):
    """He et al. (2016), Deep Residual Learning for Image Recognition.

    It has four groups of two blocks. The first has `channels` channels, and each next one twice as
    many at half the resolution.
    """

    channels: Size
    shortcut: Shortcut
    activation: Activation

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        shape, layers = self.as_images(task)
        widths = [self.channels * factor for factor in (1, 2, 4, 8)]
        layers += [
            conv3x3(shape[0], self.channels),
            nn.BatchNorm2d(self.channels),
            activation(self.activation),
        ]
        for inputs, outputs, stride in _blocks(self.channels, widths, repeats=2):
            shortcut = _shortcut(self.shortcut, inputs, outputs, stride)
            if shortcut and self.shortcut == "conv":
                shortcut = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))
            branch = [
                conv3x3(inputs, outputs, stride),
                nn.BatchNorm2d(outputs),
                activation(self.activation),
                conv3x3(outputs, outputs),
                nn.BatchNorm2d(outputs),
            ]
            layers += [Residual(*branch, shortcut=shortcut), activation(self.activation)]
        return _pooled_encoder(layers), widths[-1]


@dataclass(frozen=True, kw_only=True)
class WideResNet(Backbone):
    """Zagoruyko and Komodakis (2016), Wide Residual Networks.

    This is their WRN-depth-widen. With `as_in_ddu`, it follows the code of Mukhoti et al. (2023) in
    the head's initial weights, in BatchNorm's momentum, and in what the shortcuts see.
    """

    depth: Few
    widen: Few
    shortcut: Shortcut
    activation: Activation
    dropout: Fraction = 0.0
    as_in_ddu: bool = False

    def build(self, task: Task) -> Network:
        network = super().build(task)
        if self.as_in_ddu:
            nn.init.kaiming_normal_(network.head.weight, mode="fan_out")
            nn.init.zeros_(network.head.bias)
        return network

    def __post_init__(self) -> None:
        if self.depth < 10 or self.depth % 6 != 4:
            raise UserError(
                f"backbone.depth={self.depth} must be 6n + 4: 10, 16, 22, 28 and so on."
            )

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        shape, layers = self.as_images(task)
        widths = [16 * self.widen, 32 * self.widen, 64 * self.widen]
        layers.append(conv3x3(shape[0], 16))
        for inputs, outputs, stride in _blocks(16, widths, (self.depth - 4) // 6):
            entry = self._norm_and_activation(inputs)
            branch = [conv3x3(inputs, outputs, stride), *self._norm_and_activation(outputs)]
            if self.dropout:
                branch.append(nn.Dropout(self.dropout))
            branch.append(conv3x3(outputs, outputs))
            shortcut = _shortcut(self.shortcut, inputs, outputs, stride)
            if shortcut and not self.as_in_ddu:
                # Where the shape changes, the shortcut sees the activated input too.
                layers += [*entry, Residual(*branch, shortcut=shortcut)]
            else:
                layers.append(Residual(*entry, *branch, shortcut=shortcut))
        return _pooled_encoder([*layers, *self._norm_and_activation(widths[-1])]), widths[-1]

    def _norm_and_activation(self, channels: int) -> list[nn.Module]:
        momentum = 0.01 if self.as_in_ddu else 0.1
        return [nn.BatchNorm2d(channels, momentum=momentum), activation(self.activation)]


class _GlobalAverage(nn.Module):
    """The mean of each feature map. Adaptive pooling has no deterministic gradient on CUDA."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))


def _blocks(inputs: int, widths: Sequence[int], repeats: int) -> Iterator[tuple[int, int, int]]:
    """Yield each block's input channels, output channels and stride."""
    for group, outputs in enumerate(widths):
        for block in range(repeats):
            stride = 2 if group > 0 and block == 0 else 1
            yield inputs, outputs, stride
            inputs = outputs


def _shortcut(kind: Shortcut, inputs: int, outputs: int, stride: int) -> nn.Module | None:
    """Return the shortcut of a block that changes the shape, and None for any other."""
    if stride == 1 and inputs == outputs:
        return None
    if kind == "pool":  # as in DDU, it has no weights and skips no pixel
        pad_channels = nn.ZeroPad3d((0, 0, 0, 0, 0, outputs - inputs))
        return nn.Sequential(nn.AvgPool2d(stride, ceil_mode=True), pad_channels)
    # A strided 1x1 convolution, in two steps. As one, with under 8 channels laid out channels-last,
    # its backward pass corrupts memory on AVX2 processors (torch 2.14).
    return nn.Sequential(nn.AvgPool2d(1, stride), nn.Conv2d(inputs, outputs, 1, bias=False))


def _pooled_encoder(layers: Sequence[nn.Module]) -> nn.Module:
    """Join the layers, end them in global average pooling, and initialise as He et al. do."""
    encoder = nn.Sequential(*layers, _GlobalAverage())
    for module in encoder.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
    return encoder.to(memory_format=torch.channels_last)
