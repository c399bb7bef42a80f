"""Multinomial logistic regression with a Gaussian prior, by scikit-learn, and a temperature."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, linear

from uqbench.core.data import Task
from uqbench.core.learner import Examples, Learned, Learner, State, kept
from uqbench.core.method import Predictor
from uqbench.core.network import Network
from uqbench.core.options import Positive
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.splitting import Fold
from uqbench.maths.trees import as_logits
from uqbench.methods.learners import LogitLearnerMethod

_STRONGEST_FIRST = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 1e3)
_USUAL = 1.0
_ITERATIONS = 500
_ABSENT = -10.0  # the logit of a class without examples


@dataclass(frozen=True, kw_only=True)
class Regression(Learner):
    c: float | Literal["auto"]

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        from sklearn.linear_model import LogisticRegression

        inputs, labels = map(torch.from_numpy, examples)
        scored = np.concatenate([fold.scored for fold in folds])
        path = (self.c,) if self.c != "auto" else _STRONGEST_FIRST if len(scored) else (_USUAL,)
        models = [LogisticRegression(max_iter=_ITERATIONS, warm_start=True) for _ in folds]
        states, logits, losses = [], [], []  # by prior
        for c in path:
            pairs = list(zip(models, folds, strict=True))
            states.append(
                [_fitted(m.set_params(C=c), examples.take(f.train), task) for m, f in pairs]
            )
            logits.append(
                [linear(inputs[f.scored], **s) for s, f in zip(states[-1], folds, strict=True)]
            )
            losses.append(
                cross_entropy(torch.cat(logits[-1]), labels[scored], reduction="none").numpy()
            )
            if c > _USUAL and len(losses) > 1 and losses[-1].sum() > losses[-2].sum():
                break  # weaker priors take long, and would do worse still
        best = _choice(np.array(losses), path.index(_USUAL)) if len(path) > 1 else 0
        history = [
            {"epoch": step} | ({"val_nll": float(each.mean())} if len(scored) else {})
            for step, each in enumerate(losses, 1)
        ]
        chosen = [states[best][k] for k in kept(folds)]
        return Learned(chosen, torch.cat(logits[best]), {"c": path[best]}, history)


def _fitted(model: Any, train: Examples, task: Task) -> State:
    """A class that a fold lacks gets next to no probability."""
    from sklearn.exceptions import ConvergenceWarning

    weight = torch.zeros(task.n_classes, train.inputs.shape[1])
    bias, present = torch.full((task.n_classes,), _ABSENT), np.unique(train.labels)
    bias[present] = 0
    if len(present) > 1:
        # A weak prior converges slowly, and the scored rows judge what it reaches.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(*train)
        weight[present] = as_logits(torch.tensor(model.coef_.T)).T.float()
        bias[present] = as_logits(torch.tensor(model.intercept_[None]))[0].float()
    return {"weight": weight, "bias": bias}


def _choice(losses: np.ndarray, usual: int) -> int:
    """The prior nearest the usual one that is within a standard error of the best."""
    gaps = losses - losses[losses.mean(axis=1).argmin()]  # [priors, N]
    is_close = gaps.mean(axis=1) <= gaps.std(axis=1) / np.sqrt(gaps.shape[1])
    return int(min(np.flatnonzero(is_close), key=lambda place: abs(place - usual)))


@dataclass(frozen=True, kw_only=True)
class Logistic(LogitLearnerMethod):
    """Logistic regression, a linear model with no network."""

    training_effort = 0.5

    c: Positive | Literal["auto"]

    @property
    def learner(self) -> Learner:
        return self.shared_with(Regression)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        (width,) = task.input_shape
        head = nn.Linear(width, task.n_classes)
        head.load_state_dict(state or head.state_dict())
        return ScoredNetwork(Network(nn.Identity(), head, width))
