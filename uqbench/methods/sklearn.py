"""Any estimator with scikit-learn's interface, and a temperature.

It gets a table's columns with their own types, or where it cannot take those, the inputs of a
network. A saved model holds it as a pickle, which is opened only with the user's trust.
"""

import base64
import inspect
import pickle
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.data import Task
from uqbench.core.learner import Examples, Learned, Learner, State, kept
from uqbench.core.likelihoods import LEAST_VARIANCE
from uqbench.core.method import Blueprint, Predictor
from uqbench.core.prediction import ProbabilityScore
from uqbench.core.splitting import Fold
from uqbench.maths.trees import as_logits
from uqbench.methods.learners import LearnerMethod, VectorPredictor, with_state
from uqbench.runtime.layout import Layout
from uqbench.system.errors import UserError, cause

# Given to an estimator that takes them, unless its user has: categories, silence and no files.
_USUAL = {"enable_categorical": True, "verbose": False, "allow_writing_files": False}


@dataclass
class Fitted:
    estimator: Any
    task: Task
    is_typed: bool
    variance: float = 1.0  # of a number's errors

    def given(self, inputs: np.ndarray) -> Any:
        if not (self.is_typed and self.task.table):
            return inputs
        import pandas as pd

        layout, columns = Layout.restore(self.task.table), {}
        for name, values, keys in layout.decoded(inputs):
            names = list(dict.fromkeys(keys or ()))  # a category may itself be called new
            columns[name] = pd.Categorical(np.array(keys)[values], names) if keys else values
        rest = slice(layout.columns_width, None)
        return pd.DataFrame(
            columns | dict(zip(layout.input_names[rest], inputs.T[rest], strict=True))
        )

    def fit(self, train: Examples, seed: int) -> "Fitted":
        given, labels = self.given(train.inputs), train.labels
        categories = list(given.select_dtypes("category")) if hasattr(given, "columns") else []
        usual = _USUAL | {"random_state": seed, "cat_features": categories or None}
        own, taken = self.estimator.get_params(), inspect.signature(type(self.estimator)).parameters
        unset = {
            k: v for k, v in usual.items() if k in taken and own.get(k) in (None, taken[k].default)
        }
        unset |= {k: seed for k, v in own.items() if k.endswith("__random_state") and v is None}
        if "random_seed" in own:  # another name for the same
            unset.pop("random_state", None)
        if target := self.task.target:  # some losses need its own units
            labels = labels.astype(float) * target.scaling[1] + target.scaling[0]
            labels = labels.clip(min=0) if target.floor == 0 and not target.logs else labels
        else:
            self.classes, labels = np.unique(labels, return_inverse=True)  # a fold may lack one
        self.estimator.set_params(**unset).fit(given, labels)
        return self

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Logits [N, C], or the mean and variance [N, 2]."""
        if not len(inputs):
            return np.empty((0, self.task.n_classes or 2))
        given, task = self.given(inputs), self.task
        if task.target:
            means = (
                np.ravel(self.estimator.predict(given)) - task.target.scaling[0]
            ) / task.target.scaling[1]
            return np.column_stack([means, np.full(len(means), self.variance)])
        probs = np.zeros((len(inputs), task.n_classes))
        if hasattr(self.estimator, "predict_proba"):
            probs[:, self.classes] = self.estimator.predict_proba(given)
        else:
            margins = torch.tensor(self.estimator.decision_function(given)).reshape(len(inputs), -1)
            probs[:, self.classes] = as_logits(margins).softmax(1).numpy()
        return np.log(probs + 1 / (task.n_classes * task.n_train))  # as from one more example


class Pickled(nn.Module):
    content: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.content = nn.Buffer(torch.empty(0, dtype=torch.uint8))

    @cached_property
    def fitted(self) -> Fitted:
        return pickle.loads(self.content.numpy(force=True).tobytes())

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.from_numpy(self.fitted(inputs.numpy(force=True))).to(inputs)


@dataclass(frozen=True, kw_only=True)
class Fitting(Learner):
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
        return [type(self.unfitted())]

    def learn(self, examples: Examples, folds: Sequence[Fold], task: Task, seed: int) -> Learned:
        import cloudpickle

        models = [self._first(examples, folds[0], task, seed % 2**31)]
        for k, fold in enumerate(folds[1:], 1):
            model = Fitted(self.unfitted(), task, models[0].is_typed)
            models.append(model.fit(examples.take(fold.train), (seed + k) % 2**31))
        rows = [fold.scored for fold in folds]
        outputs = np.concatenate([m(examples.inputs[r]) for m, r in zip(models, rows, strict=True)])
        if task.target:
            errors = outputs[:, 0] - examples.labels[np.concatenate(rows)]
            errors = errors if len(errors) else models[0](examples.inputs)[:, 0] - examples.labels
            outputs[:, 1] = variance = float(np.mean(errors**2)) + LEAST_VARIANCE
            for model in models:
                model.variance = variance
        contents = (bytearray(cloudpickle.dumps(models[k])) for k in kept(folds))
        states = [
            {"content": torch.frombuffer(each, dtype=torch.uint8).clone()} for each in contents
        ]
        found = {"gets_typed_columns": bool(models[0].is_typed and task.table)}
        return Learned(states, torch.from_numpy(outputs), found, [{"epoch": 1}])

    def _first(self, examples: Examples, fold: Fold, task: Task, seed: int) -> Fitted:
        """No tag says whether an estimator takes categories and gaps, so it is tried on them."""
        train = examples.take(fold.train)
        for is_typed in (True, False) if task.table else ():
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                model = Fitted(self.unfitted(), task, is_typed).fit(train, seed)
                blank = np.zeros_like(examples.inputs[:1])  # whose categories are all new
                model(np.vstack([blank, examples.inputs[examples.inputs.argmax(axis=0)]]))
                return model
        return Fitted(self.unfitted(), task, True).fit(train, seed)  # for its own error, if any


@dataclass(frozen=True, kw_only=True)
class Sklearn(LearnerMethod):
    """An estimator with scikit-learn's interface."""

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
