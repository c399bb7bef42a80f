"""A user's fitted object as the source of a table's columns of predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, issparse

from uqbench.core.frames import ColumnType, Schema
from uqbench.core.rejection import OnRejection, answered_rows
from uqbench.data.readers.inputs import FileReader
from uqbench.data.user.base import class_order
from uqbench.runtime.cells import Cells, cell_text
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.given import Inputs
from uqbench.runtime.raw import RawColumns
from uqbench.runtime.reader import as_array
from uqbench.runtime.sheet import Sheet, sheet_of_array
from uqbench.runtime.spelling import tidy
from uqbench.system.errors import UserError, cause
from uqbench.system.wording import listed


@dataclass(frozen=True)
class Source:
    """It is stored as a pickle, so it holds the types of its inputs, and none of their rows."""

    fitted: Any
    schema: Schema  # of the columns that it takes
    shape: tuple[int, ...] | None  # of one input, if it takes an array and no DataFrame
    classes: tuple[str, ...] = ()  # in the order of its outputs; empty for a number
    is_sparse: bool = False  # whether that array is a sparse matrix

    @classmethod
    def of(
        cls,
        fitted: Any,
        inputs: pd.DataFrame,
        shape: tuple[int, ...] | None,
        labels: Any,
        is_sparse: bool = False,
    ) -> "Source":
        """`labels` is None for a number."""
        schema = Schema.of_frame(inputs)
        if shape == () and schema.columns[name := next(iter(schema.columns))].kind == "text":
            schema = schema.with_text(name)
        source = cls(fitted, schema, shape, is_sparse=is_sparse)
        if labels is not None:
            source = replace(source, classes=source._classes(inputs, labels))
        if shape is None:
            source = replace(source, schema=schema.with_spellings(inputs, source._predict))
        return source

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "schema" not in state:  # it is of format 2
            dtypes, categories = state.pop("dtypes"), state.pop("categories")
            state["schema"] = _schema_of_format_2(dtypes, categories, state["shape"])
        vars(self).update(state)

    def _classes(self, inputs: pd.DataFrame, labels: Any) -> tuple[str, ...]:
        classes = getattr(self.fitted, "classes_", None)
        if classes is None:
            predict = self._method(has_classes=True)
            try:
                classes = getattr(predict(self._argument(inputs[:1])), "columns", None)
            except Exception as error:  # each library has errors of its own
                raise UserError(f"data=, row 0: the model rejects it ({cause(error)}).") from error
        if classes is None:  # then the outputs follow the labels' order, which is checked later
            classes = class_order(map(_name, pd.unique(labels.dropna())))
        return tuple(map(_name, classes))

    @property
    def names(self) -> list[str]:
        """Of the columns that it adds."""
        return [f"(prediction {k})" for k in range(len(self.classes) or 1)]

    def outputs(
        self, inputs: pd.DataFrame, rows: np.ndarray, reject: OnRejection, matrix: Any = None
    ) -> np.ndarray:
        """Return [N, classes] or [N, 1], which means something only for the rows that it accepts.

        `matrix` has the same inputs, if they came as a sparse one.
        """
        predict = self._method(bool(self.classes))
        matrix = matrix.tocsr() if self.is_sparse and matrix is not None else None

        def answer(part: np.ndarray) -> np.ndarray:
            if matrix is not None:  # to XGBoost, a zero that it stores is not one that it omits
                return predict(matrix[part])
            return predict(self._argument(self.schema.with_levels(inputs.iloc[part])))

        outputs = np.full((len(inputs), len(self.names)), 1 / len(self.names))
        for part, answers in answered_rows(answer, rows, reject):
            outputs[part] = self._as_columns(answers, len(part))
        return outputs

    def _as_columns(self, answers: Any, size: int) -> np.ndarray:
        values = as_array(answers, "The model's output")
        values, count = values.reshape(*values.shape[:1], -1), len(self.classes)
        if self.classes and values.shape == (size, 1):
            places = np.array(list(map(Spellings.of(self.classes).find, map(_name, values[:, 0]))))
            if UNKNOWN not in places:  # classes, and no probabilities
                return np.eye(count)[places]
            if count == 2 and values.dtype.kind == "f":
                return np.hstack([1 - values, values])
        if values.shape != (size, count or 1) or values.dtype.kind not in "biuf":
            wanted = f"a probability for each of {listed(self.classes)}" if count else "a number"
            if len(values) == len(self.schema.columns) != size:  # it has read the columns' names
                wanted += ". If the model takes texts, give them as a list or a Series"
            raise UserError(
                f"For {size:,} rows the model gives {values.dtype} values of the shape "
                f"{values.shape}, such as {listed(values.ravel(), 3)}. Each row needs {wanted}."
            )
        return values

    def _method(self, has_classes: bool) -> Callable[[Any], Any]:
        if hasattr(self.fitted, "inplace_predict"):  # an XGBoost booster's predict needs a DMatrix
            return self.fitted.inplace_predict
        names = ["predict_proba", "predict", "__call__"][0 if has_classes else 1 :]
        if not (usable := [name for name in names if hasattr(self.fitted, name)]):
            raise UserError(
                f"{type(self.fitted).__name__} has no {' or '.join(names[:-1])}, and is no "
                "function. Give a fitted model, or a function from inputs to predictions."
            )
        return getattr(self.fitted, usable[0])

    def _argument(self, inputs: pd.DataFrame) -> Any:
        if self.shape is None:
            return inputs
        array = inputs.to_numpy().reshape(-1, *self.shape)
        return csr_matrix(array) if self.is_sparse else array

    def _predict(self, inputs: pd.DataFrame) -> Any:
        return self._method(bool(self.classes))(self._argument(inputs))

    def frame_of(self, sheet: Sheet, missing: Sequence[str], refuse: OnRejection) -> pd.DataFrame:
        """Take the model's columns from a sheet."""
        places = {name: sheet.find(name, "the model needs") for name in self.schema.columns}
        numbers = {}
        for name, place in places.items():
            if self.schema.columns[name].is_numeric:
                cells = Cells(sheet, place, missing)
                numbers[name] = cells.numbers(cells.shown_mark, "Correct or empty the cell.")
        frame = self.schema.frame(RawColumns.at(sheet, places, numbers), refuse)
        return self.schema.respelled(frame, self._predict)


def _name(value: Any) -> str:
    return tidy(cell_text(value))


def _schema_of_format_2(
    dtypes: dict[Any, Any], categories: dict[Any, list[Any]], shape: tuple[int, ...] | None
) -> Schema:
    columns = {}
    for label, dtype in dtypes.items():
        values = categories.get(label, [])
        column = ColumnType.of_series(label, pd.Series(values, dtype=dtype))
        spellings = tuple(value for value in values if isinstance(value, str))
        columns[tidy(str(label))] = replace(column, spellings=spellings)
    schema = Schema(columns, always_respells=True)
    return schema.with_text("text") if shape == () and column.kind == "text" else schema


@dataclass(frozen=True)
class SourceReader(FileReader):
    """It asks the object for the columns of predictions."""

    source: Source = field(kw_only=True)
    matrix: Any = field(default=None, kw_only=True)  # the sparse one that is being read

    def of_object(self, given: Any) -> Inputs:
        if issparse(given):
            return replace(self, matrix=given).of_array(as_array(given, "The input"), "The matrix")
        return super().of_object(given)

    def of_array(self, array: np.ndarray, name: str) -> Inputs:
        """Its columns are those of the model, which may be more than the OOD flag reads."""
        names = list(self.source.schema.columns)
        if self.source.shape is not None and len(self.source.shape) > 1:
            array = array.reshape(-1, len(names))
        return self.of_sheet(sheet_of_array(array, names, name))

    def of_sheet(self, sheet: Sheet, keeps_strays: bool = True) -> Inputs:
        assert self.layout
        sheet = replace(sheet, faults=sheet.faults or {}) if self.marks else sheet

        def refuse(place: int, problem: str) -> None:
            sheet.refuse([sheet.rows[place]], problem)

        inputs = self.source.frame_of(sheet, self.layout.missing, refuse)
        readable = np.flatnonzero(~np.isin(sheet.rows, list(sheet.faults or ())))
        outputs, names = (
            self.source.outputs(inputs, readable, refuse, self.matrix),
            self.source.names,
        )
        whole = replace(sheet, names=[*sheet.names, *names], columns=[*sheet.columns, *outputs.T])
        return super().of_sheet(whole, keeps_strays)
