"""The stage that DDU and SNGP share."""

from dataclasses import dataclass

from uqbench.core.data import Task
from uqbench.core.network import Network
from uqbench.core.options import Positive
from uqbench.core.stage import Stage
from uqbench.maths.spectral import bound_batch_norms, bound_spectral_norms


@dataclass(frozen=True, kw_only=True)
class SpectralStage(Stage):
    """Plain training of an encoder whose layers' spectral norms are at most `coefficient`."""

    coefficient: Positive | None  # None is no bound
    bound_batch_norm: bool = False

    def build(self, network: Network, task: Task) -> Network:
        if self.coefficient is None:
            return network
        bound_spectral_norms(network.encoder, self.coefficient, task.input_shape)
        if self.bound_batch_norm:
            bound_batch_norms(network.encoder, self.coefficient)
        return network
