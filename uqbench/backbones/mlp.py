from dataclasses import dataclass

from torch import nn

from uqbench.backbones.activations import Activation, activation
from uqbench.backbones.encoding import FlatBackbone
from uqbench.core.data import Task
from uqbench.core.options import Few, Size


@dataclass(frozen=True, kw_only=True)
class MLP(FlatBackbone):
    depth: Few
    width: Size
    activation: Activation

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        layers = nn.Sequential(*self.first_layers(task, self.width), activation(self.activation))
        for _ in range(self.depth - 1):
            layers.extend([nn.Linear(self.width, self.width), activation(self.activation)])
        return layers, self.width
