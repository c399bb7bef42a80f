"""Charpentier et al. (2022), for a Normal likelihood.

The head gives a mean and a variance, and the flow their evidence n. These update a wide
Normal-Inverse-Gamma prior, so the prediction is a Student-t that falls back to the prior far from
the data. The phases and departures are those of the classifier.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast, SplitScore
from uqbench.core.likelihoods import mean_and_variance
from uqbench.core.network import Network
from uqbench.core.regression import RegressionMethod
from uqbench.maths.precision import precise
from uqbench.methods import natpn

_PRIOR_VARIANCE = 100.0  # of the standardised target
_LARGE = 1e6


class Posterior(NamedTuple):
    """Normal-Inverse-Gamma with alpha = evidence / 2 and beta = alpha * variance."""

    mean: Tensor
    variance: Tensor
    evidence: Tensor

    @classmethod
    def of(cls, mean: Tensor, variance: Tensor, amount: Tensor, prior: float) -> "Posterior":
        """Written without differences of second moments, which would cancel."""
        total = amount + prior
        share, rest = amount / total, prior / total
        return cls(
            share * mean, share * (variance + rest * mean**2) + rest * _PRIOR_VARIANCE, total
        )

    def expected_nll(self, targets: Tensor) -> Tensor:
        alpha = self.evidence / 2
        terms = (
            (2 * math.pi * self.variance).log() + alpha.log() - alpha.digamma() + 1 / self.evidence
        )
        return (terms + (targets - self.mean).square() / self.variance) / 2

    def entropy(self) -> Tensor:
        alpha = self.evidence / 2
        exact = alpha + alpha.lgamma() - (alpha + 1.5) * alpha.digamma()
        shape = exact.where(alpha < _LARGE, math.log(2 * math.pi * math.e) / 2 - 2 * alpha.log())
        scales = 1.5 * (alpha * self.variance).log() - self.evidence.log() / 2
        return math.log(2 * math.pi * math.e) / 2 + shape + scales

    def forecast(self) -> Forecast:
        doubt = self.variance / self.evidence
        student = Forecast.from_student_t(self.mean, (self.variance + doubt).sqrt(), self.evidence)
        return student.with_scores(aleatoric=self.variance.sqrt(), epistemic=doubt.sqrt())


class NormalHead(natpn.NatPNHead):
    def posterior(self, features: Tensor) -> tuple[Posterior, Tensor]:
        outputs, amount, log_density = self.update(features)
        return Posterior.of(*mean_and_variance(outputs), amount[:, 0], self.prior), log_density

    def loss(self, features: Tensor, labels: Tensor, entropy_weight: float) -> tuple[Tensor, None]:
        posterior, _ = self.posterior(features)
        terms = posterior.expected_nll(precise(labels)) - entropy_weight * posterior.entropy()
        return terms.mean(), None

    def predict(self, features: Tensor) -> Forecast:
        posterior, log_density = self.posterior(features)
        return posterior.forecast().with_scores(neg_log_density=-log_density)


@dataclass(frozen=True, kw_only=True)
class NormalArchitecture(natpn.Architecture):
    def head(self, network: Network, task: Task) -> natpn.NatPNHead:
        plain = network.head if self.keep_head else None
        return NormalHead(network.width, network.likelihood.outputs, self, plain)


@dataclass(frozen=True, kw_only=True)
class NatPN(RegressionMethod, natpn.NatPN):
    """Learns where the training features are dense, and is confident only there."""

    _architecture: ClassVar[type[natpn.Architecture]] = NormalArchitecture

    ood_score: Literal["neg_log_density", SplitScore]  # type: ignore[assignment]
