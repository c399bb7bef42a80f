"""Matrix scaling (Guo et al., 2017), held close to temperature scaling by a prior.

With z the centred log-probabilities, the logits become z / T + (z W / s) + b, where s is the spread
of z. W and b have Gaussian priors around 0, and a narrower one off W's diagonal, as in Kull et al.
(2019). The priors widen step by step, while held-out folds of the validation split clearly gain.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from uqbench.core.method import Blueprint
from uqbench.core.one_standard_error import beats_by_one_standard_error
from uqbench.core.posthoc import Calibrator
from uqbench.core.prediction import Prediction
from uqbench.core.splitting import make_folds
from uqbench.posthoc.temperature import fit_temperature

_PRIOR_STDS = (0.05, 0.15, 0.5)  # in logits
_N_FOLDS = 5
_MAX_ITERATIONS = 40
_MIN_LOG_PROB = -50.0


class MatrixScaling(nn.Module):
    """An affine map of the centred log-probabilities, which includes the temperature."""

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.weight: Tensor = nn.Buffer(torch.eye(n_classes, dtype=torch.float64))
        self.bias: Tensor = nn.Buffer(torch.zeros(n_classes, dtype=torch.float64))

    def fit(self, prediction: Prediction, labels: Tensor) -> dict[str, float]:
        """Fit the map to held-out examples, and return the temperature and prior for run.json."""
        labels = labels.cpu()
        z = _centred(prediction.log_probs).cpu()
        temperature = fit_temperature(z, labels)
        z = z / temperature
        prior_std = _choose_prior_std(z, labels)
        if prior_std > 0:
            weight, bias = posterior_mode(z, labels, prior_std)
            self.weight.copy_(weight)
            self.bias.copy_(bias)
        self.weight.div_(temperature)
        return {"temperature": temperature, "prior_deviation": prior_std}

    def forward(self, prediction: Prediction) -> Prediction:
        return prediction.with_logits(_centred(prediction.log_probs) @ self.weight + self.bias)


def posterior_mode(z: Tensor, labels: Tensor, prior_std: float) -> tuple[Tensor, Tensor]:
    """Return the most probable matrix I + W / s [C, C] and bias b [C], for logits z [N, C]."""
    n_classes = z.shape[1]
    identity = torch.eye(n_classes, dtype=z.dtype)
    spread = z.square().mean().sqrt().clamp(min=1)
    matrix_stds = (identity + (1 - identity) / math.sqrt(n_classes)) / spread
    stds = prior_std * pad(matrix_stds, (0, 0, 0, 1), value=1)  # the last row is the bias's
    inputs = pad(z, (0, 1), value=1)
    one_hot = identity[labels]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        standardised = torch.from_numpy(flat).view_as(stds)  # in units of the priors
        logits = z + inputs @ (stds * standardised)
        loss = cross_entropy(logits, labels, reduction="sum") + standardised.square().sum() / 2
        gradient = stds * (inputs.T @ (logits.softmax(1) - one_hot)) + standardised
        return loss.item(), gradient.flatten().numpy()

    options = {"maxiter": _MAX_ITERATIONS}
    start = np.zeros(stds.numel())
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    change = stds * torch.from_numpy(result.x).view_as(stds)
    return identity + change[:-1], change[-1]


def _choose_prior_std(z: Tensor, labels: Tensor) -> float:
    """Return the prior that the one-standard-error rule picks, or 0 for the temperature alone."""
    best_std = 0.0
    if len(labels) < _N_FOLDS:
        return best_std
    best_losses = cross_entropy(z, labels, reduction="none").numpy()
    for prior_std in _PRIOR_STDS:
        losses = _held_out_losses(z, labels, prior_std).numpy()
        if beats_by_one_standard_error(losses, best_losses, ddof=1):
            best_std, best_losses = prior_std, losses
        elif (losses - best_losses).mean() > 0:  # a wider prior would do worse still
            break
    return best_std


def _held_out_losses(z: Tensor, labels: Tensor, prior_std: float) -> Tensor:
    """Return each example's NLL [N] under the matrix that is fitted to the other folds."""
    losses = z.new_zeros(len(z))
    for train, scored in make_folds(len(z), _N_FOLDS, strata=labels.numpy(), seed=None):
        weight, bias = posterior_mode(z[train], labels[train], prior_std)
        losses[scored] = cross_entropy(z[scored] @ weight + bias, labels[scored], reduction="none")
    return losses


def _centred(log_probs: Tensor) -> Tensor:
    bounded = log_probs.clamp(min=_MIN_LOG_PROB)
    return bounded - bounded.mean(1, keepdim=True)


@dataclass(frozen=True, kw_only=True)
class Matrix(Calibrator):
    """Matrix scaling of any classifier, on the validation split."""

    supported_tasks = ("classification",)

    def build(self, blueprint: Blueprint) -> nn.Module:
        return MatrixScaling(blueprint.task.n_classes)
