"""Find and decode images, and bring them to a data set's size and colours."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from tqdm import tqdm

from uqbench.data.readers.depth import Depth, as_bytes, deep_values
from uqbench.system.errors import UserError, cause
from uqbench.system.wording import counted, listed

_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif",
    ".tiff", ".webp",
}  # fmt: skip
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_SIDEWAYS = (5, 6, 7, 8)


def is_image(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def find_files(folder: Path) -> list[Path]:
    """At any depth, without what operating systems leave behind."""
    files, visited = [], set()
    for parent, children, names in os.walk(folder, followlinks=True, onerror=_raise):
        visited.add(os.path.realpath(parent))  # links may form a loop
        children[:] = [
            child
            for child in sorted(filter(is_visible, children))
            if os.path.realpath(Path(parent, child)) not in visited
        ]
        files += [Path(parent, name) for name in sorted(filter(is_visible, names))]
    return files


def as_text(name: str) -> str:
    """A file's name that is not UTF-8, as an old Windows archive leaves it, is read as Western."""
    try:
        return name.encode().decode()
    except UnicodeError:
        return os.fsencode(name).decode("latin-1")


def describe_strays(files: Sequence[Path], root: Path) -> str:
    names = listed((as_text(str(file.relative_to(root))) for file in files), 3)
    return f"Skipped {counted(len(files), 'stray file')} in {root}: {names}"


@contextmanager
def opened(file: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as picture:
            yield picture
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"The image {file} cannot be read ({cause(error)}). Replace it or remove it."
        ) from error


def upright_size(file: Path) -> tuple[int, int]:
    """Width and height once the EXIF orientation is applied."""
    with opened(file) as picture:
        is_sideways = picture.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
        return (picture.height, picture.width) if is_sideways else picture.size


def decode(
    files: Sequence[Path],
    into: np.ndarray,
    depth: Depth | None = None,
    faults: dict[int, str] | None = None,
) -> list[str]:
    """Fill `into`, uint8 [N, 1 or 3, H, W], with the images as a viewer would show them.

    Returns notes on deep images that do not fit `depth`. Given `faults`, it notes unreadable files.
    """
    shape, misfits = into.shape[1:], []
    for row, file in enumerate(tqdm(files, "decoding", disable=None, leave=False, delay=1)):
        try:
            into[row], fits = _decoded(file, shape, depth)
            misfits += [] if fits else [as_text(file.name)]
        except UserError as error:
            if faults is None:
                raise
            faults[row] = str(error)
    if len(misfits) <= len(files) / 2:
        return []
    return [
        f"{listed(misfits, 3)}: these images have another range of values than the training "
        "images, so they come out nearly black or white. Save them at the training images' depth."
    ]


def _decoded(file: Path, shape: tuple[int, ...], depth: Depth | None) -> tuple[np.ndarray, bool]:
    with opened(file) as picture:
        picture.draft(None, (2 * max(shape),) * 2)  # a large JPEG decodes faster at a fraction
        # At their usual depth, Pillow reads deep colours well enough.
        values = deep_values(picture) if depth or picture.mode.startswith(("I", "F")) else None
        if values is None:
            return to_array(_opaque(ImageOps.exif_transpose(picture)), shape), True
        pixels, fits = as_bytes(values, depth)
        return to_array(Image.fromarray(pixels), shape), fits


def describe_pages(files: Sequence[Path]) -> list[str]:
    """A warning, if any TIFF file is a stack."""
    stacks = []
    for file in (file for file in files if file.suffix.lower() in (".tif", ".tiff")):
        with opened(file) as picture:
            stacks += [as_text(str(file))] * getattr(picture, "is_animated", False)
    if not stacks:
        return []
    return [
        f"Only the first page of {counted(len(stacks), 'multi-page TIFF file')} was read: "
        f"{listed(stacks, 3)}. Save each page as a file, or the stacks as [N, pages, H, W] for "
        "dataset=arrays."
    ]


def conform(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """From uint8 images [N, 1 or 3, H, W] to [N, *shape]."""
    if images.shape[1:] == shape:
        return images
    result = np.empty((len(images), *shape), np.uint8)
    for row, image in enumerate(images):
        picture = Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))
        result[row] = to_array(picture, shape)
    return result


def to_array(picture: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    channels, height, width = shape
    picture = picture.convert("L" if channels == 1 else "RGB")
    picture = picture.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(height, width, channels).transpose(2, 0, 1)


def _opaque(picture: Image.Image) -> Image.Image:
    """Pillow's `convert` would show hidden pixels."""
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        return Image.alpha_composite(white, picture.convert("RGBA"))
    return picture


def _raise(error: OSError) -> None:
    raise error
