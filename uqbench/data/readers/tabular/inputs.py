"""Further inputs from a table: by column name if training read a table, and else by position."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqbench.core.data import Task
from uqbench.data.readers.given import Inputs
from uqbench.data.readers.pixels import read_image_files, takes_pictures
from uqbench.data.readers.tabular.cells import Cells, common_mark
from uqbench.data.readers.tabular.columns import Layout
from uqbench.data.readers.tabular.formats import Opener, from_frame
from uqbench.data.readers.tabular.image_paths import image_files, names_images
from uqbench.data.readers.tabular.sheet import Sheet
from uqbench.data.readers.tabular.text import decoded
from uqbench.system.errors import UserError, cause
from uqbench.system.wording import listed


def read_file(
    file: Path, task: Task, reading: dict[str, Any], marks: bool, cells_at_once: int | None
) -> Iterator[Inputs]:
    _require_rows(str(file), task, reading)
    saved = reading.get("table", {"places": None, "encoding": None})
    wanted = [] if "places" in saved else Layout.restore(saved).names
    if task.modality == "text" and len(wanted) == 1 and file.suffix.lower() == ".txt":
        with decoded(file, str(file), None, saved["encoding"]) as lines:  # one text on each
            texts = {row: text for row, line in enumerate(lines, 1) if (text := line.strip())}
        texts = {row: text for row, text in texts.items() if (row, text) != (1, wanted[0])}
        sheet = Sheet(str(file), wanted, pd.Series(texts, dtype=object).to_frame())
        return iter([read_sheet(sheet, task, reading)])
    wanted += [reading["images"]] if "images" in reading else []
    if task.modality == "image" and cells_at_once:  # each row stands for many pixels
        cells_at_once = 1
    opener = Opener(wanted, usual_encoding=saved["encoding"], marks=marks)
    return (read_sheet(sheet, task, reading) for sheet in opener.parts(file, cells_at_once))


def read_frame(frame: Any, task: Task, reading: dict[str, Any], marks: bool) -> Inputs:
    _require_rows("The DataFrame", task, reading)
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame  # Polars and Arrow
    unnamed = frame if "table" in reading else frame.reset_index(drop=True)
    inputs = _read_rows(unnamed, "The DataFrame", task, reading, marks)
    return replace(inputs, names=frame.index.to_numpy(), index=frame.index)


def read_dicts(rows: Any, task: Task, reading: dict[str, Any], marks: bool) -> Inputs:
    """A list of rows, one row, or a dict of columns."""
    _require_rows("A dict", task, reading)
    is_one_row = isinstance(rows, Mapping) and not any(
        map(pd.api.types.is_list_like, rows.values())
    )
    try:
        frame = pd.DataFrame([rows] if is_one_row else rows).reset_index(drop=True)
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"The dicts do not form a table ({cause(error)}).") from error
    return _read_rows(frame, "The input", task, reading, marks)


def read_array(
    array: np.ndarray, source: str, task: Task, reading: dict[str, Any], marks: bool
) -> Inputs:
    """Its columns are the raw ones that the model uses, in the training file's order."""
    names = Layout.restore(reading["table"]).names
    rows = array.reshape(-1, 1) if len(names) == 1 and array.ndim < 2 else np.atleast_2d(array)
    if rows.shape[1:] != (len(names),):
        raise UserError(
            f"{source} has the shape {array.shape}, but the model needs {len(names)} columns: "
            f"{listed(names, 40)}."
        )
    return _read_rows(pd.DataFrame(rows, columns=names), source, task, reading, marks)


def _read_rows(
    frame: pd.DataFrame, source: str, task: Task, reading: dict[str, Any], marks: bool
) -> Inputs:
    return read_sheet(
        replace(from_frame(frame, source), faults={} if marks else None), task, reading
    )


def read_sheet(sheet: Sheet, task: Task, reading: dict[str, Any]) -> Inputs:
    rows, faults = sheet.cells.index, dict[int, str]()
    if "table" in reading:
        values, notes = Layout.restore(reading["table"]).read(sheet)
    elif task.modality == "image":
        files, marks = _listed_images(sheet, reading), sheet.faults is not None
        values, notes, faults = read_image_files(files, task.input_shape, reading, marks)
    else:
        values, notes = _by_position(sheet, task.input_shape[0]), []
    faults |= {rows.get_loc(row): why for row, why in (sheet.faults or {}).items() if row in rows}
    return Inputs(values, rows.to_numpy(), sheet.notes + notes, faults, sheet)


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
    for row, place in np.argwhere(np.isnan(inputs)):
        problem = "there is no number, and this model cannot fill gaps."
        sheet.refuse([sheet.cells.index[row]], problem, sheet.names[place])
    return np.nan_to_num(inputs).astype(np.float32)


def _require_rows(source: str, task: Task, reading: dict[str, Any]) -> None:
    if task.modality not in ("vector", "text") and not takes_pictures(task, reading):
        raise UserError(
            f"{source} is a table, but the training inputs were arrays of the shape "
            f"{task.input_shape}. Give an .npz file."
        )
