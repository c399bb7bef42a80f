"""Another model's predictions, corrected where rows that the correction has not seen show a gain.

Probabilities p get the logits a log(p + e) + b p + c, with a bias c for each class. Temperature
scaling (Guo et al., 2017) and Platt's scaling are special cases, and the floor e lets a probability
of 0 be corrected too. A predicted number y gets the mean a y + b, and the variance
v exp(g tanh(y / 2) + c), where v is the mean squared error and g lets the spread grow with y.

The parameters have Gaussian priors around the values that change next to nothing, and are fitted by
maximum a posteriori.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.forecast import Forecast
from uqbench.core.likelihoods import MIN_VARIANCE
from uqbench.core.method import Blueprint, Context, Method, Predictor
from uqbench.core.one_standard_error import beats_by_one_standard_error
from uqbench.core.options import Many
from uqbench.core.prediction import Prediction
from uqbench.core.roles import Role
from uqbench.core.splitting import Fold, make_folds
from uqbench.maths.precision import as_float64, to_device
from uqbench.methods.bag import cross_fit_predict
from uqbench.metrics.classification import quality_terms
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.posthoc.temperature import calibration_subset
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

# From the parameters to a loss and its gradient. Autograd would make the fits five times as slow.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_N_FOLDS = 10
_LBFGS_OPTIONS = {"ftol": 1e-9, "gtol": 1e-7, "maxiter": 100}
_PRIOR_FLOOR = 1e-3  # the floor e where its parameter is 0
_PRIOR_STDS = (1.0, 5.0, 3.0)  # of log a, of b, and of log e or g
_BIAS_PRIOR_STD = 0.7

# The test of whether the rows are the model's own training rows:
_MIN_TESTED_ROWS = 50
_MAX_TESTED_ROWS = 2000
_MIN_ROWS_FOR_A_QUICK_TEST = 500
_MIN_ROWS_OF_A_SECOND_CLASS = 10  # with fewer, a fold might train on a single class
# The model's squared error, as a share of that of trees that have not seen the row. A forest has
# about 0.14 on its training rows, 0.3 where a fifth of the rows are fresh, and from 0.4 on fresh
# rows alone.
_SUSPECT_RATIO_TO_TREES = 0.35
_SUSPECT_RATIO_TO_LINEAR = 0.55  # the same for a linear model, which may err by the noise alone
_LOOKS_LIKE_TRAINING_ROWS = Notice(
    "looks_like_training_rows",
    "These rows look like the model's own training rows: it errs far less on them than extra trees "
    "do on rows that they have not seen. If they are, its probabilities, sets and intervals will "
    "be too sure. Give rows that it was not fitted to.",
)


class Corrected(Predictor):
    """A correction of another model's log-probabilities or number, which are the last inputs."""

    terms: Tensor
    is_corrected: Tensor
    variance: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.n_outputs = task.n_classes or 1
        self.is_regression = task.target is not None
        # The parameters: log a, b, then log(e / _PRIOR_FLOOR) or g, and each c.
        self.terms = nn.Buffer(torch.zeros(3 + self.n_outputs, dtype=torch.float64))
        self.is_corrected = nn.Buffer(torch.zeros((), dtype=torch.float64))  # 0 or 1
        self.variance = nn.Buffer(torch.ones((), dtype=torch.float64))  # v

    def forward(self, inputs: Tensor) -> Prediction | Forecast:
        outputs = self._model_outputs(inputs)
        if self.is_regression:
            return Forecast.from_gaussians(*self._moments(outputs))
        logits = self._logits(outputs.exp())
        # An exported graph can have no branch on a buffer.
        return Prediction.from_log_probs(outputs + self.is_corrected * (logits - outputs))

    def with_nll(self, inputs: Tensor, labels: Tensor) -> Prediction | Forecast:
        """Predict, and add each row's negative log-likelihood as the score `nll`."""
        prediction = self.forward(inputs)
        if isinstance(prediction, Prediction):
            nll = nn.functional.cross_entropy(prediction.log_probs, labels, reduction="none")
        else:
            means, variances = self._moments(self._model_outputs(inputs))
            nll = ((labels[:, None] - means) ** 2 / variances + variances.log())[:, 0] / 2
        return prediction.with_scores(nll=nll)

    def fit(self, inputs: Tensor, labels: Tensor, with_correction: bool) -> Self:
        """Fit the variance of a number's errors, and the parameters if `with_correction`."""
        if self.is_regression:
            self.variance.fill_((labels - inputs[:, -1]).square().mean() + MIN_VARIANCE)
        if not with_correction:
            return self
        outputs = self._model_outputs(inputs).numpy()
        if self.is_regression:
            nll = _nll_of_numbers(outputs[:, 0], labels.numpy(), self.variance.item())
        else:
            nll = _nll_of_classes(np.exp(outputs), labels.numpy())
        prior_stds = np.array([*_PRIOR_STDS, *[_BIAS_PRIOR_STD] * self.n_outputs])
        self.terms.copy_(torch.from_numpy(_maximise_posterior(nll, prior_stds, len(labels))))
        self.is_corrected.fill_(1)
        return self

    def _model_outputs(self, inputs: Tensor) -> Tensor:
        return as_float64(inputs[:, -self.n_outputs :])

    def _logits(self, probs: Tensor) -> Tensor:
        log_a, b, log_e = self.terms[:3].unbind()
        biases = self.terms[3:]
        return log_a.exp() * (probs + _PRIOR_FLOOR * log_e.exp()).log() + b * probs + biases

    def _moments(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means and the variances, each [N, 1]."""
        log_a, b, g, c = self.terms.unbind()
        log_factors = g * (numbers / 2).tanh() + c
        return log_a.exp() * numbers + b, self.variance * log_factors.exp()


def _nll_of_classes(probs: np.ndarray, labels: np.ndarray) -> Objective:
    """Return the summed NLL of probabilities [N, C], as a function of the correction."""
    probs = np.ascontiguousarray(probs.T)  # [C, N], since NumPy is slow along a short last axis
    is_label = np.arange(len(probs))[:, None] == labels

    def nll(params: np.ndarray) -> tuple[float, np.ndarray]:
        log_a, b, log_e = params[:3]
        a, e = np.exp(log_a), _PRIOR_FLOOR * np.exp(log_e)
        floored = probs + e
        log_floored = np.log(floored)
        logits = a * log_floored + b * probs + params[3:, None]
        logits -= logits.max(axis=0)
        weights = np.exp(logits)
        totals = weights.sum(axis=0)
        grad_logits = weights / totals - is_label
        gradient = [
            a * np.vdot(grad_logits, log_floored),
            np.vdot(grad_logits, probs),
            a * e * (grad_logits / floored).sum(),
            *grad_logits.sum(axis=1),
        ]
        return np.log(totals).sum() - np.vdot(logits, is_label), np.array(gradient)

    return nll


def _nll_of_numbers(numbers: np.ndarray, targets: np.ndarray, variance: float) -> Objective:
    """Return the summed Gaussian NLL of numbers [N], as a function of the correction."""
    levels = np.tanh(numbers / 2)

    def nll(params: np.ndarray) -> tuple[float, np.ndarray]:
        log_a, b, g, c = params
        a = np.exp(log_a)
        errors = a * numbers + b - targets
        log_variances = np.log(variance) + g * levels + c
        grad_means = errors * np.exp(-log_variances)
        grad_log_variances = (1 - errors * grad_means) / 2
        gradient = [
            a * (grad_means @ numbers),
            grad_means.sum(),
            grad_log_variances @ levels,
            grad_log_variances.sum(),
        ]
        return (errors @ grad_means + log_variances.sum()) / 2, np.array(gradient)

    return nll


def _maximise_posterior(nll: Objective, prior_stds: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the likeliest parameters, under independent Gaussian priors around 0."""
    from scipy.optimize import minimize  # slow to import

    def loss_per_row(params: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = nll(params)
        prior_gradient = params / prior_stds**2
        return (value + params @ prior_gradient / 2) / n_rows, (gradient + prior_gradient) / n_rows

    start = np.zeros(len(prior_stds))
    with np.errstate(all="ignore"):  # the line search may try a step that overflows
        return minimize(loss_per_row, start, method="L-BFGS-B", jac=True, options=_LBFGS_OPTIONS).x


@dataclass(frozen=True, kw_only=True)
class Wrapped(Method):
    """A model that was fitted elsewhere, calibrated where held-out rows show a gain."""

    supported_tasks = ("classification", "regression")
    trains_network = False
    training_effort = 0
    predicts_out_of_fold = True

    bins: Many  # of the ECE before the correction

    def check(self, blueprint: Blueprint) -> None:
        layout = blueprint.task.layout
        if layout is None or layout.predicted is None:
            raise UserError("This method needs a model's predictions. Use uqbench wrap.")

    def fit(self, ctx: Context) -> Predictor:
        task, batches = ctx.task, list(ctx.batches("train"))
        inputs = torch.cat([batch_inputs for batch_inputs, _ in batches]).cpu()
        labels = torch.cat([batch_labels for _, batch_labels in batches]).cpu()

        folds = ctx.folds(_N_FOLDS)
        # Folds in time score only the later rows, and `cross_fit_predict` counts among those.
        scored = torch.from_numpy(np.sort(np.concatenate([fold.scored for fold in folds])))
        uncorrected = _out_of_fold(
            task, folds, inputs[scored], labels[scored], with_correction=False
        )
        corrected = _out_of_fold(task, folds, inputs[scored], labels[scored], with_correction=True)
        uncorrected_nll = uncorrected.scores.pop("nll").numpy()
        corrected_nll = corrected.scores.pop("nll").numpy()
        if task.target:  # a few far targets can decide a number's NLL, so the gain must be clear
            is_better = beats_by_one_standard_error(corrected_nll, uncorrected_nll, ddof=1)
        else:
            is_better = bool((uncorrected_nll - corrected_nll).mean() > 0)

        rows = calibration_subset(torch.arange(len(labels)))
        correction = Corrected(task).fit(inputs[rows], labels[rows], is_better)
        predictor = to_device(correction, ctx.device)
        predictor.out_of_fold = corrected if is_better else uncorrected
        ctx.note(
            is_corrected=is_better, before=_metrics(uncorrected, labels[scored], task, self.bins)
        )
        if _looks_like_training_rows(inputs, labels, task):
            ctx.warn(_LOOKS_LIKE_TRAINING_ROWS)
        return predictor

    def rebuild(self, blueprint: Blueprint) -> Predictor:
        return Corrected(blueprint.task)


def _out_of_fold(
    task: Task, folds: Sequence[Fold], inputs: Tensor, labels: Tensor, with_correction: bool
) -> Prediction | Forecast:
    """Predict each row, with its NLL, by a correction that is fitted to the other folds."""

    def fit_on(train: Tensor) -> Callable[[Tensor], Prediction | Forecast]:
        model = Corrected(task).fit(inputs[train], labels[train], with_correction)
        return lambda rows: model.with_nll(inputs[rows], labels[rows])

    return cross_fit_predict(folds, fit_on)


def _metrics(
    prediction: Prediction | Forecast, labels: Tensor, task: Task, bins: int
) -> dict[str, float]:
    """Return the metrics that the other model has on its own."""
    if isinstance(prediction, Forecast):
        assert task.target
        errors = task.target.deviation * (prediction.parameters["mean"] - labels)
        return {"rmse": errors.square().mean().sqrt().item(), "mae": errors.abs().mean().item()}
    ids = np.arange(len(labels))
    split = ClassificationOutputs(Role.TEST, prediction.log_probs.numpy(), labels.numpy(), ids, {})
    return {name: float(terms.mean()) for name, terms in quality_terms(split, bins).items()}


def _looks_like_training_rows(inputs: Tensor, labels: Tensor, task: Task) -> bool:
    """Return whether the model errs far less than cross-validated trees and a linear model."""
    rows = torch.randperm(len(labels))[:_MAX_TESTED_ROWS]
    n_outputs = task.n_classes or 1
    features, outputs = inputs[rows, :-n_outputs].numpy(), inputs[rows, -n_outputs:].numpy()
    if len(rows) < _MIN_TESTED_ROWS or not features.shape[1]:
        return False
    if task.target:
        truth, predictions = labels[rows].numpy(), outputs[:, 0]
    else:
        truth, predictions = np.eye(n_outputs)[labels[rows].numpy()], np.exp(outputs)
    errors = np.square(predictions - truth)
    if not _beats_trees(errors, features, truth):
        return False
    # Trees are poor at a linear relation, which a model may have learned honestly.
    return _beats_linear_model(errors, features, truth)


def _beats_trees(errors: np.ndarray, features: np.ndarray, truth: np.ndarray) -> bool:
    """Return whether these squared errors are far below those of extra trees out of bag."""
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import

    # A few trees on half of the rows err more than the whole forest does. Most models do not beat
    # even those by the margin, which spares them the forest.
    if len(truth) >= _MIN_ROWS_FOR_A_QUICK_TEST:
        half = len(truth) // 2
        few_trees = ExtraTreesRegressor(3, max_features=0.5, random_state=0)
        predictions = few_trees.fit(features[:half], truth[:half]).predict(features[half:])
        trees_error = np.square(predictions - truth[half:]).sum()
        if errors.mean() >= _SUSPECT_RATIO_TO_TREES * trees_error / predictions.size:
            return False

    forest = ExtraTreesRegressor(
        60, max_features=0.5, bootstrap=True, oob_score=True, random_state=0
    )
    trees_error = np.square(forest.fit(features, truth).oob_prediction_ - truth).sum()
    return bool(errors.sum() < _SUSPECT_RATIO_TO_TREES * trees_error)


def _beats_linear_model(errors: np.ndarray, features: np.ndarray, truth: np.ndarray) -> bool:
    """Return whether these squared errors are far below those of a cross-validated linear model.

    `truth` has the targets [N], or one-hot classes [N, C].
    """
    from sklearn.linear_model import LogisticRegression, Ridge  # slow to import
    from sklearn.model_selection import cross_val_predict

    folds = make_folds(len(truth), 5, seed=None)  # the rows are shuffled already
    if truth.ndim == 1:
        predictions = cross_val_predict(Ridge(), features, truth, cv=folds)
    else:
        second_largest_class = np.sort(truth.sum(axis=0))[-2]
        if second_largest_class < _MIN_ROWS_OF_A_SECOND_CLASS:
            return False
        with warnings.catch_warnings(action="ignore"):  # of rare classes and of slow convergence
            predictions = cross_val_predict(
                LogisticRegression(),
                features,
                truth.argmax(axis=1),
                cv=folds,
                method="predict_proba",
            )
        truth = truth[:, truth.any(axis=0)]  # it predicts only the classes that occur
    return bool(errors.sum() < _SUSPECT_RATIO_TO_LINEAR * np.square(predictions - truth).sum())
