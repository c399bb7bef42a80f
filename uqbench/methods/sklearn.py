"""Any estimator with scikit-learn's interface, and a temperature.

It gets the user's data as they were given, or where it cannot take those, in a processed form.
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
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.labels import class_labels
from uqbench.core.learner import Examples, ExamplesWithOriginals, Learned, Learner, State, kept
from uqbench.core.likelihoods import LEAST_VARIANCE
from uqbench.core.method import Blueprint, Predictor
from uqbench.core.originals import Originals, originals_of
from uqbench.core.prediction import ProbabilityScore
from uqbench.core.rejection import answered_rows
from uqbench.core.splitting import Fold
from uqbench.maths.trees import as_logits
from uqbench.methods.estimator_inputs import (
    Decoded,
    Encoded,
    Form,
    Rows,
    forms_for,
    takes_categories_by_name,
)
from uqbench.methods.learners import LearnerMethod, VectorPredictor, with_state
from uqbench.runtime.bands import shifted_log
from uqbench.runtime.layout import Layout
from uqbench.system.code_hash import is_library
from uqbench.system.errors import UserError, cause
from uqbench.system.wording import listed

# Given to an estimator that takes them, unless its user has: categories, silence and no files.
_USUAL = {"enable_categorical": True, "verbose": False, "allow_writing_files": False}
# Other names for the same arguments. CatBoost refuses two at once.
_ALIASES = {
    "random_state": ("random_seed", "seed"),
    "verbose": ("silent", "logging_level", "verbose_eval"),
}


@dataclass
class Fitted:
    estimator: Any
    task: Task
    form: Form
    names_classes: bool = False  # whether it gets the user's labels, or their places
    variance: float = 1.0  # of a number's errors

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "form" not in state:  # it is of format 2
            table = state["task"].table if state.pop("is_typed") else None
            state["form"] = Decoded(table) if table else Encoded()
        vars(self).update(state)

    def fit(self, train: ExamplesWithOriginals, seed: int) -> "Fitted":
        rows = Rows(train.inputs, train.originals, _stop)
        given = self.form.prepare(rows)(np.arange(len(train.inputs)))
        self.estimator.set_params(**_unset_arguments(self.estimator, given, seed))
        if target := self.task.target:  # some losses need its own units
            values = train.exact_labels
            self.estimator.fit(
                given, shifted_log(values, target.logs[0]) if target.logs else values
            )
        else:
            self._fit_classes(given, train.exact_labels)
        self.form = self.form.adapted(given, self._outputs)
        return self

    def _fit_classes(self, given: Any, labels: np.ndarray) -> None:
        """Also note in `classes` which class each of its outputs is for. A fold may lack one."""
        if not self.names_classes:
            self.classes, places = np.unique(labels, return_inverse=True)
            self.estimator.fit(given, places)
            return
        values = class_labels(self.task.class_names, self.task.label_is_text)
        self.estimator.fit(given, values[labels])
        in_order = getattr(self.estimator, "classes_", np.unique(values[labels]))
        self.classes = np.array([values.tolist().index(value) for value in in_order])

    def __call__(self, inputs: np.ndarray, originals: Originals | None) -> np.ndarray:
        """Return logits [N, C], or the mean and variance [N, 2]. A rejected row has NaN."""
        outputs = np.full((len(inputs), self.task.n_classes or 2), np.nan)
        if not len(inputs):
            return outputs

        def reject(row: int, problem: str) -> None:
            if originals is None or originals.on_rejection is None:
                _stop(row, problem)
            originals.on_rejection(int(originals.rows[row]), problem)

        select = self.form.prepare(Rows(inputs, originals, reject), self._outputs)
        every_row = np.arange(len(inputs))
        for rows, part in answered_rows(
            lambda rows: self._outputs(select(rows)), every_row, reject
        ):
            outputs[rows] = part
        return outputs

    def _outputs(self, given: Any) -> np.ndarray:
        task = self.task
        if task.target:
            mean, deviation = task.target.scaling
            means = (np.ravel(self.estimator.predict(given)) - mean) / deviation
            return np.column_stack([means, np.full(len(means), self.variance)])
        probs = np.zeros((len(given), task.n_classes))
        if hasattr(self.estimator, "predict_proba"):
            probs[:, self.classes] = self.estimator.predict_proba(given)
        else:
            margins = torch.tensor(self.estimator.decision_function(given)).reshape(len(given), -1)
            probs[:, self.classes] = as_logits(margins).softmax(1).numpy()
        return np.log(probs + 1 / (task.n_classes * task.n_train))  # as from one more example


def _stop(_row: int, problem: str) -> NoReturn:
    raise UserError(
        f"A row has no answer, since {problem} Let the estimator take such rows, as "
        "handle_unknown='ignore' does for a new category."
    )


def _unset_arguments(estimator: Any, given: Any, seed: int) -> dict[str, Any]:
    """Return the seed and the usual arguments, where it takes them and its user has set none."""
    arguments = estimator.get_params()
    # XGBoost hides arguments from its signature, and CatBoost those that are not set.
    signature = inspect.signature(type(estimator)).parameters
    defaults = {name: parameter.default for name, parameter in signature.items()}
    unset: dict[str, Any] = {}
    for name, value in (_USUAL | {"random_state": seed}).items():
        is_taken = name in signature or name in arguments
        is_default = arguments.get(name) in (None, defaults.get(name, False))
        is_seeded = name == "random_state" and arguments.get(name) is not None
        has_alias = any(arguments.get(alias) is not None for alias in _ALIASES.get(name, ()))
        if is_taken and is_default and not (is_seeded or has_alias):
            unset[name] = value
    for name, value in arguments.items():
        if name.endswith("__random_state") and value is None:
            unset[name] = seed
    if takes_categories_by_name(estimator) and hasattr(given, "columns"):
        is_text = [dtype.kind not in "biuf" for dtype in given.dtypes]
        unset["cat_features"] = np.flatnonzero(is_text).tolist()
    return unset


class Pickled(nn.Module):
    content: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.content = nn.Buffer(torch.empty(0, dtype=torch.uint8))

    @cached_property
    def fitted(self) -> Fitted:
        return pickle.loads(self.content.numpy(force=True).tobytes())

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.fitted(inputs.numpy(force=True), originals_of(inputs))
        return torch.from_numpy(outputs).to(inputs)


@dataclass(frozen=True, kw_only=True)
class Fitting(Learner):
    reads_originals = True

    estimator: str
    params: dict[str, Any]
    pickled: str | None

    def unfitted(self) -> Any:
        try:
            if self.pickled:
                return pickle.loads(base64.b64decode(self.pickled)).set_params(**self.params)
            return resolve_name(self.estimator)(**self.params)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise UserError(
                f"method.estimator={self.estimator} cannot be made ({cause(error)}). Check its "
                "name and method.params, and that its package is installed."
            ) from error

    def outside_code(self) -> list[Any]:
        """Return its class, and those of its steps and their functions that the user wrote."""
        estimator = self.unfitted()
        parts = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
        code = [part if inspect.isfunction(part) else type(part) for part in parts]
        return [type(estimator), *(part for part in code if not is_library(part.__module__))]

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        import cloudpickle

        assert isinstance(examples, ExamplesWithOriginals)
        first, form = self._first(examples, folds[0], task, seed % 2**31)
        models = [first]
        for k, fold in enumerate(folds[1:], 1):
            model = Fitted(self.unfitted(), task, form, first.names_classes)
            models.append(model.fit(examples.take(fold.train), (seed + k) % 2**31))
        rows = [fold.scored for fold in folds]
        scored = zip(models, map(examples.take, rows), strict=True)
        outputs = np.concatenate([model(part.inputs, part.originals) for model, part in scored])
        if task.target:
            errors = outputs[:, 0] - examples.labels[np.concatenate(rows)]
            if not len(errors):
                errors = first(examples.inputs, examples.originals)[:, 0] - examples.labels
            outputs[:, 1] = variance = float(np.mean(errors**2)) + LEAST_VARIANCE
            for model in models:
                model.variance = variance
        contents = (bytearray(cloudpickle.dumps(models[k])) for k in kept(folds))
        states = [
            {"content": torch.frombuffer(each, dtype=torch.uint8).clone()} for each in contents
        ]
        found = {"gets_typed_columns": form.is_typed}
        return Learned(states, torch.from_numpy(outputs), found, [{"epoch": 1}])

    def _first(
        self, examples: ExamplesWithOriginals, fold: Fold, task: Task, seed: int
    ) -> tuple[Fitted, Form]:
        """No tag says which inputs and labels an estimator takes, so it is tried on each form."""
        train, errors = examples.take(fold.train), list[Exception]()
        for form in forms_for(self.unfitted(), task, examples.originals):
            for names_classes in (False,) if task.target else (True, False):
                try:
                    with warnings.catch_warnings(action="ignore"):
                        model = Fitted(self.unfitted(), task, form, names_classes)
                        return model.fit(train, seed), form
                except MemoryError:
                    raise
                except Exception as error:  # each library has errors of its own
                    errors.append(error)
        message = f"{self.estimator} cannot be fitted to these data ({cause(errors[0])})."
        if cause(errors[-1]) != cause(errors[0]):
            message += f" Nor can it to their encoding as numbers ({cause(errors[-1])})."
        if task.table:
            message += (
                f" It gets the columns {listed(Layout.restore(task.table).names, 20)}. To add one "
                "that was dropped, name it in dataset.categorical, dataset.numeric or dataset.text."
            )
        raise UserError(message) from errors[0]


@dataclass(frozen=True, kw_only=True)
class Sklearn(LearnerMethod):
    """An estimator with scikit-learn's interface."""

    reads_originals = True

    ood_score: ProbabilityScore
    estimator: str
    params: dict[str, Any]
    pickled: str | None = field(default=None, repr=False)  # an instance, as base64

    @property
    def learner(self) -> Fitting:
        return self.shared_with(Fitting)

    def outside_code(self) -> list[Any]:
        return self.learner.outside_code()

    def check(self, blueprint: Blueprint) -> None:
        super().check(blueprint)
        estimator, task = self.learner.unfitted(), blueprint.task
        predicting = ["predict"] if task.target else ["predict_proba", "decision_function"]
        for names in (["fit"], ["get_params"], predicting):
            if not any(hasattr(estimator, name) for name in names):
                raise UserError(f"{self.estimator} has no {names[0]}, which {task.kind} needs.")
        if task.target and hasattr(estimator, "predict_proba"):
            raise UserError(f"{self.estimator} is a classifier, and {task.target.name} a number.")

    def predictor(self, task: Task, state: State | None) -> Predictor:
        return VectorPredictor(with_state(Pickled(), state), self.read)
