"""Decode images as a viewer shows them, and bring them to the size and colours of a model.

There is no other decoding, so training, `predict` and a shipped model all see the same pixels.
"""

import io
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from uqbench.runtime.image_depth import (
    Depth,
    deep_values,
    has_deep_grey_mode,
    is_deep,
    scale_to_bytes,
)
from uqbench.runtime.image_files import MAX_NAMED_FILES, decode_name, needs_plugin
from uqbench.runtime.image_orientation import upright, upright_size
from uqbench.system.errors import UserError, cause
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

ImageSource = Path | bytes | Image.Image

MAX_STRETCH = 1.05  # proportions that differ by less count as equal
PADDING_SHADE = 128
_DRAFT_MARGIN = 1.5  # a JPEG's own shrinking is coarse, so the last step is left to a good filter


class Header(NamedTuple):
    """What an image file says of itself, before any pixel is decoded."""

    size: tuple[int, int]  # the width and height, once it is upright
    is_grey: bool
    is_deep: bool
    has_pages: bool


class Viewed(NamedTuple):
    """A decoded image."""

    picture: Image.Image  # upright, opaque and of eight bits
    fits_depth: bool  # whether a deep image has the range of values that training's had


@dataclass(frozen=True)
class Decoder:
    """A decoder of images to the form that one model takes.

    Attributes:
        shape: The channels, height and width.
        depth: The values of black and white in deep images, or None for the usual ones.
        aspect: The width over the height that each image is padded to before it is resized, so
            that all are scaled alike. With None, each is stretched to `shape`.
        crops: Whether an image is cropped to that aspect ratio, in place of being padded.
    """

    shape: tuple[int, ...]
    depth: Depth | None = None
    aspect: float | None = None
    crops: bool = False

    def view(self, source: ImageSource) -> Viewed:
        """Decode an image, and a large JPEG at only the fraction of its size that is needed."""
        with open_image(source) as picture:
            if picture is not source:
                picture.draft(None, (self._least_side, self._least_side))
            # Where colours use all of their 16 bits, the high byte that Pillow keeps is enough.
            values = deep_values(picture) if self.depth or has_deep_grey_mode(picture) else None
            if values is None:
                return Viewed(_on_white(upright(picture)), fits_depth=True)
            pixels, fits_depth = scale_to_bytes(values, self.depth)
            return Viewed(Image.fromarray(pixels), fits_depth)

    def pixels(self, picture: Image.Image) -> np.ndarray:
        """Return an upright and opaque picture as uint8 of this shape."""
        channels, height, width = self.shape
        picture = picture.convert("L" if channels == 1 else "RGB")
        if self.aspect is None:
            picture = picture.resize((width, height), Image.Resampling.BILINEAR)
        else:
            fitted = _cropped if self.crops else _padded
            picture = fitted(picture, (width, height), self.aspect)
        return np.asarray(picture).reshape(height, width, channels).transpose(2, 0, 1)

    def convert(self, images: np.ndarray) -> np.ndarray:
        """Resize and recolour uint8 images [N, 1 to 4, H, W], unless they have this shape."""
        if images.shape[1:] == self.shape:
            return images
        converted = np.empty((len(images), *self.shape), np.uint8)
        for row, image in enumerate(images):
            picture = Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))
            converted[row] = self.pixels(_on_white(picture))
        return converted

    @property
    def _least_side(self) -> int:
        """The length that both sides of a JPEG keep while it is decoded."""
        if self.aspect is None:
            return 2 * max(self.shape)
        return math.ceil(_DRAFT_MARGIN * min(self.shape[1:]))


def relative_extent(size: tuple[int, int], aspect: float) -> tuple[float, float]:
    """Return the shares of a frame's width and height that an image fills, if it just fits in."""
    excess = size[0] / size[1] / aspect
    if 1 / MAX_STRETCH <= excess <= MAX_STRETCH:
        return 1, 1
    return min(excess, 1), min(1 / excess, 1)


def _cropped(picture: Image.Image, size: tuple[int, int], aspect: float) -> Image.Image:
    """Resize the largest central part that has this aspect ratio to `size`."""
    # The side that would fall short of the frame stays whole, and the other is cut by as much.
    kept_height, kept_width = relative_extent(picture.size, aspect)
    left, top = picture.width * (1 - kept_width) / 2, picture.height * (1 - kept_height) / 2
    box = left, top, picture.width - left, picture.height - top
    return picture.resize(size, Image.Resampling.BICUBIC, box)


def _padded(picture: Image.Image, size: tuple[int, int], aspect: float) -> Image.Image:
    """Resize a picture to `size`, as if it lay in the middle of a grey one of this aspect ratio."""
    shares = relative_extent(picture.size, aspect)
    width, height = (max(round(side * share), 1) for side, share in zip(size, shares, strict=True))
    canvas = Image.new("L", size, PADDING_SHADE).convert(picture.mode)
    corner = (canvas.width - width) // 2, (canvas.height - height) // 2
    canvas.paste(picture.resize((width, height), Image.Resampling.BICUBIC), corner)
    return canvas


def _on_white(picture: Image.Image) -> Image.Image:
    """Put a picture on a white background, since Pillow's `convert` would show hidden pixels."""
    if not picture.has_transparency_data:
        return picture
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA"))


def is_source(item: object) -> bool:
    """Return whether `as_source` takes this object."""
    kinds = (str, os.PathLike, bytes, bytearray, memoryview, Image.Image)
    return isinstance(item, kinds) or hasattr(item, "read")


def as_source(image: str | os.PathLike[str] | bytes | BinaryIO | Image.Image) -> ImageSource:
    """Return a path, bytes, an open file or a picture in one of the forms that are decoded.

    A picture that Pillow has opened but not yet read becomes its file or its bytes, so that it is
    decoded just as they are.
    """
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not isinstance(image, Image.Image):
        if hasattr(image, "seekable") and image.seekable():
            image.seek(0)  # as Pillow does, since whoever wrote the file is at its end
        content = image.read()
        if not isinstance(content, bytes):
            raise UserError("An image's file must be open for bytes. Open it with the mode 'rb'.")
        return content
    if not getattr(image, "tile", None) or image.tell() > 0:
        return image
    file = Path(os.fsdecode(getattr(image, "filename", "")))
    if file.is_file():
        return file
    stream = getattr(image, "fp", None)
    return stream.getvalue() if isinstance(stream, io.BytesIO) else image


@contextmanager
def open_image(source: ImageSource) -> Iterator[Image.Image]:
    """Open an image lazily. A failure to open or to decode it becomes a `UserError`."""
    if isinstance(source, Path):
        _require_plugin(source)
    try:
        if isinstance(source, Image.Image):
            yield source
            return
        # Given a path, Pillow maps an uncompressed TIFF, and scrambles one that lies sideways.
        stream = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        with stream, Image.open(stream) as picture:
            yield picture
    except (UserError, MemoryError):
        raise
    except Exception as error:  # each format's reader has errors of its own
        is_unknown = isinstance(error, Image.UnidentifiedImageError)
        reason = "it is in no format that Pillow knows" if is_unknown else cause(error)
        raise UserError(
            f"{_title(source)} cannot be read ({reason}). Replace it or remove it."
        ) from error


def _require_plugin(file: Path) -> None:
    # Pillow would open many a raw file as a TIFF, and give its thumbnail.
    if needs_plugin(file) and file.suffix.lower() not in Image.registered_extensions():
        raise UserError(
            f"{_title(file)} is in the {file.suffix[1:].upper()} format, which Pillow cannot "
            "read. Convert such files to PNG or JPEG."
        )


def _title(source: ImageSource) -> str:
    if isinstance(source, Path):
        return f"The image {decode_name(str(source))}"
    return f"An image of {len(source):,} bytes" if isinstance(source, bytes) else "A PIL image"


def read_header(file: Path) -> Header:
    """Read the start of an image file."""
    with open_image(file) as picture:
        return Header(
            size=upright_size(picture),
            is_grey=picture.mode != "P" and Image.getmodebase(picture.mode) == "L",
            is_deep=is_deep(picture),
            has_pages=picture.format == "TIFF" and getattr(picture, "is_animated", False),
        )


def describe_pages(files: Sequence[Path]) -> list[Notice]:
    """Return a warning if any TIFF file has several pages, of which only the first is read."""
    tiffs = (file for file in files if file.suffix.lower() in (".tif", ".tiff"))
    stacks = [decode_name(str(file)) for file in tiffs if read_header(file).has_pages]
    if not stacks:
        return []
    warning = Notice(
        "multi_page_images",
        "Only the first page of {count:counted multi-page TIFF file} was read",
        quoting=": {files}. Save each page as a file, or the stacks as [N, pages, H, W] for "
        "dataset=arrays.",
        count=len(stacks),
        files=listed(stacks, MAX_NAMED_FILES),
    )
    return [warning]
