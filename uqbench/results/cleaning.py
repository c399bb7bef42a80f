"""Free the cache, whose files are KIND/KEY.bin. Whoever reads or writes one holds its lock."""

import re
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from uqbench.results.store import Store

_KINDS = ("checkpoints", "encoders", "features", "networks", "results", "stems")
# An entry, or one that is still being written.
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.bin|\.[0-9a-f]{32}\.bin\.\d+\.partial")
_ENTRY_START = re.compile(rb".{32}PK\x03\x04", re.DOTALL)  # a checksum, and then torch's archive


class FileInfo(NamedTuple):
    file: Path
    size: int
    last_used: float
    n_links: int


class Freed(NamedTuple):
    size: int  # in bytes
    in_use: int  # the number of files that were kept because a run holds their lock


def list_files(folder: Path) -> list[FileInfo]:
    """List the files under a folder, without links and locks."""
    files = []
    for file in folder.rglob("*"):
        if file.is_file() and not file.is_symlink() and file.suffix != ".lock":
            try:
                status = file.stat()
            except FileNotFoundError:  # a running sweep has just removed it
                continue
            files.append(FileInfo(file, status.st_size, status.st_mtime, status.st_nlink))
    return files


def cache_entries(store: Store) -> list[FileInfo]:
    """List our files in the cache. Other programs keep a cache/ too, also with hashes as names."""
    entries = []
    for kind in _KINDS:
        folder = store.cache_dir / kind
        for info in list_files(folder):
            if info.file.parent == folder and _is_entry(info.file):
                entries.append(info)
    return entries


def free_cache(store: Store, keep_bytes: float, dry_run: bool = False) -> Freed:
    """Delete entries, from the least recently used on, until at most `keep_bytes` are left.

    An encoder that runs link to stays. Deleting it would free nothing, and cost a second copy.
    """
    entries = [
        entry
        for entry in cache_entries(store)
        if entry.n_links == 1 or entry.file.parent.name != "encoders"
    ]
    excess = sum(entry.size for entry in entries) - keep_bytes
    freed = in_use = 0
    for entry in sorted(entries, key=lambda entry: entry.last_used):
        if keep_bytes and freed >= excess:
            break
        if dry_run or _delete_unless_locked(store, entry.file):
            freed += entry.size
        else:
            in_use += 1
    return Freed(freed, in_use)


def _is_entry(file: Path) -> bool:
    if not _ENTRY_NAME.fullmatch(file.name):
        return False
    try:
        with file.open("rb") as stream:
            return file.suffix == ".partial" or bool(_ENTRY_START.match(stream.read(64)))
    except OSError:
        return False


def _delete_unless_locked(store: Store, file: Path) -> bool:
    kind = file.parent.name
    if kind == "checkpoints":  # a checkpoint is guarded by the lock of the network that it becomes
        kind = "networks"
    key = file.name.lstrip(".").partition(".")[0]
    try:
        with FileLock(store.cache_dir / kind / f"{key}.lock", timeout=0):
            file.unlink(missing_ok=True)
    except Timeout:
        return False
    return True
