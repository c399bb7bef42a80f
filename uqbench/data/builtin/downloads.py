"""Fetch a file with a known checksum, from whichever of its mirrors gives it whole."""

import hashlib
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from uqbench.system.errors import UserError, cause
from uqbench.system.files import atomic_path
from uqbench.system.progress import progress_bar

_ROUNDS, _PAUSE_SECONDS, _STALL_SECONDS = 3, 1.0, 30.0
_BLOCK = 2**16


class DownloadError(Exception):
    """Names each address, with what went wrong there."""


class Remote(NamedTuple):
    urls: Sequence[str]
    checksum: str
    algorithm: str = "md5"  # what the public image sets publish


def fetch(remote: Remote, file: Path) -> None:
    """Call under a lock. A file that is there already stays if it is whole."""
    if file.is_file() and is_whole(file, remote):
        return None
    causes, urls = dict[str, str](), list(remote.urls)
    for number in range(_ROUNDS):
        time.sleep(_PAUSE_SECONDS * number if urls else 0)
        for url in list(urls):
            try:
                return _download(url, remote, file)
            except (OSError, HTTPException, DownloadError) as error:
                causes[url] = cause(error)
                if isinstance(error, urllib.error.HTTPError) and error.code in (403, 404, 410):
                    urls.remove(url)
    raise DownloadError("; ".join(f"{url}: {why}" for url, why in causes.items()))


def _download(url: str, remote: Remote, file: Path) -> None:
    request = urllib.request.Request(url, headers={"User-Agent": "uqbench"})
    with (
        atomic_path(file, is_locked=True) as partial,
        urllib.request.urlopen(request, timeout=_STALL_SECONDS) as reply,
    ):
        size = reply.length or 0
        with partial.open("wb") as stream, progress_bar(file.name, size, delay=1) as bar:
            while block := reply.read(_BLOCK):
                bar.update(stream.write(block))
        if (received := partial.stat().st_size) < size:
            raise DownloadError(f"it ended after {received:,} of {size:,} bytes")
        if not is_whole(partial, remote):
            raise DownloadError("its checksum is wrong")
        require_part_of(partial, file)


def require_part_of(whole: Path, file: Path) -> None:
    """A file may give way to the published one if it is the same, or that one cut short."""
    if not file.exists():
        return
    with whole.open("rb") as ours, file.open("rb") as theirs:
        while block := theirs.read(_BLOCK):
            if block != ours.read(len(block)):
                raise UserError(
                    f"{file} is not the published file of that name, so it is not replaced. "
                    "Move it, delete it if it is damaged, or set another data_dir."
                )


def is_whole(file: Path, remote: Remote) -> bool:
    with file.open("rb") as stream:
        found = hashlib.file_digest(
            stream, lambda: hashlib.new(remote.algorithm, usedforsecurity=False)
        )
    return found.hexdigest() == remote.checksum
