"""The first layers of a network over flat inputs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.network import Backbone
from uqbench.core.options import Fraction

_LARGEST = 1e18  # whose square float32 still holds
_LINEAR_WITHIN = 5.0  # standard deviations; a tighter asinh hides a class that lies just outside


class NumberEncoding(nn.Module):
    """Each input's asinh, and how far it fills each of its bins (Gorishniy et al., 2022).

    The bins resolve steps and skewed bulks, but end at the training range. The asinh tames heavy
    tails and never ends, so far values stay far.
    """

    def __init__(self, task: Task, dropout: float) -> None:
        super().__init__()
        # Arithmetic on the meta device, where a network is sized, would import torch's compiler.
        bins = torch.tensor(task.bins, dtype=torch.float64, device="cpu")
        columns, lows, highs, means = bins.view(-1, 4).T
        self.columns: Tensor = nn.Buffer(columns.long())
        self.lows, self.widths, self.means = (
            nn.Buffer(each.to(torch.get_default_dtype())) for each in (lows, highs - lows, means)
        )
        self.dropout = dropout

    def forward(self, inputs: Tensor) -> Tensor:
        # As fast as index_select in torch, and six times as fast in onnxruntime.
        by_bin = inputs.gather(1, self.columns.expand(inputs.shape[0], -1))
        filled = ((by_bin - self.lows) / self.widths).clamp(0, 1)
        encoded = torch.cat(
            [_LINEAR_WITHIN * _asinh(inputs / _LINEAR_WITHIN, self.training), filled - self.means],
            dim=1,
        )
        if self.training and self.dropout:
            return encoded * torch.rand_like(encoded).ge_(self.dropout).div_(1 - self.dropout)
        return encoded


def _asinh(values: Tensor, in_training: bool) -> Tensor:
    """torch's own is not vectorised, and would take a third of a small network's step."""
    if not in_training:
        return values.asinh()
    values = values.clamp(-_LARGEST, _LARGEST)
    signs = torch.ones_like(values).copysign_(values.detach())
    return signs * (signs * values + (values * values + 1).sqrt()).log()


@dataclass(frozen=True, kw_only=True)
class FlatBackbone(Backbone):
    input_dropout: Fraction = 0.15  # it changes nothing until the data ask for the encoding

    def first_layers(self, task: Task, width: int) -> list[nn.Module]:
        """From the inputs to `width` values."""
        size = math.prod(task.input_shape)
        if task.bins is None:
            return [nn.Flatten(), nn.Linear(size, width)]
        linear = nn.Linear(size + len(task.bins), width)
        # The bins start silent, so that little data ends in a smooth function.
        nn.init.uniform_(linear.weight, -(size**-0.5), size**-0.5)
        nn.init.zeros_(linear.weight[:, size:])
        return [NumberEncoding(task, self.input_dropout), linear]
