import math
from dataclasses import dataclass

import torch
from torch import nn

from uqbench.backbones.activations import Activation, activation
from uqbench.backbones.residual import Residual, conv3x3
from uqbench.core.data import Task
from uqbench.core.network import Backbone
from uqbench.core.options import Few, Size

_LARGEST_MAP = 8


@dataclass(frozen=True, kw_only=True)
class CNN(Backbone):
    """Two strided convolutions, `depth` residual ones, and a linear layer."""

    channels: Size
    depth: Few
    width: Size
    activation: Activation

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        self.require_images(task)
        colours, *sides = task.input_shape
        wide = 2 * self.channels
        layers = nn.Sequential(
            *self._conv(colours, self.channels, stride=2),
            *self._conv(self.channels, wide, stride=2),
            *(Residual(*self._conv(wide, wide, stride=1)) for _ in range(self.depth)),
        )
        sides = [math.ceil(side / 4) for side in sides]
        if max(sides) > _LARGEST_MAP:
            step = math.ceil(max(sides) / _LARGEST_MAP)
            layers.append(nn.AvgPool2d(step, ceil_mode=True))
            sides = [math.ceil(side / step) for side in sides]
        flat = wide * math.prod(sides)
        layers.extend([nn.Flatten(), nn.Linear(flat, self.width), activation(self.activation)])
        return layers.to(memory_format=torch.channels_last), self.width

    def _conv(self, inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        return [
            conv3x3(inputs, outputs, stride),
            nn.BatchNorm2d(outputs),
            activation(self.activation),
        ]
