"""The limits that Linux control groups, version 1 or 2, put on this process.

`root` is put before every path, so that a directory tree can stand in for the machine.
Whatever is absent, unreadable or malformed sets no limit.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from .system_files import optional_file_lines

_UNIFIED = ""  # the one hierarchy of version 2 lists no controller
_UNLIMITED_MEMORY = 2**62  # version 1 spells "none" as 2**63 rounded down to a page


class _Mount(NamedTuple):
    controllers: list[str]
    group: str
    """The group that is seen at the mount point: in a container, often the container's own."""
    point: str


_USUAL_MOUNTS = [
    _Mount([_UNIFIED], "/", "/sys/fs/cgroup"),
    _Mount(["cpu"], "/", "/sys/fs/cgroup/cpu"),
    _Mount(["memory"], "/", "/sys/fs/cgroup/memory"),
]


def cpu_limit(root: str = "") -> int | None:
    """Return the tightest CPU quota, rounded up to whole CPUs."""
    shares = []
    for version, folder in _folders("cpu", root):
        if version == 2:
            numbers = _numbers(f"{folder}/cpu.max")
        else:
            numbers = _numbers(f"{folder}/cpu.cfs_quota_us", f"{folder}/cpu.cfs_period_us")
        if len(numbers) == 2:  # "max" and -1, which mean no quota, were left out
            quota, period = numbers
            shares.append(math.ceil(quota / period))
    return min(shares, default=None)


def memory_limit(root: str = "") -> int | None:
    """Return the tightest memory limit, in bytes."""
    limits = []
    for version, folder in _folders("memory", root):
        if version == 2:
            limits += _numbers(f"{folder}/memory.max")
        else:
            limits += _numbers(f"{folder}/memory.limit_in_bytes")
            # This entry includes the limits of ancestors that a container does not mount.
            limits += _numbers(f"{folder}/memory.stat", key="hierarchical_memory_limit ")
    return min((limit for limit in limits if limit < _UNLIMITED_MEMORY), default=None)


def _folders(controller: str, root: str) -> Iterator[tuple[int, str]]:
    """Yield the version and folder of our cgroup and its ancestors, whose limits apply too."""
    groups = _own_groups(root)
    for mount in _mounts(root) or _USUAL_MOUNTS:
        for version, hierarchy in (1, controller), (2, _UNIFIED):
            if hierarchy not in mount.controllers or hierarchy not in groups:
                continue
            top = _names(mount.group)
            ours = _names(groups[hierarchy])
            below = ours[len(top) :]
            if ours[: len(top)] == top and ".." not in below:
                for depth in range(len(below) + 1):
                    yield version, "/".join([root + mount.point, *below[:depth]])


def _own_groups(root: str) -> dict[str, str]:
    """Map each controller to our group, from lines such as "4:cpu,cpuacct:/job"."""
    groups = {}
    for line in optional_file_lines(f"{root}/proc/self/cgroup"):
        fields = line.split(":", 2)
        if len(fields) == 3:
            _, controllers, group = fields
            groups.update(dict.fromkeys(controllers.split(","), group))
    return groups


def _mounts(root: str) -> list[_Mount]:
    mounts = []
    for line in optional_file_lines(f"{root}/proc/self/mountinfo"):
        # ID PARENT DEVICE GROUP POINT ... - TYPE SOURCE OPTIONS
        found = re.fullmatch(r"(?:\S+ ){3}(\S+) (\S+) .*- (cgroup2?) \S* (\S+)", line)
        if not found:
            continue
        group, point, filesystem, options = found.groups()
        controllers = [_UNIFIED] if filesystem == "cgroup2" else options.split(",")
        mounts.append(_Mount(controllers, _unescape(group), _unescape(point)))
    return mounts


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _names(group: str) -> list[str]:
    return [name for name in group.split("/") if name]


def _numbers(*paths: str, key: str = "") -> list[int]:
    """Return the positive integers on those lines of the files that start with `key`."""
    words = []
    for path in paths:
        for line in optional_file_lines(path):
            if line.startswith(key):
                words += line.split()
    return [int(word) for word in words if word.isdecimal() and int(word) > 0]
