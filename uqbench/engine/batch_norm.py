"""Keep BatchNorm's running statistics current on small data."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


class RunningStatistics:
    """Raises BatchNorm's momentum wherever its memory would be longer than the data seen.

    At the usual 0.1, the statistics need about fifty steps to forget their arbitrary start, and
    then lag ten steps behind the weights. A network has fitted a few hundred images long before
    that, so every validation would judge it with wrong statistics.
    """

    def __init__(self, encoder: nn.Module) -> None:
        self._momenta = {
            layer: layer.momentum
            for layer in encoder.modules()
            if isinstance(layer, _BatchNorm) and layer.training and layer.momentum
        }

    def weigh(self, share: float) -> None:
        """Give the next batch at least this share of the statistics."""
        for layer, momentum in self._momenta.items():
            layer.momentum = max(momentum, share)
