"""The narrow network for tables, with a mean and a variance as its outputs."""

from dataclasses import dataclass

from torch import Tensor

from uqbench.core.forecast import Forecast, SpreadScore
from uqbench.core.regression import RegressionMethod
from uqbench.methods import table_network


@dataclass(frozen=True, kw_only=True)
class TableNetwork(RegressionMethod, table_network.TableNetwork):
    """A narrow network that is made for tables, and quick to train on many folds."""

    ood_score: SpreadScore  # type: ignore[assignment]

    def read(self, outputs: Tensor) -> Forecast:
        return Forecast.from_gaussians(outputs[:, :1], outputs[:, 1:])
