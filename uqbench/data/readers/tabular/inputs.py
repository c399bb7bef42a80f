"""Further inputs from a table: by column name if training read a table, and else by position."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqbench.core.data import Task
from uqbench.data.readers.tabular.cells import Cells, common_mark
from uqbench.data.readers.tabular.columns import Layout
from uqbench.data.readers.tabular.formats import from_frame, open_table
from uqbench.data.readers.tabular.sheet import Sheet
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

Read = tuple[np.ndarray, np.ndarray, list[str]]  # inputs, the names of their rows, and notes


def read_file(file: Path, task: Task, reading: dict[str, Any]) -> Read:
    _require_vectors(str(file), task)
    saved = reading.get("table", {"columns": [], "encoding": None})
    wanted = [column["name"] for column in saved["columns"]]
    return _read(
        open_table(file, wanted, usual_encoding=saved["encoding"]), task.input_shape, reading
    )


def read_frame(frame: Any, task: Task, reading: dict[str, Any]) -> Read:
    _require_vectors("The DataFrame", task)
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame  # Polars and Arrow
    unnamed = frame if "table" in reading else frame.reset_index(drop=True)
    inputs, _, notes = _read(from_frame(unnamed, "The DataFrame"), task.input_shape, reading)
    return inputs, frame.index.to_numpy(), notes


def read_array(array: np.ndarray, source: str, reading: dict[str, Any]) -> Read:
    """Its columns are the raw ones that the model uses, in the training file's order."""
    names = [column["name"] for column in reading["table"]["columns"]]
    rows = np.atleast_2d(array)
    if rows.shape[1:] != (len(names),):
        raise UserError(
            f"{source} has the shape {array.shape}, but the model needs {len(names)} columns: "
            f"{listed(names, 40)}."
        )
    return _read(from_frame(pd.DataFrame(rows, columns=names), source), (), reading)


def _read(sheet: Sheet, shape: tuple[int, ...], reading: dict[str, Any]) -> Read:
    if "table" in reading:
        inputs, notes = Layout.restore(reading["table"]).read(sheet)
    else:
        inputs, notes = _by_position(sheet, shape[0]), []
    return inputs, sheet.cells.index.to_numpy(), sheet.notes + notes


def _by_position(sheet: Sheet, width: int) -> np.ndarray:
    if len(sheet.names) != width:
        raise UserError(
            f"{sheet.source} has the columns {listed(sheet.names)}, but the model needs exactly "
            f"{width} numbers per row."
        )
    columns = [Cells(sheet, place, ()) for place in range(width)]
    mark = common_mark(columns)
    inputs = np.column_stack([c.numbers(c.shown_mark or mark, "Correct it.") for c in columns])
    if len(gaps := np.argwhere(np.isnan(inputs))):
        row, place = gaps[0]
        raise UserError(
            f"{sheet.source}, row {sheet.cells.index[row]}, column {sheet.names[place]}: there is "
            "no number, and this model cannot fill gaps."
        )
    return inputs.astype(np.float32)


def _require_vectors(source: str, task: Task) -> None:
    if task.modality != "vector":
        raise UserError(
            f"{source} is not an image, a folder of images or an .npz file, and the training "
            "inputs were images."
        )
