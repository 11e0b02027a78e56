"""The names of temporary files, and removing those whose writer was killed.

A name is `.TARGET.CRC RANDOM.MACHINE-PID-START.tmp`, without the space. The last part names the
writer, and is left out where the system does not tell enough.
"""

import os
import re
import time
import zlib
from contextlib import suppress

from .processes import Process, this_process

_NAME = re.compile(
    r"(?P<target>\..{1,32}\.[0-9a-f]{8})[0-9a-f]{16}"
    r"(?:\.(?P<machine>[0-9a-f]{16})-(?P<pid>[0-9]{1,9})-(?P<start_time>[0-9]+))?\.tmp",
    re.DOTALL,
)

# Nothing proves that a writer on another machine is dead, so its file goes by its mtime.
_MAX_AGE = 24 * 3600  # seconds
_MAX_AGE_OF_SAME_TARGET = 3600

# A directory of n entries is listed once in n / 1000 writes, so that filling it takes linear time.
_ENTRIES_PER_WRITE = 1000
_writes_to_skip: dict[str, int] = {}


def temporary_name(name: str) -> str:
    """Return a new name for a temporary file that is to replace the file `name`."""
    us = this_process()
    writer = f".{_machine(us)}-{us.pid}-{us.start_time}" if us.is_local() else ""
    return f"{_prefix(name)}{os.urandom(8).hex()}{writer}.tmp"


def remove_leftovers(directory: str, name: str = "") -> None:
    """Delete the temporary files of killed writers, before the file `name` is written there."""
    to_skip = _writes_to_skip.pop(directory, 0)
    if not to_skip:
        to_skip = _sweep(directory, name) // _ENTRIES_PER_WRITE + 1
    if to_skip > 1:
        _writes_to_skip[directory] = to_skip - 1


def _sweep(directory: str, name: str) -> int:
    """Delete what is abandoned, and return how many entries were listed."""
    try:
        entries = os.listdir(directory)
    except OSError:  # writing may work all the same, or give the better error
        return 0
    for match in filter(None, map(_NAME.fullmatch, entries)):
        path = os.path.join(directory, match[0])
        with suppress(OSError):  # another process was first, or it is not ours to delete
            if _is_abandoned(path, match, name):
                os.unlink(path)
    return len(entries)


def _is_abandoned(path: str, match: re.Match[str], name: str) -> bool:
    us = this_process()
    if match["machine"] == _machine(us):
        return us._replace(pid=int(match["pid"]), start_time=match["start_time"]).is_dead()
    age = time.time() - os.lstat(path).st_mtime
    return age > (_MAX_AGE_OF_SAME_TARGET if match["target"] == _prefix(name) else _MAX_AGE)


def _prefix(name: str) -> str:
    # The name may already have the maximum length, so a checksum stands in for most of it.
    return f".{name[:32]}.{zlib.crc32(os.fsencode(name)):08x}"


def _machine(process: Process) -> str:
    return (
        f"{zlib.crc32(process.boot_id.encode()):08x}{zlib.crc32(process.namespaces.encode()):08x}"
    )
