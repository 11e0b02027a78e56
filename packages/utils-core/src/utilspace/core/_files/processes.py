"""Naming a process so that another can prove it dead, and so remove the files that it left."""

import functools
import os
from typing import NamedTuple

UNKNOWN = "-"
_PROC = "/proc"


class Process(NamedTuple):
    """A process, named so that no other can be taken for it. Without `/proc`, only by its PID."""

    boot_id: str
    namespaces: str
    pid: int
    start_time: str

    def is_local(self) -> bool:
        """Tell whether we can check that it runs: it shares our kernel and PID namespace."""
        us = this_process()
        if UNKNOWN in (self.start_time, us.start_time):
            return False
        return (self.boot_id, self.namespaces) == (us.boot_id, us.namespaces)

    def is_dead(self) -> bool:
        """Tell whether it has certainly ended; False if that cannot be checked."""
        if not self.is_local():
            return False
        try:
            _, has_ended, start_time = _process_status(self.pid)
        except OSError:
            return _no_such_process(self.pid)  # /proc may hide other users' processes
        return has_ended or start_time != self.start_time


def this_process() -> Process:
    """Describe the calling process."""
    return _identify(os.getpid())


@functools.cache  # by PID, so that a forked child gets its own
def _identify(pid: int) -> Process:
    try:
        with open(f"{_PROC}/sys/kernel/random/boot_id", "rb") as file:
            boot_id = file.read().decode().strip()
        namespaces = os.readlink(f"{_PROC}/self/ns/pid")
        if os.path.lexists(f"{_PROC}/self/ns/time"):  # it shifts the start times that we see
            namespaces += "," + os.readlink(f"{_PROC}/self/ns/time")
        pid_in_proc, _, start_time = _process_status("self")
    except OSError:
        pid_in_proc = None
    if pid_in_proc != pid:  # there is no /proc, or it shows another PID namespace
        return Process(UNKNOWN, UNKNOWN, pid, UNKNOWN)
    return Process(boot_id, namespaces, pid, start_time)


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
