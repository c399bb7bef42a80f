"""Guo et al. (2017), On Calibration of Modern Neural Networks.

softmax(logits / T), with the T that minimises the validation NLL. For a number, T widens the
distribution about its mean. Unlike in the paper, T has a prior around 1, since a split without
errors would drive it to 0. The prior matters only where the split is small or holds few errors.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqbench.core.fitting import TEMPERATURE_DOUBT
from uqbench.core.forecast import Forecast
from uqbench.core.method import Blueprint
from uqbench.core.posthoc import Calibrator
from uqbench.core.prediction import Prediction
from uqbench.maths.search import TEMPERATURES, best_temperature, minimise
from uqbench.metrics.distributions import distribution_of

_SOFTENING_DOUBT = 1.0  # networks are often far too sure, and softening one in error costs little


def temperature_of(
    logits: Tensor, labels: Tensor, doubt: float = TEMPERATURE_DOUBT, unseen_errors: float = 0
) -> float:
    return best_temperature(logits, labels, doubt, _SOFTENING_DOUBT, unseen_errors)


def widening_of(forecast: Forecast, targets: Tensor) -> float:
    values = targets.cpu().double().numpy()

    def loss(factor: float) -> float:
        arrays = {
            name: own.cpu().numpy() for name, own in forecast.widened(factor).arrays().items()
        }
        widened = distribution_of(arrays)
        # Quantiles have no density. The log of their mean CRPS is like the NLL of Laplace noise.
        nll = widened.nll(values)
        fit = math.log(widened.crps(values).mean()) if nll is None else nll.mean()
        doubt = _SOFTENING_DOUBT if factor > 1 else TEMPERATURE_DOUBT
        return fit + (math.log(factor) / doubt) ** 2 / (2 * len(values))

    return minimise(loss, *TEMPERATURES)


class Scaling(nn.Module):
    doubt = TEMPERATURE_DOUBT  # of a sharpening
    unseen_errors = 0.0  # see `best_temperature`

    def __init__(self) -> None:
        super().__init__()
        self.temperature = nn.Buffer(torch.ones((), dtype=torch.float64))

    def fit(self, prediction: Prediction | Forecast, labels: Tensor) -> dict[str, float]:
        if isinstance(prediction, Forecast):
            self.temperature.fill_(widening_of(prediction, labels))
        else:
            priors = self.doubt, self.unseen_errors
            self.temperature.fill_(temperature_of(prediction.log_probs, labels, *priors))
        return {"temperature": self.temperature.item()}

    def forward(self, prediction: Prediction | Forecast) -> Prediction | Forecast:
        if isinstance(prediction, Forecast):
            return prediction.widened(self.temperature)
        return prediction.with_logits(prediction.log_probs / self.temperature)


@dataclass(frozen=True, kw_only=True)
class Temperature(Calibrator):
    def build(self, blueprint: Blueprint) -> nn.Module:
        return Scaling()
