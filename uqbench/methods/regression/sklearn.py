"""Any estimator with scikit-learn's interface for the mean, with one spread around it."""

from dataclasses import dataclass

from uqbench.core.forecast import SpreadScore
from uqbench.core.regression import RegressionMethod
from uqbench.methods import sklearn


@dataclass(frozen=True, kw_only=True)
class Sklearn(RegressionMethod, sklearn.Sklearn):
    """A regressor with scikit-learn's interface, and a Gaussian of its held-out errors."""

    ood_score: SpreadScore  # type: ignore[assignment]
