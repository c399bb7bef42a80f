"""Safe file names and atomic writes."""

import glob
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MAX_NAME_LENGTH = 60


def safe_name(name: str) -> str:
    """Return a name as one path component, with a hash if it had to change, so none collide."""
    safe = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip(".-")[:_MAX_NAME_LENGTH]
    if safe and safe == name:
        return name
    return f"{safe}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


@contextmanager
def atomic_path(path: Path, is_locked: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block completes.

    With `is_locked`, there is no other writer, so the partial files of killed ones are removed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_locked:
        remove_leftovers(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_leftovers(path: Path) -> None:
    """Delete the partial files that killed writers of `path` have left. Call it under a lock."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        if leftover.suffixes[-2][1:].isdecimal():  # a process id, as in atomic_path
            leftover.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    """Hard-link a file that is never changed in place, or copy it where links cannot be made."""
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copy(source, target)
