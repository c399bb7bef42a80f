"""A user's table of numbers and categories, with the class in one column."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pandas.api.types import infer_dtype

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.roles import Role
from uqbench.core.splitting import ENOUGH_GROUPS
from uqbench.data.readers.inputs import existing
from uqbench.data.readers.labels import read_labelled
from uqbench.data.readers.tabular.formats import Opener, from_frame
from uqbench.data.readers.tabular.image_paths import image_files, names_images
from uqbench.data.readers.tabular.room import require_room_for_inputs
from uqbench.data.readers.tabular.times import only_reading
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
from uqbench.data.user.table_groups import groups_of
from uqbench.data.user.table_labels import Labels, classes_of, targets_of
from uqbench.data.user.table_spellings import kept_apart
from uqbench.data.user.table_structure import find_structure
from uqbench.runtime.cells import Cells
from uqbench.runtime.columns import Categories
from uqbench.runtime.dates import Dates
from uqbench.runtime.groups import Grouping
from uqbench.runtime.header import Header
from uqbench.runtime.layout import Layout
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import folded, tidy
from uqbench.runtime.texts import with_text_of
from uqbench.system.errors import UserError
from uqbench.system.wording import counted, in_words, listed

AUTO = "auto"
_TIME = "the time"
_CLEAR_DIFFERENCE = 0.4  # Cramér's V, from which two spellings of a label are two classes


@dataclass(frozen=True, kw_only=True)
class Table(UserData, ColumnRules):
    unhashed = (*UserData.unhashed, "test_path", "shifted")
    needs_inputs: ClassVar[bool] = True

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
        if self._named("time") and self._named("group") and not self.test_groups:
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

    def _named(self, option: str) -> str | None:
        return None if (column := getattr(self, option)) == AUTO else column

    def identity(self) -> dict[str, Any]:
        """What `auto` finds is a fact about the data, which their fingerprint covers."""
        named = replace(self, group=self._named("group"), time=self._named("time"))
        return UserData.identity(named) | ({"has_test_file": True} if self.test_path else {})

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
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
            labels, rows = Cells(sheet, label, self.missing), np.arange(len(sheet))
            if apart := kept_apart(labels, rows, evidence, _CLEAR_DIFFERENCE):
                answers = classes_of(all_labels, self.keep_case, apart)
        catalogue, remarks = self._catalogue(sheet, answers, columns, roles)
        splits, names = self.plan(catalogue, evaluate)

        warnings, remarks = answers.warnings, answers.notes + remarks
        empty = [name for name in ("val", "cal") if getattr(self, name) and not len(splits[name])]
        if empty and catalogue.groups is not None:
            warnings.append(self.too_few_groups(catalogue.groups, empty))

        train, val, images = splits["train"].ids, splits["val"].ids, places.get("images")
        columns = [column for column in columns if column.cells.place not in roles]
        columns = [self.fitted(column, answers.values, train, val) for column in columns]
        roles |= {column.cells.place: column.role for column in columns}
        has_inputs = self.images or self.text or any(column.encoder for column in columns)
        if self.needs_inputs and not has_inputs:
            images = _only_images(sheet, columns, roles)
        if images is None:
            known = np.concatenate(
                [split.ids for name, split in splits.items() if "ood" not in name]
            )
            warnings += check_columns(columns, answers.values, train, known)
            layout = self.layout(sheet, columns, label)
            layout = replace(layout, text=sheet.names[places["text"]]) if self.text else layout
            time = next((place for place, role in roles.items() if role == _TIME), None)
            if catalogue.times and time is not None:
                _, values, form = catalogue.times
                layout = replace(
                    layout, dates=(dates := Dates.of(sheet.names[time], form, values[train]))
                )
                roles[time] += (
                    f", and an input{' with its ' * bool(dates.cycles)}{in_words(dates.cycles)}"
                )
            data = self._of_columns(sheet, columns, layout, catalogue, splits, names)
        else:
            data = _of_images(Cells(sheet, images, ()), splits, names, data_dir)
            roles = {place: roles.get(place, "unused") for place in range(len(sheet.names))}
            roles[images] = "the images"

        data = catalogue.describe(data)
        data = data if self.target is None else replace(data, target_name=all_labels.name)
        splits = {name: replace(s, ids=row_numbers[s.ids]) for name, s in data.splits.items()}
        held_out = [name for name in answers.class_names if name not in names]
        for name, path in self._test_files().items() if evaluate == "test" else ():
            further = self._opener(sheet_name=None).open(existing(path))
            cells = Cells(further, self._place_of_answer(further), self.missing)
            splits[name], about = read_labelled(cells, self.keep_case, data, held_out)
            remarks += about
        if sheet.width:
            remarks.insert(0, f"{sheet.source} has no header, so its columns are counted from 0.")
        notes = (*data.notes, *sheet.notes, *column_lines(sheet.names, roles), *remarks)
        is_text = self.in_memory is not None and infer_dtype(sheet.columns[label]) == "string"
        data = replace(data, splits=splits, notes=notes, label_is_text=is_text)
        return replace(data, warnings=(*warnings, *data.warnings))

    def with_groups(self, data: Data, by: tuple[str, ...]) -> Data:
        sheet = self._sheet()
        label = self._place_of_answer(sheet)
        if label in (places := {sheet.find(name, "metrics.by names") for name in by}):
            raise UserError(f"metrics.by names {self.answer}, which is unknown for a new row.")
        columns = self.typed(sheet, dict.fromkeys(set(range(len(sheet.names))) - places, ""))
        found = [groups_of(column, data.splits["train"].ids) for column in columns]
        layout = replace(self.layout(sheet, columns, label), columns=[g.encoder for g in found])
        grouping, splits = Grouping(layout, [each.edges for each in found]), dict(data.splits)
        files = self._test_files()
        for name, split in splits.items():
            if split.role is not Role.OOD and len(split):
                own = self._opener(None).open(existing(files[name])) if name in files else sheet
                splits[name] = replace(split, by=grouping.places(own.take(split.ids)))
        names = {each.encoder.name: each.names for each in found}
        return replace(data, splits=splits, grouping=grouping.as_plain_data(), group_names=names)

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
        self, sheet: Sheet, answers: Labels, columns: list[Column], roles: dict[int, str]
    ) -> tuple[Catalogue, list[str]]:
        """With the groups or times that options name, or else those that the rows show."""
        named = {
            name: Cells(sheet, place, self.missing) for name, place in self._places(sheet).items()
        }
        catalogue = Catalogue(
            answers.values, answers.class_names, has_test_file=bool(self.test_path)
        )
        remarks: list[str] = []
        if cells := named.get("group"):
            catalogue, remarks = self._grouped(catalogue, cells)
            catalogue = replace(catalogue, split_by=f"by {cells.name}")
        if cells := named.get("time"):
            times = only_reading(cells, DECIMAL_MARKS.get(self.decimal))
            catalogue = replace(catalogue, times=times, split_by=f"in the order of {cells.name}")
        if catalogue.split_by or AUTO not in (self.group, self.time):
            return catalogue, remarks

        # Dropping an id or a date does not make the rows independent.
        dropped = [k for k in roles if roles[k] == "dropped"]
        unused = [self.categories(Cells(sheet, place, self.missing)) for place in dropped]
        unused = [replace(column, reason="dataset.drop names it") for column in unused]
        texts = cells.texts() if (cells := named.get("text") or named.get("images")) else None
        by = {option for option in ("group", "time") if getattr(self, option) == AUTO}
        if (found := find_structure([*columns, *unused], answers.values, texts, by)) is None:
            return catalogue, []
        option = "group" if found.times is None else "time"
        if found.column is not None:
            roles[found.column] = f"the {option}" + ", and dropped" * (found.column in dropped)
        remark = f"Split {found.how}, since {found.why}. dataset.{option}=null splits at random."
        return catalogue.tied_by(found), [remark]

    def _of_columns(
        self,
        sheet: Sheet,
        columns: list[Column],
        layout: Layout,
        catalogue: Catalogue,
        splits: dict[str, Split],
        names: tuple[str, ...],
    ) -> Data:
        values = [column.values for column in columns if column.encoder]
        require_room_for_inputs(layout, sheet)
        inputs = layout.encode(values, len(sheet), sheet.source)
        if layout.dates and catalogue.times:
            inputs[:, layout.columns_width :] = layout.dates.encode(catalogue.times.values)
        rows, width = counted(len(inputs), "row"), counted(inputs.shape[1], "input")
        if layout.text is not None:
            width = f"a text and {width}" if values else "a text"
            inputs = with_text_of(layout, sheet, inputs)
        return Data(
            {name: replace(split, inputs=inputs[split.ids]) for name, split in splits.items()},
            names,
            "vector" if layout.text is None else "text",
            Preprocessing(reading={"table": layout.as_plain_data()}),
            input_names=tuple(layout.input_names),
            n_aside=layout.width - layout.columns_width,
            one_hot=tuple(
                span
                for span, column in zip(layout.spans, layout.columns, strict=True)
                if isinstance(column, Categories) and not column.pools_rare
            ),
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
        if others >= ENOUGH_GROUPS or self._named("time"):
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
