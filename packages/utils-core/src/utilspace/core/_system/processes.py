"""This process's descriptors, and starting it again."""

import errno
import os
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NoReturn


def is_valid_fd(fd: int) -> bool:
    """Tell whether a number is an open file descriptor.

    Examples:
        >>> is_valid_fd(-1)
        False
    """
    try:
        os.fstat(fd)
    except OverflowError:
        return False
    except OSError as error:
        return error.errno != errno.EBADF  # a file on a failing disk is still open
    return True


def close_all_fds_except(except_fds: Collection[int]) -> None:
    """Close every file descriptor but the given ones, as a freshly forked child may want to.

    Args:
        except_fds: The descriptors to keep. The standard streams are closed too unless 0, 1 and
            2 are among them.
    """
    keep = set(except_fds)
    for fd in _descriptors():
        if fd not in keep:
            with suppress(OSError):
                os.close(fd)


def restart_returnn() -> NoReturn:
    """Replace the running program, whichever it is, by a new run of the same command line.

    The pid, the interpreter's options and the current environment are kept. Stdout, stderr and
    logging are flushed, and descriptors above 2 are closed; other buffers and `atexit` handlers
    are dropped. A relative script path is looked up from the current directory.

    Raises:
        OSError: The interpreter cannot be started.
    """
    for fd in _descriptors():
        if fd > 2:
            with suppress(OSError):
                os.set_inheritable(fd, False)  # closes at the exec, so logging can still flush
    exec_same_command(os.environ)


def exec_same_command(env: Mapping[str, str]) -> NoReturn:
    """Flush logging and the standard streams, then exec the original command line."""
    logging = sys.modules.get("logging")
    if logging is not None:
        logging.shutdown()
    for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        with suppress(OSError, ValueError):
            stream.flush()
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], env)


def _descriptors() -> Iterable[int]:
    """Return numbers that include all open descriptors, even those above a lowered limit."""
    folder = "/dev/fd" if sys.platform == "darwin" else "/proc/self/fd"
    try:
        return [int(name) for name in os.listdir(folder)]
    except OSError:
        return range(2**16)
