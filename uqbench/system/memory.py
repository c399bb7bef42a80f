"""Refuse work that cannot fit in memory, and tune how the process holds on to it."""

import ctypes
import math
import platform
from pathlib import Path

import psutil

from uqbench.system.errors import UserError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_USABLE_SHARE = 0.75


def usable_bytes() -> int:
    total = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.is_file() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(limit))
    return int(total * _USABLE_SHARE)


def require_memory(n_bytes: float, what: str, fix: str, device_bytes: float = math.inf) -> None:
    usable = min(usable_bytes(), device_bytes * _USABLE_SHARE)
    if n_bytes > usable:
        raise UserError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB, and {usable / 1e9:,.1f} GB can be "
            f"used here. {fix}"
        )


def keep_freed_memory() -> None:
    """glibc returns large blocks to the system at once, and faults them in again on each step.

    This cannot be undone, so call it only in a process that uqbench started.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(mmap_threshold, 2**25)
        mallopt(trim_threshold, 2**27)
