"""How many cores this process may keep busy. The shipped script has no joblib to ask."""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
# The files that give a quota and its period, in the two versions of Linux's control groups.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def usable_cores() -> int:
    """Count the cores within the process's affinity and its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for files in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # there is no such file, or its quota is "max"
            words = " ".join((CGROUP / file).read_text() for file in files).split()
            quota, period = map(int, words)
            if quota > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)
