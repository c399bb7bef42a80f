"""A small convolutional network for images and series."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from uqbench.backbones.layers import Activation, Residual, activation, conv3x3
from uqbench.core.data import Task
from uqbench.core.network import Backbone
from uqbench.core.options import Few, Size

_MAX_MAP_SIDE = 8  # larger feature maps are pooled before the linear layer
_SERIES_KERNEL_SIZE = 7


@dataclass(frozen=True, kw_only=True)
class CNN(Backbone):
    """Two strided convolutions, `depth` residual ones, and a linear layer. 1-D for a series."""

    channels: Size
    depth: Few
    width: Size
    activation: Activation

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        layers = nn.Sequential()
        if task.modality == "series":
            # As an image one step high, so that every method that knows 2-D convolutions works.
            in_channels, length = task.input_shape
            sides = [1, length]
            conv = _conv_in_time
            layers.append(nn.Unflatten(2, (1, -1)))
        else:
            (in_channels, *sides), _ = self.as_images(task)
            conv = conv3x3

        def block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
            norm = nn.BatchNorm2d(outputs)
            return [conv(inputs, outputs, stride), norm, activation(self.activation)]

        wide = 2 * self.channels
        layers.extend(block(in_channels, self.channels, stride=2))
        layers.extend(block(self.channels, wide, stride=2))
        layers.extend(Residual(*block(wide, wide, stride=1)) for _ in range(self.depth))
        sides = [math.ceil(side / 4) for side in sides]
        if max(sides) > _MAX_MAP_SIDE:
            pool = math.ceil(max(sides) / _MAX_MAP_SIDE)
            layers.append(nn.AvgPool2d(pool, ceil_mode=True))
            sides = [math.ceil(side / pool) for side in sides]
        flat = wide * math.prod(sides)
        layers.extend([nn.Flatten(), nn.Linear(flat, self.width), activation(self.activation)])
        return layers.to(memory_format=torch.channels_last), self.width


def _conv_in_time(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    size = _SERIES_KERNEL_SIZE
    return nn.Conv2d(inputs, outputs, (1, size), (1, stride), (0, size // 2), bias=False)
