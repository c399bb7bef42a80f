"""Residual networks for small images: a 3x3 first layer, and no early pooling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench.backbones.activations import Activation, activation
from uqbench.backbones.residual import Residual, conv3x3, pooling_shortcut
from uqbench.core.data import Task
from uqbench.core.network import Backbone, Network
from uqbench.core.options import Few, Fraction, Size
from uqbench.system.errors import UserError

Shortcut = Literal["conv", "pool"]


@dataclass(frozen=True, kw_only=True)
class ResNet18(Backbone):
    """He et al. (2016), Deep Residual Learning for Image Recognition."""

    channels: Size
    shortcut: Shortcut
    activation: Activation

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        shape, layers = self.as_images(task)
        first = self.channels
        layers += [
            conv3x3(shape[0], first),
            nn.BatchNorm2d(first),
            activation(self.activation),
        ]
        for inputs, outputs, stride in _blocks(first, [first, 2 * first, 4 * first, 8 * first], 2):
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
        return _pooled(layers), 8 * first


@dataclass(frozen=True, kw_only=True)
class WideResNet(Backbone):
    """Zagoruyko and Komodakis (2016), Wide Residual Networks."""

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
            entry = self._normalise(inputs)
            branch = [
                conv3x3(inputs, outputs, stride),
                *self._normalise(outputs),
                *([nn.Dropout(self.dropout)] if self.dropout else []),
                conv3x3(outputs, outputs),
            ]
            shortcut = _shortcut(self.shortcut, inputs, outputs, stride)
            if shortcut and not self.as_in_ddu:
                # Where the shape changes, the shortcut sees the activated input too.
                layers += [*entry, Residual(*branch, shortcut=shortcut)]
            else:
                layers.append(Residual(*entry, *branch, shortcut=shortcut))
        return _pooled([*layers, *self._normalise(widths[-1])]), widths[-1]

    def _normalise(self, channels: int) -> list[nn.Module]:
        momentum = 0.01 if self.as_in_ddu else 0.1
        return [nn.BatchNorm2d(channels, momentum=momentum), activation(self.activation)]


class _GlobalAverage(nn.Module):
    """A plain mean: the gradient of adaptive pooling is not deterministic on CUDA."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))


def _blocks(inputs: int, widths: Sequence[int], repeats: int) -> Iterator[tuple[int, int, int]]:
    """Each block's input channels, output channels and stride."""
    for group, outputs in enumerate(widths):
        for block in range(repeats):
            yield inputs, outputs, 2 if group and not block else 1
            inputs = outputs


def _shortcut(kind: Shortcut, inputs: int, outputs: int, stride: int) -> nn.Module | None:
    if stride == 1 and inputs == outputs:
        return None
    if kind == "pool":
        return pooling_shortcut(inputs, outputs, stride)
    # A strided 1x1 convolution, in two steps. As one, with under 8 channels laid out channels-last,
    # its backward pass corrupts memory on AVX2 processors (torch 2.14).
    return nn.Sequential(nn.AvgPool2d(1, stride), nn.Conv2d(inputs, outputs, 1, bias=False))


def _pooled(layers: Sequence[nn.Module]) -> nn.Module:
    encoder = nn.Sequential(*layers, _GlobalAverage())
    for module in encoder.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
    return encoder.to(memory_format=torch.channels_last)
