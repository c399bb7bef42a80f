"""Read further inputs for a data set or a saved model, in the forms that need more than NumPy."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uqbench.core.data import Preprocessing, Task
from uqbench.data.readers.npz import read_rows
from uqbench.data.readers.tabular.memory_checks import require_memory_for_inputs
from uqbench.runtime.delimited import CELLS_AT_ONCE
from uqbench.runtime.image_files import is_image_file
from uqbench.runtime.image_reader import ImageReader
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.text_embedding import sheet_from_lines
from uqbench.system.errors import UserError
from uqbench.system.memory import require_memory
from uqbench.system.progress import progress_bar
from uqbench.system.wording import abridged

if TYPE_CHECKING:
    import pandas as pd

_VALUES_PER_CELL = 20  # a table's cell takes as much memory as this many pixels


def existing_path(path: str | PathLike[str]) -> Path:
    """Return the path with `~` expanded, and raise `UserError` if nothing is there."""
    expanded = Path(path).expanduser()
    if not expanded.exists():
        raise UserError(f"{expanded.absolute()} does not exist.")
    return expanded


def read_inputs(source: object, task: Task, preprocessing: Preprocessing) -> Inputs:
    """Read a path or an object in memory as the training inputs of `task` were read."""
    return FileReader.for_task(task, preprocessing).read_all(source)


class FileReader(ImageReader):
    """A reader that also takes files of every format, texts and DataFrames."""

    @classmethod
    def for_task(cls, task: Task, preprocessing: Preprocessing) -> "FileReader":
        """Return the reader of a model with this task and preprocessing."""
        return cls(task.modality, task.input_shape, preprocessing.reading)

    def read_all(self, source: object) -> Inputs:
        """Read all inputs of a file, a folder of images, an array, a DataFrame or dicts at once."""
        (inputs,) = self._read(source, cells_at_once=None)
        return inputs

    def parts(self, source: object) -> Iterator[Inputs]:
        """Yield the inputs in parts where their form allows, so that a file may exceed memory."""
        return self._read(source, CELLS_AT_ONCE)

    def read_object(self, given: object) -> Inputs:
        given = self._series_as_frame(given)
        if hasattr(given, "columns"):
            return self._read_frame(given)
        return super().read_object(given)

    def read_sheet(self, sheet: Sheet, keeps_outliers: bool = True) -> Inputs:
        if self.layout:
            require_memory_for_inputs(self.layout, sheet)
        return super().read_sheet(sheet, keeps_outliers)

    def require_room(self, n_bytes: int, action: str) -> None:
        require_memory(n_bytes, action, "Give them in parts.")

    @contextmanager
    def progress(self, n_images: int) -> Iterator[Callable[[], object]]:
        with progress_bar("reading images", n_images, delay=0.5) as bar:
            yield bar.update

    def _read(self, source: object, cells_at_once: int | None) -> Iterator[Inputs]:
        """Yield the inputs in parts of about so many cells, or with None, as one part."""
        if not isinstance(source, str | PathLike):
            yield self.read_object(source)
            return
        may_be_a_text = self.modality == "text" and isinstance(source, str)
        if may_be_a_text and not os.path.lexists(Path(source).expanduser()):
            raise UserError(
                f"There is no file {abridged(str(source))}. To predict on one text, put it in a "
                "list."
            )
        path = existing_path(source)
        rows_at_once = None
        if cells_at_once:
            values_per_row = max(math.prod(self.shape), 1)
            rows_at_once = max(_VALUES_PER_CELL * cells_at_once // values_per_row, 1)

        if path.is_dir() or is_image_file(path):
            yield from self.read_folder(path, rows_at_once)
        elif path.suffix.lower() in (".npz", ".npy"):
            yield from self._read_array_file(path, rows_at_once)
        else:
            yield from map(self.read_sheet, self._read_sheets(path, cells_at_once))

    def _read_array_file(self, file: Path, rows_at_once: int | None) -> Iterator[Inputs]:
        first_row = 0
        for array in read_rows(file, rows_at_once):
            inputs = self.read_array(array, str(file))
            yield replace(inputs, names=first_row + np.arange(len(inputs.values)))
            first_row += len(inputs.values)

    def _read_sheets(self, file: Path, cells_at_once: int | None) -> Iterator[Sheet]:
        """Yield the parts of a table's file, or the lines of a plain text file as one part."""
        # This imports pandas, which is slow.
        from uqbench.data.readers.tabular.table_files import TableFileReader

        lines = sheet_from_lines(file, self.layout)
        if lines is not None:
            return iter([lines])
        columns = list(self.layout.expected_header) if self.layout else []
        if "images" in self.reading:
            columns.append(self.reading["images"])
        if self.modality == "image" and cells_at_once:  # each row stands for many pixels
            cells_at_once = 1
        encoding = self.layout.encoding if self.layout else None
        return TableFileReader(
            columns, training_encoding=encoding, marks_bad_rows=self.marks_bad_rows
        ).parts(file, cells_at_once)

    def _series_as_frame(self, source: object) -> object:
        """Turn a pandas Series into a column of texts, or into one row. Leave anything else."""
        if not self.layout or hasattr(source, "columns"):
            return source
        if not (hasattr(source, "to_frame") and hasattr(source, "index")):
            return source
        text_column = self.layout.text
        if self.layout.names == [text_column] and text_column not in source.index:
            return source.to_frame(text_column)
        return source.to_frame().T  # so that its values are found by name, in whatever order

    def _read_frame(self, source: object) -> Inputs:
        """Read a DataFrame of pandas or Polars, or an Arrow table."""
        # This imports pandas, which is slow.
        from uqbench.data.readers.tabular.table_files import sheet_from_frame

        frame: pd.DataFrame = source.to_pandas() if hasattr(source, "to_pandas") else source
        # Where columns are read by their position, an index must not become one of them.
        columns = frame if self.layout else frame.reset_index(drop=True)
        inputs = self.read_sheet(sheet_from_frame(columns, "The DataFrame"))
        return replace(inputs, names=frame.index.to_numpy(), index=frame.index)
