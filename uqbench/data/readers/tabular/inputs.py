"""Further inputs from a table: by column name if training read a table, and else by position."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.core.data import Task
from uqbench.core.texts import with_texts
from uqbench.data.readers.pixels import read_image_files, takes_pictures
from uqbench.data.readers.tabular.formats import Opener, from_frame
from uqbench.data.readers.tabular.image_paths import image_files, names_images
from uqbench.data.readers.tabular.room import require_room_for_inputs
from uqbench.runtime.cells import Cells
from uqbench.runtime.given import Inputs
from uqbench.runtime.layout import Layout, read_by_position
from uqbench.runtime.sheet import Sheet, sheet_of_array, sheet_of_dicts
from uqbench.runtime.text import decoded
from uqbench.system.errors import UserError


def read_file(
    file: Path, task: Task, reading: dict[str, Any], marks: bool, cells_at_once: int | None
) -> Iterator[Inputs]:
    _require_rows(str(file), task, reading)
    layout = Layout.restore(reading["table"]) if "table" in reading else None
    wanted, encoding = (layout.wanted, layout.encoding) if layout else ([], None)
    if task.modality == "text" and len(wanted) == 1 and file.suffix.lower() == ".txt":
        with decoded(file, str(file), None, encoding) as lines:  # one text on each
            texts = {row: text for row, line in enumerate(lines, 1) if (text := line.strip())}
        texts = {row: text for row, text in texts.items() if (row, text) != (1, wanted[0])}
        sheet = sheet_of_dicts({wanted[0]: list(texts.values())}, str(file))
        return iter([read_sheet(replace(sheet, rows=np.array(list(texts))), task, reading)])
    wanted += [reading["images"]] if "images" in reading else []
    if task.modality == "image" and cells_at_once:  # each row stands for many pixels
        cells_at_once = 1
    opener = Opener(wanted, usual_encoding=encoding, marks=marks)
    return (read_sheet(sheet, task, reading) for sheet in opener.parts(file, cells_at_once))


def read_frame(frame: Any, task: Task, reading: dict[str, Any], marks: bool) -> Inputs:
    _require_rows("The DataFrame", task, reading)
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame  # Polars and Arrow
    unnamed = frame if "table" in reading else frame.reset_index(drop=True)
    inputs = _read_given(from_frame(unnamed, "The DataFrame"), task, reading, marks)
    return replace(inputs, names=frame.index.to_numpy(), index=frame.index)


def read_dicts(rows: Any, task: Task, reading: dict[str, Any], marks: bool) -> Inputs:
    _require_rows("A dict", task, reading)
    return _read_given(sheet_of_dicts(rows, "The input"), task, reading, marks)


def read_array(
    array: np.ndarray, source: str, task: Task, reading: dict[str, Any], marks: bool
) -> Inputs:
    """Its columns are the raw ones that the model uses, in the training file's order."""
    names = Layout.restore(reading["table"]).names
    return _read_given(sheet_of_array(array, names, source), task, reading, marks)


def _read_given(sheet: Sheet, task: Task, reading: dict[str, Any], marks: bool) -> Inputs:
    return read_sheet(replace(sheet, faults={} if marks else None), task, reading)


def read_sheet(
    sheet: Sheet, task: Task, reading: dict[str, Any], keeps_strays: bool = True
) -> Inputs:
    if "table" in reading:
        require_room_for_inputs(layout := Layout.restore(reading["table"]), sheet)
        values, is_stray, notes = layout.read(sheet, keeps_strays)
        values = with_text_of(layout, layout.arranged(sheet), values)
        return Inputs.of_sheet(sheet, values, is_stray, notes)
    if task.modality != "image":
        return Inputs.of_sheet(sheet, read_by_position(sheet, task.input_shape[0]), None, [])
    files, marks = _listed_images(sheet, reading), sheet.faults is not None
    values, notes, faults = read_image_files(files, task.input_shape, reading, marks)
    inputs = Inputs.of_sheet(sheet, values, None, notes)
    return replace(inputs, faults={**faults, **inputs.faults})


def with_text_of(layout: Layout, sheet: Sheet, inputs: np.ndarray) -> np.ndarray:
    if layout.text is None:
        return inputs
    return with_texts(Cells(sheet, sheet.find(layout.text, "the model needs"), ()).texts(), inputs)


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


def _require_rows(source: str, task: Task, reading: dict[str, Any]) -> None:
    if task.modality not in ("vector", "text") and not takes_pictures(task, reading):
        raise UserError(
            f"{source} is a table, but the training inputs were arrays of the shape "
            f"{task.input_shape}. Give an .npz file."
        )
