"""A table's options, and all that is read from it before its rows are split."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from uqbench.core.splitting import ENOUGH_GROUPS
from uqbench.data.readers.tabular.table_files import TableFileReader, sheet_from_frame
from uqbench.data.readers.tabular.time_order import parse_time_column
from uqbench.data.user.base import ExampleIndex, UserData
from uqbench.data.user.dependence.rows import Rows
from uqbench.data.user.dependence.search import RowDependence, find_dependence
from uqbench.data.user.image_format import read_descriptors
from uqbench.data.user.table.columns import Column, ColumnOptions, untyped_column
from uqbench.data.user.table.labels import Labels, read_classes, read_targets
from uqbench.data.user.table.ood import mark_held_out_rows
from uqbench.data.user.table.spellings import find_case_sensitive
from uqbench.data.user.votes import read_votes
from uqbench.runtime.cells import Cells
from uqbench.runtime.header_search import Header
from uqbench.runtime.image_paths import holds_image_paths, image_files
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import folded, tidy
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.sharing import shared
from uqbench.system.wording import counted, listed

_AUTO = "auto"
_CLEAR_DIFFERENCE = 0.4  # Cramér's V, from which two spellings of a label are two classes
_MOST_CACHED_CELLS = 5_000_000  # more would crowd the training out of memory


class ColumnRole(StrEnum):
    """What a column serves as, if it is no plain input. The values are shown to the user."""

    LABEL = "the label"
    TARGET = "the target"
    TEXT = "the text"
    IMAGES = "the images"
    GROUP = "the group"
    DROPPED_GROUP = "the group, and dropped"
    TIME = "the time"  # which may be an input too
    TIME_NOT_INPUT = "the time, and no input"
    DROPPED_TIME = "the time, and dropped"
    VOTES = "raters' votes, and no input"
    RATERS = "the number of raters, and no input"
    DROPPED = "dropped"
    UNUSED = "unused"  # beside the images


Roles = dict[int, ColumnRole]  # by a column's position in the sheet


@dataclass(frozen=True, eq=False)
class ParsedTable:
    """A table's labelled rows, typed but not yet split. All splits and folds share it."""

    sheet: Sheet
    row_ids: np.ndarray  # the index of each of its rows among all rows, labelled or not
    labels: Labels
    columns: list[Column]  # all but those that an option has given a role
    roles: Roles
    example_index: ExampleIndex
    notes: tuple[Notice, ...] = ()
    votes: np.ndarray | None = None  # [rows, columns of dataset.votes]

    @property
    def is_small(self) -> bool:
        return len(self.sheet) * len(self.sheet.names) <= _MOST_CACHED_CELLS


@dataclass(frozen=True, kw_only=True)
class TableOptions(UserData, ColumnOptions):
    """The options of `dataset=table`, which conf/dataset/table.yaml explains, and its parsing."""

    unhashed = (*UserData.unhashed, "faults")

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
    time: str | None = None
    time_as_input: bool = False
    holdout_column: str | None = None
    faults: bool = False
    test_groups: tuple[str, ...] = ()
    votes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.label is None) == (self.target is None):
            raise UserError(
                "Set either dataset.label, for classes, or dataset.target, for a number."
            )
        if self.test_groups and self.named_group is None:
            raise UserError(
                "dataset.test_groups names values of a column: add dataset.group=COLUMN."
            )
        if self.test_groups and self.test_path:
            raise UserError(
                "dataset.test_groups and dataset.test_path both give the test set. Keep one."
            )
        if self.votes and self.target is not None:
            raise UserError("dataset.votes counts votes for classes, so it needs dataset.label.")
        if self.faults and (self.text or self.images):
            raise UserError("dataset.faults is for columns of numbers and categories alone.")

    @property
    def label_column(self) -> str:
        """The name of the column to predict, whether it has classes or a target."""
        return str(self.label if self.target is None else self.target)

    @property
    def named_group(self) -> str | None:
        """The group column, if the user has named one and not left it to the search."""
        return None if self.group == _AUTO else self.group

    @property
    def named_time(self) -> str | None:
        """The time column, if the user has named one and not left it to the search."""
        return None if self.time == _AUTO else self.time

    @property
    def prediction_columns(self) -> tuple[str, ...]:
        """The columns that hold a model's outputs, and no data of the rows."""
        return ()

    def identity(self) -> dict[str, object]:
        # What `auto` finds is a fact about the data, which their fingerprint covers.
        without_auto = replace(self, group=self.named_group, time=self.named_time)
        if not without_auto.time:
            without_auto = replace(without_auto, time_as_input=False)
        return UserData.identity(without_auto)

    def open_sheet(self) -> Sheet:
        """Read the user's file, or their DataFrame."""
        frame = self.in_memory
        if frame is None:
            return self.opener(self.sheet).open(self.location)
        assert isinstance(frame, pd.DataFrame)
        # An index names the rows, so it is no input. It is read only where an option names it.
        named = (self.label_column, self.named_group, self.named_time)
        levels = [name for name in frame.index.names if name and name in named]
        frame = frame.reset_index([name for name in levels if name not in frame])
        return sheet_from_frame(frame.reset_index(drop=True), self.path)

    def opener(self, sheet_name: str | None = None) -> TableFileReader:
        """Return a reader of files that are written as this table's options say."""
        expected_names = [self.label_column, self.text] if self.text else [self.label_column]
        encoding = None if self.encoding == _AUTO else self.encoding
        return TableFileReader(expected_names, self.header, sheet_name, encoding)

    def find_label(self, sheet: Sheet) -> int:
        """Return the position of the column to predict."""
        option = "label" if self.target is None else "target"
        return sheet.find(self.label_column, f"dataset.{option} names")

    def find_named_columns(self, sheet: Sheet) -> dict[ColumnRole, int]:
        """Return the positions of the group, time, text and images, where an option names them."""
        options = {
            ColumnRole.GROUP: ("group", self.named_group),
            ColumnRole.TIME: ("time", self.named_time),
            ColumnRole.TEXT: ("text", self.text),
            ColumnRole.IMAGES: ("images", self.images),
        }
        return {
            role: sheet.find(name, f"dataset.{option} names")
            for role, (option, name) in options.items()
            if name is not None
        }

    def read_votes(self, sheet: Sheet) -> np.ndarray:
        """Return the counts in the columns of `dataset.votes`."""
        return read_votes(
            [Cells(sheet, column, self.missing) for column in self._find_votes(sheet)]
        )

    def _find_votes(self, sheet: Sheet) -> list[int]:
        positions = [sheet.find(name, "dataset.votes names") for name in self.votes]
        if len({*positions, self.find_label(sheet)}) <= len(positions):
            raise UserError("dataset.votes must name different columns, and not the label.")
        return positions

    @property
    def parsing_key(self) -> str:
        """A key for the parsed table, which is the same for all of its splits and folds."""
        unsplit = replace(
            self, test=0, val=0, cal=0, split_seed=0, fold=None, inner_fold=None, other_split=False
        )
        return repr(unsplit)

    def parse(self, data_dir: Path) -> ParsedTable:
        """Parse the table, or reuse it if another job of this command has."""
        parse = partial(self._parse, data_dir)
        return shared("table", self.parsing_key, parse, keep_if=lambda parsed: parsed.is_small)

    def _parse(self, data_dir: Path) -> ParsedTable:
        sheet = self.open_sheet()
        label_position, named = self.find_label(sheet), self.find_named_columns(sheet)
        roles = self._declared_roles(sheet, label_position, named)

        label_cells = Cells(sheet, label_position, self.missing)
        labels = self._read_labels(label_cells)
        sheet = sheet.take(labels.is_labelled)
        columns = []
        if not self.images:
            free = [position for position in range(len(sheet.names)) if position not in roles]
            columns = self.type_columns(sheet, free)
        if self.target is None and not self.keep_case:
            # The classes a and A stay apart if their rows differ in the inputs.
            case_sensitive = find_case_sensitive(
                Cells(sheet, label_position, self.missing),
                rows=np.arange(len(sheet)),
                evidence=[column.variable for column in columns if not column.drop_reason],
                least_effect=_CLEAR_DIFFERENCE,
            )
            if case_sensitive:
                labels = read_classes(label_cells, self.keep_case, case_sensitive)

        example_index = ExampleIndex(labels.values, labels.class_names)
        row_ids = np.flatnonzero(labels.is_labelled)
        parsed = ParsedTable(sheet, row_ids, labels, columns, roles, example_index)
        if self.votes:
            parsed = self._with_votes(parsed)
        if ColumnRole.GROUP in named:
            parsed = self._with_group(parsed, Cells(sheet, named[ColumnRole.GROUP], self.missing))
        if ColumnRole.TIME in named:
            parsed = self._with_time(parsed, Cells(sheet, named[ColumnRole.TIME], self.missing))
        if _AUTO in (self.group, self.time) and not self.test_groups:
            parsed = self._with_found_dependence(parsed, named, data_dir)
        if self.holdout_column is not None:
            parsed = self._with_held_out_rows(parsed, self.holdout_column)
        return parsed

    def _declared_roles(
        self, sheet: Sheet, label_position: int, named: dict[ColumnRole, int]
    ) -> Roles:
        """Return the roles that the options give. A later one here overrides an earlier one."""
        roles = {sheet.find(name, "dataset.drop names"): ColumnRole.DROPPED for name in self.drop}
        roles |= {position: role for role, position in named.items()}
        roles[label_position] = ColumnRole.LABEL if self.target is None else ColumnRole.TARGET
        text_position = named.get(ColumnRole.TEXT)
        has_text_and_images = text_position is not None and ColumnRole.IMAGES in named
        if text_position == label_position or has_text_and_images:
            raise UserError("dataset.text needs a column of its own, and cannot go with images.")
        return roles

    def _read_labels(self, cells: Cells) -> Labels:
        if self.target is None:
            return read_classes(cells, self.keep_case)
        declared = (cells.sheet.find(name, "dataset.numeric names") for name in self.numeric)
        return read_targets(cells, self.declared_mark, is_declared=cells.position in declared)

    def _with_votes(self, parsed: ParsedTable) -> ParsedTable:
        """Take the columns of `dataset.votes` from the inputs, and any column with their sum."""
        sheet, class_names = parsed.sheet, parsed.labels.class_names
        if len(self.votes) != len(class_names):
            raise UserError(
                f"dataset.votes names {counted(len(self.votes), 'column')}, but needs one for each "
                f"of the classes {listed(class_names)}, with the number of raters who chose it."
            )
        if self.test_path and not any(map(sheet.has, self.votes)):
            return parsed  # only the test set was rated
        votes = self.read_votes(sheet)
        roles = parsed.roles | dict.fromkeys(self._find_votes(sheet), ColumnRole.VOTES)
        # A hard case often gets more raters, and a new one has had none.
        n_raters = votes.sum(axis=1)
        for column in parsed.columns:
            is_sum = column.is_numeric and np.array_equal(np.nan_to_num(column.values), n_raters)
            if is_sum and not column.is_declared:
                roles.setdefault(column.position, ColumnRole.RATERS)
        columns = [column for column in parsed.columns if column.position not in roles]
        return replace(parsed, votes=votes, roles=roles, columns=columns)

    def _with_group(self, parsed: ParsedTable, cells: Cells) -> ParsedTable:
        """Add the groups of `dataset.group`, and the test set of `dataset.test_groups`."""
        groups, keys = cells.categories(self.keep_case)
        problem = f"the group column {cells.name} is empty. Give every row a group."
        cells.sheet.reject(cells.sheet.rows[groups == keys.index("")], problem)
        dependence = RowDependence(groups, group_name=cells.name)
        example_index = replace(parsed.example_index, dependence=dependence)
        if not self.test_groups:
            return replace(parsed, example_index=example_index)

        test_keys = [tidy(name) if self.keep_case else folded(name) for name in self.test_groups]
        absent = [key for key in test_keys if not key or key not in keys]
        if absent:
            raise UserError(
                f"dataset.test_groups names {listed(absent)}, but the column {cells.name} has: "
                f"{listed(filter(None, keys))}."
            )
        is_tested = np.isin(groups, [keys.index(key) for key in test_keys])
        n_other_groups = len(np.unique(groups[~is_tested]))
        if not n_other_groups:
            raise UserError("dataset.test_groups names every group, which leaves none to train on.")
        example_index = replace(example_index, predefined={"test": np.flatnonzero(is_tested)})
        if n_other_groups >= ENOUGH_GROUPS or self.named_time:
            return replace(parsed, example_index=example_index)
        note = Notice(
            "few_training_groups",
            "With only {count:counted other group}, val and cal are rows of the groups that are "
            "trained on. Conformal sets may cover less on the test groups.",
            count=n_other_groups,
        )
        return replace(parsed, example_index=example_index, notes=(*parsed.notes, note))

    def _with_time(self, parsed: ParsedTable, cells: Cells) -> ParsedTable:
        """Add the order of `dataset.time`."""
        times = parse_time_column(cells, self.declared_mark)
        dependence = replace(parsed.example_index.dependence, times=times, time_name=cells.name)
        parsed = replace(parsed, example_index=replace(parsed.example_index, dependence=dependence))
        if times.form is None and not cells.looks_numeric():  # periods such as 2024-Q1
            parsed = replace(
                parsed, roles=parsed.roles | {cells.position: ColumnRole.TIME_NOT_INPUT}
            )
        return parsed

    def _with_found_dependence(
        self, parsed: ParsedTable, named: dict[ColumnRole, int], data_dir: Path
    ) -> ParsedTable:
        """Add the groups and the order in time that `auto` finds."""
        dependence = find_dependence(
            self._rows_to_search(parsed, named, data_dir),
            parsed.example_index.dependence,
            seeks_groups=self.group == _AUTO,
            seeks_times=self.time == _AUTO,
        )
        return replace(
            parsed,
            example_index=replace(parsed.example_index, dependence=dependence),
            roles=parsed.roles | _found_roles(dependence, parsed),
            notes=(*parsed.notes, *dependence.notes),
        )

    def _rows_to_search(
        self, parsed: ParsedTable, named: dict[ColumnRole, int], data_dir: Path
    ) -> Rows:
        """Return the rows with all columns, since dropping an id does not make them independent."""
        sheet, roles = parsed.sheet, parsed.roles
        columns = [column.for_search() for column in parsed.columns]
        if self.holdout_column is not None:  # the user has thereby named it as an input
            name = sheet.names[sheet.find(self.holdout_column, "dataset.holdout_column names")]
            columns = [
                replace(column, may_be_id_or_time=False) if column.name == name else column
                for column in columns
            ]
        unused = []
        if ColumnRole.IMAGES in named:
            unused += [position for position in range(len(sheet.names)) if position not in roles]
        unused += [position for position, role in roles.items() if role is ColumnRole.DROPPED]
        columns += [
            untyped_column(Cells(sheet, position, self.missing), is_input=False)
            for position in unused
            if sheet.names[position] not in self.prediction_columns
        ]

        if ColumnRole.TEXT in named:
            texts = Cells(sheet, named[ColumnRole.TEXT], self.missing).texts()
            return Rows(parsed.labels.values, columns, texts=texts.tolist())
        paths = [Cells(sheet, named[ColumnRole.IMAGES], ())] if ColumnRole.IMAGES in named else []
        if not any(column.is_input for column in columns):
            paths += [column.cells for column in parsed.columns if holds_image_paths(column.cells)]
        if len(paths) != 1:
            return Rows(parsed.labels.values, columns)
        thumbnails, colours = read_descriptors(image_files(paths[0]), data_dir)
        return Rows(parsed.labels.values, columns, signals=thumbnails, colours=colours)

    def _with_held_out_rows(self, parsed: ParsedTable, name: str) -> ParsedTable:
        """Mark the rows that `dataset.holdout_column` makes an OOD set."""
        position = parsed.sheet.find(name, "dataset.holdout_column names")
        for column in parsed.columns:
            if column.position == position:
                example_index = replace(
                    parsed.example_index, is_held_out=mark_held_out_rows(column)
                )
                return replace(parsed, example_index=example_index)
        raise UserError(f"dataset.holdout_column={name} is no input.")


def _found_roles(dependence: RowDependence, parsed: ParsedTable) -> Roles:
    """Return the roles of the columns that the search has found to be an id or a time."""
    roles: Roles = {}
    if dependence.id_column:
        position = parsed.sheet.names.index(dependence.id_column.name)
        roles[position] = ColumnRole.DROPPED_GROUP if position in parsed.roles else ColumnRole.GROUP
    if dependence.time_column and dependence.times:
        column = dependence.time_column
        position = parsed.sheet.names.index(column.name)
        is_numeric_input = column.is_input and not column.variable.is_category
        if position in parsed.roles:
            roles[position] = ColumnRole.DROPPED_TIME
        elif dependence.times.form or is_numeric_input:
            roles[position] = ColumnRole.TIME
        else:
            roles[position] = ColumnRole.TIME_NOT_INPUT
    return roles
