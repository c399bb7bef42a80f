"""A table's raw columns as the DataFrame that a user's model would get without uqbench.

The columns of a DataFrame are passed on as they are. The cells of a file or a dict get the type of
the column that the model was trained on, as `pandas.read_csv` would give it.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionDtype
from pandas.api.types import infer_dtype

from uqbench.core.rejection import OnRejection, succeeds
from uqbench.runtime.cells import cell_text
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.spelling import folded, tidy
from uqbench.runtime.table import Table

Kind = Literal["integer", "float", "boolean", "datetime", "date", "text", "other"]
Predict = Callable[[pd.DataFrame], object]  # a user's fitted model

_KIND_BY_INFERRED_DTYPE: dict[str, Kind] = {
    "integer": "integer",
    "floating": "float",
    "mixed-integer-float": "float",
    "boolean": "boolean",
    "datetime64": "datetime",
    "datetime": "datetime",
    "date": "date",
    "string": "text",
    "empty": "text",
}
_BOOLEANS = {"true": True, "false": False}
_BOOLEANS_AND_BITS = _BOOLEANS | {"1": True, "0": False}
_PANDAS_NA_VALUES = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
_INTEGER = re.compile(r"\s*[+-]?\d+\s*")
_FLOAT_CHARACTER = re.compile(r"[.eE]")
_YEAR_LAST = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(?:\d\d){1,2}(?!\d)")  # such as 01/04/2022
_LARGEST_EXACT = 2**53  # of the integers that float64 holds
_MONTHS = 12
_FEW_LEVELS = 10
_MAX_SPELLINGS = 1000
_NEW_LEVEL = "a level that no table has"


@dataclass(frozen=True)
class ColumnType:
    """The type that a column had when a user's model was trained."""

    label: Hashable  # its name in the DataFrame, which need not be a text
    dtype: np.dtype | ExtensionDtype
    kind: Kind  # of its values, which for the dtypes object and category the dtype does not tell
    gaps: frozenset[str] = frozenset()  # the case-folded texts that stand for a gap in a file
    # Its levels, but only where the model rejects a new one, and so holds them itself.
    spellings: tuple[str, ...] = ()

    @classmethod
    def of_series(
        cls, label: Hashable, column: pd.Series, missing: Iterable[str] = ()
    ) -> "ColumnType":
        """Take the type of a DataFrame's column.

        A marker of gaps that the column holds as a text, such as NA for Namibia, is no gap in it.
        In free text, none is.
        """
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        values = column.dtype.categories if is_categorical else column
        kind = _KIND_BY_INFERRED_DTYPE.get(infer_dtype(values), "other")
        gaps = {"", *map(folded, (*missing, *_PANDAS_NA_VALUES))}
        if kind in ("text", "other"):
            texts = set(map(str, column.dropna()))
            is_free_text = not column.hasnans and len(texts) > max(len(column) / 2, _FEW_LEVELS)
            gaps = set() if is_free_text else gaps - set(map(folded, texts))
        return cls(label, column.dtype, kind, frozenset(gaps))

    @classmethod
    def of_cells(
        cls, name: str, cells: np.ndarray, numbers: np.ndarray | None, missing: Iterable[str]
    ) -> "ColumnType":
        """Infer the type of a file's column, given its parsed numbers if it is numeric."""
        gaps = frozenset({"", *map(folded, missing)})
        if numbers is not None:
            are_whole = cells.dtype.kind != "f" and (numbers % 1 == 0).all()
            if are_whole and not _FLOAT_CHARACTER.search("".join(map(str, cells.tolist()))):
                return cls(name, np.dtype(np.int64), "integer", gaps)
            return cls(name, np.dtype(np.float64), "float", gaps)
        texts = {folded(text) for text in set(map(cell_text, cells))}
        values = texts - gaps
        if values and values <= _BOOLEANS.keys():
            has_gaps = values != texts
            return cls(name, np.dtype(object if has_gaps else bool), "boolean", gaps)
        text_dtype = pd.Series(["text"]).dtype  # object before pandas 3, and str since
        return cls(name, text_dtype, "text", gaps)

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("integer", "float")

    def convert(
        self,
        cells: np.ndarray,
        numbers: np.ndarray | None,
        dtype: object | None,
        refuse: OnRejection,
    ) -> pd.Series | np.ndarray:
        """Return a table's column as the model gets it. It has a `dtype` if a DataFrame gave it."""
        is_plain_array = cells.dtype.kind in "iuf" and (dtype is None or dtype is cells.dtype)
        if self.is_numeric and is_plain_array and (numbers is None or not np.isnan(numbers).any()):
            return cells  # a Series for each column would take most of a single row's time
        column = None if dtype is None else _series(cells, dtype)
        if column is None or self._needs_parsing(column):
            column = self._parse(cells, numbers, refuse)
        if self.is_numeric and numbers is not None:
            is_marker = np.isnan(numbers) & column.notna()  # such as -999 in dataset.missing
            if is_marker.any():
                column = column.mask(is_marker)
        return column

    def _needs_parsing(self, column: pd.Series) -> bool:
        """Say whether a DataFrame's column has only gaps, or has numbers or dates as texts."""
        if column.dtype == self.dtype:
            return False
        if column.isna().all():
            return True
        return self.kind != "text" and infer_dtype(column) == "string"

    def _parse(
        self, cells: np.ndarray, numbers: np.ndarray | None, refuse: OnRejection
    ) -> pd.Series:
        """Give cells that have no type of their own the type of this column."""
        if self.is_numeric and cells.dtype.kind in "iuf":
            return pd.Series(cells)
        if self.is_numeric and numbers is not None:
            return self._from_numbers(cells, numbers)
        texts = self._texts(cells)
        if self.kind == "datetime":
            return self._parse_dates(texts, refuse)
        if self.kind == "date":
            return self._parse_dates(texts, refuse).dt.date
        if self.kind == "other":  # such as durations, or values of several types
            column = pd.Series(cells, dtype=object).mask([text is None for text in texts])
            if self.dtype.name in ("object", "category"):
                return column
            return column.astype(self.dtype, errors="ignore")
        values = {text: np.nan if text is None else self._parse_value(text) for text in set(texts)}
        column = pd.Series([values[text] for text in texts], dtype=object)
        if self.kind == "text":
            return column.astype(self.dtype) if isinstance(self.dtype, pd.StringDtype) else column
        return column if self.dtype == object else column.infer_objects()

    def _texts(self, cells: np.ndarray) -> Sequence[str | None]:
        """Return each cell as a text, or as None if it is a gap."""
        texts = list(map(cell_text, cells))
        if not self.gaps:  # it is free text
            return texts
        markers = {text for text in set(texts) if folded(text) in self.gaps}
        # None and NaN are gaps even where the empty text is a value.
        return [
            None if is_null or text in markers else text
            for text, is_null in zip(texts, pd.isna(cells), strict=True)
        ]

    def _parse_value(self, text: str) -> str | float:
        """Parse a text as this column's kind, or return it unchanged for the model to judge."""
        if self.kind == "boolean":
            return _BOOLEANS_AND_BITS.get(folded(text), text)
        if self.is_numeric and succeeds(float, text):
            return int(text) if _INTEGER.fullmatch(text) else float(text)
        return text

    def _from_numbers(self, cells: np.ndarray, numbers: np.ndarray) -> pd.Series:
        """Give parsed numbers this column's type. Integers get 64 bits, so that none overflows."""
        if self.kind == "float":
            return pd.Series(numbers, dtype=self.dtype if self.dtype.kind == "f" else None)
        is_nullable = self.dtype.kind in "iu" and not isinstance(self.dtype, np.dtype)
        fits = numbers % 1 == 0
        if is_nullable:
            fits |= np.isnan(numbers)
        if not fits.all():
            return pd.Series(numbers)
        if (abs(numbers) >= _LARGEST_EXACT).any():  # then float64 has lost digits
            exact = [
                int(cell) if _INTEGER.fullmatch(str(cell)) else number
                for cell, number in zip(cells, numbers, strict=True)
            ]
            return pd.Series(exact)
        if is_nullable:
            return pd.Series(numbers).astype("Int64")
        return pd.Series(numbers.astype(np.int64))

    def _parse_dates(self, texts: Sequence[str | None], refuse: OnRejection) -> pd.Series:
        """Parse dates, and refuse those that could have their day or their month first.

        A column of datetimes does not say how its dates were written. So 01/04/2022 has one
        reading, 1 April, which it gets only if the other dates show that days come first.
        """
        distinct = {text for text in texts if text is not None}
        day_and_month = _leading_numbers(distinct)
        has_a_day_first = any(first > _MONTHS for first, _ in day_and_month.values())
        has_a_day_second = any(second > _MONTHS for _, second in day_and_month.values())
        shows_days_first = has_a_day_first and not has_a_day_second

        zone = getattr(self.dtype, "tz", None)
        dates: dict[str | None, pd.Timestamp] = {}
        problems: dict[str | None, str] = {}
        for text in distinct:
            first, second = day_and_month.get(text, (0, 0))
            if first != second and max(first, second) <= _MONTHS and not shows_days_first:
                problems[text] = "may have its day or its month first"
                continue
            is_day_first = bool(_YEAR_LAST.match(text.strip())) and second <= _MONTHS
            date = pd.to_datetime(text, dayfirst=is_day_first, format="mixed", errors="coerce")
            if pd.isna(date):
                problems[text] = "is not a date"
            elif date.tz and zone:
                dates[text] = date.tz_convert(zone)
            else:
                dates[text] = date.tz_localize(zone)
        for row, cell in enumerate(texts):
            if cell in problems:
                refuse(row, f"{self.label} is {cell}, which {problems[cell]}. Write 2024-12-31.")
        column = pd.Series([dates.get(text, pd.NaT) for text in texts], dtype=object)
        return column.astype(self.dtype if self.dtype.kind == "M" else "datetime64[us]")

    def as_categorical(self, column: pd.Series) -> pd.Series:
        """Return a column with this dtype's levels, which keep their codes, and then any new."""
        assert isinstance(self.dtype, pd.CategoricalDtype)
        known, values = self.dtype.categories, column.astype(object)
        new = values[values.notna() & ~values.isin(known)].unique().tolist()
        levels = [*known, *new] if new else known
        return values.astype(pd.CategoricalDtype(levels, self.dtype.ordered))


@dataclass(frozen=True)
class Schema:
    """The types of the columns that a user's model takes, in its order and by a `Table`'s names.

    `frame` converts a table, `respelled` mends what the model would reject, and `with_levels` types
    the categorical columns of just those rows that the model is then asked about.
    """

    columns: Mapping[str, ColumnType]
    # Models stored in format 2 always got the known spelling in place of a similar one.
    always_respells: bool = field(default=False, repr=False)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "Schema":
        """Take the types of a DataFrame's columns."""
        columns = {
            tidy(str(label)): ColumnType.of_series(label, column) for label, column in frame.items()
        }
        return cls(columns)

    @classmethod
    def of_table(cls, table: Table, missing: Sequence[str]) -> "Schema":
        """Take the types that a table had as a DataFrame, or infer them if it came from a file."""
        columns = {}
        for name, cells in table.cells.items():
            if table.frame_types is None:
                columns[name] = ColumnType.of_cells(name, cells, table.numbers.get(name), missing)
            else:
                label, dtype = table.frame_types[name]
                columns[name] = ColumnType.of_series(label, _series(cells, dtype), missing)
        return cls(columns)

    def with_text(self, name: str) -> "Schema":
        """Make a column one of free text, in which no cell is a gap."""
        column = self.columns[name]
        dtype = column.dtype if isinstance(column.dtype, pd.StringDtype) else np.dtype(object)
        text = ColumnType(column.label, dtype, "text")
        return replace(self, columns={**self.columns, name: text})

    def without(self, name: str) -> "Schema":
        """Leave a column out."""
        columns = {other: column for other, column in self.columns.items() if other != name}
        return replace(self, columns=columns)

    def with_spellings(self, frame: pd.DataFrame, predict: Predict) -> "Schema":
        """Note the levels of those columns of the frame in which the model rejects a new one."""
        texts = {name: column for name, column in self.columns.items() if column.kind == "text"}
        row = frame.iloc[:1]
        new_levels = {column.label: _NEW_LEVEL for column in texts.values()}
        # Most models take a new level in every column, which a single call shows.
        if len(texts) > 1 and self._accepts(predict, row, new_levels):
            return self
        columns = dict(self.columns)
        for name, column in texts.items():
            levels = {value for value in frame[column.label].tolist() if isinstance(value, str)}
            if len(levels) > _MAX_SPELLINGS:
                continue
            if not self._accepts(predict, row, {column.label: _NEW_LEVEL}):
                columns[name] = replace(column, spellings=tuple(sorted(levels)))
        return replace(self, columns=columns)

    def frame(self, table: Table, refuse: OnRejection) -> pd.DataFrame:
        """Return the model's columns. `with_levels` gives the categorical ones their dtype."""
        converted = {}
        for name, column in self.columns.items():
            dtype = None if table.frame_types is None else table.frame_types[name][1]
            cells, numbers = table.cells[name], table.numbers.get(name)
            converted[column.label] = column.convert(cells, numbers, dtype, refuse)
        return pd.DataFrame(converted)

    def with_levels(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return some rows of a `frame` as the model gets them, with no other row's new levels."""
        frame = frame.reset_index(drop=True)
        for column in self.columns.values():
            if isinstance(column.dtype, pd.CategoricalDtype):
                frame[column.label] = column.as_categorical(frame[column.label])
        return frame

    def respelled(self, frame: pd.DataFrame, predict: Predict) -> pd.DataFrame:
        """Replace a spelling that the model rejects, such as paris, by the one that it knows."""
        replacements = self._find_known_spellings(frame)
        if not replacements:
            return frame
        all_replaced = _replaced(frame, replacements)
        if self.always_respells:
            return all_replaced
        needed = {}
        for (label, text), spelling in replacements.items():
            # In the row that is tried, this text is the only one that the model may reject.
            has_text = (frame[label].astype(object) == text).to_numpy()
            if not self._accepts(predict, all_replaced[has_text].iloc[:1], {label: text}):
                needed[label, text] = spelling
        return _replaced(frame, needed)

    def _find_known_spellings(self, frame: pd.DataFrame) -> dict[tuple[Hashable, str], str]:
        """Return the known spelling of each new text that has one, by its column and the text."""
        replacements = {}
        for column in self.columns.values():
            if not column.spellings:
                continue
            new_values = set(frame[column.label].tolist()) - set(column.spellings)
            new_texts = [value for value in new_values if isinstance(value, str)]
            if not new_texts:
                continue
            known = Spellings.of(list(map(tidy, column.spellings)))
            for text in new_texts:
                index = known.find(tidy(text))
                if index != UNKNOWN:
                    replacements[column.label, text] = column.spellings[index]
        return replacements

    def _accepts(self, predict: Predict, row: pd.DataFrame, texts: Mapping[Hashable, str]) -> bool:
        """Say whether the model answers a row that has these texts in these columns."""
        probe = row.copy()
        for label, text in texts.items():
            probe[label] = text
        return succeeds(predict, self.with_levels(probe))


def _series(cells: np.ndarray, dtype: object) -> pd.Series:
    return pd.Series(cells, dtype=cells.dtype).astype(dtype)


def _leading_numbers(texts: Iterable[str]) -> dict[str, tuple[int, int]]:
    """Return the first two numbers of each date like 01/04/2022. With dots, days come first."""
    numbers = {}
    for text in texts:
        match = _YEAR_LAST.match(text.strip())
        if match and match[2] != ".":
            numbers[text] = int(match[1]), int(match[3])
    return numbers


def _replaced(
    frame: pd.DataFrame, replacements: Mapping[tuple[Hashable, str], str]
) -> pd.DataFrame:
    frame = frame.copy()
    for (label, text), spelling in replacements.items():
        if isinstance(frame[label].dtype, pd.CategoricalDtype):
            frame[label] = frame[label].astype(object)
        frame.loc[frame[label] == text, label] = spelling
    return frame
