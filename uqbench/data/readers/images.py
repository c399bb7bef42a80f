"""Find and decode images, and bring them to a data set's size and colours."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from uqbench.data.readers.depth import Depth, deep_values, has_deep_grey_mode, scale_to_bytes
from uqbench.system.errors import UserError, cause
from uqbench.system.notice import Notice
from uqbench.system.progress import progress_bar
from uqbench.system.wording import listed

_READABLE_SUFFIXES = {
    ".apng", ".avif", ".bmp", ".dib", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg",
    ".mpo", ".pbm", ".pcx", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp",
}  # fmt: skip
# These are images too, so they must not be skipped quietly. Pillow needs a plugin for each.
_PLUGIN_SUFFIXES = {
    ".arw", ".cr2", ".cr3", ".dcm", ".dicom", ".dng", ".exr", ".heic", ".heif", ".hif", ".jxl",
    ".nef", ".orf", ".raf", ".rw2",
}  # fmt: skip
_JPEG_AND_PNG_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # of EXIF
_MAX_NAMED_FILES = 3

ImageSource = Path | Image.Image


def is_image(file: Path) -> bool:
    """Return whether the file has the suffix of an image, whether or not Pillow can read it."""
    return file.suffix.lower() in _READABLE_SUFFIXES or _needs_plugin(file)


def _needs_plugin(file: Path) -> bool:
    return file.suffix.lower() in _PLUGIN_SUFFIXES


def images_among(files: Sequence[Path]) -> list[Path]:
    """Return the images, without the raw files that a camera keeps beside its JPEG files."""
    readable = {file.with_suffix("") for file in files if file.suffix.lower() in _READABLE_SUFFIXES}
    images = []
    for file in files:
        if _needs_plugin(file) and file.with_suffix("") in readable:
            continue
        if is_image(file) or _is_image_without_suffix(file):
            images.append(file)
    return images


def _is_image_without_suffix(file: Path) -> bool:
    if file.suffix or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(4).startswith(_JPEG_AND_PNG_SIGNATURES)


def is_visible(name: str) -> bool:
    """Return whether a file or folder is neither hidden nor left behind by an operating system."""
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def find_files(folder: Path) -> list[Path]:
    """Return the visible files at any depth of a folder, in the order of their names."""
    files: list[Path] = []
    visited = set()  # since links may form a loop
    for parent, children, names in os.walk(folder, followlinks=True, onerror=_raise):
        visited.add(os.path.realpath(parent))
        children[:] = [
            child
            for child in sorted(filter(is_visible, children))
            if os.path.realpath(Path(parent, child)) not in visited
        ]
        files += [Path(parent, name) for name in sorted(filter(is_visible, names))]
    return files


def _raise(error: OSError) -> None:
    raise error


def decode_name(name: str) -> str:
    """Return a file's name as valid text. One that is not UTF-8 is read as Latin-1.

    Archives from old versions of Windows leave such names.
    """
    try:
        return name.encode().decode()
    except UnicodeError:
        return os.fsencode(name).decode("latin-1")


def relative_name(file: Path, root: Path) -> str:
    """Return a file's path within `root` as valid text, with forward slashes."""
    return decode_name(file.relative_to(root).as_posix())


def name_first_files(files: Sequence[Path], root: Path) -> str:
    """List the first few files by their paths within `root`, for a message."""
    return listed((decode_name(str(file.relative_to(root))) for file in files), _MAX_NAMED_FILES)


def describe_skipped(files: Sequence[Path], root: Path) -> Notice:
    """Return the note that these files are no images, or lie in no class folder."""
    return Notice(
        "skipped_files",
        "Skipped {count:counted stray file} in {root}",
        quoting=": {files}",
        count=len(files),
        root=str(root),
        files=name_first_files(files, root),
    )


@contextmanager
def open_image(file: Path) -> Iterator[Image.Image]:
    """Open an image lazily. A failure to open or to decode it becomes a `UserError`."""
    # Pillow would open many a raw file as a TIFF, and give its thumbnail.
    if _needs_plugin(file) and file.suffix.lower() not in Image.registered_extensions():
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
    """Return an image's width and height once its EXIF orientation is applied."""
    with open_image(file) as picture:
        is_sideways = picture.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS
        return (picture.height, picture.width) if is_sideways else picture.size


def as_source(image: str | os.PathLike[str] | Image.Image) -> ImageSource:
    """Return a path for a path, and also for a picture that Pillow has opened but not yet read.

    Both are then decoded alike. Any other picture is returned as it is.
    """
    if not isinstance(image, Image.Image):
        return Path(image).expanduser()
    file = Path(os.fsdecode(getattr(image, "filename", "")))
    is_unread = bool(getattr(image, "tile", None)) and image.tell() == 0
    return file if is_unread and file.is_file() else image


def decode(
    sources: Sequence[ImageSource],
    into: np.ndarray,
    depth: Depth | None = None,
    faults: dict[int, str] | None = None,
) -> list[Notice]:
    """Fill `into`, uint8 [N, 1 or 3, H, W], with the images as a viewer would show them.

    An unreadable image raises `UserError`. If `faults` is given, the message goes there instead,
    under the image's row.

    Returns:
        A warning if most images are deep ones that do not fit `depth`.
    """
    misfits = []
    with progress_bar("decoding", len(sources), delay=1) as bar:
        for row, source in enumerate(sources):
            bar.update()
            try:
                into[row], fits_depth = _decode_one(source, into.shape[1:], depth)
            except UserError as error:
                if faults is None:
                    raise
                faults[row] = str(error)
                continue
            if not fits_depth:
                name = source.name if isinstance(source, Path) else f"image {row}"
                misfits.append(decode_name(name))
    if len(misfits) <= len(sources) / 2:
        return []
    warning = Notice(
        "other_image_depth",
        "{files}: these images have another range of values than the training images, so they come "
        "out nearly black or white. Save them at the training images' depth.",
        count=len(misfits),
        files=listed(misfits, _MAX_NAMED_FILES),
    )
    return [warning]


def _decode_one(
    source: ImageSource, shape: tuple[int, ...], depth: Depth | None
) -> tuple[np.ndarray, bool]:
    """Return an image as uint8 [C, H, W], and whether its values fit `depth`."""
    if isinstance(source, Path):
        with open_image(source) as picture:
            side = 2 * max(shape)
            picture.draft(None, (side, side))  # a large JPEG decodes faster at a fraction
            return _as_viewed(picture, shape, depth)
    try:
        return _as_viewed(source, shape, depth)
    except (OSError, ValueError) as error:
        raise UserError(f"A PIL image cannot be read ({cause(error)}).") from error


def _as_viewed(
    picture: Image.Image, shape: tuple[int, ...], depth: Depth | None
) -> tuple[np.ndarray, bool]:
    """Return a picture upright and opaque as uint8 [C, H, W], and whether it fits `depth`."""
    # Where colours use all of their 16 bits, the high byte that Pillow keeps is good enough.
    values = deep_values(picture) if depth or has_deep_grey_mode(picture) else None
    if values is None:
        return _to_array(_on_white(ImageOps.exif_transpose(picture)), shape), True
    pixels, fits_depth = scale_to_bytes(values, depth)
    return _to_array(Image.fromarray(pixels), shape), fits_depth


def describe_pages(files: Sequence[Path]) -> list[Notice]:
    """Return a warning if any TIFF file has several pages, of which only the first is read."""
    stacks = []
    for file in files:
        if file.suffix.lower() in (".tif", ".tiff"):
            with open_image(file) as picture:
                if getattr(picture, "is_animated", False):
                    stacks.append(decode_name(str(file)))
    if not stacks:
        return []
    warning = Notice(
        "multi_page_images",
        "Only the first page of {count:counted multi-page TIFF file} was read",
        quoting=": {files}. Save each page as a file, or the stacks as [N, pages, H, W] for "
        "dataset=arrays.",
        count=len(stacks),
        files=listed(stacks, _MAX_NAMED_FILES),
    )
    return [warning]


def convert_to_shape(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize and recolour uint8 images [N, 1 to 4, H, W] to [N, *shape]."""
    if images.shape[1:] == shape:
        return images
    converted = np.empty((len(images), *shape), np.uint8)
    for row, image in enumerate(images):
        picture = Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))
        converted[row] = _to_array(_on_white(picture), shape)
    return converted


def _to_array(picture: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Convert a picture to the colours and size of `shape`, as uint8 [C, H, W]."""
    channels, height, width = shape
    picture = picture.convert("L" if channels == 1 else "RGB")
    picture = picture.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(height, width, channels).transpose(2, 0, 1)


def _on_white(picture: Image.Image) -> Image.Image:
    """Put a picture on a white background, since Pillow's `convert` would show hidden pixels."""
    if not picture.has_transparency_data:
        return picture
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA"))
