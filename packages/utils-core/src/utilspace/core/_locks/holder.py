"""The record in a lock file: who holds the lock.

Version 1 is one line of ASCII, with `-` for whatever the system does not tell:

    utilspace-lock 1 HOST BOOT_ID NAMESPACES PID START_TIME TOKEN

Anything else (another version, half a line, an empty file) is no record and proves nothing.
"""

import functools
import os
import re
from typing import NamedTuple

from .._files.processes import UNKNOWN, Process, this_process

_RECORD = re.compile(rb"utilspace-lock 1 ([!-~]+) ([!-~]+) ([!-~]+) (\d{1,9}) (\d+|-) (\w+)\n")


class Holder(NamedTuple):
    """The process that holds a lock."""

    host: str  # for people only: containers and clones share host names
    process: Process
    token: str


def new_record() -> bytes:
    """Return a record of this process, with a token of its own."""
    return b"%s %s\n" % (_record_start(this_process()), os.urandom(8).hex().encode())


def parse_record(content: bytes) -> Holder | None:
    """Return the holder that a lock file names, if it names one."""
    match = _RECORD.fullmatch(content)
    if match is None:
        return None
    host, boot_id, namespaces, pid, start_time, token = map(bytes.decode, match.groups())
    return Holder(host, Process(boot_id, namespaces, int(pid), start_time), token)


@functools.cache
def _record_start(process: Process) -> bytes:
    import platform

    host = re.sub(r"[^!-~]", "?", platform.node()) or UNKNOWN
    return " ".join(["utilspace-lock 1", host, *map(str, process)]).encode()
