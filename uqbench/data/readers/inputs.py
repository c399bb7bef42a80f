"""Further inputs for a data set or a saved model, in the forms that need more than NumPy."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from uqbench.core.data import Preprocessing, Task
from uqbench.data.readers import images
from uqbench.data.readers.masks import describe_masks, find_masks
from uqbench.data.readers.npz import read_rows
from uqbench.data.readers.tabular.image_paths import image_files, names_images
from uqbench.data.readers.tabular.room import require_room_for_inputs
from uqbench.runtime.cells import Cells
from uqbench.runtime.given import Inputs
from uqbench.runtime.reader import BYTE_WHITE, Reader, as_array, from_bytes
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.text import CELLS_AT_ONCE
from uqbench.runtime.texts import sheet_of_lines
from uqbench.system.errors import UserError
from uqbench.system.memory import require_memory
from uqbench.system.wording import abridged

_VALUES_PER_CELL = 20  # a table's cell costs more than a pixel
_CHANNELS = (1, 2, 3, 4)  # grey or colour, each with or without transparency


def existing(path: str | PathLike[str]) -> Path:
    if not (found := Path(path).expanduser()).exists():
        raise UserError(f"{found.absolute()} does not exist.")
    return found


def read_inputs(source: Any, task: Task, preprocessing: Preprocessing) -> Inputs:
    return FileReader.of(task, preprocessing).whole(source)


def _top_folder(file: Path, root: Path) -> Path:
    """Return the folder in `root` that holds the file, which may be its class, or else `root`."""
    return root.joinpath(*file.relative_to(root).parts[:-1][:1])


class FileReader(Reader):
    """Adds files of every format, images, texts and DataFrames."""

    @classmethod
    def of(cls, task: Task, preprocessing: Preprocessing) -> "FileReader":
        return cls(task.modality, task.input_shape, preprocessing.reading)

    def whole(self, source: Any) -> Inputs:
        """From a file, a folder of images, an array, a DataFrame or dicts."""
        (inputs,) = self.parts(source, is_whole=True)
        return inputs

    def parts(self, source: Any, is_whole: bool = False) -> Iterator[Inputs]:
        """The same, in parts where its form allows, so that a file may be larger than memory."""
        if not isinstance(source, str | PathLike):
            yield self.of_object(source)
            return
        if (
            self.modality == "text"
            and isinstance(source, str)
            and not os.path.lexists(Path(source).expanduser())
        ):
            raise UserError(
                f"There is no file {abridged(source)}. To predict on one text, put it in a list."
            )
        path, first, width = existing(source), 0, max(math.prod(self.shape), 1)
        cells_at_once = None if is_whole else CELLS_AT_ONCE
        rows = cells_at_once and max(_VALUES_PER_CELL * cells_at_once // width, 1)
        if path.is_dir() or images.is_image(path):
            yield from self._of_folder(path, rows)
        elif path.suffix.lower() in (".npz", ".npy"):
            for array in read_rows(path, rows):
                inputs = self.of_array(array, str(path))
                yield replace(inputs, names=first + np.arange(len(inputs.values)))
                first += len(inputs.values)
        else:
            yield from map(self.of_sheet, self._sheets(path, cells_at_once))

    def of_object(self, given: Any) -> Inputs:
        if self._takes_images and (inputs := self._of_pictures(given)) is not None:
            return inputs
        if self.layout and hasattr(given, "to_frame") and not hasattr(given, "columns"):
            text = self.layout.text
            is_texts = self.layout.names == [text] and text not in given.index
            # Any other Series is one row, whose order must not matter.
            given = given.to_frame(text) if is_texts else given.to_frame().T
        if not hasattr(given, "columns"):
            return super().of_object(given)
        from uqbench.data.readers.tabular.formats import from_frame  # pandas is slow to import

        frame = given.to_pandas() if hasattr(given, "to_pandas") else given  # Polars and Arrow
        unnamed = frame if self.layout else frame.reset_index(drop=True)
        inputs = self.of_sheet(from_frame(unnamed, "The DataFrame"))
        return replace(inputs, names=frame.index.to_numpy(), index=frame.index)

    def of_sheet(self, sheet: Sheet, keeps_strays: bool = True) -> Inputs:
        if self._takes_images:
            sheet = replace(sheet, faults=sheet.faults or {}) if self.marks else sheet
            found = self._of_images(self._listed_images(sheet))
            inputs = Inputs.of_sheet(sheet, found.values, None, found.notes)
            return replace(inputs, faults={**found.faults, **inputs.faults})
        if self.layout:
            require_room_for_inputs(self.layout, sheet)
        return super().of_sheet(sheet, keeps_strays)

    def of_array(self, array: np.ndarray, name: str) -> Inputs:
        is_one_image = array.ndim == 3 and array.shape[2] in _CHANNELS
        if self._takes_images and is_one_image and array.shape[1:] != self.shape[1:]:
            array = array[None]
        return super().of_array(array, name)

    def resized(self, pixels: np.ndarray, name: str) -> np.ndarray:
        if not self._takes_images or pixels.shape[1] not in _CHANNELS:
            return pixels
        size = len(pixels) * math.prod(self.shape)
        require_memory(size, f"Resizing {name}", "Give it in parts.")
        return images.conform(pixels, self.shape)

    @property
    def _takes_images(self) -> bool:
        return bool(self.white) and self.shape[0] in (1, 3)

    def _sheets(self, file: Path, cells_at_once: int | None) -> Iterator[Sheet]:
        from uqbench.data.readers.tabular.formats import Opener  # pandas is slow to import

        wanted, encoding = (self.layout.wanted, self.layout.encoding) if self.layout else ([], None)
        if (lines := sheet_of_lines(file, self.layout)) is not None:
            return iter([lines])
        wanted += [self.reading["images"]] if "images" in self.reading else []
        if self.modality == "image" and cells_at_once:  # each row stands for many pixels
            cells_at_once = 1
        return Opener(wanted, usual_encoding=encoding, marks=self.marks).parts(file, cells_at_once)

    def _of_folder(self, path: Path, at_once: int | None) -> Iterator[Inputs]:
        if not self._takes_images:
            raise UserError(
                f"{path} is a folder or an image, but the training inputs were not plain images. "
                "Give a table or an .npz file like the training data."
            )
        root, found = (path, images.find_files(path)) if path.is_dir() else (path.parent, [path])
        if not (files := images.images_among(found)):
            raise UserError(f"{path} holds no images.")
        notes = []
        if strays := sorted(set(found) - set(files)):
            notes.append(images.describe_strays(strays, root))
        if masks := find_masks({file: _top_folder(file, root) for file in files}, root):
            files = [file for file in files if file not in masks]
            notes.append(describe_masks(sorted(masks), root))
        for start in range(0, len(files), at_once := at_once or len(files)):
            inputs = self._of_images(part := files[start : start + at_once])
            inputs.notes.extend(notes)
            names = [images.as_text(file.relative_to(root).as_posix()) for file in part]
            yield replace(inputs, names=names)

    def _of_pictures(self, given: Any) -> Inputs | None:
        """Read one image of any size, or a list of them. Return None for any other input."""
        if isinstance(given, Image.Image):
            given = [given]
        elif hasattr(given, "shape") and not hasattr(given, "columns"):
            if hasattr(given, "to_numpy") or getattr(given.dtype, "kind", "") in ("O", "U"):
                given = list(given)  # a column of paths or images
            else:
                return self._of_one_array(given) if self._is_one_image(given.shape) else None
        elif isinstance(given, Iterator):  # such as Path.glob
            given = list(given)
        if not isinstance(given, list | tuple) or not given:
            return None

        if all(isinstance(item, str | PathLike | Image.Image) for item in given):
            inputs = self._of_images([images.source_of(item) for item in given])
            if any(isinstance(item, Image.Image) for item in given):
                return replace(inputs, names=np.arange(len(given)))
            return replace(inputs, names=[images.as_text(os.fspath(item)) for item in given])
        if all(getattr(item, "ndim", 0) in (2, 3) for item in given):
            parts = [self._of_one_array(item) for item in given]
            notes = list(dict.fromkeys(note for part in parts for note in part.notes))
            faults = {row: part.faults[0] for row, part in enumerate(parts) if part.faults}
            values = np.concatenate([part.values for part in parts])
            return Inputs(values, np.arange(len(parts)), notes, faults)
        return None

    def _is_one_image(self, shape: tuple[int, ...]) -> bool:
        """Tell [H, W] from rows of flat images, and [3, H, W] from three grey images."""
        if len(shape) == 2:
            return shape[1] != math.prod(self.shape)
        return len(shape) == 3 and self.shape[0] == 3 and shape[0] in (3, 4)

    def _of_one_array(self, image: Any) -> Inputs:
        return self.of_array(as_array(image, "The image")[None], "The image")

    def _of_images(self, files: Sequence[Path | Image.Image]) -> Inputs:
        white = self.white or BYTE_WHITE
        size = len(files) * math.prod(self.shape) * (1 if white == BYTE_WHITE else 5)
        require_memory(size, f"Decoding {len(files):,} images", "Give them in parts.")
        pixels, faults = np.zeros((len(files), *self.shape), np.uint8), dict[int, str]()
        depth = self.reading.get("depth")
        notes = images.decode(files, pixels, depth, faults if self.marks else None)
        readable = [file for row, file in enumerate(files) if row not in faults]
        notes += images.describe_pages([file for file in readable if isinstance(file, Path)])
        return Inputs(from_bytes(pixels, white), files, notes, faults)

    def _listed_images(self, sheet: Sheet) -> list[Path]:
        columns = [Cells(sheet, place, ()) for place in range(len(sheet.names))]
        if len(found := list(filter(names_images, columns))) != 1:
            if "images" not in self.reading:
                raise UserError(
                    f"{sheet.source} needs one column of image paths, since the training inputs "
                    "were images. Or give an image, a folder of images or an .npz file."
                )
            found = [columns[sheet.find(self.reading["images"], "the model needs")]]
        return image_files(found[0])
