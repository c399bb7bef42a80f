"""Which columns of a user's table serve as inputs, and as what."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from uqbench.core.options import Count, Options
from uqbench.data.readers.tabular.cells import Cells, common_mark
from uqbench.data.readers.tabular.columns import Categories, Layout, Numbers
from uqbench.data.readers.tabular.sheet import Sheet
from uqbench.data.readers.tabular.spelling import Mark, name_key
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

DECIMAL_MARKS: dict[str, Mark] = {"point": ".", "comma": ","}
_ID_NAME = re.compile(r"(.* )?(id|index)|column 1|unnamed: 0")
_ENOUGH_TO_JUDGE = 10
_MOST_NUMBER_LINES = 100


class _NoInputError(Exception):
    """Why a column cannot serve as an input."""


@dataclass(frozen=True, kw_only=True)
class ColumnRules(Options):
    categorical: tuple[str, ...]
    max_categories: Count
    standardise: bool
    missing: tuple[str, ...]
    keep_case: bool
    decimal: Literal["auto", "point", "comma"]

    def fit(
        self, sheet: Sheet, roles: dict[int, str], train: np.ndarray
    ) -> tuple[Layout, np.ndarray, dict[int, str]]:
        """The layout that the training rows give, all rows' inputs, and each column's role."""
        forced = {sheet.find(name, "dataset.categorical names") for name in self.categorical}
        places = (place for place in range(len(sheet.names)) if place not in roles)
        candidates = [Cells(sheet, place, self.missing) for place in places]
        numeric = {c for c in candidates if c.place not in forced and c.looks_numeric()}
        mark = DECIMAL_MARKS.get(self.decimal) or common_mark(numeric)

        roles, columns, values = dict(roles), [], []
        for cells in candidates:
            fitted: tuple[Any, Any]
            try:
                if cells in numeric:
                    fitted = self._numbers(cells, mark, train)
                else:
                    fitted = self._categories(cells, cells.place in forced, train)
            except _NoInputError as reason:
                roles[cells.place] = f"dropped, since {reason}"
                continue
            sheet.find(cells.name, "is an input")  # refuses a name that is used twice
            roles[cells.place] = fitted[0].describe(fitted[1])
            columns.append(fitted[0])
            values.append(fitted[1])
        if not columns:
            reasons = listed(f"{sheet.names[place]} ({role})" for place, role in roles.items())
            raise UserError(f"{sheet.source} has no column left to learn from: {reasons}.")
        written = (sheet.delimiter, mark, sheet.encoding)
        layout = Layout(columns, list(self.missing), self.keep_case, *written)
        return layout, layout.encode(values, len(sheet.cells), sheet.source), roles

    def _numbers(self, cells: Cells, mark: Mark | None, train: np.ndarray) -> tuple[Numbers, Any]:
        fix = "Correct it, add it to dataset.missing, or name the column in dataset.categorical."
        values = cells.numbers(DECIMAL_MARKS.get(self.decimal) or cells.shown_mark or mark, fix)
        if np.isnan(values[train]).all():
            raise _NoInputError("it is empty in the training split")
        # Files are often sorted by class, and then a row's number gives its label away.
        if len(values) >= _ENOUGH_TO_JUDGE:
            if (np.diff(values) == 1).all():
                raise _NoInputError("it counts the rows")
            is_named_id = _ID_NAME.fullmatch(name_key(re.sub(r"(?<=[a-z])I", " I", cells.name)))
            if is_named_id and not (values % 1).any() and len(np.unique(values)) == len(values):
                raise _NoInputError("it holds ids")
        return Numbers.fit(cells.name, values[train], self.standardise), values

    def _categories(self, cells: Cells, forced: bool, train: np.ndarray) -> tuple[Categories, Any]:
        if not forced and cells.looks_like_dates():
            raise _NoInputError("it holds dates (dataset.categorical would keep it)")
        codes, keys = cells.categories(self.keep_case)
        filled = codes[train][codes[train] != keys.index("")]
        if not len(filled):
            raise _NoInputError("it is empty in the training split")
        if not forced and len(np.unique(filled)) > max(_ENOUGH_TO_JUDGE, len(filled) / 2):
            raise _NoInputError("few of its texts recur (dataset.categorical would keep it)")
        return Categories.fit(cells.name, (codes[train], keys), self.max_categories), (codes, keys)


def column_lines(names: list[str], roles: dict[int, str]) -> list[str]:
    """In a very wide table, the plain numbers would bury the columns that need a look."""
    numbers = [place for place in sorted(roles) if roles[place].startswith("number")]
    hidden = set(numbers[_MOST_NUMBER_LINES:])
    lines = [f"  {name}: {roles[place]}" for place, name in enumerate(names) if place not in hidden]
    return [*lines, f"  and {counted(len(hidden), 'more column')} of numbers"] if hidden else lines
