"""Another model's predictions, corrected where rows that the correction has not seen show a gain.

For classes the logits are a log(p + e) + b p + c, which has a temperature and Platt's scaling as
special cases. A number gets a line through its predictions, and a spread that may grow along it.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast
from uqbench.core.likelihoods import LEAST_VARIANCE
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.options import Many
from uqbench.core.prediction import Prediction
from uqbench.core.roles import Role
from uqbench.maths.precision import place, precise
from uqbench.methods.bag import cross_fitted, thinned
from uqbench.metrics.classification import quality_terms
from uqbench.metrics.outputs import SplitOutputs
from uqbench.system.errors import UserError

_FOLDS = 10
_USUAL_FLOOR = 1e-3
_DOUBTS = (1.0, 5.0, 3.0, 0.7)  # the priors' deviations: of log a, b, log e, and each c
_LEAST_JUDGED, _MOST_JUDGED = 50, 2000  # rows
# Of the squared error of trees that have not seen a row. A forest has about 0.14 on its training
# rows, 0.3 where a fifth of the rows are fresh, and from 0.4 on fresh rows alone.
_TOO_GOOD = 0.35
_TOO_GOOD_FOR_A_LINE = 0.55  # the same for a linear model, which may err by the noise alone


class Corrected(Predictor):
    """Its last inputs are the model's outputs. Terms of 0 change next to nothing."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.count, self.is_number = task.n_classes or 1, task.target is not None
        self.terms = nn.Buffer(torch.zeros(3 + self.count, dtype=torch.float64))
        self.is_corrected = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.variance = nn.Buffer(torch.ones((), dtype=torch.float64))  # of a number's errors

    def forward(self, inputs: Tensor) -> Any:
        given = precise(inputs[:, -self.count :])
        if self.is_number:
            return Forecast.from_gaussians(*self._moments(given, self.terms))
        corrected = self._logits(given, self.terms)
        return Prediction.from_log_probs(given + self.is_corrected * (corrected - given))

    def _logits(self, given: Tensor, terms: Tensor) -> Tensor:
        probs = given.exp()
        logs = (probs + _USUAL_FLOOR * terms[2].exp()).log()
        return terms[0].exp() * logs + terms[1] * probs + terms[3:]

    def _moments(self, given: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
        growth = terms[2] * (given / 2).tanh() + terms[3]
        return terms[0].exp() * given + terms[1], self.variance * growth.exp()

    def losses(self, inputs: Tensor, labels: Tensor, terms: Tensor | None = None) -> Tensor:
        """The NLL of each row, with these terms or else as it stands."""
        given = precise(inputs[:, -self.count :])
        if self.is_number:
            mean, variance = self._moments(given, self.terms if terms is None else terms)
            return ((labels[:, None] - mean) ** 2 / variance + variance.log())[:, 0] / 2
        logits = self(inputs).log_probs if terms is None else self._logits(given, terms)
        return nn.functional.cross_entropy(logits, labels, reduction="none")

    def fit(self, inputs: Tensor, labels: Tensor, corrects: bool) -> "Corrected":
        if self.is_number:
            self.variance.fill_((labels - inputs[:, -1]).square().mean() + LEAST_VARIANCE)
        if not corrects:
            return self
        terms = self.terms.clone().requires_grad_()
        doubts = torch.tensor([*_DOUBTS[:3], *[_DOUBTS[3]] * self.count])
        optimiser = torch.optim.LBFGS([terms], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            prior = (terms / doubts).square().sum() / 2
            total = (self.losses(inputs, labels, terms).sum() + prior) / len(labels)
            total.backward()
            return total.detach()

        optimiser.step(loss)
        self.terms.copy_(terms.detach())
        self.is_corrected.fill_(1)
        return self


@dataclass(frozen=True, kw_only=True)
class Wrapped(Method):
    """A model that was fitted elsewhere, calibrated where held-out rows show a gain."""

    supported_tasks = ("classification", "regression")
    training_effort = 0
    predicts_out_of_fold = True

    bins: Many  # of the ECE before the correction

    @property
    def trains_network(self) -> bool:
        return False

    def check(self, blueprint: Blueprint) -> None:
        layout = blueprint.task.layout
        if layout is None or layout.predicted is None:
            raise UserError("This method needs a model's predictions. Use uqbench wrap.")

    def fit(self, ctx: Context) -> Predictor:
        inputs, labels = (
            torch.cat(parts).cpu() for parts in zip(*ctx.batches("train"), strict=True)
        )
        folds, task = ctx.folds(_FOLDS), ctx.task
        # Folds in time score only the later rows, and `cross_fitted` counts among those.
        scored = torch.from_numpy(np.sort(np.concatenate([fold.scored for fold in folds])))

        def fitted_on(corrects: bool) -> Callable[[Tensor], Callable[[Tensor], Any]]:
            def fit(fitting: Tensor) -> Callable[[Tensor], Any]:
                fitting = scored[fitting]
                model = Corrected(task).fit(inputs[fitting], labels[fitting], corrects)
                return lambda rows: model(inputs[scored[rows]]).with_scores(
                    nll=model.losses(inputs[scored[rows]], labels[scored[rows]])
                )

            return fit

        plain, corrected = (cross_fitted(folds, fitted_on(corrects)) for corrects in (False, True))
        gains = plain.scores.pop("nll") - corrected.scores.pop("nll")
        # A few far targets can decide a number's NLL, so there the gain must be clear.
        corrects = bool(gains.mean() > bool(task.target) * gains.std() / len(gains) ** 0.5)
        rows = thinned(torch.arange(len(labels)))
        predictor = place(Corrected(task).fit(inputs[rows], labels[rows], corrects), ctx.device)
        predictor.out_of_fold = corrected if corrects else plain
        ctx.note(is_corrected=corrects, before=_figures(plain, labels[scored], task, self.bins))
        if _looks_learned(inputs, labels, task):
            ctx.warn(
                "These rows look like the model's own training rows: it errs far less on them than "
                "extra trees do on rows that they have not seen. If they are, its probabilities, "
                "sets and intervals will be too sure. Give rows that it was not fitted to."
            )
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return Corrected(blueprint.task)

    def score_names(self) -> tuple[str, ...]:
        return ()


def _figures(plain: Any, labels: Tensor, task: Task, bins: int) -> dict[str, float]:
    if task.target:
        errors = task.target.deviation * (plain.parameters["mean"] - labels)
        return {"rmse": errors.square().mean().sqrt().item(), "mae": errors.abs().mean().item()}
    rows = np.arange(len(labels))
    terms = quality_terms(
        SplitOutputs(Role.TEST, plain.log_probs.numpy(), labels.numpy(), rows, {}), bins
    )
    return {name: float(values.mean()) for name, values in terms.items()}


def _looks_learned(inputs: Tensor, labels: Tensor, task: Task) -> bool:
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.model_selection import KFold, cross_val_predict

    rows, count = torch.randperm(len(labels))[:_MOST_JUDGED], task.n_classes or 1
    own, given = inputs[rows, :-count].numpy(), inputs[rows, -count:].numpy()
    if len(rows) < _LEAST_JUDGED or not own.shape[1]:
        return False
    truth = labels[rows].numpy()
    truth, given = (truth, given[:, 0]) if task.target else (np.eye(count)[truth], np.exp(given))
    trees = ExtraTreesRegressor(
        60, max_features=0.5, bootstrap=True, oob_score=True, random_state=0
    )
    error = np.square(given - truth).sum()
    if error >= _TOO_GOOD * np.square(trees.fit(own, truth).oob_prediction_ - truth).sum():
        return False
    # Trees are poor at a linear relation, which a model may have learned honestly.
    error /= _TOO_GOOD_FOR_A_LINE
    if task.target:
        return bool(error < np.square(cross_val_predict(Ridge(), own, truth) - truth).sum())
    if np.sort(truth.sum(axis=0))[-2] < _FOLDS:  # some fold might train on a single class
        return False
    with warnings.catch_warnings(action="ignore"):  # of rare classes and of slow convergence
        probs = cross_val_predict(
            LogisticRegression(), own, truth.argmax(axis=1), cv=KFold(), method="predict_proba"
        )
    return bool(error < np.square(probs - truth[:, truth.any(axis=0)]).sum())
