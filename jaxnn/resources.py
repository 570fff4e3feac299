"""The CPU and memory limits of this process, including those of a container or a cluster job."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_FILESYSTEM_ROOT = Path("/")


def get_cpu_count() -> int:
    """Return the number of CPU cores that this process may use."""
    quotas = [*_read_limits("cpu.max"), *_read_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    core_counts = [math.ceil(quota / period) for quota, period in quotas]
    return min([os.process_cpu_count() or 1, *core_counts])


def get_memory_limit() -> int:
    """Return the number of bytes of memory that this process may use."""
    limits = [*_read_limits("memory.max"), *_read_limits("memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _read_limits(*file_names: str) -> Iterator[list[int]]:
    """Yield the numbers in `file_names`, for each enclosing Linux cgroup that sets them."""
    membership = _FILESYSTEM_ROOT / "proc/self/cgroup"
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, cgroup_name = line.split(":", 2)
        cgroup = Path(cgroup_name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            directory = _FILESYSTEM_ROOT / "sys/fs/cgroup" / controllers / ancestor
            paths = [directory / name for name in file_names if os.path.isfile(directory / name)]
            tokens = " ".join(path.read_text() for path in paths).split()
            if tokens and tokens[0].isdigit():  # "max" and -1 mean unlimited
                yield list(map(int, tokens))
