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
_STEPS = 7  # that a kernel spans in a series


@dataclass(frozen=True, kw_only=True)
class CNN(Backbone):
    """Two strided convolutions, `depth` residual ones, and a linear layer. 1-D for a series."""

    channels: Size
    depth: Few
    width: Size
    activation: Activation

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        layers, conv = nn.Sequential(), conv3x3
        if task.modality == "series":
            # As an image one step high, so that every method that knows 2-D convolutions works.
            colours, sides, conv = task.input_shape[0], [1, task.input_shape[1]], _conv_in_time
            layers.append(nn.Unflatten(2, (1, -1)))
        else:
            colours, *sides = self.as_images(task)[0]

        def block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
            norm = nn.BatchNorm2d(outputs)
            return [conv(inputs, outputs, stride), norm, activation(self.activation)]

        wide = 2 * self.channels
        layers.extend(
            block(colours, self.channels, stride=2) + block(self.channels, wide, stride=2)
        )
        layers.extend(Residual(*block(wide, wide, stride=1)) for _ in range(self.depth))
        sides = [math.ceil(side / 4) for side in sides]
        if max(sides) > _LARGEST_MAP:
            step = math.ceil(max(sides) / _LARGEST_MAP)
            layers.append(nn.AvgPool2d(step, ceil_mode=True))
            sides = [math.ceil(side / step) for side in sides]
        flat = wide * math.prod(sides)
        layers.extend([nn.Flatten(), nn.Linear(flat, self.width), activation(self.activation)])
        return layers.to(memory_format=torch.channels_last), self.width


def _conv_in_time(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, (1, _STEPS), (1, stride), (0, _STEPS // 2), bias=False)
