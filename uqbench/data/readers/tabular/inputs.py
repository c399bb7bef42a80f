"""Further inputs from a table: by column name if training read a table, and else by position."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqbench.core.data import Task
from uqbench.data.readers.pixels import read_image_files, takes_pictures
from uqbench.data.readers.tabular.cells import Cells, common_mark
from uqbench.data.readers.tabular.columns import Layout
from uqbench.data.readers.tabular.formats import Opener, from_frame
from uqbench.data.readers.tabular.image_paths import image_files, names_images
from uqbench.data.readers.tabular.sheet import Sheet
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

Read = tuple[np.ndarray, np.ndarray, list[str]]  # inputs, the names of their rows, and notes


def read_file(file: Path, task: Task, reading: dict[str, Any]) -> Read:
    _require_rows(str(file), task, reading)
    saved = reading.get("table", {"columns": [], "encoding": None})
    wanted = [] if "places" in saved else [column["name"] for column in saved["columns"]]
    wanted += [reading["images"]] if "images" in reading else []
    return read_sheet(Opener(wanted, usual_encoding=saved["encoding"]).open(file), task, reading)


def read_frame(frame: Any, task: Task, reading: dict[str, Any]) -> Read:
    _require_rows("The DataFrame", task, reading)
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame  # Polars and Arrow
    unnamed = frame if "table" in reading else frame.reset_index(drop=True)
    inputs, _, notes = read_sheet(from_frame(unnamed, "The DataFrame"), task, reading)
    return inputs, frame.index.to_numpy(), notes


def read_array(array: np.ndarray, source: str, task: Task, reading: dict[str, Any]) -> Read:
    """Its columns are the raw ones that the model uses, in the training file's order."""
    names = [column["name"] for column in reading["table"]["columns"]]
    rows = np.atleast_2d(array)
    if rows.shape[1:] != (len(names),):
        raise UserError(
            f"{source} has the shape {array.shape}, but the model needs {len(names)} columns: "
            f"{listed(names, 40)}."
        )
    return read_sheet(from_frame(pd.DataFrame(rows, columns=names), source), task, reading)


def read_sheet(sheet: Sheet, task: Task, reading: dict[str, Any]) -> Read:
    if "table" in reading:
        inputs, notes = Layout.restore(reading["table"]).read(sheet)
    elif task.modality == "image":
        inputs, notes = read_image_files(_listed_images(sheet, reading), task.input_shape, reading)
    else:
        inputs, notes = _by_position(sheet, task.input_shape[0]), []
    return inputs, sheet.cells.index.to_numpy(), sheet.notes + notes


def _listed_images(sheet: Sheet, reading: dict[str, Any]) -> list[Path]:
    columns = [Cells(sheet, place, ()) for place in range(len(sheet.names))]
    if len(found := list(filter(names_images, columns))) != 1:
        if "images" not in reading:
            raise UserError(
                f"{sheet.source} needs one column of image paths, since the training inputs were "
                "images. Or give an image, a folder of images or an .npz file."
            )
        found = [columns[sheet.find(reading["images"], "the model needs")]]
    return image_files(found[0])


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


def _require_rows(source: str, task: Task, reading: dict[str, Any]) -> None:
    if task.modality != "vector" and not takes_pictures(task, reading):
        raise UserError(
            f"{source} is a table, but the training inputs were arrays of the shape "
            f"{task.input_shape}. Give an .npz file."
        )
