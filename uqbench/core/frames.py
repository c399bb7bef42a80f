"""Raw columns as the DataFrame that a user's model would get without uqbench.

The columns of a DataFrame are passed on as they are. The cells of a file or a dict get the type of
the column that the model was trained on, as `pandas.read_csv` would give it.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from uqbench.core.rejection import OnRejection, succeeds
from uqbench.runtime.cells import cell_text
from uqbench.runtime.columns import UNKNOWN, Spellings
from uqbench.runtime.raw import RawColumns
from uqbench.runtime.spelling import folded, tidy

Kind = Literal["whole", "number", "truth", "date", "day", "text", "other"]
Model = Callable[[pd.DataFrame], object]

_KINDS: dict[str, Kind] = {
    "integer": "whole",
    "floating": "number",
    "mixed-integer-float": "number",
    "boolean": "truth",
    "datetime64": "date",
    "datetime": "date",
    "date": "day",
    "string": "text",
    "empty": "text",
}
_TRUTHS = {"true": True, "false": False}
_GAPS_OF_PANDAS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
_WHOLE = re.compile(r"\s*[+-]?\d+\s*")
_FRACTION = re.compile(r"[.eE]")
_YEAR_LAST = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(?:\d\d){1,2}(?!\d)")
_LARGEST_EXACT = 2**53  # of the whole numbers that float64 holds
_MONTHS = 12
_FEW_LEVELS = 10
_MOST_SPELLINGS = 1000
_NEW_LEVEL = "a level that no table has"


@dataclass(frozen=True)
class ColumnType:
    label: Any
    dtype: Any
    kind: Kind  # of its values
    gaps: frozenset[str] = frozenset()  # the folded texts that stand for a gap in a file
    # Known only where the model rejects a new level, and so holds these itself.
    spellings: tuple[str, ...] = ()

    @classmethod
    def of_series(cls, label: Any, column: pd.Series, missing: Iterable[str] = ()) -> "ColumnType":
        """A marker of gaps that the column holds as a text, such as NA for Namibia, is no gap."""
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        values = column.dtype.categories if is_categorical else column
        kind = _KINDS.get(infer_dtype(values), "other")
        gaps = {"", *map(folded, (*missing, *_GAPS_OF_PANDAS))}
        if kind in ("text", "other"):
            texts = set(map(str, column.dropna()))
            is_free_text = not column.hasnans and len(texts) > max(len(column) / 2, _FEW_LEVELS)
            gaps = set() if is_free_text else gaps - set(map(folded, texts))
        return cls(label, column.dtype, kind, frozenset(gaps))

    @classmethod
    def of_cells(
        cls, name: str, cells: np.ndarray, numbers: np.ndarray | None, missing: Iterable[str]
    ) -> "ColumnType":
        """Infer the type of a file's column, given its numbers if it is a column of numbers."""
        gaps = frozenset({"", *map(folded, missing)})
        if numbers is not None:
            is_whole = cells.dtype.kind != "f" and (numbers % 1 == 0).all()
            if is_whole and not _FRACTION.search("".join(map(str, cells.tolist()))):
                return cls(name, np.dtype(np.int64), "whole", gaps)
            return cls(name, np.dtype(np.float64), "number", gaps)
        texts = {folded(text) for text in set(map(cell_text, cells))}
        if texts - gaps and texts - gaps <= _TRUTHS.keys():
            return cls(name, np.dtype(object if texts & gaps else bool), "truth", gaps)
        return cls(name, pd.Series(["text"]).dtype, "text", gaps)

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("whole", "number")

    def must_read(self, given: pd.Series) -> bool:
        """Say whether a DataFrame's column has only gaps, or has numbers or dates as texts."""
        if given.dtype == self.dtype:
            return False
        return bool(given.isna().all()) or (self.kind != "text" and infer_dtype(given) == "string")

    def read(self, cells: np.ndarray, numbers: np.ndarray | None, refuse: OnRejection) -> pd.Series:
        """Give cells that have no type of their own the type of this column."""
        if self.is_numeric and cells.dtype.kind in "iuf":
            return pd.Series(cells)
        if self.is_numeric and numbers is not None:
            return self._numbers(cells, numbers)
        # None and NaN are gaps even where the column has empty texts, except in free text.
        texts: list[Any] = list(map(cell_text, cells))
        if self.gaps:
            texts = [None if gap else text for text, gap in zip(texts, pd.isna(cells), strict=True)]
        gaps = {text for text in set(texts) if text is None or folded(text) in self.gaps}
        filled = [text for text in dict.fromkeys(texts) if text not in gaps]
        if self.kind == "date":
            return self._dates(texts, filled, refuse)
        if self.kind == "day":
            return self._dates(texts, filled, refuse).dt.date
        if self.kind == "other":  # such as durations, or values of several types
            column = pd.Series(cells, dtype=object).mask([text in gaps for text in texts])
            is_plain = self.dtype.name in ("object", "category")
            return column if is_plain else column.astype(self.dtype, errors="ignore")
        values = {text: self._value(text) for text in filled}
        column = pd.Series([values.get(text, np.nan) for text in texts], dtype=object)
        if self.kind == "text":
            is_plain = isinstance(self.dtype, pd.StringDtype)
            return column.astype(self.dtype) if is_plain else column
        return column if self.dtype == object else column.infer_objects()

    def _value(self, text: str) -> Any:
        """Return a text that is no value of the column's kind as it is, for the model to judge."""
        if self.kind == "truth":
            return (_TRUTHS | {"1": True, "0": False}).get(folded(text), text)
        if self.is_numeric and succeeds(float, text):
            return int(text) if _WHOLE.fullmatch(text) else float(text)
        return text

    def _numbers(self, cells: np.ndarray, numbers: np.ndarray) -> pd.Series:
        """Whole numbers are never narrowed, since a later one need not fit the trained dtype."""
        if self.kind == "number":
            return pd.Series(numbers, dtype=self.dtype if self.dtype.kind == "f" else None)
        is_whole = numbers % 1 == 0
        is_nullable = self.dtype.kind in "iu" and not isinstance(self.dtype, np.dtype)
        if not (is_whole | (is_nullable & np.isnan(numbers))).all():
            return pd.Series(numbers)
        if not (abs(numbers) >= _LARGEST_EXACT).any():
            return pd.Series(numbers).astype("Int64" if is_nullable else np.int64)
        exact = [
            int(cell) if _WHOLE.fullmatch(str(cell)) else number
            for cell, number in zip(cells, numbers, strict=True)
        ]
        return pd.Series(exact)

    def _dates(self, texts: list[str], filled: list[str], refuse: OnRejection) -> pd.Series:
        """A column of datetimes does not say how its dates were written.

        So 01/04/2022 has one reading, 1 April, and is refused unless the file shows that its days
        come first. No neighbour can give it another meaning.
        """
        zone = getattr(self.dtype, "tz", None)
        parts = {text: _YEAR_LAST.match(text.strip()) for text in filled}
        pairs = {text: (int(m[1]), int(m[3])) for text, m in parts.items() if m and m[2] != "."}
        shows_days_first = any(first > _MONTHS for first, _ in pairs.values())
        shows_days_first &= all(second <= _MONTHS for _, second in pairs.values())
        dates, problems = {}, {}
        for text in filled:
            first, second = pairs.get(text, (0, 0))
            if first != second and max(first, second) <= _MONTHS and not shows_days_first:
                problems[text] = "may have its day or its month first"
                continue
            is_day_first = bool(parts[text]) and second <= _MONTHS
            date = pd.to_datetime(text, dayfirst=is_day_first, format="mixed", errors="coerce")
            if pd.isna(date):
                problems[text] = "is not a date"
            else:
                dates[text] = date.tz_convert(zone) if date.tz and zone else date.tz_localize(zone)
        for row, text in enumerate(texts):
            if text in problems:
                refuse(row, f"{self.label} is {text}, which {problems[text]}. Write 2024-12-31.")
        column = pd.Series([dates.get(text, pd.NaT) for text in texts], dtype=object)
        return column.astype(self.dtype if self.dtype.kind == "M" else "datetime64[us]")

    def with_levels(self, column: pd.Series) -> pd.Series:
        """New levels follow the trained ones, which so keep their codes."""
        if not isinstance(self.dtype, pd.CategoricalDtype):
            return column
        known, values = self.dtype.categories, column.astype(object)
        new = values[values.notna() & ~values.isin(known)].unique().tolist()
        levels = [*known, *new] if new else known
        return values.astype(pd.CategoricalDtype(levels, self.dtype.ordered))


@dataclass(frozen=True)
class Schema:
    """The columns of a user's model, in its order and by their names in a `RawColumns`."""

    columns: Mapping[str, ColumnType]
    # Models of format 2 were always given a known spelling in place of a like one.
    always_respells: bool = field(default=False, repr=False)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "Schema":
        return cls(
            {
                tidy(str(label)): ColumnType.of_series(label, column)
                for label, column in frame.items()
            }
        )

    @classmethod
    def of_raw(cls, raw: RawColumns, missing: Sequence[str]) -> "Schema":
        columns = {}
        for name, cells in raw.cells.items():
            if raw.frame_types is None:
                columns[name] = ColumnType.of_cells(name, cells, raw.numbers.get(name), missing)
            else:
                label, dtype = raw.frame_types[name]
                columns[name] = ColumnType.of_series(label, _series(cells, dtype), missing)
        return cls(columns)

    def with_text(self, name: str) -> "Schema":
        """Make a column one of free text, in which no cell is a gap."""
        column = self.columns[name]
        dtype = column.dtype if isinstance(column.dtype, pd.StringDtype) else np.dtype(object)
        text = ColumnType(column.label, dtype, "text")
        return replace(self, columns={**self.columns, name: text})

    def with_spellings(self, frame: pd.DataFrame, model: Model) -> "Schema":
        """Note the levels of those columns of the frame in which the model rejects a new one."""
        columns = dict(self.columns)
        for name, column in self.columns.items():
            if column.kind != "text":
                continue
            levels = {value for value in frame[column.label] if isinstance(value, str)}
            probe = _with_value(frame.iloc[:1], column.label, _NEW_LEVEL)
            if len(levels) <= _MOST_SPELLINGS and not succeeds(model, self.with_levels(probe)):
                columns[name] = replace(column, spellings=tuple(sorted(levels)))
        return replace(self, columns=columns)

    def frame(self, raw: RawColumns, refuse: OnRejection) -> pd.DataFrame:
        """Return the model's columns, of which `with_levels` has yet to type the categorical."""
        series = {}
        for name, column in self.columns.items():
            cells, numbers = raw.cells[name], raw.numbers.get(name)
            given = None if raw.frame_types is None else _series(cells, raw.frame_types[name][1])
            if given is None or column.must_read(given):
                given = column.read(cells, numbers, refuse)
            if column.is_numeric and numbers is not None:
                is_marked = np.isnan(numbers) & given.notna()  # by dataset.missing
                given = given.mask(is_marked) if is_marked.any() else given
            series[column.label] = given
        return pd.DataFrame(series)

    def with_levels(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return some rows of a `frame` as the model gets them."""
        frame = frame.reset_index(drop=True)
        for column in self.columns.values():
            if isinstance(column.dtype, pd.CategoricalDtype):
                frame[column.label] = column.with_levels(frame[column.label])
        return frame

    def respelled(self, frame: pd.DataFrame, model: Model) -> pd.DataFrame:
        """Replace a spelling that the model rejects, such as paris, by the one that it knows."""
        changes = {}
        for column in self.columns.values():
            known = Spellings.of(list(map(tidy, column.spellings)))
            texts = set(frame[column.label].astype(object)) if column.spellings else set()
            for text in texts - set(column.spellings):
                if isinstance(text, str) and (place := known.find(tidy(text))) != UNKNOWN:
                    changes[column.label, text] = column.spellings[place]
        if not changes:
            return frame
        all_known = _replaced(frame, changes)
        for label, text in [] if self.always_respells else list(changes):
            row = all_known[(frame[label].astype(object) == text).to_numpy()].iloc[:1]
            if succeeds(model, self.with_levels(_with_value(row, label, text))):
                del changes[label, text]
        return _replaced(frame, changes)


def _series(cells: np.ndarray, dtype: Any) -> pd.Series:
    return pd.Series(cells, dtype=cells.dtype).astype(dtype)


def _with_value(frame: pd.DataFrame, label: Any, text: str) -> pd.DataFrame:
    changed = frame.copy()
    changed[label] = text
    return changed


def _replaced(frame: pd.DataFrame, changes: Mapping[tuple[Any, str], str]) -> pd.DataFrame:
    changed = frame.copy()
    for (label, text), spelling in changes.items():
        if isinstance(changed[label].dtype, pd.CategoricalDtype):
            changed[label] = changed[label].astype(object)
        changed.loc[changed[label] == text, label] = spelling
    return changed
