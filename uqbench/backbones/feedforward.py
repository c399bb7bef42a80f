"""Networks over flat inputs, such as a table's rows, and their encoding of numbers."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqbench.backbones.layers import Activation, Residual, activation
from uqbench.core.data import Task
from uqbench.core.network import Backbone
from uqbench.core.options import Few, Fraction, Size

_MAX_SQUARABLE = 1e18  # in float32
_LINEAR_STDS = 5.0  # standard deviations; a tighter asinh hides a class that lies just outside


@dataclass(frozen=True, kw_only=True)
class Identity(Backbone):
    """No encoder at all: the inputs are the features, as with embeddings."""

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        return nn.Flatten(), math.prod(task.input_shape)


@dataclass(frozen=True, kw_only=True)
class FlatBackbone(Backbone):
    """A backbone that starts with a linear layer, after a `NumberEncoding` if the task has bins."""

    input_dropout: Fraction = 0.15  # it changes nothing until the data ask for the encoding

    def first_layers(self, task: Task, width: int) -> list[nn.Module]:
        """Return the layers that turn the inputs into `width` values."""
        n_inputs = math.prod(task.input_shape)
        if task.bins is None:
            return [nn.Flatten(), nn.Linear(n_inputs, width)]
        linear = nn.Linear(n_inputs + len(task.bins), width)
        # The bins start with zero weights, so that little data ends in a smooth function.
        nn.init.uniform_(linear.weight, -(n_inputs**-0.5), n_inputs**-0.5)
        nn.init.zeros_(linear.weight[:, n_inputs:])
        return [NumberEncoding(task, self.input_dropout), linear]


@dataclass(frozen=True, kw_only=True)
class MLP(FlatBackbone):
    """A multilayer perceptron with `depth` hidden layers of `width` units."""

    depth: Few
    width: Size
    activation: Activation

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        layers = nn.Sequential(*self.first_layers(task, self.width), activation(self.activation))
        for _ in range(self.depth - 1):
            layers.extend([nn.Linear(self.width, self.width), activation(self.activation)])
        return layers, self.width


@dataclass(frozen=True, kw_only=True)
class ResFFN(FlatBackbone):
    """A residual network: a linear layer, then `depth` blocks h + act(LayerNorm(Linear(h)))."""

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


class NumberEncoding(nn.Module):
    """Each input's asinh, and its piecewise linear encoding (Gorishniy et al., 2022).

    That encoding says how far a value fills each of its column's bins. The bins resolve steps and
    skewed bulks, but end at the training range. The asinh tames heavy tails and never ends, so far
    values stay far.
    """

    def __init__(self, task: Task, dropout: float) -> None:
        super().__init__()
        # Arithmetic on the meta device, where a network is sized, would import torch's compiler.
        bins = torch.tensor(task.bins, dtype=torch.float64, device="cpu")
        columns, lows, highs, means = bins.view(-1, 4).T
        dtype = torch.get_default_dtype()
        self.columns: Tensor = nn.Buffer(columns.long())  # [bins], like the next three
        self.lows: Tensor = nn.Buffer(lows.to(dtype))
        self.widths: Tensor = nn.Buffer((highs - lows).to(dtype))
        self.means: Tensor = nn.Buffer(means.to(dtype))
        self.dropout = dropout

    def forward(self, inputs: Tensor) -> Tensor:
        # gather is as fast as index_select in torch, and six times as fast in onnxruntime.
        by_bin = inputs.gather(1, self.columns.expand(inputs.shape[0], -1))
        filled = ((by_bin - self.lows) / self.widths).clamp(0, 1)
        asinh = _vectorised_asinh if self.training else torch.asinh
        squashed = _LINEAR_STDS * asinh(inputs / _LINEAR_STDS)
        encoded = torch.cat([squashed, filled - self.means], dim=1)
        if self.training and self.dropout:
            return encoded * torch.rand_like(encoded).ge_(self.dropout).div_(1 - self.dropout)
        return encoded


def _vectorised_asinh(values: Tensor) -> Tensor:
    """Return asinh by its formula. torch's own would take a third of a small network's step."""
    values = values.clamp(-_MAX_SQUARABLE, _MAX_SQUARABLE)
    signs = torch.ones_like(values).copysign_(values.detach())
    return signs * (signs * values + (values * values + 1).sqrt()).log()
