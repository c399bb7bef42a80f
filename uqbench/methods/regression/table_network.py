"""The narrow network for tables, with a mean and a variance as its outputs."""

from dataclasses import dataclass

from uqbench.core.forecast import SpreadScore
from uqbench.core.regression import RegressionMethod
from uqbench.methods import table_network


@dataclass(frozen=True, kw_only=True)
class TableNetwork(RegressionMethod, table_network.TableNetwork):
    """A narrow network that is made for tables, and quick to train on many folds."""

    ood_score: SpreadScore  # type: ignore[assignment]
