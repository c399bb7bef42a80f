"""A user's table of numbers and categories, with the class in one column."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from uqbench.core.data import Data, Evaluated, Preprocessing
from uqbench.core.options import Count
from uqbench.data.readers.tabular.cells import Cells, common_mark
from uqbench.data.readers.tabular.columns import Categories, Layout, Numbers
from uqbench.data.readers.tabular.formats import from_frame, open_table
from uqbench.data.readers.tabular.sheet import Sheet
from uqbench.data.readers.tabular.spelling import Mark, folded, name_key
from uqbench.data.user.base import Catalogue, UserData, class_order
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed

_MARKS: dict[str, Mark] = {"point": ".", "comma": ","}
_ID_NAME = re.compile(r"(.* )?(id|index)|column 1|unnamed: 0")
_ENOUGH_TO_JUDGE = 10
_MOST_NUMBER_LINES = 100
_MOST_FRACTIONAL_CLASSES = 20


class _NoInputError(Exception):
    """Why a column cannot serve as an input."""


@dataclass(frozen=True, kw_only=True)
class Table(UserData):
    label: str
    drop: tuple[str, ...]
    categorical: tuple[str, ...]
    group: str | None
    max_categories: Count
    standardise: bool
    encode_numbers: bool = False
    missing: tuple[str, ...]
    keep_case: bool
    decimal: Literal["auto", "point", "comma"]
    encoding: str
    sheet: str | None

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        sheet = self._sheet()
        label = sheet.find(self.label, "dataset.label names")
        roles = {sheet.find(name, "dataset.drop names"): "dropped" for name in self.drop}
        group = None if self.group is None else sheet.find(self.group, "dataset.group names")
        roles |= {label: "the label"} | ({} if group is None else {group: "the group"})

        labels, class_names, warnings = self._labels(Cells(sheet, label, self.missing))
        row_numbers = np.flatnonzero(labels >= 0)
        sheet = replace(sheet, cells=sheet.cells[labels >= 0])
        groups = None if group is None else self._groups(Cells(sheet, group, self.missing))
        catalogue = Catalogue(labels[row_numbers], class_names, groups=groups)
        splits, names = self.plan(catalogue, evaluate)

        layout, inputs, roles = self._fit(sheet, roles, splits["train"].ids)
        for name, split in splits.items():
            splits[name] = replace(split, inputs=inputs[split.ids], ids=row_numbers[split.ids])
        notes = (
            f"Read {counted(len(inputs), 'row')} from {sheet.source}, "
            f"as {counted(inputs.shape[1], 'input')} each.",
            *sheet.notes,
            *_column_lines(sheet.names, roles),
        )
        preprocessing = Preprocessing(reading={"table": layout.as_plain_data()})
        input_names = tuple(name for column in layout.columns for name in column.input_names)
        return Data(
            splits,
            names,
            "vector",
            preprocessing,
            input_names=input_names,
            encodes_numbers=self.encode_numbers,
            notes=notes,
            warnings=tuple(warnings),
        )

    def _sheet(self) -> Sheet:
        if (frame := self.in_memory) is None:
            encoding = None if self.encoding == "auto" else self.encoding
            return open_table(self.location, [self.label], sheet_name=self.sheet, encoding=encoding)
        # An index names rows, so it is no input.
        asked_for = [
            name for name in frame.index.names if name and name in (self.label, self.group)
        ]
        frame = frame.reset_index([name for name in asked_for if name not in frame])
        return from_frame(frame.reset_index(drop=True), self.path)

    def _labels(self, cells: Cells) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
        """Each row's class or else -1, each class's commonest spelling, and warnings."""
        codes, keys = cells.categories(self.keep_case)
        spellings: dict[str, list[str]] = {key: [] for key in keys if key}
        for text, _ in sorted(cells.spellings().items(), key=lambda item: (-item[1], item[0])):
            spellings.get(text if self.keep_case else folded(text), []).append(text)
        names = class_order(texts[0] for texts in spellings.values())
        fractional = [name for name in names if re.fullmatch(r"-?\d*[.,]\d+", name)]
        if len(fractional) > _MOST_FRACTIONAL_CLASSES:
            raise UserError(
                f"{cells.sheet.source}: column {cells.name} holds measurements "
                f"({listed(fractional, 3)}), not classes. Choose another dataset.label."
            )
        label_of = {name: label for label, name in enumerate(names)}
        labels = np.array([label_of[spellings[key][0]] if key else -1 for key in keys])[codes]

        warnings = []
        if merged := [" = ".join(texts) for texts in spellings.values() if len(texts) > 1]:
            warnings.append(
                f"These spellings were read as one class: {listed(merged, 5)}. "
                "Set dataset.keep_case=true to keep them apart."
            )
        if len(unlabelled := cells.sheet.cells.index[labels < 0]):
            warnings.append(
                f"Left out {counted(len(unlabelled), 'row')} of {cells.sheet.source} whose label "
                f"is empty or in dataset.missing: row {listed(unlabelled[:5])}."
            )
        return labels, names, warnings

    def _groups(self, cells: Cells) -> np.ndarray:
        codes, keys = cells.categories(self.keep_case)
        if (is_empty := codes == keys.index("")).any():
            raise UserError(
                f"{cells.sheet.source}, row {cells.sheet.cells.index[is_empty][0]}: the "
                f"group column {cells.name} is empty. Give every row a group."
            )
        return codes

    def _fit(
        self, sheet: Sheet, roles: dict[int, str], train: np.ndarray
    ) -> tuple[Layout, np.ndarray, dict[int, str]]:
        """The layout that the training rows give, all rows' inputs, and each column's role."""
        forced = {sheet.find(name, "dataset.categorical names") for name in self.categorical}
        places = (place for place in range(len(sheet.names)) if place not in roles)
        candidates = [Cells(sheet, place, self.missing) for place in places]
        numeric = {c for c in candidates if c.place not in forced and c.looks_numeric()}
        mark = _MARKS.get(self.decimal) or common_mark(numeric)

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
        values = cells.numbers(_MARKS.get(self.decimal) or cells.shown_mark or mark, fix)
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


def _column_lines(names: list[str], roles: dict[int, str]) -> list[str]:
    """In a very wide table, the plain numbers would bury the columns that need a look."""
    numbers = [place for place in sorted(roles) if roles[place].startswith("number")]
    hidden = set(numbers[_MOST_NUMBER_LINES:])
    lines = [f"  {name}: {roles[place]}" for place, name in enumerate(names) if place not in hidden]
    return [*lines, f"  and {counted(len(hidden), 'more column')} of numbers"] if hidden else lines
