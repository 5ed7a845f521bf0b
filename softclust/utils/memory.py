"""The memory available to this process, under the limits of the system, of its cgroups and of its rlimits."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupLayout(NamedTuple):
    """The names of the memory controller's files in one version of Linux cgroups."""

    directory: str
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, str]  # Keys in `memory.stat`.


_CGROUP_V1 = _CgroupLayout(
    directory="memory",
    limit_file="memory.limit_in_bytes",
    usage_file="memory.usage_in_bytes",
    page_cache_keys=("total_active_file", "total_inactive_file"),
)
_CGROUP_V2 = _CgroupLayout(
    directory="", limit_file="memory.max", usage_file="memory.current", page_cache_keys=("active_file", "inactive_file")
)


def _read_system_file(path: Path) -> list[str]:
    """Return the lines of a file, or an empty list if it is missing or unreadable."""
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def _read_byte_count(path: Path) -> int | None:
    """Return the integer in a cgroup file, or None if it is unreadable or contains "max" (unlimited)."""
    text = "".join(_read_system_file(path))
    return int(text) if text.isdigit() else None


def _list_cgroup_ancestors(root: Path, cgroup: str) -> list[Path]:
    """Return the directories of `cgroup` and of its ancestors, whose limits also apply."""
    components = PurePosixPath(cgroup.lstrip("/")).parts
    # A container may mount its own cgroup as `root`, while `cgroup` is relative to the host's root.
    while components and not root.joinpath(*components).is_dir():
        components = components[1:]
    return [root.joinpath(*components[:depth]) for depth in range(len(components) + 1)]


def _iter_cgroup_headroom() -> Iterator[int]:
    for line in _read_system_file(PROCESS_CGROUP_FILE):
        _, controllers, cgroup = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = _CGROUP_V1 if controllers else _CGROUP_V2
        for directory in _list_cgroup_ancestors(CGROUP_ROOT / layout.directory, cgroup):
            limit = _read_byte_count(directory / layout.limit_file)
            if limit is not None:
                # The usage includes the page cache, which Linux reclaims before it invokes the OOM killer.
                statistics = dict(map(str.split, _read_system_file(directory / "memory.stat")))
                reclaimable_bytes = sum(int(statistics.get(name, 0)) for name in layout.page_cache_keys)
                yield limit - max((_read_byte_count(directory / layout.usage_file) or 0) - reclaimable_bytes, 0)


def _iter_rlimit_headroom() -> Iterator[int]:
    process = psutil.Process()
    memory_info = process.memory_info()
    for resource, usage in ((psutil.RLIMIT_AS, memory_info.vms), (psutil.RLIMIT_DATA, memory_info.data)):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - usage


def get_available_memory() -> tuple[int, str]:
    """Return the allocatable bytes and a description of the binding limit, which is empty for system memory."""
    candidates = [(psutil.virtual_memory().available, "")]
    if sys.platform == "linux":
        candidates += [
            (available_bytes, " under the memory limit of this container or job")
            for available_bytes in _iter_cgroup_headroom()
        ]
        candidates += [
            (available_bytes, " under the memory limit of this process (ulimit)")
            for available_bytes in _iter_rlimit_headroom()
        ]
    available_bytes, limit_description = min(candidates)
    return max(available_bytes, 0), limit_description
