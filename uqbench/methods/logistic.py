"""Multinomial logistic regression with a Gaussian prior, by scikit-learn, and a temperature."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from uqbench.core.data import Task
from uqbench.core.fitting import LearnerMethod, calibrated
from uqbench.core.learner import Examples, Learned, Learner
from uqbench.core.method import Blueprint, Context, Predictor
from uqbench.core.network import Network
from uqbench.core.options import Positive
from uqbench.core.prediction import LogitScore
from uqbench.core.predictors import ScoredNetwork

_STRONGEST_FIRST = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 1e3)
_USUAL = 1.0
_ITERATIONS = 500


@dataclass(frozen=True, kw_only=True)
class Regression(Learner):
    c: float | Literal["auto"]

    def learn(self, train: Examples, val: Examples, task: Task, seed: int) -> Learned:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        path = (self.c,) if self.c != "auto" else _STRONGEST_FIRST if len(val.labels) else (_USUAL,)
        model = LogisticRegression(max_iter=_ITERATIONS, warm_start=True)
        states, losses, history = [], [], []
        for step, c in enumerate(path, 1):
            # A weak prior converges slowly, and the validation split judges what it reaches.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                states.append(state_of(model.set_params(C=c).fit(*train)))
            history.append({"epoch": step, "train_loss": _nll(states[-1], train).mean().item()})
            if len(val.labels):
                losses.append(_nll(states[-1], val).numpy())
                history[-1]["val_nll"] = float(losses[-1].mean())
        best = _choice(np.array(losses), path.index(_USUAL)) if len(path) > 1 else 0
        return Learned(states[best], {"c": path[best]}, history)


def state_of(model: Any) -> dict[str, Tensor]:
    """Two classes have one logit z, which becomes (-z / 2, z / 2)."""
    state = {"weight": torch.tensor(model.coef_), "bias": torch.tensor(model.intercept_)}
    if len(model.classes_) == 2:
        state = {name: torch.cat([-values, values]) / 2 for name, values in state.items()}
    return {name: values.float() for name, values in state.items()}


def _nll(state: dict[str, Tensor], examples: Examples) -> Tensor:
    inputs, labels = map(torch.from_numpy, examples)
    return cross_entropy(linear(inputs, **state), labels, reduction="none")


def _choice(losses: np.ndarray, usual: int) -> int:
    """The prior nearest the usual one that is within a standard error of the best."""
    gaps = losses - losses[losses.mean(axis=1).argmin()]  # [priors, N]
    is_close = gaps.mean(axis=1) <= gaps.std(axis=1) / np.sqrt(gaps.shape[1])
    return int(min(np.flatnonzero(is_close), key=lambda place: abs(place - usual)))


@dataclass(frozen=True, kw_only=True)
class Logistic(LearnerMethod):
    """Logistic regression, a linear model with no network."""

    ood_score: LogitScore
    c: Positive | Literal["auto"]

    def fit(self, ctx: Context) -> Predictor:
        network = _network(ctx.task)
        network.head.load_state_dict(ctx.learn(self.shared_with(Regression)))
        return calibrated(ctx, network)

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return ScoredNetwork(_network(blueprint.task))


def _network(task: Task) -> Network:
    (width,) = task.input_shape
    return Network(nn.Identity(), nn.Linear(width, task.n_classes), width)
