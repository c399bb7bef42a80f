"""How each column becomes inputs: fitted by scikit-learn, kept and applied as plain data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from uqbench.data.readers.tabular.cells import Cells, common_mark
from uqbench.data.readers.tabular.sheet import Sheet
from uqbench.data.readers.tabular.spelling import Mark
from uqbench.system.errors import UserError
from uqbench.system.memory import require_memory
from uqbench.system.wording import counted, listed

Coded = tuple[np.ndarray, list[str]]  # as `Cells.categories` gives them
_COPIES = 3  # of the inputs, while they are split and trained on


@dataclass(frozen=True)
class Numbers:
    """A standardised value, and a second input that marks gaps if training had any."""

    name: str
    fill: float
    mean: float
    deviation: float
    marks_gaps: bool

    @classmethod
    def fit(cls, name: str, training: np.ndarray, standardise: bool) -> "Numbers":
        from sklearn.impute import SimpleImputer
        from sklearn.preprocessing import StandardScaler

        imputer = SimpleImputer(strategy="median")
        scaler = StandardScaler().fit(imputer.fit_transform(training[:, None]))
        mean, deviation = (scaler.mean_.item(), scaler.scale_.item()) if standardise else (0.0, 1.0)
        has_gaps = bool(np.isnan(training).any())
        return cls(name, imputer.statistics_.item(), mean, deviation, has_gaps)

    @property
    def input_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.marks_gaps]

    def encode(self, values: np.ndarray, into: np.ndarray) -> None:
        gaps = np.isnan(values)
        into[:, 0] = (np.where(gaps, self.fill, values) - self.mean) / self.deviation
        into[:, 1:] = gaps[:, None]

    def describe(self, values: np.ndarray) -> str:
        gaps = np.isnan(values).sum()
        filled = f"; {gaps:,} missing, filled with the median" if gaps else ""
        return f"number from {np.nanmin(values):g} to {np.nanmax(values):g}{filled}"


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

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Layout":
        columns = [(Categories if "keys" in kept else Numbers)(**kept) for kept in saved["columns"]]
        return cls(**{**saved, "columns": columns})

    def as_plain_data(self) -> dict[str, Any]:
        return asdict(self)

    def encode(self, values: Sequence[Any], n_rows: int, source: str) -> np.ndarray:
        """From each column's numbers or coded categories to float32 [N, D]."""
        widths = [len(column.input_names) for column in self.columns]
        ends = np.cumsum(widths)
        require_memory(
            _COPIES * 4 * n_rows * int(ends[-1]),
            f"{source}, as {n_rows:,} rows of {ends[-1]:,} inputs,",
            "Lower dataset.max_categories, or give it fewer rows or columns.",
        )
        inputs = np.zeros((n_rows, ends[-1]), np.float32)
        for column, own, width, end in zip(self.columns, values, widths, ends, strict=True):
            with np.errstate(over="ignore"):
                column.encode(own, block := inputs[:, end - width : end])
            if not np.isfinite(block[:, 0]).all():
                raise UserError(f"{source}: column {column.name} has values too large to scale.")
        return inputs

    def read(self, sheet: Sheet) -> tuple[np.ndarray, list[str]]:
        """The inputs in another table, and notes on what is new in it."""
        found = [
            (column, Cells(sheet, sheet.find(column.name, "the model needs"), self.missing))
            for column in self.columns
        ]
        mark = common_mark(cells for column, cells in found if isinstance(column, Numbers))
        mark = mark or (self.decimal if sheet.delimiter == self.delimiter else None)
        values: list[Any] = []
        notes = []
        for column, cells in found:
            if isinstance(column, Numbers):
                values.append(cells.numbers(cells.shown_mark or mark, "Correct or empty the cell."))
                is_new = np.isnan(values[-1]) & (not column.marks_gaps)
                novelty = "no value, so the training median stands in"
            else:
                values.append(coded := cells.categories(self.keep_case))
                is_unknown = ~np.isin(np.array(coded[1], object), column.keys)
                is_new = is_unknown[coded[0]] & (not column.pools_rare)
                unknown = (coded[1][code] or "(missing)" for code in np.unique(coded[0][is_new]))
                novelty = f"training never saw {listed(unknown, 5)}"
            if is_new.any():
                rows = sheet.cells.index[is_new]
                notes.append(
                    f"{sheet.source}, column {cells.name}: {novelty} "
                    f"({counted(len(rows), 'row')}, from row {rows[0]})."
                )
        return self.encode(values, len(sheet.cells), sheet.source), notes
