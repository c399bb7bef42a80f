"""Free the cache, whose files are KIND/KEY.bin. Whoever reads or writes one holds its lock."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from uqbench.results.store import Store

_KINDS = ("checkpoints", "encoders", "features", "networks", "results", "stems")
_NAME = re.compile(r"[0-9a-f]{32}\.bin|\.[0-9a-f]{32}\.bin\.\d+\.partial")
_START = re.compile(rb".{32}PK\x03\x04", re.DOTALL)  # a checksum, and then torch's archive


class CachedFile(NamedTuple):
    file: Path
    size: int
    last_used: float


def files_in(folder: Path) -> list[CachedFile]:
    """A running sweep may remove one while they are listed. Links are not followed."""
    found = []
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if file.is_file() and not file.is_symlink() and file.suffix != ".lock":
                found.append(CachedFile(file, (stat := file.stat()).st_size, stat.st_mtime))
    return found


def cache_entries(store: Store) -> list[CachedFile]:
    """Other programs keep a cache/ too, and some name their files by a hash as well."""
    folders = [store.cache_dir / kind for kind in _KINDS]
    found = (entry for folder in folders for entry in files_in(folder))
    return [entry for entry in found if entry.file.parent in folders and _is_entry(entry.file)]


def _is_entry(file: Path) -> bool:
    if _NAME.fullmatch(file.name):
        with suppress(OSError), file.open("rb") as stream:
            return file.suffix == ".partial" or bool(_START.match(stream.read(64)))
    return False


def free_cache(store: Store, keep_bytes: float, is_dry: bool = False) -> tuple[int, int]:
    """The longest unused entries go first. Returns the bytes freed, and how many were in use."""
    entries = cache_entries(store)
    excess, freed, in_use = sum(entry.size for entry in entries) - keep_bytes, 0, 0
    for file, size, _ in sorted(entries, key=lambda entry: entry.last_used):
        if keep_bytes and freed >= excess:
            break
        if is_dry:
            freed += size
            continue
        kind = "networks" if file.parent.name == "checkpoints" else file.parent.name
        key = file.name.lstrip(".").partition(".")[0]
        try:
            with FileLock(store.cache_dir / kind / f"{key}.lock", timeout=0):
                file.unlink(missing_ok=True)
            freed += size
        except Timeout:
            in_use += 1
    return freed, in_use
