"""Count the cores that this process may use, and keep them busy with threads."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_CGROUP = Path("/sys/fs/cgroup")
# The files that give a CPU quota and its period, in the two versions of Linux's control groups.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
_MAX_THREADS = 8  # each may hold a whole photo, and more would mostly wait for the interpreter
_ITEMS_AT_ONCE = 256


def usable_cores() -> int:
    """Count the cores within the process's affinity and its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for files in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # there is no such file, or its quota is "max"
            words = " ".join((_CGROUP / file).read_text() for file in files).split()
            quota, period = map(int, words)
            if quota > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)


def in_threads(work: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
    """Yield the outcome of `work` for each item in order, and hold only a few of them at once."""
    n_threads = min(usable_cores(), _MAX_THREADS, len(items)) if len(items) > 1 else 1
    if n_threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(n_threads) as threads:
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            yield from threads.map(work, items[start : start + _ITEMS_AT_ONCE])
