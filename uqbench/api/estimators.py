"""`Classifier` and `Regressor`: any method, or `choose`, as a scikit-learn estimator."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse, sparray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from uqbench.api.fitting import as_table, fit_in_memory
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.spelling import tidy
from uqbench.system.errors import UserError
from uqbench.system.memory import require_memory
from uqbench.system.terminal import silenced
from uqbench.system.wording import listed

if TYPE_CHECKING:
    from uqbench.core.method import Method
    from uqbench.serve.model import Model

_LARGEST_SEED = 2**31 - 1


class InvalidInputError(UserError, ValueError):
    """A user's mistake, which scikit-learn's conventions want to be a `ValueError` too."""


class _Estimator(BaseEstimator):
    """What both estimators share: the parameters, the checks of the inputs, and the fit."""

    _answer: ClassVar[Literal["label", "target"]]
    model_: "Model"
    warnings_: list[str]

    def __init__(
        self,
        method: "str | Method | type[Method] | BaseEstimator" = "choose",
        options: Mapping[str, object] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.options = options
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _fit(self, inputs: pd.DataFrame | np.ndarray, y: pd.Series) -> "Model":
        if isinstance(self.random_state, Integral):
            seed = int(self.random_state)
        else:
            seed = int(check_random_state(self.random_state).randint(_LARGEST_SEED))
        with _quietly():
            result = fit_in_memory(self.method, inputs, y, self._answer, self.options or {}, seed)
        assert result.model
        self.warnings_ = [str(warning) for warning in result.warnings]
        return result.model

    def _outputs(self, X: ArrayLike) -> dict[str, np.ndarray]:
        """Return the model's bare outputs, without the cost of its flags and their reasons."""
        check_is_fitted(self)
        inputs = self._check_inputs(X, reset=False)
        if inputs.ndim == 2:
            inputs = self._with_known_names(as_table(inputs))
        with _quietly():
            read = self.model_.reader.read_all(inputs)
            outputs = self.model_.outputs(read.values, read.raw)
            read.errors(outputs, False)
        return outputs

    def _check_training_data(
        self, X: ArrayLike, y: ArrayLike
    ) -> tuple[pd.DataFrame | np.ndarray, np.ndarray]:
        if hasattr(self, "model_"):  # a fit that fails must not leave the last one's model
            del self.model_
        if y is None:
            name = type(self).__name__
            raise InvalidInputError(f"{name} requires y to be passed, but the target y is None.")
        inputs = self._check_inputs(X, reset=True)
        answers = check_array(y, ensure_2d=False, dtype=None, input_name="y", estimator=self)
        answers = column_or_1d(answers, warn=True)
        check_consistent_length(inputs, answers)
        if len(answers) == 1:
            raise InvalidInputError("Nothing can be learned from 1 sample.")
        return inputs, answers

    def _check_inputs(self, X: ArrayLike, reset: bool) -> pd.DataFrame | np.ndarray:
        """Return an array as an array, and a DataFrame with the names that the model knows."""
        if issparse(X):
            X = _as_dense(X)
        if not hasattr(X, "columns"):
            return validate_data(
                self, X, reset=reset, dtype=None, allow_nd=True, ensure_all_finite="allow-nan"
            )
        validate_data(self, X, reset=reset, skip_check_array=True)  # it may hold any cells
        frame = X.to_pandas() if hasattr(X, "to_pandas") else X
        assert isinstance(frame, pd.DataFrame)
        return self._with_known_names(frame)

    def _with_known_names(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Name the columns by position, as scikit-learn matches them, and drop the index."""
        names = getattr(self, "feature_names_in_", range(frame.shape[1]))
        return frame.set_axis(list(map(str, names)), axis="columns").reset_index(drop=True)


class Classifier(ClassifierMixin, _Estimator):
    """A classifier with calibrated probabilities, which learns from all rows.

    The method is fitted on folds, whose predictions out of fold set its temperature, its conformal
    sets and its flags. Nothing is written or printed.

    Args:
        method: "choose" blends the best methods for the data. Anything else is one method: a name
            such as "ddu", a `Method` class or instance of your own, or an unfitted scikit-learn
            estimator.
        options: Options of the command by dotted name, such as `{"trainer.lr": 0.01}`.
        random_state: The seed of training. None draws one from NumPy's global generator.

    Attributes:
        classes_: The classes, in the order of the columns of `predict_proba`.
        model_: The whole model, as `uqbench.load` gives it, with sets, scores and flags.
            Its `drift` and `calibrate` look for the answers in the column that `y` was named after,
            or else in a column "y".
        warnings_: What a run would have warned of, such as a column that gives the answer away,
            and each column that was left out.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> classifier = Classifier(method="logistic").fit(X, y)
        >>> classifier.predict_proba(X[:2]).shape
        (2, 3)
        >>> classifier.model_.predict(X[:1]).conformal_sets.tolist()
        [[True, False, False]]
    """

    _answer = "label"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from all rows.

        Args:
            X: A DataFrame or an array [N, features], whose cells may be missing, or else an array
                of images or series. A sparse matrix is made dense. A DataFrame's ids and free texts
                are left out, unless an option such as `dataset.text` names them.
            y: The class of each row.
        """
        inputs, labels = self._check_training_data(X, y)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) == 1:
            raise InvalidInputError("y has only one class, and a classifier needs two or more.")
        model = self._fit(inputs, pd.Series(labels, name=_column_name(y)))
        self._columns = _columns_of_classes(self.classes_, model.class_names)
        self.model_ = model
        return self

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the logarithms of the probabilities [N, classes]."""
        return self._outputs(X)["log_probs"][:, self._columns]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probabilities [N, classes], in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the likeliest class of each row."""
        likeliest = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class Regressor(RegressorMixin, _Estimator):
    """A regressor with calibrated intervals, which learns from all rows.

    The method is fitted on folds, whose predictions out of fold set its spread, its conformal
    intervals and its flags. Nothing is written or printed.

    Args:
        method: "choose" blends the best methods for the data. Anything else is one method: a name
            such as "natpn", a `Method` class or instance of your own, or an unfitted scikit-learn
            estimator.
        options: Options of the command by dotted name, such as `{"metrics.alpha": 0.05}`.
        random_state: The seed of training. None draws one from NumPy's global generator.

    Attributes:
        model_: The whole model, as `uqbench.load` gives it, with intervals, scores and flags.
            Its `drift` and `calibrate` look for the answers in the column that `y` was named after,
            or else in a column "y".
        warnings_: What a run would have warned of, such as a column that gives the answer away,
            and each column that was left out.

    Example:
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> regressor = Regressor(method="forest", options={"method.trees": 20}).fit(X, y)
        >>> forecast = regressor.model_.predict(X[:3])
        >>> (forecast.low < regressor.predict(X[:3])).tolist()
        [True, True, True]
    """

    _answer = "target"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from all rows.

        Args:
            X: A DataFrame or an array [N, features], whose cells may be missing, or else an array
                of images or series. A sparse matrix is made dense. A DataFrame's ids and free texts
                are left out, unless an option such as `dataset.text` names them.
            y: The number to predict for each row.
        """
        inputs, targets = self._check_training_data(X, y)
        self.model_ = self._fit(inputs, pd.Series(targets, name=_column_name(y), dtype=np.float64))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the mean of each row's predictive distribution."""
        return self._outputs(X)["mean"]


def _column_name(y: object) -> str:
    """Return the column in which the model's `drift` and `calibrate` will look for the answers."""
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name.strip() else "y"


def _as_dense(matrix: sparray) -> np.ndarray:
    size = math.prod(matrix.shape) * matrix.dtype.itemsize
    with _quietly():
        require_memory(size, "Making X dense", "Give it fewer columns, as TruncatedSVD does.")
    return matrix.toarray()


@contextmanager
def _quietly() -> Iterator[None]:
    try:
        with silenced():
            yield
    except UserError as error:
        message = str(error)
        if "'dataset." in message or " dataset." in message:
            message += " An estimator takes such options as options={'dataset.NAME': VALUE}."
        raise InvalidInputError(message) from error


def _columns_of_classes(classes: np.ndarray, class_names: tuple[str, ...]) -> list[int]:
    """Return the model's column for each class. The model knows them by name, in its own order."""
    spellings = Spellings.of(class_names)
    columns = [spellings.find(tidy(str(label))) for label in classes]
    lost = [
        repr(label)
        for label, column in zip(classes.tolist(), columns, strict=True)
        if column == UNKNOWN or columns.count(column) > 1
    ]
    if lost:
        raise InvalidInputError(
            f"The model has no class of its own for {listed(lost)}. It takes labels that differ "
            "only in spaces or case for one class, and an empty one for none. Rename them."
        )
    return columns
