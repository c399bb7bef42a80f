"""Safe names and atomic writes."""

import hashlib
import os
import re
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
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
