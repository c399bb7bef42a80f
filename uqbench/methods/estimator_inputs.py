"""The formats in which a user's estimator can get its inputs. A fitted one keeps its format."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import pandas as pd

from uqbench.core.frames import Schema
from uqbench.core.originals import Originals
from uqbench.core.rejection import OnRejection, succeeds
from uqbench.core.texts import numeric_part
from uqbench.runtime.cells import cell_text
from uqbench.runtime.columns import Categories, Numbers
from uqbench.runtime.layout import Layout
from uqbench.runtime.table import Table
from uqbench.system.errors import UserError

Features: TypeAlias = pd.DataFrame | np.ndarray  # scikit-learn's X
Predict = Callable[[Features], object]
Selector = Callable[[np.ndarray], Features]  # from the indices of some rows to their features


class Estimator(Protocol):
    """scikit-learn's interface. An estimator needs only one of the three ways to predict."""

    def get_params(self) -> dict[str, object]: ...

    def set_params(self, **params: object) -> Self: ...

    def fit(self, features: Features, labels: np.ndarray, /) -> object: ...

    def predict(self, features: Features, /) -> np.ndarray: ...

    def predict_proba(self, features: Features, /) -> np.ndarray: ...

    def decision_function(self, features: Features, /) -> np.ndarray: ...


class Rows(NamedTuple):
    """A batch, both as a network would get it and as the user gave it."""

    inputs: np.ndarray
    originals: Originals | None
    refuse: OnRejection  # is told of a cell that cannot be read

    def require_originals(self) -> Originals:
        if self.originals is None:
            raise UserError(
                "An estimator reads the rows as they were given, so a method or score around it "
                "must pass each batch on unchanged."
            )
        return self.originals


class InputFormat(ABC):
    """One way to turn a batch into an estimator's features."""

    is_typed: ClassVar[bool] = False  # whether those are a table's columns with their own types

    @abstractmethod
    def prepare(self, rows: Rows, predict: Predict | None = None) -> Selector:
        """Convert a batch. Given the fitted model, also mend the spellings that it rejects."""

    def adapted(self, training: Features, predict: Predict) -> "InputFormat":
        """Return the format for later rows, now that a model is fitted to `training`."""
        return self


class EncodedArray(InputFormat):
    """A network's inputs: imputed, standardised and one-hot, or the features of a stem."""

    def prepare(self, rows: Rows, predict: Predict | None = None) -> Selector:
        return lambda indices: rows.inputs[indices]


class RawArray(InputFormat):
    """The user's vectors, unscaled, or their texts."""

    def prepare(self, rows: Rows, predict: Predict | None = None) -> Selector:
        values = rows.require_originals().values
        if values.dtype.names:
            values = values["text"]
        return lambda indices: values[indices]


@dataclass(frozen=True)
class RawFrame(InputFormat):
    """A DataFrame of a table's columns, as they were given."""

    is_typed: ClassVar[bool] = True

    layout: Layout
    schema: Schema
    example_cells: dict[str, list[object]]  # by categorical column, one for each one-hot input
    encodes_dates: bool = False  # whether numeric inputs take the place of the time column
    # By label, the medians to impute where training had no gap and the estimator rejects one.
    fills: dict[Hashable, float] = field(default_factory=dict)

    def prepare(self, rows: Rows, predict: Predict | None = None) -> Selector:
        originals = rows.require_originals()
        frame = self._frame(originals.raw or self._decode(originals.values), rows.refuse)
        if self.encodes_dates:
            start = self.layout.columns_width
            frame[self.layout.input_names[start:]] = numeric_part(originals.values)[:, start:]
        for label, fill in self.fills.items():
            if frame[label].hasnans:
                frame[label] = frame[label].astype(float).fillna(fill)
        if predict is not None:
            frame = self.schema.respelled(frame, predict)
        return lambda indices: self._finish(frame.iloc[indices])

    def adapted(self, training: pd.DataFrame, predict: Predict) -> "RawFrame":
        """Find out, by trying, whether the model rejects new gaps and new levels."""
        fills = {}
        for column in self.layout.columns:
            if isinstance(column, Numbers):
                label = self.schema.columns[column.name].label
                if training[label].dtype.kind in "iuf" and not training[label].hasnans:
                    fills[label] = column.fill
        row_of_gaps = training.iloc[:1].copy()
        row_of_gaps[list(fills)] = np.nan
        return replace(
            self,
            schema=self.schema.with_spellings(training, predict),
            fills={} if succeeds(predict, row_of_gaps) else fills,
        )

    def _frame(self, table: Table, refuse: OnRejection) -> pd.DataFrame:
        return self.schema.frame(table, refuse)

    def _finish(self, selected: pd.DataFrame) -> pd.DataFrame:
        """Return some rows of the batch's frame as the estimator gets them."""
        return self.schema.with_levels(selected)

    def _decode(self, values: np.ndarray) -> Table:
        """Approximate the cells of rows that exist only encoded, as a shifted test set's do."""
        layout, inputs = self.layout, numeric_part(values).astype(float)
        cells, numbers = {}, {}
        for column, block in layout.blocks(inputs):
            if isinstance(column, Numbers):
                is_gap = (block[:, 1:] > 0.5).any(axis=1)
                unscaled = block[:, 0] * column.deviation + column.mean
                cells[column.name] = numbers[column.name] = np.where(is_gap, np.nan, unscaled)
            else:
                examples = np.array(self.example_cells[column.name], object)
                cells[column.name] = examples[block.argmax(axis=1)]
        if layout.text is not None:
            cells[layout.text] = values["text"]
        if dates := layout.dates:
            # This undoes `Dates.encode`, whose first input is the standardised share of the period.
            progress = inputs[:, layout.columns_width] / 12**0.5 + 0.5
            times = dates.first + progress * (dates.last - dates.first)
            cells[dates.name] = np.array(list(map(dates.text, times.tolist())), object)
        return Table(cells, numbers)


@dataclass(frozen=True)
class CategoricalFrame(RawFrame):
    """Numbers as floats, and the other columns with the dtype `category`, as boosters want them.

    A new level becomes a gap, which is how they would treat it.
    """

    levels: dict[str, list[str]] = field(default_factory=dict)  # by column

    def _frame(self, table: Table, refuse: OnRejection) -> pd.DataFrame:
        frame = super()._frame(table, refuse)
        for name, column in self.schema.columns.items():
            if name in table.numbers:
                frame[column.label] = table.numbers[name]
            else:
                frame[column.label] = self._as_levels(name, _as_texts(frame[column.label]))
        return frame

    def _as_levels(self, name: str, texts: pd.Series) -> pd.Series:
        levels = self.levels[name]
        return texts.where(texts.isin(levels)).astype(pd.CategoricalDtype(levels))

    def _finish(self, selected: pd.DataFrame) -> pd.DataFrame:
        return selected.reset_index(drop=True)


class CatBoostFrame(CategoricalFrame):
    """Numbers as floats, and other columns as texts. CatBoost takes any level, but no gap."""

    def _as_levels(self, name: str, texts: pd.Series) -> pd.Series:
        return texts.fillna("")


@dataclass(frozen=True)
class DecodedFrame(InputFormat):
    """Columns that are decoded from the inputs, which the estimators of format 2 were fitted to."""

    is_typed: ClassVar[bool] = True

    layout: Layout

    def prepare(self, rows: Rows, predict: Predict | None = None) -> Selector:
        columns = {}
        for name, values, categories in self.layout.decoded(rows.inputs):
            if categories is None:
                columns[name] = values
            else:
                levels = list(dict.fromkeys(categories))  # a category may itself be called "new"
                columns[name] = pd.Categorical(np.array(categories)[values], levels)
        start = self.layout.columns_width
        columns |= dict(zip(self.layout.input_names[start:], rows.inputs.T[start:], strict=True))
        frame = pd.DataFrame(columns)
        return lambda indices: frame.iloc[indices]


def candidate_formats(
    estimator: Estimator, layout: Layout | None, originals: Originals | None
) -> Iterator[InputFormat]:
    """Yield the formats to try, from the user's own to the most processed."""
    if originals is not None:
        table = originals.raw
        if layout and table:
            yield from _frame_formats(estimator, layout, table, numeric_part(originals.values))
        if layout is None or layout.text is not None:
            yield RawArray()
    yield EncodedArray()


def _frame_formats(
    estimator: Estimator, layout: Layout, table: Table, inputs: np.ndarray
) -> Iterator[RawFrame]:
    """Yield the raw columns, those with their dates as numbers, and then a booster's format."""
    example_cells = {
        column.name: table.cells[column.name][block.argmax(axis=0)].tolist()
        for column, block in layout.blocks(inputs)
        if isinstance(column, Categories)
    }
    schema = Schema.of_table(table, layout.missing)
    if layout.text is not None:
        schema = schema.with_text(layout.text)
    has_dates = layout.dates is not None
    undated = schema.without(layout.dates.name) if layout.dates else schema

    if not needs_cat_features(estimator):
        yield RawFrame(layout, schema, example_cells)
        if has_dates:
            yield RawFrame(layout, undated, example_cells, encodes_dates=True)
    if layout.text is not None:  # as a category, each text would be a level of its own
        return
    if _is_catboost(estimator):
        yield CatBoostFrame(layout, undated, example_cells, has_dates)
        return
    frame = undated.frame(table, refuse=lambda _row, _problem: None)
    levels = {
        name: sorted(set(_as_texts(frame[column.label]).dropna()))
        for name, column in undated.columns.items()
        if name not in table.numbers
    }
    yield CategoricalFrame(layout, undated, example_cells, has_dates, levels=levels)


def needs_cat_features(estimator: Estimator) -> bool:
    """Say whether the estimator is CatBoost, and its user has not set `cat_features`."""
    return _is_catboost(estimator) and estimator.get_params().get("cat_features") is None


def _is_catboost(estimator: Estimator) -> bool:
    return "cat_features" in inspect.signature(type(estimator)).parameters


def _as_texts(column: pd.Series) -> pd.Series:
    """Return a column's values as texts, with 2.0 as 2, since a gap makes integers floats."""

    def as_text(value: object) -> str:
        return str(int(value)) if isinstance(value, float) and value % 1 == 0 else cell_text(value)

    return column.astype(object).map(as_text, na_action="ignore").astype(object)
