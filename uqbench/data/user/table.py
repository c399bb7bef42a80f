"""A user's table of numbers and categories, with the class in one column."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pandas.api.types import infer_dtype

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.options import Count
from uqbench.core.roles import Role
from uqbench.data.folds import ENOUGH_GROUPS
from uqbench.data.readers.inputs import existing
from uqbench.data.readers.tabular.cells import Cells
from uqbench.data.readers.tabular.columns import Layout
from uqbench.data.readers.tabular.formats import Opener, from_frame
from uqbench.data.readers.tabular.header import Header
from uqbench.data.readers.tabular.image_paths import image_files, names_images
from uqbench.data.readers.tabular.labelled import read_labelled
from uqbench.data.readers.tabular.sheet import Sheet
from uqbench.data.readers.tabular.spelling import folded, tidy
from uqbench.data.readers.tabular.times import time_ranks
from uqbench.data.user.base import Catalogue, UserData
from uqbench.data.user.pictures import Pictures
from uqbench.data.user.table_checks import check_columns
from uqbench.data.user.table_columns import (
    DECIMAL_MARKS,
    Column,
    ColumnRules,
    column_lines,
    holds_sentences,
)
from uqbench.data.user.table_labels import classes_of, targets_of
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, listed


@dataclass(frozen=True, kw_only=True)
class Table(UserData):
    unhashed = (*UserData.unhashed, "test_path", "shifted")

    label: str | None
    target: str | None = None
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
    header: Header = "auto"
    images: str | None = None
    text: str | None = None
    test_path: str | None = None
    time: str | None = None
    test_groups: tuple[str, ...] = ()
    shifted: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.label is None) == (self.target is None):
            raise UserError(
                "Set either dataset.label, for classes, or dataset.target, for a number."
            )
        if self.test_groups and self.group is None:
            raise UserError(
                "dataset.test_groups names values of a column: add dataset.group=COLUMN."
            )
        if self.test_groups and self.test_path:
            raise UserError(
                "dataset.test_groups and dataset.test_path both give the test set. Keep one."
            )
        if self.time and self.group and not self.test_groups:
            raise UserError(
                "A split in time cannot also keep groups whole. Leave out dataset.time or "
                "dataset.group."
            )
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

    def identity(self) -> dict[str, Any]:
        return super().identity() | ({"has_test_file": True} if self.test_path else {})

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        sheet = self._sheet()
        label = self._place_of_answer(sheet)
        roles = {sheet.find(name, "dataset.drop names"): "dropped" for name in self.drop}
        group = None if self.group is None else sheet.find(self.group, "dataset.group names")
        time = None if self.time is None else sheet.find(self.time, "dataset.time names")
        text = None if self.text is None else sheet.find(self.text, "dataset.text names")
        if text == label or (self.text and self.images):
            raise UserError("dataset.text needs a column of its own, and cannot go with images.")
        for place, role in (
            (group, "the group"),
            (time, "the time"),
            (text, "the text"),
            (label, "the label" if self.target is None else "the target"),
        ):
            roles |= {} if place is None else {place: role}

        answers = Cells(sheet, label, self.missing)
        labels, has_one, class_names, warnings = (
            classes_of(answers, self.keep_case)
            if self.target is None
            else targets_of(answers, DECIMAL_MARKS.get(self.decimal))
        )
        row_numbers, sheet = np.flatnonzero(has_one), replace(sheet, cells=sheet.cells[has_one])
        catalogue = Catalogue(labels, class_names, has_test_file=bool(self.test_path))
        remarks: list[str] = []
        if group is not None:
            catalogue, remarks = self._grouped(catalogue, Cells(sheet, group, self.missing))
        if time is not None:
            times = time_ranks(Cells(sheet, time, self.missing), DECIMAL_MARKS.get(self.decimal))
            catalogue = replace(catalogue, times=times)
        splits, names = self.plan(catalogue, evaluate)

        empty = [name for name in ("val", "cal") if getattr(self, name) and not len(splits[name])]
        if empty and catalogue.groups is not None:
            warnings.append(self.too_few_groups(catalogue.groups, empty))

        images = None if self.images is None else sheet.find(self.images, "dataset.images names")
        val = splits["val"].ids
        rules = self.shared_with(ColumnRules)
        columns = [] if self.images else rules.fit(sheet, roles, splits["train"].ids, val)
        roles |= {column.cells.place: column.role for column in columns}
        if images is None and text is None and not any(column.encoder for column in columns):
            images = _only_images(sheet, columns, roles)
        if images is None:
            layout = rules.layout(sheet, columns, label)
            layout = layout if text is None else replace(layout, text=sheet.names[text])
            data = self._of_columns(sheet, columns, layout, splits, names)
            is_random = group is None and time is None
            warnings += check_columns(columns, splits, is_random)
        else:
            data = _of_images(Cells(sheet, images, ()), splits, names, data_dir)
            roles = (
                dict.fromkeys(range(len(sheet.names)), "unused") | roles | {images: "the images"}
            )

        data = data if self.target is None else replace(data, target_name=answers.name)
        splits = {name: replace(s, ids=row_numbers[s.ids]) for name, s in data.splits.items()}
        held_out = [name for name in class_names if name not in names]
        for name, path in self._test_files().items() if evaluate == "test" else ():
            further = self._opener(sheet_name=None).open(existing(path))
            cells = Cells(further, self._place_of_answer(further), self.missing)
            splits[name], about = read_labelled(cells, self.keep_case, data, held_out)
            remarks += about
        if sheet.width:
            remarks.insert(0, f"{sheet.source} has no header, so its columns are counted from 0.")
        notes = (*data.notes, *sheet.notes, *column_lines(sheet.names, roles), *remarks)
        is_text = self.in_memory is not None and infer_dtype(sheet.cells[label]) == "string"
        data = replace(data, splits=splits, notes=notes, label_is_text=is_text)
        return replace(data, warnings=(*warnings, *data.warnings))

    def _of_columns(
        self,
        sheet: Sheet,
        columns: list[Column],
        layout: Layout,
        splits: dict[str, Split],
        names: tuple[str, ...],
    ) -> Data:
        values = [column.values for column in columns if column.encoder]
        inputs = layout.encode(values, len(sheet.cells), sheet.source)
        rows, width = counted(len(inputs), "row"), counted(inputs.shape[1], "input")
        if layout.text is not None:
            width = f"a text and {width}" if values else "a text"
            inputs = layout.with_text(sheet, inputs)
        return Data(
            {name: replace(split, inputs=inputs[split.ids]) for name, split in splits.items()},
            names,
            "vector" if layout.text is None else "text",
            Preprocessing(reading={"table": layout.as_plain_data()}),
            input_names=tuple(name for column in layout.columns for name in column.input_names),
            encodes_numbers=self.encode_numbers and layout.text is None,
            notes=(f"Read {rows} from {sheet.source}, as {width} each.",),
        )

    def _sheet(self) -> Sheet:
        if (frame := self.in_memory) is None:
            return self._opener(self.sheet).open(self.location)
        # An index names rows, so it is no input.
        asked_for = [
            name
            for name in frame.index.names
            if name and name in (self.answer, self.group, self.time)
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
        if (is_empty := codes == keys.index("")).any():
            raise UserError(
                f"{cells.sheet.source}, row {cells.sheet.cells.index[is_empty][0]}: the "
                f"group column {cells.name} is empty. Give every row a group."
            )
        if not self.test_groups:
            return replace(catalogue, groups=codes), []
        wanted = [tidy(name) if self.keep_case else folded(name) for name in self.test_groups]
        if absent := [name for name in wanted if not name or name not in keys]:
            raise UserError(
                f"dataset.test_groups names {listed(absent)}, but the column {cells.name} has: "
                f"{listed(filter(None, keys))}."
            )
        is_tested = np.isin(codes, list(map(keys.index, wanted)))
        catalogue = replace(catalogue, given={"test": np.flatnonzero(is_tested)}, groups=codes)
        if not (others := len(np.unique(codes[~is_tested]))):
            raise UserError("dataset.test_groups names every group, which leaves none to train on.")
        if others >= ENOUGH_GROUPS or self.time:
            return catalogue, []
        return catalogue, [
            f"With only {counted(others, 'other group')}, val and cal are rows of the groups that "
            "are trained on. Conformal sets may cover less on the test groups."
        ]


def _only_images(sheet: Sheet, columns: list[Column], roles: dict[int, str]) -> int:
    """The column to learn from where no other is left."""
    if len(found := [column for column in columns if names_images(column.cells)]) == 1:
        return found[0].cells.place
    reasons = "; ".join(f"{sheet.names[place]}: {roles[place]}" for place in sorted(roles)[:12])
    fix = " Name one of its columns of images in dataset.images." if found else ""
    if sentences := [column.cells.name for column in columns if holds_sentences(column.cells)]:
        fix = f" To learn from its sentences, set dataset.text={sentences[0]}."
    raise UserError(f"{sheet.source} has no column left to learn from ({reasons}).{fix}")


def _of_images(
    cells: Cells, splits: dict[str, Split], names: tuple[str, ...], data_dir: Path
) -> Data:
    files = image_files(cells)
    pictures = Pictures.fit([files[row] for row in splits["train"].ids], "auto")
    data = pictures.as_data(files, splits, names, data_dir)
    reading = data.preprocessing.reading | {"images": cells.name}
    note = (
        f"Read {counted(len(files), 'image')} that {cells.sheet.source} lists, as {pictures}. "
        "backbone=cnn and backbone=pretrained suit images better than a table's default."
    )
    return replace(data, preprocessing=replace(data.preprocessing, reading=reading), notes=(note,))
