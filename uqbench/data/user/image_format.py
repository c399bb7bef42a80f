"""Choose the size, colours and depth for a user's images, and decode each file just once."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeVar

import numpy as np

from uqbench.core.data import Data, Preprocessing, Split
from uqbench.data.user.dependence.signals import (
    THUMBNAIL_SHAPE,
    has_colour_histogram,
    to_colours,
    to_signals,
)
from uqbench.data.user.stored_images import HOW_TO_MAKE_ROOM, StoredImages, require_disk_space
from uqbench.runtime.cores import in_threads
from uqbench.runtime.image_decoding import (
    MAX_STRETCH,
    Decoder,
    Header,
    describe_pages,
    open_image,
    read_header,
    relative_extent,
)
from uqbench.runtime.image_depth import deep_values, infer_depth
from uqbench.runtime.image_files import decode_name
from uqbench.runtime.input_reader import Reading
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path
from uqbench.system.fingerprint import digest
from uqbench.system.memory import require_memory
from uqbench.system.progress import progress_bar
from uqbench.system.revisions import code_versions
from uqbench.system.sharing import shared
from uqbench.system.wording import listed

Outcome = TypeVar("Outcome")

_MAX_AUTO_SIDE = 224  # of a square with as many pixels
_PATCH = 14  # DINOv2's, of which it needs a whole number
_MIN_PATCHES = 8  # along a side, for it to be rounded to them
_ASPECT_STEP = 4 / 3  # its powers are the usual formats of photos: 9:16, 3:4, 1:1, 4:3 and 16:9
_SIDE_STEP = math.sqrt(2)
# A model that has seldom seen bars errs on them, and takes them for unfamiliar.
_MIN_PADDED_SHARE = 0.1
_DEPTH_SAMPLE_SIZE = 200
_MAX_REMEMBERED_FILES = 2**17
_THUMBNAIL = Decoder(THUMBNAIL_SHAPE)
_THUMBNAIL_BYTES = math.prod(THUMBNAIL_SHAPE)
_CACHE = "decoded"  # the folder under data_dir


class Descriptors(NamedTuple):
    """What the search for near-copies compares, with one row for each image."""

    thumbnails: np.ndarray
    colours: np.ndarray | None  # None for grey or tiny images


@dataclass(frozen=True)
class ImageFormat(Decoder):
    """The decoder of a data set's images, with a cache of each file's pixels."""

    @classmethod
    def fit(cls, training: Sequence[Path], size: int | Literal["auto"]) -> Self:
        """Take the format from the training images. A `size` is the side of a square."""
        headers = _headers(training)
        channels = 1 if all(header.is_grey for header in headers) else 3
        deep = [file for file, header in zip(training, headers, strict=True) if header.is_deep]
        sample = deep[:: math.ceil(len(deep) / _DEPTH_SAMPLE_SIZE) or 1]
        depth = infer_depth(_tracked("opening images", in_threads(_extremes, sample), len(sample)))
        sizes = np.array([header.size for header in headers])
        aspect = _typical_aspect(sizes)
        width, height = _typical_size(sizes, aspect) if size == "auto" else (size, size)
        n_unusual = sum(relative_extent(header.size, aspect) != (1, 1) for header in headers)
        crops = n_unusual < _MIN_PADDED_SHARE * len(headers)
        return cls((channels, height, width), depth, aspect, crops)

    def __str__(self) -> str:
        channels, height, width = self.shape
        description = f"{width}x{height} {'grey' if channels == 1 else 'colour'} pixels"
        if self.depth is None:
            return description
        black, white = self.depth
        return f"{description} from {black:g} (black) to {white:g} (white)"

    def as_data(
        self,
        files: Sequence[Path],
        splits: dict[str, Split],
        class_names: tuple[str, ...],
        data_dir: Path,
    ) -> Data:
        """Decode the images of each split, whose ids are indices into `files`."""
        decoded = {
            name: replace(split, inputs=self.decode([files[row] for row in split.ids], data_dir))
            for name, split in splits.items()
        }
        reading = Reading()
        if self.depth:
            reading["depth"] = self.depth
        if self.aspect:
            reading["aspect"] = self.aspect
        if self.crops:
            reading["crops"] = True
        preprocessing = Preprocessing(scale=(255.0,), reading=reading)
        warnings = tuple(describe_pages(files))
        return Data(decoded, class_names, "image", preprocessing, warnings=warnings)

    def decode(self, files: Sequence[Path], data_dir: Path) -> np.ndarray:
        """Return the images as uint8 [N, *shape]. data_dir keeps each until its file changes."""
        if _is_writable(data_dir / _CACHE):
            return StoredImages.of(self._cached(files, data_dir), self.shape)
        action = f"Decoding {len(files):,} images without a writable data_dir"
        require_memory(len(files) * math.prod(self.shape), action, HOW_TO_MAKE_ROOM)
        pixels = np.empty((len(files), *self.shape), np.uint8)
        for image, content in zip(pixels, self._decode_files(files), strict=True):
            image.flat = np.frombuffer(content, np.uint8, offset=_THUMBNAIL_BYTES)
        return pixels

    def descriptors(self, files: Sequence[Path], data_dir: Path) -> Descriptors:
        """Return the vectors by which these images are compared."""
        if _is_writable(data_dir / _CACHE):
            contents: Iterable[bytes] = map(Path.read_bytes, self._cached(files, data_dir))
        else:
            contents = self._decode_files(files)
        thumbnails, colours = np.empty((len(files), *THUMBNAIL_SHAPE), np.uint8), []
        for thumbnail, content in zip(thumbnails, contents, strict=True):
            values = np.frombuffer(content, np.uint8)
            thumbnail[:] = values[:_THUMBNAIL_BYTES].reshape(THUMBNAIL_SHAPE)
            if has_colour_histogram(self.shape):
                colours.append(to_colours(values[_THUMBNAIL_BYTES:].reshape(self.shape)))
        return Descriptors(to_signals(thumbnails), np.stack(colours) if colours else None)

    def _cached(self, files: Sequence[Path], data_dir: Path) -> list[Path]:
        """Return each file's entry in the cache, and decode those that have none yet."""
        key = digest(astuple(self), code_versions(Decoder))
        folder = data_dir.absolute() / _CACHE / key
        folder.mkdir(parents=True, exist_ok=True)
        n_bytes = _THUMBNAIL_BYTES + math.prod(self.shape)
        entries = {file: folder / digest(_Stamp.of(file)) for file in files}
        new = [file for file, entry in entries.items() if not _has_size(entry, n_bytes)]
        require_disk_space(len(new) * n_bytes, len(new), folder)
        for file, content in zip(new, self._decode_files(new), strict=True):
            with atomic_path(entries[file]) as partial:
                partial.write_bytes(content)
        return [entries[file] for file in files]

    def _decode_files(self, files: Sequence[Path]) -> Iterator[bytes]:
        return _tracked("decoding images", in_threads(self._decode_file, files), len(files))

    def _decode_file(self, file: Path) -> bytes:
        """Return an entry of the cache: the image's thumbnail, and then its pixels."""
        picture = self.view(file).picture
        return _THUMBNAIL.pixels(picture).tobytes() + self.pixels(picture).tobytes()


def read_descriptors(
    files: Sequence[Path], data_dir: Path, size: int | Literal["auto"] = "auto"
) -> Descriptors:
    """Return the vectors that the search for near-copies compares, one for each file.

    The format of all files is nearly always that of the training files, which are not known yet.
    So the files are decoded for that format, and the splits then find their pixels in the cache.
    """

    def read() -> Descriptors:
        return ImageFormat.fit(files, size).descriptors(files, data_dir)

    return shared("image descriptors", (tuple(files), size), read)  # `choose` splits several times


# Both of the following move in coarse steps. A folder that grows then keeps its format, and with it
# all of its cached pixels and features.


def _typical_aspect(sizes: np.ndarray) -> float:
    """Return the width over the height that most images share, or else a format near their mean."""
    aspects = sizes[:, 0] / sizes[:, 1]
    low, median, high = np.quantile(aspects, [0.25, 0.5, 0.75], method="lower")
    if low == high:
        return float(median)
    if high / low < MAX_STRETCH:
        return _nearest_power(median, math.sqrt(MAX_STRETCH))
    return _nearest_power(np.exp(np.log(aspects).mean()), _ASPECT_STEP)


def _typical_size(sizes: np.ndarray, aspect: float) -> tuple[int, int]:
    """Return the width and height that most images share, or else about their median area."""
    low, high = np.quantile(sizes, [0.25, 0.75], axis=0, method="lower").tolist()
    if low == high and math.prod(low) <= _MAX_AUTO_SIDE**2:
        return low[0], low[1]
    share = math.sqrt(np.median(sizes.prod(axis=1))) / _MAX_AUTO_SIDE
    side = _MAX_AUTO_SIDE * min(_nearest_power(share, _SIDE_STEP), 1)
    return _rounded(side * math.sqrt(aspect)), _rounded(side / math.sqrt(aspect))


def _nearest_power(value: float, base: float) -> float:
    return float(base ** round(math.log(value, base)))


def _rounded(side: float) -> int:
    if side >= _MIN_PATCHES * _PATCH:
        return _PATCH * round(side / _PATCH)
    return max(round(side), 1)


def _tracked(what: str, outcomes: Iterable[Outcome], total: int) -> Iterator[Outcome]:
    """Yield the outcomes, and count them on a progress bar."""
    with progress_bar(what, total, delay=0.3) as bar:
        for outcome in outcomes:
            bar.update()
            yield outcome


class _Stamp(NamedTuple):
    """What changes when a file does."""

    path: str
    size: int
    edited: int  # in nanoseconds

    @classmethod
    def of(cls, file: Path) -> "_Stamp":
        try:
            stat = file.stat()
        except OSError as error:  # such as a link to a file that has moved
            raise UserError(
                f"The image {file} cannot be read ({error.strerror}). Replace it or remove it."
            ) from error
        return cls(str(file.absolute()), stat.st_size, stat.st_mtime_ns)


def _headers(files: Sequence[Path]) -> list[Header]:
    """Read all headers. An error names further unreadable files, so that one round mends them."""
    headers, errors = [], {}
    for file in _tracked("opening images", files, len(files)):
        try:
            headers.append(_remembered_header(_Stamp.of(file)))
        except UserError as error:
            errors[decode_name(str(file))] = error
    if not errors:
        return headers
    first, *others = errors
    more = f" These cannot be read either: {listed(others)}." if others else ""
    raise UserError(f"{errors[first]}{more}") from errors[first]


@lru_cache(_MAX_REMEMBERED_FILES)
def _remembered_header(stamp: _Stamp) -> Header:
    return read_header(Path(stamp.path))


def _extremes(file: Path) -> np.ndarray:
    return _remembered_extremes(_Stamp.of(file))


@lru_cache(_MAX_REMEMBERED_FILES)
def _remembered_extremes(stamp: _Stamp) -> np.ndarray:
    """Return the least and the greatest value of a deep image, in the type of its pixels."""
    with open_image(Path(stamp.path)) as picture:
        values = deep_values(picture)
    assert values is not None
    return np.array([values.min(), values.max()])


def _has_size(file: Path, n_bytes: int) -> bool:
    return file.is_file() and file.stat().st_size == n_bytes


def _is_writable(folder: Path) -> bool:
    """Return whether a folder can be written to, or made if it does not exist."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return os.access(nearest, os.W_OK)
