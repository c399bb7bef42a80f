"""The methods that are their namesakes for classes, on the network for a mean and a variance.

DDU and Mahalanobis have a Gaussian for each range of the target in place of each class. The
Gaussians of an ensemble's members, and of SWAG's sampled networks, form a mixture.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from annotated_types import Ge

from uqbench.core.forecast import Forecast, SplitScore, SpreadScore
from uqbench.core.method import Predictor
from uqbench.core.options import Many
from uqbench.core.predictors import Average
from uqbench.core.regression import RegressionMethod
from uqbench.methods import ddu, ensemble, presets, swag


@dataclass(frozen=True, kw_only=True)
class DDU(RegressionMethod, ddu.DDU):
    """A smoothed network that flags inputs whose features lie far from the training ones."""

    ood_score: Literal["neg_log_density", SpreadScore]  # type: ignore[assignment]
    temperature: Literal[False] = False


@dataclass(frozen=True, kw_only=True)
class KNN(RegressionMethod, presets.KNN):
    """The plain network, which flags inputs far from their nearest training examples."""

    ood_score: Literal["knn_distance", SpreadScore]  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class Mahalanobis(RegressionMethod, presets.Mahalanobis):
    """The plain network, which flags inputs whose features lie far from the training ones."""

    ood_score: Literal["mahalanobis", SpreadScore]  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class SWAG(RegressionMethod, swag.SWAG):
    """Averages networks drawn from a Gaussian fitted to the path of further training."""

    ood_score: SplitScore  # type: ignore[assignment]
    samples: Annotated[Many, Ge(2)]


class Matched(Average):
    def combined(self, votes: list[Forecast]) -> Forecast:
        return super().combined(votes).as_one_gaussian()


@dataclass(frozen=True, kw_only=True)
class Ensemble(RegressionMethod, ensemble.Ensemble):
    """Averages several models that were trained from different seeds."""

    mixture: bool

    def joined(self, members: list[Predictor]) -> Predictor:
        return Average(members) if self.mixture else Matched(members)

    def score_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*get_args(SplitScore), *self.base.score_names())))
