"""Read further inputs for a data set or a saved model, in the forms that need more than NumPy."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from PIL import Image

from uqbench.core.data import Preprocessing, Task
from uqbench.data.readers import images
from uqbench.data.readers.masks import describe_masks, find_masks
from uqbench.data.readers.npz import read_rows
from uqbench.data.readers.tabular.image_paths import holds_image_paths, image_files, listed_names
from uqbench.data.readers.tabular.memory_checks import require_memory_for_inputs
from uqbench.runtime.cells import Cells
from uqbench.runtime.delimited import CELLS_AT_ONCE
from uqbench.runtime.input_reader import BYTE_WHITE, Reader, as_array, rescale_byte_pixels
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.text_embedding import sheet_from_lines
from uqbench.system.errors import UserError
from uqbench.system.memory import require_memory
from uqbench.system.wording import abridged

if TYPE_CHECKING:
    import pandas as pd

_VALUES_PER_CELL = 20  # a table's cell takes as much memory as this many pixels
_IMAGE_CHANNELS = (1, 2, 3, 4)  # grey or colour, each with or without transparency


def existing_path(path: str | PathLike[str]) -> Path:
    """Return the path with `~` expanded, and raise `UserError` if nothing is there."""
    expanded = Path(path).expanduser()
    if not expanded.exists():
        raise UserError(f"{expanded.absolute()} does not exist.")
    return expanded


def read_inputs(source: object, task: Task, preprocessing: Preprocessing) -> Inputs:
    """Read a path or an object in memory as the training inputs of `task` were read."""
    return FileReader.for_task(task, preprocessing).read_all(source)


class FileReader(Reader):
    """A reader that also takes files of every format, folders, images, texts and DataFrames."""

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
        if self._takes_images:
            inputs = self._read_image_objects(given)
            if inputs is not None:
                return inputs
        given = self._series_as_frame(given)
        if hasattr(given, "columns"):
            return self._read_frame(given)
        return super().read_object(given)

    def read_sheet(self, sheet: Sheet, keeps_outliers: bool = True) -> Inputs:
        if self._takes_images:
            return self._read_listed_images(sheet)
        if self.layout:
            require_memory_for_inputs(self.layout, sheet)
        return super().read_sheet(sheet, keeps_outliers)

    def read_array(self, array: np.ndarray, name: str) -> Inputs:
        has_channels_last = array.ndim == 3 and array.shape[2] in _IMAGE_CHANNELS
        if self._takes_images and has_channels_last and array.shape[1:] != self.shape[1:]:
            array = array[None]  # it is one image, and no batch of grey ones
        return super().read_array(array, name)

    def resized(self, pixels: np.ndarray, name: str) -> np.ndarray:
        if not self._takes_images or pixels.shape[1] not in _IMAGE_CHANNELS:
            return pixels
        n_bytes = len(pixels) * math.prod(self.shape)
        require_memory(n_bytes, f"Resizing {name}", "Give it in parts.")
        return images.convert_to_shape(pixels, self.shape)

    @property
    def _takes_images(self) -> bool:
        """Whether the training inputs were plain grey or colour pixels, as an image file has."""
        return bool(self.white) and self.shape[0] in (1, 3)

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

        if path.is_dir() or images.is_image(path):
            yield from self._read_folder(path, rows_at_once)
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

    def _read_folder(self, path: Path, files_at_once: int | None) -> Iterator[Inputs]:
        """Yield the images in a folder, without masks and other files, or a single image file."""
        if not self._takes_images:
            raise UserError(
                f"{path} is a folder or an image, but the training inputs were not plain images. "
                "Give a table or an .npz file like the training data."
            )
        if path.is_dir():
            root, all_files = path, images.find_files(path)
        else:
            root, all_files = path.parent, [path]
        files = images.images_among(all_files)
        if not files:
            raise UserError(f"{path} holds no images.")
        notes = []
        if skipped := sorted(set(all_files) - set(files)):
            notes.append(images.describe_skipped(skipped, root))
        if masks := find_masks({file: _top_folder(file, root) for file in files}, root):
            files = [file for file in files if file not in masks]
            notes.append(describe_masks(masks, root))

        step = files_at_once or len(files)
        for start in range(0, len(files), step):
            part = files[start : start + step]
            inputs = self._decode(part)
            names = [images.relative_name(file, root) for file in part]
            all_notes = [*inputs.notes, *notes]
            yield replace(inputs, names=names, notes=all_notes, files=np.array(names))

    def _read_image_objects(self, source: object) -> Inputs | None:
        """Read one image of any size, or a list of them. Return None for any other input."""
        if isinstance(source, Image.Image):
            source = [source]
        elif _is_column_of_objects(source) or isinstance(source, Iterator):  # such as Path.glob
            source = list(source)
        elif hasattr(source, "shape") and not hasattr(source, "columns"):
            return self._read_image_array(source) if self._is_one_image(source.shape) else None
        if not isinstance(source, list | tuple) or not source:
            return None

        if all(isinstance(item, str | PathLike | Image.Image) for item in source):
            inputs = self._decode([images.as_source(item) for item in source])
            if any(isinstance(item, Image.Image) for item in source):
                return replace(inputs, names=np.arange(len(source)))
            return replace(inputs, names=[images.decode_name(os.fspath(item)) for item in source])
        if all(getattr(item, "ndim", 0) in (2, 3) for item in source):
            singles = [self._read_image_array(item) for item in source]
            values = np.concatenate([single.values for single in singles])
            notes = list(dict.fromkeys(note for single in singles for note in single.notes))
            faults = {row: single.faults[0] for row, single in enumerate(singles) if single.faults}
            return Inputs(values, np.arange(len(singles)), notes, faults)
        return None

    def _is_one_image(self, shape: tuple[int, ...]) -> bool:
        """Tell [H, W] from rows of flat images, and [3, H, W] from three grey images."""
        if len(shape) == 2:
            return shape[1] != math.prod(self.shape)
        return len(shape) == 3 and self.shape[0] == 3 and shape[0] in (3, 4)

    def _read_image_array(self, image: object) -> Inputs:
        return self.read_array(as_array(image, "The image")[None], "The image")

    def _read_listed_images(self, sheet: Sheet) -> Inputs:
        """Read the image files that one column of a table lists."""
        if self.marks_bad_rows:
            sheet = replace(sheet, faults=sheet.faults or {})
        paths = self._column_of_paths(sheet)
        decoded = self._decode(image_files(paths))
        inputs = Inputs.from_sheet(sheet, decoded.values, None, decoded.notes)
        return replace(
            inputs, faults={**decoded.faults, **inputs.faults}, files=listed_names(paths)
        )

    def _column_of_paths(self, sheet: Sheet) -> Cells:
        """Return the only column of image paths, or else the one that training used."""
        columns = [Cells(sheet, index, ()) for index in range(len(sheet.names))]
        candidates = list(filter(holds_image_paths, columns))
        if len(candidates) == 1:
            return candidates[0]
        if "images" not in self.reading:
            raise UserError(
                f"{sheet.source} needs one column of image paths, since the training inputs "
                "were images. Or give an image, a folder of images or an .npz file."
            )
        return columns[sheet.find(self.reading["images"], "the model needs")]

    def _decode(self, sources: Sequence[images.ImageSource]) -> Inputs:
        """Decode images to the training images' size, colours and scale."""
        white = self.white or BYTE_WHITE
        bytes_per_value = 1 if white == BYTE_WHITE else 5  # as uint8, and again as float32
        n_bytes = len(sources) * math.prod(self.shape) * bytes_per_value
        require_memory(n_bytes, f"Decoding {len(sources):,} images", "Give them in parts.")
        pixels = np.zeros((len(sources), *self.shape), np.uint8)
        faults: dict[int, str] = {}
        depth = self.reading.get("depth")
        warnings = images.decode(sources, pixels, depth, faults if self.marks_bad_rows else None)
        readable = [source for row, source in enumerate(sources) if row not in faults]
        warnings += images.describe_pages([file for file in readable if isinstance(file, Path)])
        return Inputs(rescale_byte_pixels(pixels, white), sources, list(warnings), faults)


def _is_column_of_objects(source: object) -> TypeGuard[Iterable[object]]:
    """Return whether this is a Series, or an array of texts or objects, which may be images."""
    if not hasattr(source, "shape") or hasattr(source, "columns"):
        return False
    return hasattr(source, "to_numpy") or (
        isinstance(source, np.ndarray) and source.dtype.kind in ("O", "U")
    )


def _top_folder(file: Path, root: Path) -> Path:
    """Return the folder in `root` that holds the file, which may be its class, or else `root`."""
    first, *rest = file.relative_to(root).parts
    return root / first if rest else root
