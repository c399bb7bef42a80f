"""Temperature scaling: Guo et al. (2017), On Calibration of Modern Neural Networks.

The probabilities become softmax(logits / T), with the T that minimises the NLL of held-out
examples. For a numeric target, T stretches the distribution about its mean.

Unlike in the paper, log T has a Gaussian prior around 0, since a split without errors would drive T
to 0. The prior matters only where the split is small or holds few errors.

Every temperature in uqbench is fitted here, under one of the priors below.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from uqbench.core.forecast import Forecast
from uqbench.core.method import Blueprint, Context, Trained
from uqbench.core.posthoc import Calibrator
from uqbench.core.prediction import Prediction
from uqbench.core.predictive import Predictive
from uqbench.maths.precision import as_float64
from uqbench.maths.search import minimise
from uqbench.metrics.distributions import distribution_from_arrays

# Symmetric about 1 on a log scale, so the search tries 1, and the loss can never get worse.
_TEMPERATURE_RANGE = (0.05, 20.0)
_MIN_LOG_PROB = -30.0  # a tree may rule a class out
_MAX_CALIBRATION_ROWS = 10_000


@dataclass(frozen=True)
class TemperaturePrior:
    """A prior on log T that joins two half-Gaussians at T = 1.

    Args:
        sharpening_std: Its standard deviation where T < 1.
        softening_std: Its standard deviation where T > 1.
        pseudo_examples: The weight, in examples, of made-up labels that are spread evenly over all
            examples and classes, as in Platt (1999). They keep T from falling where the examples
            hold no error.
    """

    sharpening_std: float
    softening_std: float
    pseudo_examples: float = 0.0

    def penalty(self, temperature: float, n_examples: int) -> float:
        """Return the Gaussian's negative log density up to a constant, for each example."""
        std = self.softening_std if temperature > 1 else self.sharpening_std
        return (math.log(temperature) / std) ** 2 / (2 * n_examples)


# Networks are often far too sure, and softening one in error costs little.
DEFAULT_PRIOR = TemperaturePrior(sharpening_std=0.25, softening_std=1.0)
# For a model that the validation split has already stopped or regularised.
NARROW_PRIOR = TemperaturePrior(sharpening_std=0.25, softening_std=0.25)
# For logits of an unknown scale.
WIDE_PRIOR = TemperaturePrior(sharpening_std=1.0, softening_std=1.0)
# For use with smoothing, which bounds the harm of too much sharpening.
SMOOTHED_PRIOR = TemperaturePrior(sharpening_std=0.5, softening_std=1.0, pseudo_examples=0.3)


def fit_temperature(
    logits: Tensor, labels: Tensor, prior: TemperaturePrior = DEFAULT_PRIOR
) -> float:
    """Return the most probable temperature, given held-out logits [N, C] and their labels."""
    logits = as_float64(logits)
    labels = labels.to(logits.device)
    bounded_log_probs = logits.log_softmax(1).clamp(min=_MIN_LOG_PROB)

    def loss(temperature: float) -> float:
        penalty = prior.penalty(temperature, len(labels))
        if prior.pseudo_examples:
            uniform_nll = -(bounded_log_probs / temperature).log_softmax(1).mean().item()
            penalty += prior.pseudo_examples * uniform_nll / len(labels)
        return cross_entropy(logits / temperature, labels).item() + penalty

    return minimise(loss, *_TEMPERATURE_RANGE)


def calibration_subset(rows: Tensor) -> Tensor:
    """Return a fixed random subset of the rows, in order, that is enough to fit a calibrator."""
    if len(rows) <= _MAX_CALIBRATION_ROWS:
        return rows
    shuffled = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    return rows[shuffled[:_MAX_CALIBRATION_ROWS].sort().values]


def fit_network_temperature(ctx: Context, trained: Trained) -> float:
    """Return the temperature of a trained network on the validation split, and record it."""
    features, labels = trained.features("val")
    temperature = fit_temperature(trained.network().head(features).detach(), labels)
    ctx.note(temperature=temperature)
    return temperature


def fit_widening(forecast: Forecast, targets: Tensor) -> float:
    """Return the most probable factor by which to widen a forecast of held-out targets."""
    observed = targets.cpu().double().numpy()

    def loss(factor: float) -> float:
        arrays = forecast.widened(factor).arrays()
        widened = distribution_from_arrays(
            {name: values.cpu().numpy() for name, values in arrays.items()}
        )
        nll = widened.nll(observed)
        # Quantiles have no density. The log of their mean CRPS is like the NLL of Laplace noise.
        misfit = math.log(widened.crps(observed).mean()) if nll is None else nll.mean()
        return misfit + DEFAULT_PRIOR.penalty(factor, len(observed))

    return minimise(loss, *_TEMPERATURE_RANGE)


class TemperatureScaling(nn.Module):
    """A calibrator that divides log-probabilities by a temperature, or widens a forecast by it.

    Args:
        prior: The prior of the temperature for classes. A forecast always has the default one.
        smoothing: How many examples the uniform distribution counts for. After scaling, it is mixed
            into the probabilities with the share smoothing / (N + 1), since N held-out examples
            cannot show an error that is much rarer than 1 / N.
    """

    def __init__(self, prior: TemperaturePrior = DEFAULT_PRIOR, smoothing: float = 0.0) -> None:
        super().__init__()
        self.prior = prior
        self.smoothing = smoothing
        self.temperature = nn.Buffer(torch.ones((), dtype=torch.float64))
        if smoothing:
            self.even = nn.Buffer(torch.zeros((), dtype=torch.float64))  # the uniform's share

    def fit(self, prediction: Predictive, labels: Tensor) -> dict[str, float]:
        """Fit the temperature to held-out examples, and return it for run.json."""
        if isinstance(prediction, Forecast):
            self.temperature.fill_(fit_widening(prediction, labels))
        else:
            assert isinstance(prediction, Prediction)
            self.temperature.fill_(fit_temperature(prediction.log_probs, labels, self.prior))
        if self.smoothing:
            self.even.fill_(self.smoothing / (len(labels) + 1))
        return {"temperature": self.temperature.item()}

    def forward(self, prediction: Prediction | Forecast) -> Prediction | Forecast:
        if isinstance(prediction, Forecast):
            return prediction.widened(self.temperature)
        scaled = prediction.with_logits(prediction.log_probs / self.temperature)
        if not self.smoothing:
            return scaled
        probs = scaled.log_probs.exp()
        return scaled.with_logits(((1 - self.even) * probs + self.even / probs.shape[1]).log())


@dataclass(frozen=True, kw_only=True)
class Temperature(Calibrator):
    """Temperature scaling of any method, on the validation split."""

    def build(self, blueprint: Blueprint) -> nn.Module:
        return TemperatureScaling()
