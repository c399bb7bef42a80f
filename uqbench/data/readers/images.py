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
from uqbench.system.notice import Notice
from uqbench.system.wording import counted, listed

_SUFFIXES = {
    ".apng", ".avif", ".bmp", ".dib", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg",
    ".mpo", ".pbm", ".pcx", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp",
}  # fmt: skip
# These are images too, so they must not vanish as stray files. Pillow needs a plugin for each.
_FOREIGN_SUFFIXES = {
    ".arw", ".cr2", ".cr3", ".dcm", ".dicom", ".dng", ".exr", ".heic", ".heif", ".hif", ".jxl",
    ".nef", ".orf", ".raf", ".rw2",
}  # fmt: skip
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_SIDEWAYS = (5, 6, 7, 8)


def is_image(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES or _is_foreign(file)


def _is_foreign(file: Path) -> bool:
    return file.suffix.lower() in _FOREIGN_SUFFIXES


def images_among(files: Sequence[Path]) -> list[Path]:
    """Return the images, without the originals that a camera keeps beside its JPEG files."""
    readable = {file.with_suffix("") for file in files if file.suffix.lower() in _SUFFIXES}
    images = []
    for file in files:
        is_original = _is_foreign(file) and file.with_suffix("") in readable
        if (is_image(file) and not is_original) or _is_image_without_suffix(file):
            images.append(file)
    return images


def _is_image_without_suffix(file: Path) -> bool:
    if file.suffix or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(4).startswith(_SIGNATURES)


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
    # Pillow would open many a raw file as a TIFF, and give its thumbnail.
    if _is_foreign(file) and file.suffix.lower() not in Image.registered_extensions():
        raise UserError(
            f"The image {file} is in the {file.suffix[1:].upper()} format, which Pillow cannot "
            "read. Convert such files to PNG or JPEG."
        )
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
    files: Sequence[Path | Image.Image],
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
            misfits += (
                [] if fits else [as_text(file.name) if isinstance(file, Path) else f"image {row}"]
            )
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


def _decoded(
    source: Path | Image.Image, shape: tuple[int, ...], depth: Depth | None
) -> tuple[np.ndarray, bool]:
    if isinstance(source, Path):
        with opened(source) as picture:
            picture.draft(None, (2 * max(shape),) * 2)  # a large JPEG decodes faster at a fraction
            return _as_viewed(picture, shape, depth)
    try:
        return _as_viewed(source, shape, depth)
    except (OSError, ValueError) as error:
        raise UserError(f"A PIL image cannot be read ({cause(error)}).") from error


def _as_viewed(
    picture: Image.Image, shape: tuple[int, ...], depth: Depth | None
) -> tuple[np.ndarray, bool]:
    # At their usual depth, Pillow reads deep colours well enough.
    values = deep_values(picture) if depth or picture.mode.startswith(("I", "F")) else None
    if values is None:
        return to_array(_opaque(ImageOps.exif_transpose(picture)), shape), True
    pixels, fits = as_bytes(values, depth)
    return to_array(Image.fromarray(pixels), shape), fits


def source_of(image: str | os.PathLike[str] | Image.Image) -> Path | Image.Image:
    """Return the file of an image that is still unread, so that both are decoded alike."""
    if not isinstance(image, Image.Image):
        return Path(image).expanduser()
    file = Path(os.fsdecode(getattr(image, "filename", "")))
    is_unread = bool(getattr(image, "tile", None)) and image.tell() == 0
    return file if is_unread and file.is_file() else image


def describe_pages(files: Sequence[Path]) -> list[str]:
    """A warning, if any TIFF file is a stack."""
    stacks = []
    for file in (file for file in files if file.suffix.lower() in (".tif", ".tiff")):
        with opened(file) as picture:
            stacks += [as_text(str(file))] * getattr(picture, "is_animated", False)
    if not stacks:
        return []
    return [
        Notice(
            "multi_page_images",
            "Only the first page of {count:counted multi-page TIFF file} was read",
            quoting=": {files}. Save each page as a file, or the stacks as "
            "[N, pages, H, W] for dataset=arrays.",
            count=len(stacks),
            files=listed(stacks, 3),
        )
    ]


def conform(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Bring uint8 images [N, 1 to 4, H, W] to the shape [N, *shape]."""
    if images.shape[1:] == shape:
        return images
    result = np.empty((len(images), *shape), np.uint8)
    for row, image in enumerate(images):
        picture = Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))
        result[row] = to_array(_opaque(picture), shape)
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
