from dataclasses import dataclass

from torch import nn

from uqbench.backbones.activations import Activation, activation
from uqbench.backbones.encoding import FlatBackbone
from uqbench.core.data import Task
from uqbench.core.options import Few


@dataclass(frozen=True, kw_only=True)
class MLP(FlatBackbone):
    depth: Few
    activation: Activation

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        width = self.width_for(task)
        layers = nn.Sequential(*self.first_layers(task, width), activation(self.activation))
        for _ in range(self.depth - 1):
            layers.extend([nn.Linear(width, width), activation(self.activation)])
        return layers, width
