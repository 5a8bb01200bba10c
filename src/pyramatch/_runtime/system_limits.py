"""The CPUs and the memory that this process may use, which a container or a scheduler can limit.

In every function, `process_directory` is the directory of this process in procfs.
"""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

lazy import psutil

_PROCESS_DIRECTORY = Path("/proc/self")


@functools.cache
def get_cpu_count(process_directory: Path = _PROCESS_DIRECTORY) -> int:
    """Return the number of CPUs in the affinity mask, or the lowest cgroup quota if that is lower.

    A fractional quota is rounded up.
    """
    limits = [os.process_cpu_count() or 1]
    for directory in _find_cgroup_directories("cpu", process_directory):
        # The CPU time allowed in each period. No quota is "max" in version 2 and -1 in version 1.
        for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                text = " ".join((directory / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    limits.append(math.ceil(quota / period))
    return min(limits)


def get_memory_limit(process_directory: Path = _PROCESS_DIRECTORY) -> int:
    """Return the physical memory in bytes, or the lowest cgroup limit if that is lower."""
    limits = [int(psutil.virtual_memory().total)]
    for directory in _find_cgroup_directories("memory", process_directory):
        # Version 2 writes "max" for no limit, and its root cgroup has no such file.
        with contextlib.suppress(OSError, ValueError):
            limits.append(int((directory / "memory.max").read_text()))
        with contextlib.suppress(OSError, ValueError):
            limits.append(int((directory / "memory.limit_in_bytes").read_text()))
        # In version 1, this also covers the ancestors that a container cannot see.
        with contextlib.suppress(OSError, KeyError, ValueError):
            statistics = dict(map(str.split, _read_lines(directory / "memory.stat")))
            limits.append(int(statistics["hierarchical_memory_limit"]))
    return min(limits)


def _find_cgroup_directories(controller: str, process_directory: Path) -> Iterator[Path]:
    """Yield the mounted directories of this process's cgroups for `controller`, with ancestors.

    The formats are those of cgroups(7) and proc_pid_mountinfo(5).
    """
    cgroup_paths = {}
    for line in _read_lines(process_directory / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup_paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read_lines(process_directory / "mountinfo"):
        fields = line.split(" ")
        mount_root, mount_point = map(Path, fields[3:5])
        file_system, _, options = fields[-3:]
        has_controller = file_system == "cgroup2" or controller in options.split(",")
        if has_controller and (cgroup_path := cgroup_paths.get(file_system)):
            # A container's mount starts at its own cgroup, which is not the hierarchy's root.
            is_visible = cgroup_path.is_relative_to(mount_root)
            relative = cgroup_path.relative_to(mount_root) if is_visible else Path()
            yield from (mount_point / ancestor for ancestor in (relative, *relative.parents))


def _read_lines(path: Path) -> list[str]:
    """Return the lines of `path`, or none if it cannot be read, as on systems other than Linux."""
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
