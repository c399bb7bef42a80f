"""Read images as a model's inputs: files, folders, bytes, pictures, arrays and tables of paths."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from uqbench.runtime.cells import Cells
from uqbench.runtime.cores import in_threads
from uqbench.runtime.image_decoding import (
    Decoder,
    ImageSource,
    as_source,
    describe_pages,
    is_source,
)
from uqbench.runtime.image_files import (
    MAX_NAMED_FILES,
    decode_name,
    describe_skipped,
    find_files,
    images_among,
    relative_name,
)
from uqbench.runtime.image_paths import holds_image_paths, image_files, listed_names
from uqbench.runtime.input_reader import BYTE_WHITE, Reader, as_array, rescale_byte_pixels
from uqbench.runtime.masks import describe_masks, find_masks
from uqbench.runtime.model_inputs import Inputs
from uqbench.runtime.sheet import Sheet
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

_IMAGE_CHANNELS = (1, 2, 3, 4)  # grey or colour, each with or without transparency


class ImageReader(Reader):
    """A reader that also takes images in every form and size, with Pillow."""

    @property
    def decoder(self) -> Decoder:
        """The decoder that the training images went through."""
        reading = self.reading
        crops = reading.get("crops", False)
        return Decoder(self.shape, reading.get("depth"), reading.get("aspect"), crops)

    def read_object(self, given: Any) -> Inputs:
        if not self.takes_images:
            return super().read_object(given)
        return self._read_image_objects(given) or super().read_object(given)

    def read_sheet(self, sheet: Sheet, keeps_outliers: bool = True) -> Inputs:
        if self.takes_images:
            return self._read_listed_images(sheet)
        return super().read_sheet(sheet, keeps_outliers)

    def read_array(self, array: np.ndarray, name: str) -> Inputs:
        has_channels_last = array.ndim == 3 and array.shape[2] in _IMAGE_CHANNELS
        if self.takes_images and has_channels_last and array.shape[1:] != self.shape[1:]:
            array = array[None]  # it is one image, and no batch of grey ones
        return super().read_array(array, name)

    def resized(self, pixels: np.ndarray, name: str) -> np.ndarray:
        if not self.takes_images or pixels.shape[1] not in _IMAGE_CHANNELS:
            return pixels
        self.require_room(len(pixels) * math.prod(self.shape), f"Resizing {name}")
        return self.decoder.convert(pixels)

    def read_folder(self, path: Path, files_at_once: int | None = None) -> Iterator[Inputs]:
        """Yield the images in a folder, without masks and other files, or a single image file."""
        if not self.takes_images:
            yield from super().read_folder(path)
            return
        root = path if path.is_dir() else path.parent
        files, notes = list_folder(path) if path.is_dir() else ([path], [])
        step = files_at_once or len(files)
        with self.progress(len(files)) as advance:
            for start in range(0, len(files), step):
                part = files[start : start + step]
                names = [relative_name(file, root) for file in part]
                inputs = self._decode(part, names, advance)
                yield replace(inputs, notes=[*inputs.notes, *notes], files=np.array(names))

    def require_room(self, n_bytes: int, action: str) -> None:
        """Refuse pixels that cannot fit in memory. Only a subclass can tell how much there is."""

    @contextmanager
    def progress(self, n_images: int) -> Iterator[Callable[[], object]]:
        """Yield a function to call after each image, with which a subclass shows its progress."""
        yield lambda: None

    def _read_image_objects(self, given: Any) -> Inputs | None:
        """Read one image of any size, or a list of them. Return None for any other input."""
        if hasattr(given, "columns"):
            return None
        if is_source(given):
            given = [given]
        elif _is_column_of_objects(given) or isinstance(given, Iterator):  # such as Path.glob
            given = list(given)
            if not given:
                raise UserError("The input holds no images.")
        elif hasattr(given, "shape"):
            return self._read_image_array(given) if self._is_one_image(given.shape) else None
        if not isinstance(given, list | tuple) or not given:
            return None

        if all(map(is_source, given)):
            return self._read_sources(given)
        if all(getattr(item, "ndim", 0) in (2, 3) for item in given):
            singles = [self._read_image_array(item) for item in given]
            values = np.concatenate([single.values for single in singles])
            notes = list(dict.fromkeys(note for single in singles for note in single.notes))
            faults = {row: single.faults[0] for row, single in enumerate(singles) if single.faults}
            return Inputs(values, np.arange(len(singles)), notes, faults)
        return None

    def _read_sources(self, items: Sequence[Any]) -> Inputs:
        """Read images and folders. Their names are their paths if all have one, else numbers."""
        sources: list[ImageSource] = []
        paths: list[str] = []
        notes = []
        for item in items:
            source = as_source(item)
            if isinstance(source, Path) and source.is_dir():
                files, folder_notes = list_folder(source)
                sources += files
                paths += map(str, files)
                notes += folder_notes
            else:
                sources.append(source)
                if isinstance(item, str | os.PathLike):
                    paths.append(os.fspath(item))
        are_all_paths = len(paths) == len(sources)
        names = list(map(decode_name, paths)) if are_all_paths else range(len(sources))
        with self.progress(len(sources)) as advance:
            inputs = self._decode(sources, names, advance)
        return replace(inputs, notes=[*inputs.notes, *notes])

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
        files, names = image_files(paths), listed_names(paths)
        with self.progress(len(files)) as advance:
            decoded = self._decode(files, names.tolist(), advance)
        inputs = Inputs.from_sheet(sheet, decoded.values, None, decoded.notes)
        return replace(inputs, faults={**decoded.faults, **inputs.faults}, files=names)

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

    def _decode(
        self, sources: Sequence[ImageSource], names: Sequence[object], advance: Callable[[], object]
    ) -> Inputs:
        """Decode images to the training images' size, colours and scale."""
        decoder, white = self.decoder, self.white or BYTE_WHITE
        bytes_per_value = 1 if white == BYTE_WHITE else 5  # as uint8, and again as float32
        n_bytes = len(sources) * math.prod(self.shape) * bytes_per_value
        self.require_room(n_bytes, f"Decoding {len(sources):,} images")
        pixels = np.zeros((len(sources), *self.shape), np.uint8)
        fits_depth = np.ones(len(sources), bool)

        def decode_row(row: int) -> UserError | None:
            try:
                picture, fits_depth[row] = decoder.view(sources[row])
            except UserError as error:
                return error
            pixels[row] = decoder.pixels(picture)
            return None

        rows = range(len(sources))
        if all(isinstance(source, Path | bytes) for source in sources):
            errors = in_threads(decode_row, rows)
        else:  # a picture may be in the list twice, and two threads cannot load it at once
            errors = map(decode_row, rows)
        faults = {}
        for row, error in enumerate(errors):
            advance()
            if error is None:
                continue
            if self.marks_bad_rows:
                faults[row] = str(error)
            elif isinstance(sources[row], Path) or len(sources) == 1:
                raise error
            else:
                raise UserError(f"Input {names[row]}: {error}") from error

        readable = [source for row, source in enumerate(sources) if row not in faults]
        notes: list[Notice | str] = [
            *_describe_misfits(names, fits_depth),
            *describe_pages([file for file in readable if isinstance(file, Path)]),
        ]
        return Inputs(rescale_byte_pixels(pixels, white), names, notes, faults)


def list_folder(folder: Path) -> tuple[list[Path], list[Notice]]:
    """Return the images at any depth of a folder, and notes on the files that were left out."""
    all_files = find_files(folder)
    files = images_among(all_files)
    if not files:
        raise UserError(f"{folder} holds no images.")
    notes = []
    if skipped := sorted(set(all_files) - set(files)):
        notes.append(describe_skipped(skipped, folder))
    if masks := find_masks({file: _top_folder(file, folder) for file in files}, folder):
        files = [file for file in files if file not in masks]
        notes.append(describe_masks(masks, folder))
    return files, notes


def _top_folder(file: Path, root: Path) -> Path:
    """Return the folder in `root` that holds the file, which may be its class, or else `root`."""
    first, *rest = file.relative_to(root).parts
    return root / first if rest else root


def _describe_misfits(names: Sequence[object], fits_depth: np.ndarray) -> list[Notice]:
    """Return a warning if most images are deep ones with another range than training's."""
    misfits = [names[row] for row in np.flatnonzero(~fits_depth).tolist()]
    if len(misfits) <= len(names) / 2:
        return []
    warning = Notice(
        "other_image_depth",
        "{files}: these images have another range of values than the training images, so they come "
        "out nearly black or white. Save them at the training images' depth.",
        count=len(misfits),
        files=listed(
            (name if isinstance(name, str) else f"image {name}" for name in misfits),
            MAX_NAMED_FILES,
        ),
    )
    return [warning]


def _is_column_of_objects(given: object) -> TypeGuard[Iterable[object]]:
    """Return whether this is a Series, or an array of texts or objects, which may be images."""
    if isinstance(given, np.ndarray):
        return given.dtype.kind in ("O", "U")
    return hasattr(given, "shape") and hasattr(given, "to_numpy")
