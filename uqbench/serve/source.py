"""A user's fitted object as the source of a table's columns of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from uqbench.data.readers.inputs import FileReader
from uqbench.data.user.base import class_order
from uqbench.runtime.cells import Cells, cell_text
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.given import Inputs
from uqbench.runtime.reader import as_array
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import tidy
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

_MOST_CATEGORIES = 1000


@dataclass(frozen=True)
class Source:
    fitted: Any
    dtypes: dict[Any, Any]  # of the columns that it takes
    categories: dict[Any, list[Any]]  # the values of each, as it got them
    shape: tuple[int, ...] | None  # of one input, if it takes an array and no DataFrame
    classes: tuple[str, ...]  # in the order of its outputs; empty for a number

    @classmethod
    def of(
        cls, fitted: Any, inputs: pd.DataFrame, shape: tuple[int, ...] | None, labels: Any
    ) -> "Source":
        """`labels` is None for a number."""
        is_text = {name: dtype.kind not in "biufM" for name, dtype in inputs.dtypes.items()}
        values = {name: inputs[name].dropna().unique() for name in inputs if is_text[name]}
        kept = {n: list(found) for n, found in values.items() if len(found) <= _MOST_CATEGORIES}
        source = cls(fitted, dict(inputs.dtypes), kept, shape, ())
        if labels is None:
            return source
        classes = getattr(fitted, "classes_", None)
        if classes is None:
            classes = getattr(source._called(inputs[:1], True), "columns", None)
        if classes is None:  # then the outputs follow the labels' order, which is checked later
            classes = class_order(map(_name, pd.unique(labels.dropna())))
        return replace(source, classes=tuple(map(_name, classes)))

    @property
    def names(self) -> list[str]:
        """Of the columns that it adds."""
        return [f"(prediction {k})" for k in range(len(self.classes) or 1)]

    def outputs(self, inputs: pd.DataFrame) -> np.ndarray:
        """[N, classes], or [N, 1]."""
        found = as_array(self._called(inputs, bool(self.classes)), "The model's output")
        found, count = found.reshape(*found.shape[:1], -1), len(self.classes)
        if self.classes and found.shape == (len(inputs), 1):
            places = np.array(list(map(Spellings.of(self.classes).find, map(_name, found[:, 0]))))
            if UNKNOWN not in places:  # classes, and no probabilities
                return np.eye(count)[places]
            if count == 2 and found.dtype.kind == "f":
                return np.hstack([1 - found, found])
        if found.shape != (len(inputs), count or 1) or found.dtype.kind not in "biuf":
            wanted = f"a probability for each of {listed(self.classes)}" if count else "a number"
            raise UserError(
                f"For {len(inputs):,} rows the model gives {found.dtype} values of the shape "
                f"{found.shape}, such as {listed(found.ravel(), 3)}. Each row needs {wanted}."
            )
        return found.astype(float)

    def _called(self, inputs: pd.DataFrame, has_classes: bool) -> Any:
        names = ["predict_proba", "predict", "__call__"][0 if has_classes else 1 :]
        if not (usable := [name for name in names if hasattr(self.fitted, name)]):
            raise UserError(
                f"{type(self.fitted).__name__} has no {' or '.join(names[:-1])}, and is no "
                "function. Give a fitted model, or a function from inputs to predictions."
            )
        given = inputs if self.shape is None else inputs.to_numpy().reshape(-1, *self.shape)
        return getattr(self.fitted, usable[0])(given)

    def frame_of(self, sheet: Sheet, missing: Sequence[str]) -> pd.DataFrame:
        """With the types and spellings that the object was wrapped on."""
        columns = {}
        for name, dtype in self.dtypes.items():
            cells = Cells(sheet, sheet.find(str(name), "the model needs"), missing)
            if dtype.kind in "biuf":
                column = pd.Series(cells.numbers(cells.shown_mark, "Correct or empty the cell."))
                fits = dtype.kind == "f" or (column % 1 == 0).all()
                columns[name] = column.astype(dtype) if fits else column
            else:
                columns[name] = pd.Series(self._texts(name, cells), dtype=object).astype(dtype)
        return pd.DataFrame(columns)

    def _texts(self, name: Any, cells: Cells) -> list[Any]:
        known, given = self.categories.get(name, []), cells.sheet.columns[cells.place].tolist()
        find, gaps = Spellings.of(list(map(_name, known))).find, cells.categories(True)[0] == 0
        places = {text: find(text) for text in set(map(_name, given))}
        return [
            known[place] if (place := places[_name(cell)]) != UNKNOWN else np.nan if gap else cell
            for cell, gap in zip(given, gaps, strict=True)
        ]


def _name(value: Any) -> str:
    return tidy(cell_text(value))


@dataclass(frozen=True)
class SourceReader(FileReader):
    """It asks the object for the columns of predictions."""

    source: Source = field(kw_only=True)

    def of_array(self, array: np.ndarray, name: str) -> Inputs:
        is_deep = self.source.shape is not None and len(self.source.shape) > 1
        return super().of_array(
            array.reshape(-1, len(self.source.dtypes)) if is_deep else array, name
        )

    def of_sheet(self, sheet: Sheet, keeps_strays: bool = True) -> Inputs:
        assert self.layout
        sheet = replace(sheet, faults=sheet.faults or {}) if self.marks else sheet
        inputs, names = self.source.frame_of(sheet, self.layout.missing), self.source.names
        is_good = ~np.isin(sheet.rows, list(sheet.faults or ()))
        outputs = np.full((len(sheet), len(names)), 1 / len(names))
        if is_good.any():
            outputs[is_good] = self.source.outputs(inputs[is_good])
        whole = replace(sheet, names=[*sheet.names, *names], columns=[*sheet.columns, *outputs.T])
        return super().of_sheet(whole, keeps_strays)
