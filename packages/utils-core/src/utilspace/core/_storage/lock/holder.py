"""The record in a lock file: who holds the lock, and whether that process is provably dead.

Version 1 is one line of ASCII, with `-` for whatever the system does not tell:

    utilspace-lock 1 HOST BOOT_ID NAMESPACES PID START_TIME TOKEN

Anything else (another version, half a line, an empty file) is no record and proves nothing.
"""

import functools
import os
import re
from typing import NamedTuple

_RECORD = re.compile(rb"utilspace-lock 1 ([!-~]+) ([!-~]+) ([!-~]+) (\d{1,9}) (\d+|-) \w+\n")
_UNKNOWN = "-"
_PROC = "/proc"


class Holder(NamedTuple):
    """A process, named so that no other can be taken for it."""

    host: str  # for people only: containers and clones share host names
    boot_id: str
    namespaces: str
    pid: int
    start_time: str

    def is_dead(self) -> bool:
        """Return True only with proof, which takes the same running kernel and the same PIDs."""
        us = _identify(os.getpid())
        if _UNKNOWN in (self.start_time, us.start_time):
            return False
        if (self.boot_id, self.namespaces) != (us.boot_id, us.namespaces):
            return False
        try:
            _, has_ended, start_time = _process_status(self.pid)
        except OSError:
            return _no_such_process(self.pid)  # /proc may hide other users' processes
        return has_ended or start_time != self.start_time


def new_record() -> bytes:
    """Return a record of this process, with a token of its own."""
    return b"%s %s\n" % (_record_start(os.getpid()), os.urandom(8).hex().encode())


def parse_record(content: bytes) -> Holder | None:
    """Return the holder that a lock file names, if it names one."""
    match = _RECORD.fullmatch(content)
    if match is None:
        return None
    host, boot_id, namespaces, pid, start_time = map(bytes.decode, match.groups())
    return Holder(host, boot_id, namespaces, int(pid), start_time)


@functools.cache  # by PID, so that a forked child gets its own
def _record_start(pid: int) -> bytes:
    return " ".join(["utilspace-lock 1", *map(str, _identify(pid))]).encode()


@functools.cache
def _identify(pid: int) -> Holder:
    """Describe this process, whose PID is `pid`."""
    import platform

    host = re.sub(r"[^!-~]", "?", platform.node()) or _UNKNOWN
    try:
        with open(f"{_PROC}/sys/kernel/random/boot_id", encoding="ascii") as file:
            boot_id = file.read().strip()
        namespaces = os.readlink(f"{_PROC}/self/ns/pid")
        if os.path.lexists(f"{_PROC}/self/ns/time"):  # it shifts the start times that we see
            namespaces += "," + os.readlink(f"{_PROC}/self/ns/time")
        pid_in_proc, _, start_time = _process_status("self")
    except OSError:
        pid_in_proc = None
    if pid_in_proc != pid:  # there is no /proc, or it shows another PID namespace
        return Holder(host, _UNKNOWN, _UNKNOWN, pid, _UNKNOWN)
    return Holder(host, boot_id, namespaces, pid, start_time)


def _process_status(process: int | str) -> tuple[int, bool, str]:
    """Return the PID, whether it is a zombie with no thread left, and the start time."""
    with open(f"{_PROC}/{process}/stat", "rb") as file:
        head, _, tail = file.read().rpartition(b")")  # the command name may hold anything
    fields = tail.decode().split()
    state, threads, start_time = fields[0], int(fields[17]), fields[19]
    return int(head.split()[0]), state in "ZX" and threads <= 1, start_time


def _no_such_process(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # reached only where there is a /proc, so never on Windows
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
