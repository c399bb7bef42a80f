from dataclasses import dataclass

from torch import nn

from uqbench.backbones.activations import Activation, activation
from uqbench.backbones.encoding import FlatBackbone
from uqbench.backbones.residual import Residual
from uqbench.core.data import Task
from uqbench.core.options import Few, Size


@dataclass(frozen=True, kw_only=True)
class ResFFN(FlatBackbone):
    """A linear layer, then `depth` blocks h + act(LayerNorm(Linear(h)))."""

    depth: Few
    width: Size
    activation: Activation

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        width = self.width
        first = [*self.first_layers(task, width), activation(self.activation)]
        blocks = [
            Residual(nn.Linear(width, width), nn.LayerNorm(width), activation(self.activation))
            for _ in range(self.depth)
        ]
        return nn.Sequential(*first, *blocks), width
