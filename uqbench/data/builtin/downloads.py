"""Read a data set's files, after downloading those that are missing or cut short."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

from filelock import FileLock

from uqbench.system.errors import UserError, cause
from uqbench.system.files import atomic_path
from uqbench.system.progress import progress_bar
from uqbench.system.terminal import say

_RETRIES = 2  # of each mirror
_STALL_SECONDS = 30.0
_CHUNK_BYTES = 2**16

Content = TypeVar("Content")


class BadFileError(Exception):
    """A file of a data set is missing, or cannot be parsed."""

    def __init__(self, file: Path) -> None:
        super().__init__(f"{file} is {'truncated or damaged' if file.exists() else 'missing'}")


class Remote(NamedTuple):
    """Where a file can be downloaded, and what its checksum must be."""

    urls: Sequence[str]  # its mirrors
    checksum: str  # ALGORITHM:DIGEST


def read_or_download(
    name: str,
    read: Callable[[], Content],
    remotes: Callable[[], Mapping[str, Remote]],
    folder: Path,
    download: bool,
    fix: str,
) -> Content:
    """Return `read()`. If that raises `BadFileError`, download the files and call it again.

    Args:
        name: What messages call the data set.
        read: A function that reads its files.
        remotes: A function that gives each file's source, by the file's path in `folder`.
        folder: Where the files are kept. Jobs that share it download them only once.
        download: Whether downloading is allowed.
        fix: What to advise if the files cannot be had.
    """
    try:
        return read()
    except BadFileError as error:
        problem = str(error)
    if not download:
        raise UserError(f"{problem}, and dataset.download is false. {fix}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{name}.lock"):
            with suppress(BadFileError):
                return read()  # another job fetched it while we waited
            say(f"Downloading {name} to {folder}")
            for path, remote in remotes().items():
                _fetch(remote, folder / path)
            return read()
    except (OSError, BadFileError) as error:
        raise UserError(f"{problem}, and downloading it failed ({error}). {fix}") from error


def _fetch(remote: Remote, file: Path) -> None:
    """Download a file unless it is whole already, and unpack a .gz beside it. This needs a lock."""
    from pooch.hashes import hash_matches  # which imports requests

    with TemporaryDirectory() as scratch:
        if not (file.is_file() and hash_matches(file, remote.checksum)):
            _install(_downloaded(remote, file.name, scratch), file)
        if file.suffix == ".gz":
            from torchvision.datasets.utils import extract_archive

            unpacked = Path(scratch, "unpacked")
            unpacked.mkdir()
            extract_archive(file, unpacked)
            for part in filter(Path.is_file, unpacked.rglob("*")):
                _install(part, file.parent / part.relative_to(unpacked))


def _downloaded(remote: Remote, name: str, folder: str) -> Path:
    """Download a file into `folder` from the first mirror that gives it whole."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    causes = []
    for url in remote.urls:
        mirror = pooch.create(
            folder, "", registry={name: remote.checksum}, urls={name: url}, retry_if_failed=_RETRIES
        )
        try:
            with progress_bar(name, 1, delay=1) as bar:  # pooch sets its total
                downloader = pooch.HTTPDownloader(bar, _CHUNK_BYTES, timeout=_STALL_SECONDS)
                return Path(mirror.fetch(name, downloader=downloader))
        except (OSError, ValueError) as error:  # the latter is for a wrong checksum
            causes.append(f"{url}: {cause(error)}")
    raise ConnectionError("; ".join(causes))


def _install(published: Path, file: Path) -> None:
    """Copy the published file into place, but overwrite only a whole or truncated copy of it."""
    if file.exists() and not published.read_bytes().startswith(file.read_bytes()):
        raise UserError(
            f"{file} is not the published file of that name, so it is not replaced. "
            "Move it, delete it if it is damaged, or set another data_dir."
        )
    with atomic_path(file, is_locked=True) as partial:
        shutil.copyfile(published, partial)
