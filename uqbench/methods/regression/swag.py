"""Maddox et al. (2019). The sampled networks' Gaussians form a mixture."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge

from uqbench.core.forecast import SplitScore
from uqbench.core.options import Many
from uqbench.core.regression import RegressionMethod
from uqbench.methods import swag


@dataclass(frozen=True, kw_only=True)
class SWAG(RegressionMethod, swag.SWAG):
    """Averages networks drawn from a Gaussian fitted to the path of further training."""

    ood_score: SplitScore  # type: ignore[assignment]
    samples: Annotated[Many, Ge(2)]
