"""Find the image files in a folder, and name them. None of this needs Pillow."""

import os
from collections.abc import Sequence
from pathlib import Path

from uqbench.system.notice import Notice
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
MAX_NAMED_FILES = 3


def is_image(file: Path) -> bool:
    """Return whether the file has the suffix of an image, whether or not Pillow can read it."""
    return file.suffix.lower() in _READABLE_SUFFIXES or needs_plugin(file)


def needs_plugin(file: Path) -> bool:
    """Return whether the file has the suffix of an image format that Pillow alone cannot read."""
    return file.suffix.lower() in _PLUGIN_SUFFIXES


def images_among(files: Sequence[Path]) -> list[Path]:
    """Return the images, without the raw files that a camera keeps beside its JPEG files."""
    readable = {file.with_suffix("") for file in files if file.suffix.lower() in _READABLE_SUFFIXES}
    images = []
    for file in files:
        if needs_plugin(file) and file.with_suffix("") in readable:
            continue
        if is_image_file(file):
            images.append(file)
    return images


def is_image_file(file: Path) -> bool:
    """Return whether a file has an image's suffix, or has none and starts as a JPEG or PNG does."""
    if file.suffix or not file.is_file():
        return is_image(file)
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
    return listed((decode_name(str(file.relative_to(root))) for file in files), MAX_NAMED_FILES)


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
