"""A user's own fitted object, as the source of the predictions that a wrapped model corrects."""

import pickle
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, issparse

from uqbench.core.data import Preprocessing, Task
from uqbench.core.frames import Schema
from uqbench.core.rejection import OnRejection, answered_rows
from uqbench.data.readers.inputs import FileReader
from uqbench.data.user.base import class_order
from uqbench.runtime.cells import Cells, cell_text
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.input_reader import as_array
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.sheet import Sheet, sheet_from_array
from uqbench.runtime.spelling import tidy
from uqbench.runtime.table import Table
from uqbench.system.errors import UserError, cause
from uqbench.system.wording import listed

# Where scikit-learn, CatBoost, and the boosters of LightGBM and XGBoost keep their columns' names.
_NAME_ATTRIBUTES = ("feature_names_in_", "feature_names_", "feature_name", "feature_names")
_DEFAULT_NAME_PREFIXES = ("", "f", "Column_")  # those libraries number an array's columns so


@dataclass(frozen=True)
class Source:
    """A fitted estimator or a function, with the form of the inputs that it takes.

    wrapped.pkl is a pickle of this class, so it keeps its module and its name. It holds the types
    of the inputs, and none of their rows.
    """

    fitted: object
    schema: Schema  # of the columns that it takes
    shape: tuple[int, ...] | None  # of one input if it takes an array, and None for a DataFrame
    classes: tuple[str, ...] = ()  # in the order of its outputs; empty for a numeric target
    is_sparse: bool = False  # whether that array is a sparse matrix
    gives_probabilities: bool = False  # if so, a lone 1.0 is a certainty, and not the class 1

    @classmethod
    def infer(
        cls,
        fitted: object,
        inputs: pd.DataFrame,
        shape: tuple[int, ...] | None,
        labels: pd.Series | None,
        is_sparse: bool = False,
    ) -> "Source":
        """Infer the schema and the classes from some inputs. A numeric target has no `labels`."""
        schema = Schema.of_frame(inputs)
        if shape == ():  # each input is a single value
            ((name, column),) = schema.columns.items()
            if column.kind == "text":
                schema = schema.with_text(name)
        source = cls(fitted, schema, shape, is_sparse=is_sparse)
        if labels is not None:
            source = replace(source, classes=source._infer_classes(inputs, labels))
        if shape is None:
            source = replace(source, schema=schema.with_spellings(inputs, source._predict))
        return source

    @property
    def output_names(self) -> list[str]:
        """The names of the columns in which the object's predictions are added to a table."""
        return [f"(prediction {index})" for index in range(len(self.classes) or 1)]

    def reader(self, task: Task, preprocessing: Preprocessing) -> "SourceReader":
        return SourceReader(task.modality, task.input_shape, preprocessing.reading, source=self)

    def as_bytes(self) -> bytes:
        """Return a pickle that also holds a lambda, or a class that a notebook has defined."""
        import cloudpickle

        try:
            return cloudpickle.dumps(self)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise UserError(f"The wrapped model cannot be pickled: {error}.") from error

    def read_frame(
        self,
        sheet: Sheet,
        missing: Sequence[str],
        refuse: OnRejection,
        original: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Return the object's columns of a sheet, in the types and spellings that it knows.

        `original` is the DataFrame that the sheet was made of, if there was one.
        """
        indices = {name: sheet.find(name, "the model needs") for name in self.schema.columns}
        numbers = {}
        for name, index in indices.items():
            if self.schema.columns[name].is_numeric:
                cells = Cells(sheet, index, missing)
                numbers[name] = cells.numbers(cells.proven_mark, "Correct or empty the cell.")
        frame = None
        # A NaN may stand for a marker such as -999, which the original still has.
        if original is not None and not np.isnan(list(numbers.values())).any():
            frame = self._columns_if_as_trained(original)
        if frame is None:  # building it takes most of a single row's time
            frame = self.schema.frame(Table.at(sheet, indices, numbers), refuse)
        return self.schema.respelled(frame, self._predict)

    def outputs(
        self,
        inputs: pd.DataFrame,
        rows: np.ndarray,
        reject: OnRejection,
        matrix: csr_matrix | None = None,
    ) -> np.ndarray:
        """Return the object's probabilities [N, classes] or numbers [N, 1] for all inputs.

        Only `rows` are predicted, and any that the object rejects go to `reject`. The other rows
        get values that mean nothing. `matrix` holds the same inputs, if they came as a sparse one.
        """
        predict = self._predict_method(has_classes=bool(self.classes))

        def predict_rows(some_rows: np.ndarray) -> np.ndarray:
            if self.is_sparse and matrix is not None:
                raw_outputs = predict(matrix[some_rows])  # XGBoost tells stored zeros from others
            else:
                frame = inputs if len(some_rows) == len(inputs) else inputs.iloc[some_rows]
                raw_outputs = predict(self._as_argument(self.schema.with_levels(frame)))
            return self._as_columns(raw_outputs, len(some_rows))

        n_outputs = len(self.output_names)
        outputs = np.full((len(inputs), n_outputs), 1 / n_outputs)
        for accepted, columns in answered_rows(predict_rows, rows, reject):
            outputs[accepted] = columns
        return outputs

    def _columns_if_as_trained(self, frame: pd.DataFrame) -> pd.DataFrame | None:
        """Return the object's columns, or None unless each has its trained label and dtype."""
        labels = frame.columns.tolist()
        dtypes = dict(zip(labels, frame.dtypes.tolist(), strict=True))
        columns = self.schema.columns.values()
        for column in columns:
            if column.label not in dtypes or dtypes[column.label] != column.dtype:
                return None
        trained_labels = [column.label for column in columns]
        return frame if labels == trained_labels else frame[trained_labels]

    def _infer_classes(self, inputs: pd.DataFrame, labels: pd.Series) -> tuple[str, ...]:
        """Return the object's `classes_`, or the columns of its output, or the labels' classes."""
        classes = getattr(self.fitted, "classes_", None)
        if classes is None:
            predict = self._predict_method(has_classes=True)
            try:
                classes = getattr(predict(self._as_argument(inputs[:1])), "columns", None)
            except Exception as error:  # each library has errors of its own
                raise UserError(f"data=, row 0: the model rejects it ({cause(error)}).") from error
        if classes is None:  # that the outputs follow this order is checked later
            classes = class_order(map(_class_name, pd.unique(labels.dropna())))
        return tuple(map(_class_name, classes))

    def _as_columns(self, raw_outputs: object, n_rows: int) -> np.ndarray:
        """Return what the object gave as a column for each output, or say what is wrong."""
        values = as_array(raw_outputs, "The model's output")
        values = values.reshape(*values.shape[:1], -1)
        n_classes = len(self.classes)
        if n_classes and values.shape == (n_rows, 1):
            spellings = Spellings.of(self.classes)
            indices = np.array([spellings.find(_class_name(value)) for value in values[:, 0]])
            if UNKNOWN not in indices and not self.gives_probabilities:  # it gives classes
                return np.eye(n_classes)[indices]
            if n_classes == 2 and values.dtype.kind == "f":  # the second class's probability
                return np.hstack([1 - values, values])
        if values.shape == (n_rows, n_classes or 1) and values.dtype.kind in "biuf":
            return values

        wanted = f"a probability for each of {listed(self.classes)}" if n_classes else "a number"
        # A model of texts iterates over its input, which for a DataFrame gives the columns' names.
        if len(values) != n_rows and len(values) == len(self.schema.columns):
            wanted += ". If the model takes texts, give them as a list or a Series"
        raise UserError(
            f"For {n_rows:,} rows the model gives {values.dtype} values of the shape "
            f"{values.shape}, such as {listed(values.ravel(), 3)}. Each row needs {wanted}."
        )

    def _predict_method(self, has_classes: bool) -> Callable[[object], object]:
        if hasattr(self.fitted, "inplace_predict"):  # an XGBoost booster's predict needs a DMatrix
            return self.fitted.inplace_predict
        names = ["predict_proba", "predict"] if has_classes else ["predict"]
        for name in names:
            if hasattr(self.fitted, name):
                return getattr(self.fitted, name)
        if callable(self.fitted):
            return self.fitted
        raise UserError(
            f"{type(self.fitted).__name__} has no {' or '.join(names)}, and is no function. Give "
            "a fitted model, or a function from inputs to predictions."
        )

    def _as_argument(self, inputs: pd.DataFrame) -> pd.DataFrame | np.ndarray | csr_matrix:
        """Return the inputs in the form that the object takes."""
        if self.shape is None:
            return inputs
        array = inputs.to_numpy().reshape(-1, *self.shape)
        return csr_matrix(array) if self.is_sparse else array

    def _predict(self, inputs: pd.DataFrame) -> object:
        return self._predict_method(has_classes=bool(self.classes))(self._as_argument(inputs))


@dataclass(frozen=True)
class SourceReader(FileReader):
    """A reader that adds the wrapped object's predictions to each table, as further columns."""

    source: Source = field(kw_only=True)
    # The inputs as they were given, while a sparse matrix or a DataFrame is being read.
    matrix: csr_matrix | None = field(default=None, kw_only=True)
    frame: pd.DataFrame | None = field(default=None, kw_only=True)

    def read_object(self, given: object) -> Inputs:
        if issparse(given):
            reader = self._while_reading(matrix=csr_matrix(given))
            return reader.read_array(as_array(given, "The input"), "The matrix")
        if isinstance(given, pd.DataFrame) and self.frame is None:
            return self._while_reading(frame=given).read_object(given)
        return super().read_object(given)

    def read_array(self, array: np.ndarray, name: str) -> Inputs:
        """Read an array with the object's columns, which may be more than the OOD flag reads."""
        names = list(self.source.schema.columns)
        if self.source.shape is not None and len(self.source.shape) > 1:
            array = array.reshape(-1, len(names))
        return self.read_sheet(sheet_from_array(array, names, name))

    def read_sheet(self, sheet: Sheet, keeps_outliers: bool = True) -> Inputs:
        assert self.layout
        if self.marks_bad_rows:
            sheet = replace(sheet, faults=sheet.faults or {})

        def refuse(row: int, problem: str) -> None:
            sheet.reject([sheet.rows[row]], problem)

        frame = self.source.read_frame(sheet, self.layout.missing, refuse, self.frame)
        readable_rows = np.arange(len(frame))
        if sheet.faults:
            readable_rows = np.flatnonzero(~np.isin(sheet.rows, list(sheet.faults)))
        outputs = self.source.outputs(frame, readable_rows, refuse, self.matrix)
        with_outputs = replace(
            sheet,
            names=[*sheet.names, *self.source.output_names],
            columns=[*sheet.columns, *outputs.T],
        )
        return super().read_sheet(with_outputs, keeps_outliers)

    def _while_reading(
        self, matrix: csr_matrix | None = None, frame: pd.DataFrame | None = None
    ) -> "SourceReader":
        reader = replace(self, matrix=matrix, frame=frame)
        vars(reader)["layout"] = self.layout  # a cached property that is slow to compute again
        return reader


def select_model_columns(fitted: object, inputs: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that the model was fitted on, in its order, or all if it has no names."""
    names = _feature_names(fitted)
    # LightGBM writes a space in a name as an underscore.
    labels = {re.sub(r"\s", "_", str(label)): label for label in inputs}
    labels |= {str(label): label for label in inputs}
    missing = [name for name in names if name not in labels]
    if names and not missing:
        return inputs[[labels[name] for name in names]]
    for prefix in _DEFAULT_NAME_PREFIXES:
        if names == [f"{prefix}{index}" for index in range(len(names))]:
            return inputs
    raise UserError(f"The model needs the columns {listed(missing)}, which data= lacks.")


def _feature_names(fitted: object) -> list[str]:
    """Return the names of the model's columns, as its library has kept them, or none."""
    for attribute in _NAME_ATTRIBUTES:
        names = getattr(fitted, attribute, None)
        if names is not None:
            return list(map(str, names() if callable(names) else names))
    # A search and a pipeline hand their inputs on, but know only scikit-learn's own attribute.
    if hasattr(fitted, "best_estimator_"):
        return _feature_names(fitted.best_estimator_)
    if hasattr(fitted, "named_steps"):
        first_step = next(iter(fitted.named_steps.values()))
        return _feature_names(first_step)
    return []


def _class_name(label: object) -> str:
    return tidy(cell_text(label))
