"""The Natural Posterior Network (Charpentier et al., 2022), for a Normal likelihood.

The head gives a mean and a variance, and the flow their evidence n. These update a wide
Normal-Inverse-Gamma prior, so the prediction is a Student-t that falls back to the prior far from
the data. The phases and departures are those of the classifier.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from torch import Tensor

from uqbench.core.data import Task
from uqbench.core.forecast import DecomposedScore, Forecast
from uqbench.core.likelihoods import mean_and_variance
from uqbench.core.network import Network
from uqbench.core.regression import RegressionMethod
from uqbench.maths.precision import as_float64
from uqbench.methods import natpn

_PRIOR_VARIANCE = 100.0  # of the standardised target
_LARGE_ALPHA = 1e6  # from here on, the terms of the exact entropy cancel too badly
_NORMAL_ENTROPY = math.log(2 * math.pi * math.e) / 2  # at the variance 1


class NormalInverseGamma(NamedTuple):
    """A distribution over a Gaussian's mean mu and variance sigma^2, for each of N inputs.

    sigma^2 is InverseGamma(alpha, alpha * variance) with alpha = evidence / 2, and mu is
    N(mean, sigma^2 / evidence).
    """

    mean: Tensor
    variance: Tensor
    evidence: Tensor

    @classmethod
    def posterior(
        cls, mean: Tensor, variance: Tensor, evidence: Tensor, prior_evidence: float
    ) -> "NormalInverseGamma":
        """Update the prior by `evidence` observations with this mean and variance."""
        total = evidence + prior_evidence
        data_share = evidence / total
        prior_share = prior_evidence / total
        # Written without a difference of second moments, which would cancel.
        pooled = data_share * (variance + prior_share * mean**2) + prior_share * _PRIOR_VARIANCE
        return cls(data_share * mean, pooled, total)

    def expected_nll(self, targets: Tensor) -> Tensor:
        """Return E[-log N(target; mu, sigma^2)] [N]."""
        alpha = self.evidence / 2
        log_normaliser = (2 * math.pi * self.variance).log() + alpha.log() - alpha.digamma()
        squared_error = (targets - self.mean).square() / self.variance
        return (log_normaliser + 1 / self.evidence + squared_error) / 2

    def entropy(self) -> Tensor:
        """Return the joint differential entropy of mu and sigma^2 [N]."""
        alpha = self.evidence / 2
        exact = alpha + alpha.lgamma() - (alpha + 1.5) * alpha.digamma()
        shape_term = exact.where(alpha < _LARGE_ALPHA, _NORMAL_ENTROPY - 2 * alpha.log())
        scale_term = 1.5 * (alpha * self.variance).log() - self.evidence.log() / 2
        return _NORMAL_ENTROPY + shape_term + scale_term

    def forecast(self) -> Forecast:
        """Return the posterior predictive distribution, a Student's t."""
        epistemic_variance = self.variance / self.evidence
        scale = (self.variance + epistemic_variance).sqrt()
        return Forecast.from_student_t(self.mean, scale, self.evidence).with_scores(
            aleatoric=self.variance.sqrt(), epistemic=epistemic_variance.sqrt()
        )


class NormalHead(natpn.NatPNHead):
    """A `NatPNHead` whose two outputs are a mean and a variance."""

    def posterior(self, features: Tensor) -> tuple[NormalInverseGamma, Tensor]:
        """Return the posterior, and the unclamped log p(z) [N]."""
        outputs, evidence, log_density = self.outputs_and_evidence(features)
        mean, variance = mean_and_variance(outputs)
        return NormalInverseGamma.posterior(mean, variance, evidence[:, 0], self.prior), log_density

    def loss(self, features: Tensor, labels: Tensor, entropy_weight: float) -> tuple[Tensor, None]:
        posterior, _ = self.posterior(features)
        losses = posterior.expected_nll(as_float64(labels)) - entropy_weight * posterior.entropy()
        return losses.mean(), None

    def predict(self, features: Tensor) -> Forecast:
        posterior, log_density = self.posterior(features)
        return posterior.forecast().with_scores(neg_log_density=-log_density)


@dataclass(frozen=True, kw_only=True)
class NormalArchitecture(natpn.Architecture):
    """The options that shape a `NormalHead`."""

    def head(self, network: Network, task: Task) -> natpn.NatPNHead:
        plain = network.head if self.keep_head else None
        return NormalHead(network.width, network.likelihood.outputs, self, plain)


@dataclass(frozen=True, kw_only=True)
class NatPN(RegressionMethod, natpn.NatPN):
    """A network that learns where the training features are dense, and is confident only there."""

    architecture_type: ClassVar[type[natpn.Architecture]] = NormalArchitecture

    ood_score: Literal["neg_log_density", DecomposedScore]  # type: ignore[assignment]
