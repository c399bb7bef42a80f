"""Refuse work that cannot fit in memory, and tune how the process holds on to it."""

import ctypes
import math
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from uqbench.system.errors import UserError, cause

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_USABLE_SHARE = 0.75


def usable_bytes() -> int:
    limits = [psutil.virtual_memory().total, *_cgroup_limits(), *_process_limits()]
    return int(min(limits) * _USABLE_SHARE)


def _cgroup_limits() -> Iterator[int]:
    """Of this process's group and those above it, where containers and Slurm set theirs."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.is_file() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        root, name = (
            (_CGROUPS / "memory", "memory.limit_in_bytes")
            if controllers
            else (_CGROUPS, "memory.max")
        )
        innermost = Path(path.lstrip("/"))
        for group in (innermost, *innermost.parents):
            with suppress(OSError, ValueError):  # absent, or "max"
                yield int((root / group / name).read_text())


def _process_limits() -> Iterator[int]:
    """What `ulimit -v` and `ulimit -d` leave. The libraries alone take much of either."""
    if sys.platform == "linux":
        import resource

        used = psutil.Process().memory_info()
        for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield max(limit - taken, 0)


def as_refusal(error: BaseException) -> BaseException:
    """An allocation that failed although it was not foreseen, as a user's error."""
    signs = ("can't allocate memory", "out of memory", "failed to map segment", "bad_alloc")
    if not (isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)):
        return error
    refusal = UserError(
        f"The memory ran out ({cause(error)}). Use a smaller backbone, trainer.batch_size or "
        "data set, or raise the limit that the process runs under."
    )
    refusal.__cause__ = error
    return refusal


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
