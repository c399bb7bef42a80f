"""Free the cache, whose files are KIND/KEY.bin. Whoever reads or writes one holds its lock."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from uqbench.results.store import Store


class Held(NamedTuple):
    file: Path
    size: int
    last_used: float


def files_in(folder: Path) -> list[Held]:
    """A running sweep may remove one while they are listed. Links are not followed."""
    found = []
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if file.is_file() and not file.is_symlink() and file.suffix != ".lock":
                found.append(Held(file, (stat := file.stat()).st_size, stat.st_mtime))
    return found


def free_cache(store: Store, keep_bytes: float) -> tuple[int, int]:
    """The longest unused entries go first. Returns the bytes freed, and how many were in use."""
    entries = [
        held
        for held in files_in(store.cache_dir)
        if held.file.suffix in (".bin", ".partial") and held.file.parents[1] == store.cache_dir
    ]
    excess, freed, in_use = sum(held.size for held in entries) - keep_bytes, 0, 0
    for file, size, _ in sorted(entries, key=lambda held: held.last_used):
        if keep_bytes and freed >= excess:
            break
        kind = "networks" if file.parent.name == "checkpoints" else file.parent.name
        key = file.name.lstrip(".").partition(".")[0]
        try:
            with FileLock(store.cache_dir / kind / f"{key}.lock", timeout=0):
                file.unlink(missing_ok=True)
            freed += size
        except Timeout:
            in_use += 1
    return freed, in_use
