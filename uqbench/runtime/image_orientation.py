"""Turn photos upright by their EXIF data. Damaged data count as none, as they do in a viewer."""

import struct
from collections.abc import Callable

from PIL import ExifTags, Image

_Turn = Image.Transpose
_TURNS = {
    2: _Turn.FLIP_LEFT_RIGHT,
    3: _Turn.ROTATE_180,
    4: _Turn.FLIP_TOP_BOTTOM,
    5: _Turn.TRANSPOSE,
    6: _Turn.ROTATE_270,
    7: _Turn.TRANSVERSE,
    8: _Turn.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


def upright(picture: Image.Image) -> Image.Image:
    """Return an upright copy.

    Pillow's `exif_transpose` also writes the other tags anew, and fails on those of some cameras.
    """
    picture.load()  # which turns a TIFF, and then removes its tag
    turn = _TURNS.get(_orientation(picture.getexif))
    return picture.copy() if turn is None else picture.transpose(turn)


def upright_size(picture: Image.Image) -> tuple[int, int]:
    """Return the width and height that a picture has once it is upright, without loading it."""
    # The method of a PNG would decode all pixels, in case the EXIF data follow them.
    orientation = _orientation(lambda: Image.Image.getexif(picture))
    width, height = picture.size
    if picture.format == "TIFF":  # whose size is turned already, in some versions of Pillow
        tags = picture.getexif()
        width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    return (height, width) if orientation in _SIDEWAYS else (width, height)


def _orientation(read_tags: Callable[[], Image.Exif]) -> int:
    try:
        return read_tags().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1
