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

_RETRIES, _STALL_SECONDS = 2, 30.0
_BLOCK = 2**16
Content = TypeVar("Content")


class BadFileError(Exception):
    def __init__(self, file: Path) -> None:
        super().__init__(f"{file} is {'truncated or damaged' if file.exists() else 'missing'}")


class Remote(NamedTuple):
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
    """`read` raises BadFileError if it needs the `remotes`, which go by their path in `folder`."""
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
            for place, remote in remotes().items():
                fetch(remote, folder / place)
            return read()
    except (OSError, BadFileError) as error:
        raise UserError(f"{problem}, and downloading it failed ({error}). {fix}") from error


def fetch(remote: Remote, file: Path) -> None:
    """Call under a lock. A file that is whole already stays, and a .gz is unpacked beside it."""
    from pooch.hashes import hash_matches  # which imports requests

    with TemporaryDirectory() as scratch:
        if not (file.is_file() and hash_matches(file, remote.checksum)):
            _install(_downloaded(remote, file.name, scratch), file)
        if file.suffix == ".gz":
            from torchvision.datasets.utils import extract_archive

            (unpacked := Path(scratch, "unpacked")).mkdir()
            extract_archive(file, unpacked)
            for part in filter(Path.is_file, unpacked.rglob("*")):
                _install(part, file.parent / part.relative_to(unpacked))


def _downloaded(remote: Remote, name: str, folder: str) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    causes = []
    for url in remote.urls:
        registry, urls = {name: remote.checksum}, {name: url}
        mirror = pooch.create(folder, "", registry=registry, urls=urls, retry_if_failed=_RETRIES)
        try:
            with progress_bar(name, 1, delay=1) as bar:  # pooch sets its total
                downloader = pooch.HTTPDownloader(bar, _BLOCK, timeout=_STALL_SECONDS)
                return Path(mirror.fetch(name, downloader=downloader))
        except (OSError, ValueError) as error:  # the latter is for a wrong checksum
            causes.append(f"{url}: {cause(error)}")
    raise ConnectionError("; ".join(causes))


def _install(whole: Path, file: Path) -> None:
    """A file may give way to the published one if it is the same, or that one cut short."""
    if file.exists() and not whole.read_bytes().startswith(file.read_bytes()):
        raise UserError(
            f"{file} is not the published file of that name, so it is not replaced. "
            "Move it, delete it if it is damaged, or set another data_dir."
        )
    with atomic_path(file, is_locked=True) as partial:
        shutil.copyfile(whole, partial)
