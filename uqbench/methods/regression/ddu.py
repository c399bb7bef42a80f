"""DDU (Mukhoti et al., 2023) on the network for a mean and a variance.

The density has a Gaussian for each of a few equally full ranges of the target, in place of one for
each class.
"""

from dataclasses import dataclass
from typing import Literal

from uqbench.core.forecast import SpreadScore
from uqbench.core.regression import RegressionMethod
from uqbench.methods import ddu


@dataclass(frozen=True, kw_only=True)
class DDU(RegressionMethod, ddu.DDU):
    """A smoothed network that flags inputs whose features lie far from the training ones."""

    ood_score: Literal["neg_log_density", SpreadScore]  # type: ignore[assignment]
    # There are no logits to scale. As a default, it stays out of the config id, unlike for classes.
    temperature: Literal[False] = False
