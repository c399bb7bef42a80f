"""A user's table of numbers and categories, with the class in one column."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from pandas.api.types import infer_dtype

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.roles import Role
from uqbench.data.readers.inputs import existing
from uqbench.data.readers.labels import read_labelled
from uqbench.data.readers.tabular.image_paths import image_files, names_images
from uqbench.data.readers.tabular.room import require_room_for_inputs
from uqbench.data.user.base import Catalogue
from uqbench.data.user.pictures import Pictures
from uqbench.data.user.table_checks import check_columns
from uqbench.data.user.table_columns import (
    Column,
    column_lines,
    holds_sentences,
)
from uqbench.data.user.table_groups import groups_of
from uqbench.data.user.table_ood import with_faults
from uqbench.data.user.table_parsing import TIME_INPUT, TableFile
from uqbench.runtime.cells import Cells
from uqbench.runtime.columns import Categories
from uqbench.runtime.dates import Dates
from uqbench.runtime.groups import Grouping
from uqbench.runtime.layout import Layout
from uqbench.runtime.raw import RawColumns
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.texts import with_text_of
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest_array
from uqbench.system.sharing import shared
from uqbench.system.wording import counted, in_words

_PERIOD_OF_A_FOLD = 1 / 8  # of the whole time


@dataclass(frozen=True, kw_only=True)
class Table(TableFile):
    needs_inputs: ClassVar[bool] = True

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        sheet, row_numbers, answers, _, roles, catalogue, remarks = parsed = self.parsed(data_dir)
        label, places, roles = self._place_of_answer(sheet), self._places(sheet), dict(roles)
        splits, names = self.plan(catalogue, evaluate)
        groups, times = catalogue.dependence.groups, catalogue.dependence.times

        warnings, remarks = list(answers.warnings), answers.notes + remarks
        empty = [name for name in ("val", "cal") if getattr(self, name) and not len(splits[name])]
        if empty and groups is not None:
            warnings.append(self.too_few_groups(groups, empty))

        train, val, images = splits["train"].ids, splits["val"].ids, places.get("images")
        known = np.concatenate([split.ids for name, split in splits.items() if "ood" not in name])

        def fit() -> tuple[list[Column], list[str]]:
            free = (column for column in parsed.columns if column.cells.place not in parsed.roles)
            found = [self.fitted(column, answers.values, train, val) for column in free]
            return found, list(check_columns(found, answers.values, train, known))

        key = self.parsing_key, *map(digest_array, (train, val, known))
        columns, doubts = shared("columns", key, fit, if_=lambda _: parsed.is_small)
        roles |= {column.cells.place: column.role for column in columns}
        has_inputs = self.images or self.text or any(column.encoder for column in columns)
        if self.needs_inputs and not has_inputs:
            images = _only_images(sheet, columns, roles)
        if images is None:
            warnings += doubts
            layout = self.layout(sheet, columns, label)
            layout = replace(layout, text=sheet.names[places["text"]]) if self.text else layout
            time = next((place for place, role in roles.items() if role == TIME_INPUT), None)
            if times and time is not None and self.time_as_input:
                dates = Dates.of(sheet.names[time], times.form, times.values[train])
                if times.form is None and "time" not in places:  # its user took it for an input
                    earlier = (c for c in columns if c.encoder and c.cells.place < time)
                    dates = replace(dates, place=len(list(earlier)))
                if not len(val):  # the model is used as its folds were tested, a period ahead
                    dates = replace(dates, horizon=_PERIOD_OF_A_FOLD)
                layout = replace(layout, dates=dates)
                roles[time] += (
                    f", and an input{' with its ' * bool(dates.cycles)}{in_words(dates.cycles)}"
                )
            data = self._of_columns(sheet, columns, layout, catalogue, splits, names)
        else:
            data = _of_images(Cells(sheet, images, ()), splits, names, data_dir)
            roles = {place: roles.get(place, "unused") for place in range(len(sheet.names))}
            roles[images] = "the images"

        data = catalogue.describe(data)
        data = data if self.target is None else replace(data, target_name=sheet.names[label])
        splits = {name: replace(s, ids=row_numbers[s.ids]) for name, s in data.splits.items()}
        held_out = [name for name in answers.class_names if name not in names]
        for name, path in self._test_files().items() if evaluate == "test" else ():
            further = self._opener(sheet_name=None).open(existing(path))
            cells = Cells(further, self._place_of_answer(further), self.missing)
            splits[name], about = read_labelled(cells, self.keep_case, data, held_out)
            remarks += about
        if self.faults and images is None and len(splits.get(evaluate, ())):
            data = with_faults(replace(data, splits=splits), layout, splits[evaluate])
            splits = data.splits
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
        if layout.dates and (times := catalogue.dependence.times):
            inputs[:, layout.columns_width :] = layout.dates.encode(times.values)
        rows, width = counted(len(inputs), "row"), counted(inputs.shape[1], "input")
        if layout.text is not None:
            width = f"a text and {width}" if values else "a text"
            inputs = with_text_of(layout, sheet, inputs)
        numeric = (column for column in columns if column.encoder and column.is_numeric)
        raw = RawColumns.of(layout, sheet, {column.cells.name: column.values for column in numeric})
        return Data(
            {
                name: replace(split, inputs=inputs[split.ids], raw=raw.take(split.ids))
                for name, split in splits.items()
            },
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
