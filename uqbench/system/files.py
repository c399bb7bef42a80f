"""Safe names and atomic writes."""

import glob
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST_NAME = 60


def safe_name(name: str) -> str:
    """One path component. A name that had to change gets a hash, so that two never collide."""
    safe = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip(".-")[:_LONGEST_NAME]
    if safe and safe == name:
        return name
    return f"{safe}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


@contextmanager
def atomic_path(path: Path, is_locked: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block completes.

    Under a lock there is no other writer, so what a killed one left is removed.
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
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        if leftover.suffixes[-2][1:].isdecimal():  # a process id, as in atomic_path
            leftover.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    """For a large file that is only ever replaced, and never changed in place."""
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copy(source, target)
