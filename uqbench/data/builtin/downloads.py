"""Read a data set's files, after downloading those that are missing or cut short."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tarfile import TarError
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar
from zipfile import BadZipFile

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

    def fetch(self, file: Path) -> None:
        """Download the file unless it is whole, and unpack a .gz beside it. This needs a lock."""
        from pooch.hashes import hash_matches  # which imports requests

        with TemporaryDirectory() as scratch:
            if not (file.is_file() and hash_matches(file, self.checksum)):
                _install(self._downloaded(file.name, scratch), file)
            if file.suffix == ".gz":
                unpacked = _unpacked(file, scratch)
                for part in filter(Path.is_file, unpacked.rglob("*")):
                    _install(part, file.parent / part.relative_to(unpacked))

    def _downloaded(self, name: str, folder: str) -> Path:
        """Download the file into `folder` from the first mirror that gives it whole."""
        causes = []
        for url in self.urls:
            try:
                return _download(url, name, self.checksum, folder)
            except (OSError, ValueError) as error:  # the latter is for a wrong checksum
                causes.append(f"{url}: {cause(error)}")
        raise ConnectionError("; ".join(causes))


class RemoteFolder(NamedTuple):
    """Files that come in an archive. They are checked in its place, since its bytes may change."""

    archives: Mapping[str, str]  # by each mirror's address, a glob for the folder in its archive
    patterns: Sequence[str]  # globs for the files in that folder that are kept
    sha256: str  # the `checksum` of those files

    def files(self, folder: Path) -> list[str]:
        """Return the sorted paths, within `folder`, of the files that match the patterns."""
        matches = (file for pattern in self.patterns for file in folder.glob(pattern))
        visible = (file for file in matches if not file.name.startswith("."))
        return sorted(file.relative_to(folder).as_posix() for file in visible)

    def checksum(self, folder: Path) -> str:
        """Return the SHA-256 of a listing of the files, as `sha256sum FILES` would print it."""
        listing = hashlib.sha256()
        for name in self.files(folder):
            content = (folder / name).read_bytes()
            listing.update(f"{hashlib.sha256(content).hexdigest()}  {name}\n".encode())
        return listing.hexdigest()

    def fetch(self, folder: Path) -> None:
        """Fill the folder from the first mirror that has the right files. This needs a lock."""
        causes = []
        for url, inner_folder in self.archives.items():
            with TemporaryDirectory() as scratch:
                try:
                    archive = _download(url, url.rpartition("/")[2], None, scratch)
                    published = self._verified(_unpacked(archive, scratch).glob(inner_folder))
                except (OSError, ValueError, EOFError, BadZipFile, TarError) as error:
                    causes.append(f"{url}: {cause(error)}")
                    continue
                for name in self.files(published):
                    _install(published / name, folder / name)
                return
        raise ConnectionError("; ".join(causes))

    def _verified(self, folders: Iterable[Path]) -> Path:
        """Return the one of these folders whose files have the right checksum."""
        for folder in folders:
            if self.checksum(folder) == self.sha256:
                return folder
        raise ValueError("its files do not match the known checksum")


def read_or_download(
    name: str,
    read: Callable[[], Content],
    remotes: Callable[[], Mapping[str, Remote | RemoteFolder]],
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
                remote.fetch(folder / path)
            return read()
    except (OSError, BadFileError) as error:
        raise UserError(f"{problem}, and downloading it failed ({error}). {fix}") from error


def _download(url: str, name: str, checksum: str | None, folder: str) -> Path:
    """Download a file into `folder`, with retries. A wrong checksum raises `ValueError`."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    mirror = pooch.create(
        folder, "", registry={name: checksum}, urls={name: url}, retry_if_failed=_RETRIES
    )
    with progress_bar(name, 1, delay=1) as bar:  # pooch sets its total
        downloader = pooch.HTTPDownloader(bar, _CHUNK_BYTES, timeout=_STALL_SECONDS)
        return Path(mirror.fetch(name, downloader=downloader))


def _unpacked(archive: Path, scratch: str) -> Path:
    """Unpack an archive or a compressed file into a new folder within `scratch`."""
    from torchvision.datasets.utils import extract_archive

    folder = Path(scratch, "unpacked")
    folder.mkdir()
    if archive.suffix == ".tgz":
        # It is not yet verified, and the filter keeps its members within the folder.
        shutil.unpack_archive(archive, folder, filter="data")
    else:
        extract_archive(archive, folder)
    return folder


def _install(published: Path, file: Path) -> None:
    """Copy the published file into place, but overwrite only a whole or truncated copy of it."""
    if file.exists() and not published.read_bytes().startswith(file.read_bytes()):
        raise UserError(
            f"{file} is not the published file of that name, so it is not replaced. "
            "Move it, delete it if it is damaged, or set another data_dir."
        )
    with atomic_path(file, is_locked=True) as partial:
        shutil.copyfile(published, partial)
