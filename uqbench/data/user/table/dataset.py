"""A user's table as a data set: its rows split, its columns encoded, and notes on both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from pandas import DataFrame
from pandas.api.types import infer_dtype

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.roles import Role
from uqbench.data.readers.inputs import existing_path
from uqbench.data.readers.labels import read_labelled
from uqbench.data.readers.tabular.memory_checks import require_memory_for_inputs
from uqbench.data.user.base import with_file_names
from uqbench.data.user.image_format import ImageFormat
from uqbench.data.user.table.checks import check_columns
from uqbench.data.user.table.columns import Column, holds_sentences
from uqbench.data.user.table.ood import with_faults
from uqbench.data.user.table.parsing import ColumnRole, ParsedTable, TableOptions
from uqbench.data.user.table.subgroups import fit_subgroups
from uqbench.data.user.votes import with_votes
from uqbench.runtime.cells import Cells
from uqbench.runtime.columns import Categories
from uqbench.runtime.date_features import Dates
from uqbench.runtime.image_paths import holds_image_paths, image_files, listed_names
from uqbench.runtime.layout import Layout
from uqbench.runtime.mondrian import Grouping
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.table import Table as RawTable
from uqbench.runtime.text_embedding import attach_text_column
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest_array
from uqbench.system.notice import Notice
from uqbench.system.sharing import shared
from uqbench.system.wording import counted, listed

_PERIOD_OF_A_FOLD = 1 / 8  # of the whole time
_MOST_NUMERIC_NOTES = 100
_MOST_COLUMNS_IN_AN_ERROR = 12

Splits = dict[str, Split]


@dataclass(frozen=True, kw_only=True)
class Table(TableOptions):
    """A user's file or DataFrame, with the class or the target in one column.

    The inputs are its numeric and categorical columns, with a text beside them or not. Or they are
    the images that one column names.
    """

    needs_inputs: ClassVar[bool] = True
    checks_columns: ClassVar[bool] = True  # against the labels, for which they must be real
    warns_of_columns: ClassVar[bool] = True

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        parsed = self.parse(data_dir)
        sheet = parsed.sheet
        splits, class_names = self.split_ids(parsed.example_index, evaluate)
        vote_notes = []
        if parsed.votes is not None:
            splits, note = with_votes(splits, parsed.votes, self.votes, class_names)
            vote_notes.append(note)
        warnings = [*parsed.labels.warnings, *self._warn_of_empty_splits(parsed, splits)]
        columns, column_warnings = self._fit_columns(parsed, splits)

        images = self._find_images(parsed, columns)
        if images is None:
            layout = self._fit_layout(parsed, columns, splits)
            data = self._encode(parsed, columns, layout, splits, class_names)
            column_notes = _describe_columns(parsed, columns, layout.dates)
            warnings += column_warnings
        else:
            layout = None
            data = _load_images(Cells(sheet, images, ()), splits, class_names, data_dir)
            column_notes = _describe_columns(parsed, columns)
            column_notes[images] = _describe_role(sheet.names[images], ColumnRole.IMAGES)

        label_position = self.find_label(sheet)
        data = replace(
            self.with_split_details(data, parsed.example_index),
            splits={
                name: replace(split, ids=parsed.row_ids[split.ids])
                for name, split in data.splits.items()
            },
            target_name=None if self.target is None else sheet.names[label_position],
        )
        notes = [*data.notes, *sheet.notes, *_abridge(column_notes)]
        if not sheet.has_header:
            template = "{source} has no header, so its columns are counted from 0."
            notes.append(Notice("no_header", template, source=sheet.source))
        notes += [*vote_notes, *parsed.labels.notes, *parsed.notes]
        data = replace(data, notes=tuple(notes), warnings=(*warnings, *data.warnings))

        if evaluate == "test":
            data = self._with_test_files(data, parsed.labels.class_names)
        if self.faults and layout and len(data.splits.get(evaluate, ())):
            data = with_faults(data, layout, data.splits[evaluate])
        if self.in_memory is not None and infer_dtype(sheet.columns[label_position]) == "string":
            data = replace(data, label_is_text=True)
        return data

    def _warn_of_empty_splits(self, parsed: ParsedTable, splits: Splits) -> list[Notice]:
        groups = parsed.example_index.dependence.groups
        shares = {"val": self.val, "cal": self.cal}
        empty = [name for name, share in shares.items() if share and not len(splits[name])]
        if groups is None or not empty:
            return []
        return [self.warn_of_too_few_groups(groups, empty)]

    def _fit_columns(
        self, parsed: ParsedTable, splits: Splits
    ) -> tuple[list[Column], list[Notice]]:
        """Return the columns without a role, each fitted or dropped, and the warnings on them."""
        labels, train, val = parsed.labels.values, splits["train"].ids, splits["val"].ids
        in_distribution = np.concatenate(
            [split.ids for name, split in splits.items() if Role.of(name) is not Role.OOD]
        )

        def fit() -> tuple[list[Column], list[Notice]]:
            columns = [
                self.fit_column(column, labels, train, val)
                for column in parsed.columns
                if column.position not in parsed.roles
            ]
            if not self.checks_columns:
                return columns, []
            warnings = check_columns(columns, labels, train, in_distribution, self.warns_of_columns)
            return columns, warnings

        key = self.parsing_key, *map(digest_array, (train, val, in_distribution))
        return shared("columns", key, fit, keep_if=lambda _: parsed.is_small)

    def _find_images(self, parsed: ParsedTable, columns: list[Column]) -> int | None:
        """Return the position of the column of images, if it is named or no other input is left."""
        if self.images or self.text or not self.needs_inputs:
            return self.find_named_columns(parsed.sheet).get(ColumnRole.IMAGES)
        if any(column.encoder for column in columns):
            return None
        of_images = [column for column in columns if holds_image_paths(column.cells)]
        if len(of_images) == 1:
            return of_images[0].position

        notes = _describe_columns(parsed, columns)[:_MOST_COLUMNS_IN_AN_ERROR]
        reasons = "; ".join(str(note).strip() for note in notes)
        message = f"{parsed.sheet.source} has no column left to learn from ({reasons})."
        of_sentences = [column for column in columns if holds_sentences(column.cells)]
        if of_sentences:
            message += f" To learn from its sentences, set dataset.text={of_sentences[0].name}."
        elif of_images:
            message += " Name one of its columns of images in dataset.images."
        raise UserError(message)

    def _fit_layout(self, parsed: ParsedTable, columns: list[Column], splits: Splits) -> Layout:
        sheet = parsed.sheet
        layout = self.build_layout(sheet, columns, self.find_label(sheet))
        if self.text:
            text_position = self.find_named_columns(sheet)[ColumnRole.TEXT]
            layout = replace(layout, text=sheet.names[text_position])
        return replace(layout, dates=self._fit_dates(parsed, columns, splits))

    def _fit_dates(
        self, parsed: ParsedTable, columns: list[Column], splits: Splits
    ) -> Dates | None:
        """Return the encoder of the time column, if there is one that serves as an input."""
        times = parsed.example_index.dependence.times
        position_by_role = {role: position for position, role in parsed.roles.items()}
        position = position_by_role.get(ColumnRole.TIME)
        if times is None or position is None or not self.time_as_input:
            return None
        name = parsed.sheet.names[position]
        dates = Dates.fit(name, times.form, times.values[splits["train"].ids])
        if times.form is None and self.named_time is None:
            # Its user took it for a plain input, so it keeps its position in an array of rows.
            earlier = [
                column for column in columns if column.encoder and column.position < position
            ]
            dates = replace(dates, place=len(earlier))
        if not len(splits["val"]):  # the model is used as its folds were tested, a period ahead
            dates = replace(dates, horizon=_PERIOD_OF_A_FOLD)
        return dates

    def _encode(
        self,
        parsed: ParsedTable,
        columns: list[Column],
        layout: Layout,
        splits: Splits,
        class_names: tuple[str, ...],
    ) -> Data:
        """Give each split its encoded inputs, and its raw columns beside them."""
        sheet, times = parsed.sheet, parsed.example_index.dependence.times
        columns = [column for column in columns if column.encoder]
        require_memory_for_inputs(layout, sheet)
        inputs = layout.encode([column.parsed for column in columns], len(sheet), sheet.source)
        if layout.dates and times:
            inputs[:, layout.columns_width :] = layout.dates.encode(times.values)
        form = counted(layout.width, "input")
        if layout.text is not None:
            form = f"a text and {form}" if columns else "a text"
            inputs = attach_text_column(layout, sheet, inputs)
        numbers = {column.name: column.values for column in columns if column.is_numeric}
        table = RawTable.of(layout, sheet, numbers)
        if isinstance(self.in_memory, DataFrame) and self.in_memory.index.is_unique:
            table = replace(table, row_names=self.in_memory.index.to_numpy()[parsed.row_ids])
        note = Notice(
            "table_read",
            "Read {count:counted row} from {source}, as {form} each.",
            count=len(sheet),
            source=sheet.source,
            form=form,
        )
        return Data(
            {
                name: replace(split, inputs=inputs[split.ids], raw=table.take(split.ids))
                for name, split in splits.items()
            },
            class_names,
            "vector" if layout.text is None else "text",
            Preprocessing.for_table(layout),
            input_names=tuple(layout.input_names),
            n_auxiliary_inputs=layout.width - layout.columns_width,
            one_hot=tuple(
                span
                for span, column in zip(layout.spans, layout.columns, strict=True)
                if isinstance(column, Categories) and not column.pools_rare
            ),
            encodes_numbers=self.encode_numbers and layout.text is None,
            notes=(note,),
        )

    def _with_test_files(self, data: Data, all_classes: Sequence[str]) -> Data:
        """Add the splits of `dataset.test_path` and `dataset.shifted`."""
        held_out = [name for name in all_classes if name not in data.class_names]
        splits, notes = dict(data.splits), list(data.notes)
        for name, path in self.test_files.items():
            sheet = self.opener().open(existing_path(path))
            labels = Cells(sheet, self.find_label(sheet), self.missing)
            splits[name], file_notes = read_labelled(labels, self.keep_case, data, held_out)
            notes += file_notes
            if self.votes and name == "test":
                votes = self.read_votes(sheet)
                rated, note = with_votes({name: splits[name]}, votes, self.votes, data.class_names)
                splits |= rated
                notes.append(note)
        return replace(data, splits=splits, notes=tuple(notes))

    def with_groups(self, data: Data, by: tuple[str, ...]) -> Data:
        sheet = self.open_sheet()
        label_position = self.find_label(sheet)
        positions = {sheet.find(name, "metrics.by names") for name in by}
        if label_position in positions:
            raise UserError(
                f"metrics.by names {self.label_column}, which is unknown for a new row."
            )
        columns = self.type_columns(sheet, sorted(positions))
        divisions = [fit_subgroups(column, data.splits["train"].ids) for column in columns]
        layout = replace(
            self.build_layout(sheet, columns, label_position),
            columns=[division.encoder for division in divisions],
        )
        grouping = Grouping(layout, [division.edges for division in divisions])
        splits = dict(data.splits)
        for name, split in splits.items():
            if split.role is not Role.OOD and len(split):
                rows = self._sheet_of_split(name, sheet).take(split.ids)
                splits[name] = replace(split, by=grouping.group_indices(rows))
        names = {division.encoder.name: division.names for division in divisions}
        return replace(data, splits=splits, grouping=grouping, group_names=names)

    def _sheet_of_split(self, name: str, main_sheet: Sheet) -> Sheet:
        """Return the sheet whose rows a split's ids count."""
        if name in self.test_files:
            return self.opener().open(existing_path(self.test_files[name]))
        return main_sheet


def _load_images(
    paths: Cells, splits: Splits, class_names: tuple[str, ...], data_dir: Path
) -> Data:
    """Give each split the images that its rows name as its inputs."""
    files, splits = image_files(paths), with_file_names(splits, listed_names(paths))
    image_format = ImageFormat.fit([files[row] for row in splits["train"].ids], "auto")
    data = image_format.as_data(files, splits, class_names, data_dir)
    reading = data.preprocessing.reading | {"images": paths.name}
    note = Notice(
        "listed_images_read",
        "Read {count:counted image} that {source} lists, as {form}. In a single run, "
        "backbone=frozen and backbone=cnn suit images better than a table's default.",
        count=len(files),
        source=paths.sheet.source,
        form=str(image_format),
    )
    return replace(data, preprocessing=replace(data.preprocessing, reading=reading), notes=(note,))


def _describe_columns(
    parsed: ParsedTable, columns: list[Column], dates: Dates | None = None
) -> list[Notice]:
    """Return a note for each of the sheet's columns, in their order, on how it was read."""
    column_by_position = {column.position: column for column in columns}
    notes = []
    for position, name in enumerate(parsed.sheet.names):
        role = parsed.roles.get(position, ColumnRole.UNUSED)
        if position in column_by_position:
            notes.append(_describe_column(column_by_position[position]))
        elif dates and role is ColumnRole.TIME:
            notes.append(_describe_dates(dates))
        else:
            notes.append(_describe_role(name, role))
    return notes


def _describe_role(name: str, role: ColumnRole) -> Notice:
    return Notice("column_role", "  {column}: {role}", column=name, role=role)


def _describe_dates(dates: Dates) -> Notice:
    template = "  {column}: the time, and an input"
    if dates.cycles:
        template += " with its {cycles:in words}"
    return Notice("time_column", template, column=dates.name, cycles=dates.cycles)


def _describe_column(column: Column) -> Notice:
    """Return the note on a fitted column: its range or its categories, or why it is dropped."""
    encoder = column.encoder
    if encoder is None:
        template = "  {column}: dropped, since {reason}"
        return Notice("dropped_column", template, column=column.name, reason=column.drop_reason)
    if isinstance(encoder, Categories):
        quoting = ": {categories}"
        if encoder.pools_rare:
            quoting += ", and rare ones pooled"
        return Notice(
            "categorical_column",
            "  {column}: category",
            quoting=quoting,
            column=column.name,
            categories=listed((key or "(missing)" for key in encoder.keys), 6),
        )

    values = np.where(encoder.is_far(column.values), np.nan, column.values)
    n_gaps = int(np.isnan(values).sum())
    quoting = " from {low:g} to {high:g}"
    if encoder.unit:
        quoting += " {unit}"
    if n_gaps and encoder.codes:
        quoting += "; {n_gaps:,} missing or {codes}, filled with the median"
    elif n_gaps:
        quoting += "; {n_gaps:,} missing, filled with the median"
    return Notice(
        "numeric_column",
        "  {column}: number",
        quoting=quoting,
        column=column.name,
        low=float(np.nanmin(values)),
        high=float(np.nanmax(values)),
        unit=encoder.unit,
        n_gaps=n_gaps,
        codes=listed((f"{code:.10g}" for code in encoder.codes or ()), 3),
    )


def _abridge(column_notes: list[Notice]) -> list[Notice]:
    """Leave out most numeric columns of a very wide table, which would bury the others."""
    shown, n_numeric = [], 0
    for note in column_notes:
        if note.code == "numeric_column":
            n_numeric += 1
            if n_numeric > _MOST_NUMERIC_NOTES:
                continue
        shown.append(note)
    if n_numeric > _MOST_NUMERIC_NOTES:
        template = "  and {count:counted more column} of numbers"
        shown.append(Notice("more_columns", template, count=n_numeric - _MOST_NUMERIC_NOTES))
    return shown
