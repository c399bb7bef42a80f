"""Multinomial logistic regression with a Gaussian prior, by scikit-learn, and a temperature.

As in scikit-learn, C is the inverse of the prior's strength. With `c=auto`, it is the value nearest
to 1 whose held-out NLL is within one standard error of the best.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, linear

from uqbench.core.data import Task
from uqbench.core.learner import Examples, HistoryRow, Learned, Learner, State, kept_fold_indices
from uqbench.core.method import Predictor
from uqbench.core.network import Network
from uqbench.core.one_standard_error import within_one_standard_error
from uqbench.core.options import Positive
from uqbench.core.predictors import ScoredNetwork
from uqbench.core.splitting import Fold
from uqbench.maths.trees import as_logits
from uqbench.methods.learners import LogitLearnerMethod

if TYPE_CHECKING:
    from sklearn.linear_model import LogisticRegression

_C_PATH = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 1e3)  # each fit starts from the one before
_DEFAULT_C = 1.0
_MAX_ITERATIONS = 500
_ABSENT_CLASS_LOGIT = -10.0


@dataclass(frozen=True, kw_only=True)
class Regression(Learner):
    """Logistic regression on each fold, with one C for all. The cache knows it by this name."""

    c: float | Literal["auto"]

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        from sklearn.linear_model import LogisticRegression

        inputs, labels = map(torch.from_numpy, examples)
        scored_labels = labels[np.concatenate([fold.scored for fold in folds])]
        path = self._path(has_scored_rows=len(scored_labels) > 0)
        models = [LogisticRegression(max_iter=_MAX_ITERATIONS, warm_start=True) for _ in folds]
        states, logits, losses = [], [], []  # for each C
        for c in path:
            fold_states, fold_logits = [], []
            for model, fold in zip(models, folds, strict=True):
                state = _fit(model.set_params(C=c), examples.take(fold.train), task)
                fold_states.append(state)
                fold_logits.append(linear(inputs[fold.scored], **state))
            states.append(fold_states)
            logits.append(torch.cat(fold_logits))
            losses.append(cross_entropy(logits[-1], scored_labels, reduction="none").numpy())
            if c > _DEFAULT_C and len(losses) > 1 and losses[-1].sum() > losses[-2].sum():
                break  # weaker priors take long, and would do worse still

        best = _choose_c(np.array(losses)) if len(path) > 1 else 0
        kept_states = [states[best][index] for index in kept_fold_indices(folds)]
        return Learned(kept_states, logits[best], {"c": path[best]}, _history(losses))

    def _path(self, has_scored_rows: bool) -> tuple[float, ...]:
        """Return the values of C to try."""
        if self.c != "auto":
            return (self.c,)
        return _C_PATH if has_scored_rows else (_DEFAULT_C,)


def _fit(model: "LogisticRegression", train: Examples, task: Task) -> State:
    """Fit the model, and return it as the state of an `nn.Linear` over all the task's classes."""
    from sklearn.exceptions import ConvergenceWarning

    weight = torch.zeros(task.n_classes, train.inputs.shape[1])
    bias = torch.full((task.n_classes,), _ABSENT_CLASS_LOGIT)  # a fold may lack a class
    present = np.unique(train.labels)
    bias[present] = 0
    if len(present) > 1:
        # A weak prior converges slowly, and the scored rows judge what it reaches.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(*train)
        weight[present] = as_logits(torch.tensor(model.coef_.T)).T.float()
        bias[present] = as_logits(torch.tensor(model.intercept_[None]))[0].float()
    return {"weight": weight, "bias": bias}


def _choose_c(losses: np.ndarray) -> int:
    """Return the index of the C nearest the default, among those whose losses [Cs, N] are good."""
    candidates = np.flatnonzero(within_one_standard_error(losses))
    return int(candidates[abs(candidates - _C_PATH.index(_DEFAULT_C)).argmin()])


def _history(losses: Sequence[np.ndarray]) -> list[HistoryRow]:
    """Return a row for each C that was tried, as though it were an epoch."""
    history: list[HistoryRow] = []
    for epoch, row_losses in enumerate(losses, 1):
        history.append({"epoch": epoch})
        if len(row_losses):
            history[-1]["val_nll"] = float(row_losses.mean())
    return history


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
        if state is not None:
            head.load_state_dict(state)
        return ScoredNetwork(Network(nn.Identity(), head, width))
