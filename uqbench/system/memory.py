"""Refuse work that cannot fit in memory, and tune how the process holds on to it."""

import ctypes
import math
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from uqbench.system.errors import UserError, cause

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_USABLE_SHARE = 0.75
_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "failed to map segment", "bad_alloc")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # the parameters of glibc's mallopt


def usable_bytes() -> int:
    """Return the memory that work may plan on: most of the tightest limit on this process."""
    return int(min([_machine_limit(), *_process_limits()]) * _USABLE_SHARE)


@cache
def _machine_limit() -> int:
    """Return the machine's or the container's memory. Reading it takes as long as predicting."""
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Yield the limits that containers and Slurm set, on this process's cgroup or one above it."""
    if not _PROCESS_CGROUPS.is_file():
        return
    for line in _PROCESS_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2 of cgroups
            root, name = _CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):
            root, name = _CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        innermost = Path(path.lstrip("/"))
        for group in (innermost, *innermost.parents):
            with suppress(OSError, ValueError):  # absent, or "max"
                yield int((root / group / name).read_text())


def _process_limits() -> Iterator[int]:
    """Yield what `ulimit -v` and `ulimit -d` leave. The libraries alone take much of either."""
    if sys.platform == "linux":
        import resource

        for kind, usage in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            limit, _ = resource.getrlimit(kind)
            if limit != resource.RLIM_INFINITY:
                yield max(limit - getattr(psutil.Process().memory_info(), usage), 0)


def explain_out_of_memory(error: BaseException) -> BaseException:
    """Return a failed allocation as a `UserError`, and any other error as it is.

    torch and other compiled libraries have no class for it, so only their message tells.
    """
    if not (isinstance(error, MemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY)):
        return error
    refusal = UserError(
        f"The memory ran out ({cause(error)}). Use a smaller backbone, trainer.batch_size or "
        "data set, or raise the limit that the process runs under."
    )
    refusal.__cause__ = error
    return refusal


def require_memory(n_bytes: float, what: str, fix: str, device_bytes: float = math.inf) -> None:
    """Raise a `UserError` that names `what` and the `fix`, if `n_bytes` do not fit in memory."""
    usable = min(usable_bytes(), device_bytes * _USABLE_SHARE)
    if n_bytes > usable:
        raise UserError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB, and {usable / 1e9:,.1f} GB can be "
            f"used here. {fix}"
        )


def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks to the system, which each step would fault in again.

    This cannot be undone, so call it only in a process that uqbench started.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**27)
