"""Any estimator with scikit-learn's interface, and a temperature.

A regressor gives the mean of a Gaussian, whose one variance is that of its held-out errors.

The estimator gets the user's data as given, or in a processed format if it cannot take those.
A saved model holds it as a pickle, which is opened only with the user's trust.
"""

import base64
import inspect
import pickle
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uqbench.core.data import Task, TaskKind
from uqbench.core.forecast import SpreadScore
from uqbench.core.labels import class_labels
from uqbench.core.learner import (
    Examples,
    ExamplesWithOriginals,
    Learned,
    Learner,
    State,
    kept_fold_indices,
)
from uqbench.core.likelihoods import MIN_VARIANCE
from uqbench.core.method import BothTasksMethod, Predictor
from uqbench.core.originals import Originals, linked_originals
from uqbench.core.prediction import ProbabilityScore
from uqbench.core.rejection import answered_rows
from uqbench.core.splitting import Fold
from uqbench.maths.trees import as_logits
from uqbench.methods.estimator_inputs import (
    DecodedFrame,
    EncodedArray,
    Estimator,
    Features,
    InputFormat,
    Rows,
    candidate_formats,
    needs_cat_features,
)
from uqbench.methods.learners import LearnerMethod, with_state
from uqbench.runtime.bands import shifted_log
from uqbench.runtime.layout import Layout
from uqbench.system.code_hash import Code, is_library
from uqbench.system.errors import UserError, cause
from uqbench.system.wording import listed

# An estimator that takes these gets them, unless its user has set them: categories, silence and no
# files.
_OUR_DEFAULTS = {"enable_categorical": True, "verbose": False, "allow_writing_files": False}
# These are other names for the same parameters. CatBoost refuses two at once.
_ALIASES = {
    "random_state": ("random_seed", "seed"),
    "verbose": ("silent", "logging_level", "verbose_eval"),
}
_PREDICT_METHODS = {
    "classification": ["predict_proba", "decision_function"],
    "regression": ["predict"],
}
_N_SEEDS = 2**31  # that every library takes


@dataclass
class Fitted:
    """A user's estimator, with all that predicting needs. Stored pickles name this class."""

    estimator: Estimator
    task: Task
    input_format: InputFormat
    uses_class_names: bool = False  # whether it gets the user's own labels, or their indices
    variance: float = 1.0  # of a target's errors
    classes: np.ndarray = field(init=False)  # the task's class for each of its outputs

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "input_format" not in state:  # it is of format 2, whose task had a layout as plain data
            stored_layout = vars(state["task"]).pop("table", None)
            if state.pop("is_typed") and stored_layout:
                state["input_format"] = DecodedFrame(Layout.restore(stored_layout))
            else:
                state["input_format"] = EncodedArray()
        vars(self).update(state)

    def fit(self, train: ExamplesWithOriginals, seed: int) -> "Fitted":
        select = self.input_format.prepare(Rows(train.inputs, train.originals, _refuse_row))
        features = select(np.arange(len(train.inputs)))
        self.estimator.set_params(**_default_parameters(self.estimator, features, seed))
        target = self.task.target
        if target is None:
            self._fit_classes(features, train.exact_labels)
        elif target.logs:
            self.estimator.fit(features, shifted_log(train.exact_labels, target.logs[0]))
        else:  # it is not standardised, since a loss such as Poisson's needs its own units
            self.estimator.fit(features, train.exact_labels)
        self.input_format = self.input_format.adapted(features, self._outputs)
        return self

    def _fit_classes(self, features: Features, labels: np.ndarray) -> None:
        """Fit the estimator, and note which classes it knows, since a fold may lack one."""
        if not self.uses_class_names:
            self.classes, indices = np.unique(labels, return_inverse=True)
            self.estimator.fit(features, indices)
            return
        names = class_labels(self.task.class_names, self.task.label_is_text)
        self.estimator.fit(features, names[labels])
        output_names = getattr(self.estimator, "classes_", np.unique(names[labels]))
        self.classes = np.array([names.tolist().index(name) for name in output_names])

    def __call__(self, inputs: np.ndarray, originals: Originals | None) -> np.ndarray:
        """Return logits [N, C], or the mean and variance [N, 2]. A rejected row has NaN."""
        outputs = np.full((len(inputs), self.task.n_classes or 2), np.nan)
        if not len(inputs):
            return outputs

        def reject(row: int, problem: str) -> None:
            if originals is None or originals.on_rejection is None:
                _refuse_row(row, problem)
            originals.on_rejection(int(originals.rows[row]), problem)

        select = self.input_format.prepare(Rows(inputs, originals, reject), self._outputs)

        def predict(rows: np.ndarray) -> np.ndarray:
            return self._outputs(select(rows))

        for rows, answers in answered_rows(predict, np.arange(len(inputs)), reject):
            outputs[rows] = answers
        return outputs

    def _outputs(self, features: Features) -> np.ndarray:
        """Return the estimator's logits [N, C], or its standardised mean and variance [N, 2]."""
        task = self.task
        if task.target:
            mean, deviation = task.target.scaling
            means = (np.ravel(self.estimator.predict(features)) - mean) / deviation
            return np.column_stack([means, np.full(len(means), self.variance)])
        probs = np.zeros((len(features), task.n_classes))
        if hasattr(self.estimator, "predict_proba"):
            probs[:, self.classes] = self.estimator.predict_proba(features)
        else:
            margins = torch.tensor(self.estimator.decision_function(features))
            logits = as_logits(margins.reshape(len(features), -1))
            probs[:, self.classes] = logits.softmax(1).numpy()
        smoothing = 1 / (task.n_classes * task.n_train)  # as from one more example
        return np.log(probs + smoothing)


def _refuse_row(_row: int, problem: str) -> NoReturn:
    raise UserError(
        f"A row has no answer, since {problem} Let the estimator take such rows, as "
        "handle_unknown='ignore' does for a new category."
    )


def _default_parameters(estimator: Estimator, features: Features, seed: int) -> dict[str, object]:
    """Return the seed and our defaults, where the estimator takes them and its user set none."""
    current = estimator.get_params()
    # XGBoost hides parameters from its signature, and CatBoost hides unset ones from `get_params`.
    signature = inspect.signature(type(estimator)).parameters

    def is_unset(name: str) -> bool:
        if name not in signature and name not in current:
            return False
        if any(current.get(alias) is not None for alias in _ALIASES.get(name, ())):
            return False
        if current.get(name) is None:
            return True
        library_default = signature[name].default if name in signature else False
        return name != "random_state" and current[name] == library_default

    wanted = _OUR_DEFAULTS | {"random_state": seed}
    parameters: dict[str, object] = {name: wanted[name] for name in wanted if is_unset(name)}
    for name, value in current.items():
        if name.endswith("__random_state") and value is None:  # that of a pipeline's step
            parameters[name] = seed
    if needs_cat_features(estimator) and isinstance(features, pd.DataFrame):
        is_categorical = [dtype.kind not in "biuf" for dtype in features.dtypes]
        parameters["cat_features"] = np.flatnonzero(is_categorical).tolist()
    return parameters


class Pickled(nn.Module):
    """A `Fitted` as a module, whose state is the bytes of its pickle."""

    content: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.content = nn.Buffer(torch.empty(0, dtype=torch.uint8))

    @staticmethod
    def state_for(fitted: Fitted) -> State:
        import cloudpickle  # which, unlike pickle, takes a notebook's classes and lambdas

        content = bytearray(cloudpickle.dumps(fitted))
        return {"content": torch.frombuffer(content, dtype=torch.uint8).clone()}

    @cached_property
    def fitted(self) -> Fitted:
        return pickle.loads(self.content.numpy(force=True).tobytes())

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.fitted(inputs.numpy(force=True), linked_originals(inputs))
        return torch.from_numpy(outputs).to(inputs)


@dataclass(frozen=True, kw_only=True)
class Fitting(Learner):
    """The fit of a user's estimator to each fold."""

    reads_originals = True

    estimator: str
    params: dict[str, object]
    pickled: str | None

    def new_estimator(self) -> Estimator:
        """Return an unfitted estimator, from the user's instance or from the name of a class."""
        try:
            if self.pickled:
                return pickle.loads(base64.b64decode(self.pickled)).set_params(**self.params)
            return resolve_name(self.estimator)(**self.params)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise UserError(
                f"method.estimator={self.estimator} cannot be made ({cause(error)}). Check its "
                "name and method.params, and that its package is installed."
            ) from error

    def outside_code(self) -> list[Code]:
        """Return the estimator's class, and any of its steps and functions that the user wrote."""
        estimator = self.new_estimator()
        parts = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
        code = [part if inspect.isfunction(part) else type(part) for part in parts]
        return [type(estimator), *(part for part in code if not is_library(part.__module__))]

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        assert isinstance(examples, ExamplesWithOriginals)
        first, input_format = self._fit_first_fold(examples, folds[0], task, seed % _N_SEEDS)
        models = [first]
        for index, fold in enumerate(folds[1:], 1):
            model = Fitted(self.new_estimator(), task, input_format, first.uses_class_names)
            models.append(model.fit(examples.take(fold.train), (seed + index) % _N_SEEDS))

        outputs_by_fold = []
        for model, fold in zip(models, folds, strict=True):
            scored = examples.take(fold.scored)
            outputs_by_fold.append(model(scored.inputs, scored.originals))
        outputs = np.concatenate(outputs_by_fold)
        if task.target:
            if len(outputs):
                scored_rows = np.concatenate([fold.scored for fold in folds])
                errors = outputs[:, 0] - examples.labels[scored_rows]
            else:  # no row is held out, so the training errors must do
                errors = first(examples.inputs, examples.originals)[:, 0] - examples.labels
            variance = float(np.mean(errors**2)) + MIN_VARIANCE
            outputs[:, 1] = variance
            for model in models:
                model.variance = variance

        states = [Pickled.state_for(models[index]) for index in kept_fold_indices(folds)]
        facts = {"gets_typed_columns": input_format.is_typed}
        return Learned(states, torch.from_numpy(outputs), facts, [{"epoch": 1}])

    def _fit_first_fold(
        self, examples: ExamplesWithOriginals, fold: Fold, task: Task, seed: int
    ) -> tuple[Fitted, InputFormat]:
        """Return the first fit that succeeds and its format, since no tag says which it takes."""
        train = examples.take(fold.train)
        layout = task.layout
        label_choices = (False,) if task.target else (True, False)
        errors: list[Exception] = []
        for input_format in candidate_formats(self.new_estimator(), layout, examples.originals):
            for uses_class_names in label_choices:
                try:
                    with warnings.catch_warnings(action="ignore"):
                        model = Fitted(self.new_estimator(), task, input_format, uses_class_names)
                        return model.fit(train, seed), input_format
                except MemoryError:
                    raise
                except Exception as error:  # each library has errors of its own
                    errors.append(error)
        message = f"{self.estimator} cannot be fitted to these data ({cause(errors[0])})."
        if cause(errors[-1]) != cause(errors[0]):
            message += f" Nor can it to their encoding as numbers ({cause(errors[-1])})."
        if layout:
            message += (
                f" It gets the columns {listed(layout.names, 20)}. To add one that was dropped, "
                "name it in dataset.categorical, dataset.numeric or dataset.text."
            )
        raise UserError(message) from errors[0]


@dataclass(frozen=True, kw_only=True)
class Sklearn(BothTasksMethod, LearnerMethod):
    """An estimator with scikit-learn's interface."""

    reads_originals = True

    ood_score: Literal[ProbabilityScore, SpreadScore]
    estimator: str  # the import path of its class
    params: dict[str, object]
    pickled: str | None = field(default=None, repr=False)  # the user's instance, as base64

    @property
    def learner(self) -> Fitting:
        return self.shared_with(Fitting)

    def outside_code(self) -> list[Code]:
        return self.learner.outside_code()

    def require_scores_of_task(self, task: TaskKind) -> None:
        """Refuse an estimator that cannot do this task, before its scores are blamed for that."""
        estimator = self.learner.new_estimator()
        for alternatives in (["fit"], ["get_params"], _PREDICT_METHODS[task]):
            if not any(hasattr(estimator, name) for name in alternatives):
                raise UserError(f"{self.estimator} has no {alternatives[0]}, which {task} needs.")
        if task == "regression" and hasattr(estimator, "predict_proba"):
            raise UserError(f"{self.estimator} is a classifier, and the target a number.")
        super().require_scores_of_task(task)

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return self.vector_predictor(with_state(Pickled(), state), task)
