"""A table's options, and all that is read from it before its rows are split."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uqbench.core.roles import Role
from uqbench.core.splitting import ENOUGH_GROUPS
from uqbench.data.readers.tabular.formats import Opener, from_frame
from uqbench.data.readers.tabular.image_paths import image_files, names_images
from uqbench.data.readers.tabular.times import only_reading
from uqbench.data.user.base import Catalogue, UserData
from uqbench.data.user.dependence.rows import Rows
from uqbench.data.user.dependence.search import Dependence, find_dependence
from uqbench.data.user.pictures import thumbnails_of
from uqbench.data.user.table_columns import (
    DECIMAL_MARKS,
    Column,
    ColumnRules,
)
from uqbench.data.user.table_labels import Labels, classes_of, targets_of
from uqbench.data.user.table_ood import held_out_rows
from uqbench.data.user.table_spellings import kept_apart
from uqbench.data.user.table_structure import searched_column, untyped_column
from uqbench.runtime.cells import Cells
from uqbench.runtime.header import Header
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import folded, tidy
from uqbench.system.errors import UserError
from uqbench.system.sharing import shared
from uqbench.system.wording import counted, listed

AUTO = "auto"
TIME_INPUT = "the time"  # the role of a time column that can serve as an input
_CLEAR_DIFFERENCE = 0.4  # Cramér's V, from which two spellings of a label are two classes
_MOST_KEPT_CELLS = 5_000_000  # more would crowd the training out of memory
_OF_THE_SPLIT = {"test": 0, "val": 0, "cal": 0, "split_seed": 0, "fold": None, "inner_fold": None}
_OF_THE_SPLIT |= {"other_split": False}


class Parsed(NamedTuple):
    sheet: Sheet  # of the rows that have an answer
    row_numbers: np.ndarray  # their places among all rows
    answers: Labels
    columns: list[Column]
    roles: dict[int, str]  # by place, of the columns that are no plain inputs
    catalogue: Catalogue
    remarks: list[str]

    @property
    def is_small(self) -> bool:
        return len(self.sheet) * len(self.sheet.names) <= _MOST_KEPT_CELLS


@dataclass(frozen=True, kw_only=True)
class TableFile(UserData, ColumnRules):
    unhashed = (*UserData.unhashed, "test_path", "shifted", "faults")

    label: str | None
    target: str | None = None
    drop: tuple[str, ...]
    group: str | None
    encode_numbers: bool = False
    encoding: str
    sheet: str | None
    header: Header = "auto"
    images: str | None = None
    text: str | None = None
    test_path: str | None = None
    time: str | None = None
    time_as_input: bool = False
    holdout_column: str | None = None
    faults: bool = False
    test_groups: tuple[str, ...] = ()
    shifted: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.label is None) == (self.target is None):
            raise UserError(
                "Set either dataset.label, for classes, or dataset.target, for a number."
            )
        if self.test_groups and self._named("group") is None:
            raise UserError(
                "dataset.test_groups names values of a column: add dataset.group=COLUMN."
            )
        if self.test_groups and self.test_path:
            raise UserError(
                "dataset.test_groups and dataset.test_path both give the test set. Keep one."
            )
        if self.faults and (self.text or self.images):
            raise UserError("dataset.faults is for columns of numbers and categories alone.")
        if len({name.lower() for name in self.shifted}) < len(self.shifted):
            raise UserError("The names in dataset.shifted must differ in more than their case.")

    @property
    def answer(self) -> str:
        """The column to predict."""
        return str(self.label if self.target is None else self.target)

    def _place_of_answer(self, sheet: Sheet) -> int:
        return sheet.find(
            self.answer, f"dataset.{'label' if self.target is None else 'target'} names"
        )

    def _named(self, option: str) -> str | None:
        return None if (column := getattr(self, option)) == AUTO else column

    def identity(self) -> dict[str, Any]:
        """What `auto` finds is a fact about the data, which their fingerprint covers."""
        named = replace(self, group=self._named("group"), time=self._named("time"))
        named = named if named.time else replace(named, time_as_input=False)
        return UserData.identity(named) | ({"has_test_file": True} if self.test_path else {})

    @property
    def parsing_key(self) -> str:
        """The same for all splits and folds."""
        return repr(replace(self, **_OF_THE_SPLIT))  # type: ignore[arg-type]

    def parsed(self, data_dir: Path) -> Parsed:
        parse = partial(self._parsed, data_dir)
        return shared("table", self.parsing_key, parse, if_=lambda parsed: parsed.is_small)

    def _parsed(self, data_dir: Path) -> Parsed:
        sheet = self._sheet()
        label, places = self._place_of_answer(sheet), self._places(sheet)
        roles = {sheet.find(name, "dataset.drop names"): "dropped" for name in self.drop}
        roles |= {place: f"the {option}" for option, place in places.items()}
        roles[label] = "the label" if self.target is None else "the target"
        if places.get("text") == label or {"text", "images"} <= places.keys():
            raise UserError("dataset.text needs a column of its own, and cannot go with images.")

        answers = self._answers(all_labels := Cells(sheet, label, self.missing))
        row_numbers, sheet = np.flatnonzero(answers.has_one), sheet.take(answers.has_one)
        columns = [] if self.images else self.typed(sheet, roles)
        if self.target is None and not self.keep_case:
            evidence = [column.variable for column in columns if not column.reason]
            labels, every_row = Cells(sheet, label, self.missing), np.arange(len(sheet))
            if apart := kept_apart(labels, every_row, evidence, _CLEAR_DIFFERENCE):
                answers = classes_of(all_labels, self.keep_case, apart)
        catalogue, remarks = self._catalogue(sheet, answers, roles)
        if AUTO in (self.group, self.time) and not self.test_groups:
            rows = self._searched(sheet, answers, columns, roles, data_dir)
            seeks = self.group == AUTO, self.time == AUTO
            dependence = find_dependence(rows, catalogue.dependence, *seeks)
            catalogue = replace(catalogue, dependence=dependence)
            roles |= _roles_of(dependence, sheet, roles)
            remarks += dependence.notes
        if self.holdout_column is not None:
            place = sheet.find(self.holdout_column, "dataset.holdout_column names")
            if not (found := [column for column in columns if column.cells.place == place]):
                raise UserError(f"dataset.holdout_column={self.holdout_column} is no input.")
            catalogue = replace(catalogue, is_held_out=held_out_rows(found[0]))
        return Parsed(sheet, row_numbers, answers, columns, roles, catalogue, remarks)

    def _places(self, sheet: Sheet) -> dict[str, int]:
        """Of the columns that options name."""
        named = {option: self._named(option) for option in ("group", "time")}
        named |= {"text": self.text, "images": self.images}
        return {
            option: sheet.find(name, f"dataset.{option} names")
            for option, name in named.items()
            if name is not None
        }

    def _answers(self, cells: Cells) -> Labels:
        if self.target is None:
            return classes_of(cells, self.keep_case)
        declared = (cells.sheet.find(name, "dataset.numeric names") for name in self.numeric)
        return targets_of(cells, DECIMAL_MARKS.get(self.decimal), cells.place in declared)

    def _catalogue(
        self, sheet: Sheet, answers: Labels, roles: dict[int, str]
    ) -> tuple[Catalogue, list[str]]:
        """Return the rows with the groups and times that options name, and remarks on those."""
        named = {
            name: Cells(sheet, place, self.missing) for name, place in self._places(sheet).items()
        }
        catalogue = Catalogue(
            answers.values, answers.class_names, has_test_file=bool(self.test_path)
        )
        remarks: list[str] = []
        if cells := named.get("group"):
            catalogue, remarks = self._grouped(catalogue, cells)
        if cells := named.get("time"):
            times = only_reading(cells, DECIMAL_MARKS.get(self.decimal))
            dependence = replace(catalogue.dependence, times=times, time_name=cells.name)
            catalogue = replace(catalogue, dependence=dependence)
            if times.form is None and not cells.looks_numeric():
                roles[cells.place] = "the time, and no input"
        return catalogue, remarks

    def _searched(
        self,
        sheet: Sheet,
        answers: Labels,
        columns: list[Column],
        roles: dict[int, str],
        data_dir: Path,
    ) -> Rows:
        """Return the rows with all columns, since dropping an id does not make them independent."""
        places = self._places(sheet)
        if "images" in places:
            unused = [place for place in range(len(sheet.names)) if place not in roles]
        else:
            unused = []
        unused += [place for place, role in roles.items() if role == "dropped"]
        searched = [searched_column(column) for column in columns]
        if self.holdout_column is not None:  # which so is named as an input
            name = sheet.names[sheet.find(self.holdout_column, "dataset.holdout_column names")]
            searched = [replace(c, is_free=False) if c.name == name else c for c in searched]
        searched += [
            untyped_column(Cells(sheet, place, self.missing), is_input=False)
            for place in unused
            if sheet.names[place] not in self.computed_columns
        ]
        if "text" in places:
            texts = Cells(sheet, places["text"], self.missing).texts()
            return Rows(answers.values, searched, texts=texts.tolist())
        paths = [Cells(sheet, places["images"], ())] if "images" in places else []
        if not any(column.is_input for column in searched):
            paths += [column.cells for column in columns if names_images(column.cells)]
        signals = thumbnails_of(image_files(paths[0]), data_dir) if len(paths) == 1 else None
        return Rows(answers.values, searched, signals)

    @property
    def computed_columns(self) -> tuple[str, ...]:
        """The columns that hold no data of the rows, but a model's outputs."""
        return ()

    def _sheet(self) -> Sheet:
        if (frame := self.in_memory) is None:
            return self._opener(self.sheet).open(self.location)
        # An index names rows, so it is no input.
        asked_for = [
            name
            for name in frame.index.names
            if name and name in (self.answer, self._named("group"), self._named("time"))
        ]
        frame = frame.reset_index([name for name in asked_for if name not in frame])
        return from_frame(frame.reset_index(drop=True), self.path)

    def _opener(self, sheet_name: str | None) -> Opener:
        encoding = None if self.encoding == "auto" else self.encoding
        return Opener([self.answer, *filter(None, [self.text])], self.header, sheet_name, encoding)

    def _test_files(self) -> dict[str, str]:
        further = {Role.SHIFTED.named(name): path for name, path in self.shifted.items()}
        return ({"test": self.test_path} if self.test_path else {}) | further

    def _grouped(self, catalogue: Catalogue, cells: Cells) -> tuple[Catalogue, list[str]]:
        codes, keys = cells.categories(self.keep_case)
        problem = f"the group column {cells.name} is empty. Give every row a group."
        cells.sheet.refuse(cells.sheet.rows[codes == keys.index("")], problem)
        catalogue = replace(catalogue, dependence=Dependence(codes, group_name=cells.name))
        if not self.test_groups:
            return catalogue, []
        wanted = [tidy(name) if self.keep_case else folded(name) for name in self.test_groups]
        if absent := [name for name in wanted if not name or name not in keys]:
            raise UserError(
                f"dataset.test_groups names {listed(absent)}, but the column {cells.name} has: "
                f"{listed(filter(None, keys))}."
            )
        is_tested = np.isin(codes, list(map(keys.index, wanted)))
        catalogue = replace(catalogue, given={"test": np.flatnonzero(is_tested)})
        if not (others := len(np.unique(codes[~is_tested]))):
            raise UserError("dataset.test_groups names every group, which leaves none to train on.")
        if others >= ENOUGH_GROUPS or self._named("time"):
            return catalogue, []
        return catalogue, [
            f"With only {counted(others, 'other group')}, val and cal are rows of the groups that "
            "are trained on. Conformal sets may cover less on the test groups."
        ]


def _roles_of(dependence: Dependence, sheet: Sheet, roles: dict[int, str]) -> dict[int, str]:
    """Return the roles of the columns that the search has found to be an id or a time."""
    new_roles = {}
    if column := dependence.id_column:
        place = sheet.names.index(column.name)
        new_roles[place] = "the group, and dropped" if place in roles else "the group"
    if (column := dependence.time_column) and dependence.times:
        place = sheet.names.index(column.name)
        is_number = column.is_input and not column.variable.is_category
        if place in roles:
            new_roles[place] = "the time, and dropped"
        elif dependence.times.form or is_number:
            new_roles[place] = TIME_INPUT
        else:
            new_roles[place] = "the time, and no input"
    return new_roles
