"""The forms in which a user's estimator can get its inputs. A fitted one keeps its form."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from uqbench.core.data import Task
from uqbench.core.frames import Schema
from uqbench.core.originals import Originals
from uqbench.core.rejection import OnRejection, succeeds
from uqbench.core.texts import numbers_of
from uqbench.runtime.cells import cell_text
from uqbench.runtime.columns import Numbers
from uqbench.runtime.layout import Layout
from uqbench.runtime.raw import RawColumns
from uqbench.system.errors import UserError

Model = Callable[[Any], object]
Selector = Callable[[np.ndarray], Any]  # from the places of some rows to the estimator's argument


class Rows(NamedTuple):
    inputs: np.ndarray  # as a network would get them
    originals: Originals | None
    refuse: OnRejection  # takes a cell that cannot be read

    def required_originals(self) -> Originals:
        if self.originals is None:
            raise UserError(
                "An estimator reads the rows as they were given, so a method or score around it "
                "must pass each batch on unchanged."
            )
        return self.originals


class Form(ABC):
    is_typed: ClassVar[bool] = False  # whether it has a table's columns with their own types

    @abstractmethod
    def prepare(self, rows: Rows, model: Model | None = None) -> Selector:
        """Convert a batch. Given the fitted model, also mend the spellings that it rejects."""

    def adapted(self, training: Any, model: Model) -> "Form":
        """Find out which later cells the model rejects, now that it is fitted to `training`."""
        return self


class Encoded(Form):
    """A network's inputs: imputed, standardised and one-hot, or the features of a stem."""

    def prepare(self, rows: Rows, model: Model | None = None) -> Selector:
        return rows.inputs.__getitem__


class Unscaled(Form):
    """The user's vectors, or their texts."""

    def prepare(self, rows: Rows, model: Model | None = None) -> Selector:
        values = rows.required_originals().values
        return (values["text"] if values.dtype.names else values).__getitem__


@dataclass(frozen=True)
class Columns(Form):
    """A table's columns as they were given."""

    is_typed: ClassVar[bool] = True

    table: dict[str, Any]  # its `Layout`
    schema: Schema
    stand_ins: dict[str, list[Any]]  # by column, a cell for each of its one-hot inputs
    encodes_dates: bool = False  # whether the column of times becomes numbers
    # What stands in for a gap where training had none, if the estimator would reject it.
    fills: dict[Any, float] = field(default_factory=dict)

    def prepare(self, rows: Rows, model: Model | None = None) -> Selector:
        layout, originals = Layout.restore(self.table), rows.required_originals()
        frame = self._frame(originals.raw or self._decoded(layout, originals.values), rows.refuse)
        if self.encodes_dates:
            encoded = numbers_of(originals.values)[:, layout.columns_width :]
            frame[layout.input_names[layout.columns_width :]] = encoded
        for label, fill in self.fills.items():
            if frame[label].hasnans:
                frame[label] = frame[label].astype(float).fillna(fill)
        if model is not None:
            frame = self.schema.respelled(frame, model)
        return lambda places: self._typed(frame.iloc[places])

    def adapted(self, training: pd.DataFrame, model: Model) -> "Columns":
        layout, fills = Layout.restore(self.table), {}
        for numbers in (column for column in layout.columns if isinstance(column, Numbers)):
            column = training[label := self.schema.columns[numbers.name].label]
            if column.dtype.kind in "iuf" and not column.hasnans:
                fills[label] = numbers.fill
        probe = training.iloc[:1].copy()
        probe[list(fills)] = np.nan
        return replace(
            self,
            schema=self.schema.with_spellings(training, model),
            fills={} if succeeds(model, probe) else fills,
        )

    def _frame(self, raw: RawColumns, refuse: OnRejection) -> pd.DataFrame:
        return self.schema.frame(raw, refuse)

    def _typed(self, frame: pd.DataFrame) -> pd.DataFrame:
        return self.schema.with_levels(frame)

    def _decoded(self, layout: Layout, values: np.ndarray) -> RawColumns:
        """Approximate the cells of rows that exist only encoded, as a shifted test set's do."""
        cells, numbers = {}, {}
        for column, span in zip(layout.columns, layout.spans, strict=True):
            block = numbers_of(values)[:, slice(*span)].astype(float)
            if isinstance(column, Numbers):
                is_gap = (block[:, 1:] > 0.5).any(axis=1)
                unscaled = block[:, 0] * column.deviation + column.mean
                cells[column.name] = numbers[column.name] = np.where(is_gap, np.nan, unscaled)
            else:
                cells[column.name] = np.array(self.stand_ins[column.name], object)[block.argmax(1)]
        if layout.text is not None:
            cells[layout.text] = values["text"]
        if dates := layout.dates:
            progress = numbers_of(values)[:, layout.columns_width].astype(float) / 12**0.5 + 0.5
            times = dates.first + progress * (dates.last - dates.first)
            cells[dates.name] = np.array(list(map(dates.text, times.tolist())), object)
        return RawColumns(cells, numbers)


@dataclass(frozen=True)
class Categories(Columns):
    """Numbers as floats, and the other columns with the dtype `category`, as boosters want them.

    A new level is a gap, which is how they would treat it.
    """

    levels: dict[str, list[str]] = field(default_factory=dict)

    def _frame(self, raw: RawColumns, refuse: OnRejection) -> pd.DataFrame:
        frame = super()._frame(raw, refuse)
        for name, column in self.schema.columns.items():
            if name in raw.numbers:
                frame[column.label] = raw.numbers[name]
            else:
                frame[column.label] = self._column(name, _texts(frame[column.label]))
        return frame

    def _column(self, name: str, texts: pd.Series) -> pd.Series:
        levels = self.levels[name]
        return texts.where(texts.isin(levels)).astype(pd.CategoricalDtype(levels))

    def _typed(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.reset_index(drop=True)


class Strings(Categories):
    """CatBoost takes any text as a category, but no gap in one."""

    def _column(self, name: str, texts: pd.Series) -> pd.Series:
        return texts.fillna("")


@dataclass(frozen=True)
class Decoded(Form):
    """What the estimators that format 2 stored were fitted to: columns decoded from the inputs."""

    is_typed: ClassVar[bool] = True

    table: dict[str, Any]

    def prepare(self, rows: Rows, model: Model | None = None) -> Selector:
        layout, inputs, columns = Layout.restore(self.table), rows.inputs, {}
        for name, values, keys in layout.decoded(inputs):
            names = list(dict.fromkeys(keys or ()))  # a category may itself be called new
            columns[name] = pd.Categorical(np.array(keys)[values], names) if keys else values
        rest = slice(layout.columns_width, None)
        columns |= dict(zip(layout.input_names[rest], inputs.T[rest], strict=True))
        return pd.DataFrame(columns).iloc.__getitem__


def forms_for(estimator: Any, task: Task, originals: Originals | None) -> Iterator[Form]:
    """Yield the forms to try, from the user's own to the most processed."""
    if originals is not None:
        if task.table and (raw := originals.raw):
            yield from _forms_of_table(estimator, task.table, raw, originals.values)
        if not task.table or originals.all_values.dtype.names:
            yield Unscaled()
    yield Encoded()


def takes_categories_by_name(estimator: Any) -> bool:
    """Say whether it is CatBoost, and its user has left the naming of the categories to us."""
    return _is_catboost(estimator) and estimator.get_params().get("cat_features") is None


def _is_catboost(estimator: Any) -> bool:
    return "cat_features" in inspect.signature(type(estimator)).parameters


def _forms_of_table(
    estimator: Any, table: dict[str, Any], raw: RawColumns, values: np.ndarray
) -> Iterator[Form]:
    layout = Layout.restore(table)
    stand_ins = _stand_ins(layout, raw, numbers_of(values))
    schema = Schema.of_raw(raw, layout.missing)
    if layout.text is not None:
        schema = schema.with_text(layout.text)
    time = layout.dates.name if layout.dates else None
    undated = Schema({name: column for name, column in schema.columns.items() if name != time})
    if not takes_categories_by_name(estimator):
        yield Columns(table, schema, stand_ins)
        if time is not None:
            yield Columns(table, undated, stand_ins, encodes_dates=True)
    if layout.text is not None:  # as a category, each text would be a level of its own
        return
    frame = undated.frame(raw, lambda *_: None)
    levels = {
        name: sorted(set(_texts(frame[column.label]).dropna()))
        for name, column in undated.columns.items()
        if name not in raw.numbers
    }
    if _is_catboost(estimator):
        yield Strings(table, undated, stand_ins, encodes_dates=time is not None)
    else:
        yield Categories(table, undated, stand_ins, encodes_dates=time is not None, levels=levels)


def _stand_ins(layout: Layout, raw: RawColumns, inputs: np.ndarray) -> dict[str, list[Any]]:
    """Return the cell of the first row that has each category."""
    return {
        column.name: raw.cells[column.name][inputs[:, slice(*span)].argmax(axis=0)].tolist()
        for column, span in zip(layout.columns, layout.spans, strict=True)
        if not isinstance(column, Numbers)
    }


def _texts(column: pd.Series) -> pd.Series:
    """A whole number is one level, also where a gap beside it has made it a float."""

    def text(value: Any) -> str:
        return str(int(value)) if isinstance(value, float) and value % 1 == 0 else cell_text(value)

    return column.astype(object).map(text, na_action="ignore").astype(object)
