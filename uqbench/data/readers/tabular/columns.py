"""How each column becomes inputs: fitted by scikit-learn, kept and applied as plain data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from uqbench.core.tallies import Facet
from uqbench.core.texts import numbers_of, with_texts
from uqbench.data.readers.tabular.cells import Cells, common_mark
from uqbench.data.readers.tabular.outliers import Limits, is_beyond
from uqbench.data.readers.tabular.sheet import Sheet
from uqbench.data.readers.tabular.spelling import Mark
from uqbench.system.errors import UserError
from uqbench.system.memory import require_memory
from uqbench.system.wording import counted, listed

Coded = tuple[np.ndarray, list[str]]  # as `Cells.categories` gives them
_DIGITS = 5
_LARGEST_SCALED = 1e30
_COPIES = 3  # of the inputs, while they are split and trained on


@dataclass(frozen=True)
class Numbers:
    """A standardised value, and a second input that marks gaps if training had any."""

    name: str
    fill: float
    mean: float
    deviation: float
    marks_gaps: bool
    unit: str = ""
    # Values beyond these count as gaps.
    low: float | None = None
    high: float | None = None

    @classmethod
    def fit(
        cls, cells: Cells, training: np.ndarray, standardise: bool, limits: Limits
    ) -> "Numbers":
        from sklearn.impute import SimpleImputer
        from sklearn.preprocessing import StandardScaler

        training = np.where(is_beyond(training, *limits), np.nan, training)
        imputer = SimpleImputer(strategy="median")
        scaler = StandardScaler().fit(imputer.fit_transform(training[:, None]))
        mean, deviation = (scaler.mean_.item(), scaler.scale_.item()) if standardise else (0.0, 1.0)
        has_gaps = bool(np.isnan(training).any())
        fill = imputer.statistics_.item()
        return cls(cells.name, fill, mean, deviation, has_gaps, cells.unit, *limits)

    @property
    def input_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.marks_gaps]

    def encode(self, values: np.ndarray, into: np.ndarray) -> None:
        gaps = np.isnan(values) | self.is_far(values)
        into[:, 0] = (np.where(gaps, self.fill, values) - self.mean) / self.deviation
        into[:, 1:] = gaps[:, None]

    def decode(self, encoded: np.ndarray) -> Facet:
        values = encoded[:, 0].astype(np.float64) * self.deviation + self.mean
        decimals = _DIGITS - math.floor(math.log10(self.deviation))  # beyond, float32 shows
        return Facet(
            self.name, np.where(encoded[:, 1:].any(axis=1), np.nan, values.round(decimals))
        )

    def is_far(self, values: np.ndarray) -> np.ndarray:
        return is_beyond(values, self.low, self.high)

    def describe(self, values: np.ndarray) -> str:
        values = np.where(self.is_far(values), np.nan, values)
        gaps, unit = np.isnan(values).sum(), f" {self.unit}".rstrip()
        filled = f"; {gaps:,} missing, filled with the median" if gaps else ""
        return f"number from {np.nanmin(values):g} to {np.nanmax(values):g}{unit}{filled}"


@dataclass(frozen=True)
class Categories:
    """One-hot. An empty cell is a category; an unknown one joins the rare ones, or is all zeros."""

    name: str
    keys: list[str]
    pools_rare: bool

    @classmethod
    def fit(cls, name: str, training: Coded, most: int) -> "Categories":
        from sklearn.preprocessing import OneHotEncoder

        codes, keys = training
        encoder = OneHotEncoder(max_categories=most + 1).fit(codes[:, None])
        (seen,), (rare,) = encoder.categories_, encoder.infrequent_categories_
        frequent = seen if rare is None else np.setdiff1d(seen, rare)
        return cls(name, [keys[code] for code in frequent], rare is not None)

    @property
    def input_names(self) -> list[str]:
        keys = [key or "(missing)" for key in self.keys] + ["(rare)"] * self.pools_rare
        return [f"{self.name}={key}" for key in keys]

    def encode(self, values: Coded, into: np.ndarray) -> None:
        codes, keys = values
        place_of = {key: place for place, key in enumerate(self.keys)}
        places = np.array([place_of.get(key, len(self.keys)) for key in keys])[codes]
        rows = np.flatnonzero(places < into.shape[1])
        into[rows, places[rows]] = 1

    def decode(self, encoded: np.ndarray) -> Facet:
        keys = [*(key or "empty" for key in self.keys), "rare or new" if self.pools_rare else "new"]
        return Facet(
            self.name, np.where(encoded.any(axis=1), encoded.argmax(axis=1), len(self.keys)), keys
        )

    def describe(self, values: Coded) -> str:
        keys = listed((key or "(missing)" for key in self.keys), 6)
        return f"category: {keys}{', and rare ones pooled' if self.pools_rare else ''}"


@dataclass(frozen=True)
class Layout:
    """All that turns a table into inputs."""

    columns: list[Numbers | Categories]
    missing: list[str]
    keep_case: bool
    # How the training file was written, for a later file that leaves it in doubt.
    delimiter: str
    decimal: Mark | None
    encoding: str | None
    places: tuple[int, int] | None = None  # if it had no header: its width, and the label's place
    text: str | None = None  # a column that is passed on as it is

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Layout":
        columns = [(Categories if "keys" in kept else Numbers)(**kept) for kept in saved["columns"]]
        return cls(**{**saved, "columns": columns})

    def as_plain_data(self) -> dict[str, Any]:
        """Without the fields at their defaults, which keeps the fingerprints of stored runs."""
        return _set_fields(self) | {"columns": list(map(_set_fields, self.columns))}

    def encode(self, values: Sequence[Any], n_rows: int, source: str) -> np.ndarray:
        """From each column's numbers or coded categories to float32 [N, D]."""
        widths = [len(column.input_names) for column in self.columns]
        ends, total = np.cumsum(widths), sum(widths)
        require_memory(
            _COPIES * 4 * n_rows * total,
            f"{source}, as {n_rows:,} rows of {total:,} inputs,",
            "Lower dataset.max_categories, or give it fewer rows or columns.",
        )
        inputs = np.zeros((n_rows, total), np.float32)
        for column, own, width, end in zip(self.columns, values, widths, ends, strict=True):
            with np.errstate(over="ignore"):
                column.encode(own, block := inputs[:, end - width : end])
            if not np.isfinite(block[:, 0]).all():
                raise UserError(f"{source}: column {column.name} has values too large to scale.")
        return inputs

    def decode(self, inputs: np.ndarray) -> Iterator[Facet]:
        start, numbers = 0, numbers_of(inputs)
        for column in self.columns:
            yield column.decode(numbers[:, start : (start := start + len(column.input_names))])
        if self.text is not None:
            lengths = np.array(list(map(len, inputs["text"])), float)
            yield Facet(f"the length of {self.text}", lengths)

    def read(self, sheet: Sheet) -> tuple[np.ndarray, list[str]]:
        """The inputs in another table, and notes on what is new in it."""
        if self.places and sheet.width:
            sheet = sheet.in_place_of(*self.places)
        found = [(column, self._cells(sheet, column)) for column in self.columns]
        mark = common_mark(cells for column, cells in found if isinstance(column, Numbers))
        mark = mark or (self.decimal if sheet.delimiter == self.delimiter else None)
        values: list[Any] = []
        notes = []
        for column, cells in found:
            if isinstance(column, Numbers):
                values.append(cells.numbers(cells.shown_mark or mark, "Correct or empty the cell."))
                is_huge = abs(values[-1] - column.mean) > _LARGEST_SCALED * column.deviation
                cells.refuse_rows(
                    is_huge := is_huge & ~column.is_far(values[-1]), "is too large to scale."
                )
                values[-1][is_huge] = np.nan
                is_new = np.isnan(values[-1]) & (not column.marks_gaps)
                novelty = "no value, so the training median stands in"
                if (is_far := column.is_far(values[-1])).any():
                    is_new |= is_far
                    novelty = (
                        f"{values[-1][is_far][0]:.10g} is read as a gap, like training's outliers"
                    )
            else:
                values.append(coded := cells.categories(self.keep_case))
                is_unknown = ~np.isin(np.array(coded[1], object), column.keys)
                is_new = is_unknown[coded[0]] & (not column.pools_rare)
                unknown = (coded[1][code] or "(missing)" for code in np.unique(coded[0][is_new]))
                novelty = f"training never saw {listed(unknown, 5)}"
            if (is_new := is_new & ~sheet.cells.index.isin(sheet.faults or ())).any():
                rows = sheet.cells.index[is_new]
                notes.append(
                    f"{sheet.source}, column {cells.name}: {novelty} "
                    f"({counted(len(rows), 'row')}, from row {rows[0]})."
                )
        return self.with_text(sheet, self.encode(values, len(sheet.cells), sheet.source)), notes

    def with_text(self, sheet: Sheet, inputs: np.ndarray) -> np.ndarray:
        if self.text is None:
            return inputs
        return with_texts(
            Cells(sheet, sheet.find(self.text, "the model needs"), ()).texts(), inputs
        )

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.text]), *(column.name for column in self.columns)]

    def _cells(self, sheet: Sheet, column: Numbers | Categories) -> Cells:
        unit = column.unit if isinstance(column, Numbers) else ""
        return Cells(sheet, sheet.find(column.name, "the model needs"), self.missing, unit)


def _set_fields(record: Any) -> dict[str, Any]:
    return {
        each.name: getattr(record, each.name)
        for each in fields(record)
        if getattr(record, each.name) != each.default
    }
