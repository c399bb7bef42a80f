"""Matrix scaling (Guo et al., 2017), held close to temperature scaling by a prior.

With z the centred log-probabilities, the logits become z / T + (z W / s) + b, where s is the spread
of z. W and b have Gaussian priors around 0, and a narrower one off W's diagonal, as in Kull et al.
(2019). The priors widen step by step, while held-out folds of the validation split clearly gain.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from uqbench.core.method import Blueprint
from uqbench.core.posthoc import Calibrator
from uqbench.core.prediction import Prediction
from uqbench.posthoc.temperature import fit_temperature

_DEVIATIONS = (0.05, 0.15, 0.5)  # of the priors, in logits
_FOLDS, _STEPS = 5, 40
_LEAST_LOG_PROB = -50.0


class Affine(nn.Module):
    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.weight: Tensor = nn.Buffer(torch.eye(n_classes, dtype=torch.float64))
        self.bias: Tensor = nn.Buffer(torch.zeros(n_classes, dtype=torch.float64))

    def fit(self, prediction: Prediction, labels: Tensor) -> dict[str, Any]:
        z, labels = _centred(prediction.log_probs).cpu(), labels.cpu()
        temperature = fit_temperature(z, labels)
        z, chosen = z / temperature, 0.0
        least = cross_entropy(z, labels, reduction="none")
        for deviation in _DEVIATIONS if len(labels) >= _FOLDS else ():
            losses = _held_out_losses(z, labels, deviation)
            gains = least - losses
            if gains.mean() > gains.std() / math.sqrt(len(gains)):
                chosen, least = deviation, losses
            elif gains.mean() < 0:
                break
        if chosen:
            weight, bias = most_probable(z, labels, chosen)
            self.weight.copy_(weight)
            self.bias.copy_(bias)
        self.weight.div_(temperature)
        return {"temperature": temperature, "prior_deviation": chosen}

    def forward(self, prediction: Prediction) -> Prediction:
        return prediction.with_logits(_centred(prediction.log_probs) @ self.weight + self.bias)


def most_probable(z: Tensor, labels: Tensor, deviation: float) -> tuple[Tensor, Tensor]:
    """The whole matrix [C, C] and the bias [C]."""
    count, spread = z.shape[1], z.square().mean().sqrt().clamp(min=1)
    identity = torch.eye(count, dtype=z.dtype)
    widths = (identity + (1 - identity) / math.sqrt(count)) / spread
    widths = deviation * pad(widths, (0, 0, 0, 1), value=1)  # the last row is the bias
    inputs, truth = pad(z, (0, 1), value=1), identity[labels]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        standard = torch.from_numpy(flat).view_as(widths)  # in units of the priors
        logits = z + inputs @ (widths * standard)
        loss = cross_entropy(logits, labels, reduction="sum") + standard.square().sum() / 2
        gradient = widths * (inputs.T @ (logits.softmax(1) - truth)) + standard
        return loss.item(), gradient.flatten().numpy()

    start, limit = np.zeros(widths.numel()), {"maxiter": _STEPS}
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=limit)
    change = widths * torch.from_numpy(best.x).view_as(widths)
    return identity + change[:-1], change[-1]


def _held_out_losses(z: Tensor, labels: Tensor, deviation: float) -> Tensor:
    folds, losses = labels.argsort(stable=True).argsort() % _FOLDS, z.new_zeros(len(z))
    for fold in range(_FOLDS):
        held = folds == fold
        weight, bias = most_probable(z[~held], labels[~held], deviation)
        losses[held] = cross_entropy(z[held] @ weight + bias, labels[held], reduction="none")
    return losses


def _centred(log_probs: Tensor) -> Tensor:
    bounded = log_probs.clamp(min=_LEAST_LOG_PROB)
    return bounded - bounded.mean(1, keepdim=True)


@dataclass(frozen=True, kw_only=True)
class Matrix(Calibrator):
    supported_tasks = ("classification",)

    def build(self, blueprint: Blueprint) -> nn.Module:
        return Affine(blueprint.task.n_classes)
