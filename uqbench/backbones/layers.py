"""The layers that several backbones are built from."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from torch import Tensor, nn

Activation = Literal["relu", "leaky_relu", "elu", "gelu", "tanh"]

_ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": partial(nn.LeakyReLU, inplace=True),
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
}


def activation(name: Activation) -> nn.Module:
    """Return a new activation layer. It may overwrite its input, which spares memory and time."""
    return _ACTIVATIONS[name]()


class Residual(nn.Module):
    """The sum of a branch of layers and a shortcut, which by default is the input itself."""

    def __init__(self, *branch: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)
        self.shortcut = shortcut or nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.shortcut(inputs) + self.branch(inputs)


def conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    """Return a padded 3x3 convolution. It has no bias, since normalisation would cancel one."""
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
