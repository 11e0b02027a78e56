"""A lock between threads, processes and machines that share a directory."""

import math
import os
import re
import warnings
from contextlib import suppress
from typing import Any, Self

from .._files.paths import StrPath
from .._system.clocks import backoff
from .breaking import claim_if_free, remove_if_stale
from .claims import Claim, read_state

_LONGEST_PAUSE = 0.02  # seconds between attempts
_ANNOUNCE_AFTER = 5.0  # seconds


class LockFile:
    """A lock that is held for as long as a file exists, and that survives a killed holder.

    A thread of the holder refreshes the file's mtime, so the lock can be held for any length of
    time. A stale lock is broken: at once if its holder died on the same Linux machine, otherwise
    once its mtime is `lock_timeout` old. That also befalls a holder that has called `exec`, or is
    frozen by SIGSTOP or by a C call that keeps the GIL. The thread ends a second after the last
    lock is released; until then, `os.fork` warns of it from Python 3.12 on.

    The lock is not re-entrant, so a signal handler must not wait for one that the interrupted code
    may hold. Threads may share one object. A forked child, a copy and an unpickled object hold
    nothing. Creating the object touches no file, and Ctrl-C leaves no file without an owner.

    It excludes, and is excluded by, RETURNN's `LockFile` on the same path. A dead RETURNN holder is
    waited out, and so is any holder of a `*.returnn-lock`, since RETURNN's file cache allows no
    fresh leftovers. RETURNN's waiters break a stale lock without coordinating, so two can get it.

    Args:
        directory: Where the file goes. It is made when needed, with its parents.
        name: The name of the file.
        lock_timeout: For how many seconds the file may go untouched before others break the
            lock. To limit the wait, use `lock(timeout=...)` instead.

    Attributes:
        lockfile: The path of the file. The three arguments are attributes too.

    Examples:
        >>> with LockFile("run", "checkpoint.lock"):
        ...     LockFile("run", "checkpoint.lock").try_lock()
        False
        >>> LockFile("run", "checkpoint.lock").is_locked()
        False
    """

    __module__ = "utilspace.core"

    def __init__(
        self, directory: StrPath, name: str = "lock_file", lock_timeout: float = 3600
    ) -> None:
        if not lock_timeout >= 0:
            raise ValueError(f"expected 0 or more seconds as lock_timeout, found {lock_timeout!r}")
        self.directory = directory
        self.name = name
        self.lock_timeout = lock_timeout
        self.lockfile = f"{os.fsdecode(directory)}/{name}" if directory else name
        if re.match(r"\w{2,}://", self.lockfile):  # it would lock a local folder of that name
            raise ValueError("expected a folder that all holders share, found a URL")
        self._claims: dict[int, Claim] = {}  # by PID, so that a forked child owns none

    def lock(self, *, timeout: float | None = None) -> None:
        """Wait for the lock and take it.

        A wait that passes 5 seconds prints one line, with the path and the holder.

        Args:
            timeout: How many seconds to wait at most; by default, for ever.

        Raises:
            TimeoutError: If the lock is still held after `timeout`. It names path and holder.
            ValueError: If `timeout` is negative.
            OSError: If the file cannot be created, or a stale one cannot be removed.
        """
        if timeout is None:
            timeout = math.inf
        elif not timeout >= 0:
            raise ValueError(f"expected None, or 0 or more seconds as timeout, found {timeout!r}")
        announced = False
        for waited in backoff(timeout, longest_pause=_LONGEST_PAUSE):
            if self.try_lock():
                return
            if _ANNOUNCE_AFTER <= waited < timeout and not announced:
                _announce(f"Waiting for {self._describe()}")
                announced = True
        raise TimeoutError(f"gave up after {timeout:g} s on {self._describe()}")

    def try_lock(self) -> bool:
        """Take the lock if it is free or stale, without waiting; return whether that worked."""
        pid = os.getpid()
        if pid in self._claims:
            return False
        path = self._path()
        claim = claim_if_free(path, self.lock_timeout)
        if claim is None and self._break_if_stale():
            claim = claim_if_free(path, self.lock_timeout)
        if claim is None:
            return False
        self._claims[pid] = claim
        return True

    def unlock(self) -> None:
        """Release the lock.

        If it was broken in the meantime, its successor is left alone and a `RuntimeWarning` says
        so. In a child that was forked while the lock was held, this does nothing.

        Raises:
            RuntimeError: If this object does not hold the lock.
        """
        pid = os.getpid()
        claim = self._claims.get(pid)
        if claim is None:
            if self._claims.keys() <= {pid}:
                raise RuntimeError(f"cannot unlock {self.lockfile}: this object does not hold it")
            return
        try:
            del self._claims[pid]
            was_ours = claim.release()
        except BaseException:  # Ctrl-C may have come before `release` began
            claim.release()
            raise
        if not was_ours:
            message = f"the lock {self.lockfile} was broken while held; another may have taken it"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def is_locked(self) -> bool:
        """Return whether anyone holds the lock: the file exists and is not stale."""
        state = read_state(self.lockfile, self.lock_timeout)
        return state is not None and not state.is_stale()

    def is_old_lockfile(self) -> bool:
        """Return whether the file exists, with a time more than `lock_timeout` from now."""
        state = read_state(self.lockfile, self.lock_timeout)
        return state is not None and state.is_old

    def maybe_remove_old_lockfile(self) -> None:
        """Remove the file if it is stale (old, or its holder is dead), and print a line if so."""
        self._break_if_stale()

    def __enter__(self) -> Self:
        self.lock()
        return self

    def __exit__(self, *exception: object) -> None:
        self.unlock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_claims": {}}

    def _path(self) -> str:
        """Return a path that stays right if the working directory changes during the hold."""
        path = self.lockfile
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)

    def _break_if_stale(self) -> bool:
        removed = remove_if_stale(self._path(), self.lock_timeout)
        if removed:
            _announce(f"Removed the stale lock {self.lockfile}")
        return removed

    def _describe(self) -> str:
        state = read_state(self.lockfile, self.lock_timeout)
        holder = state.holder if state else None
        who = f"process {holder.process.pid} on {holder.host}" if holder else "an unknown process"
        return f"the lock {self.lockfile}, held by {who}"


def _announce(line: str) -> None:
    with suppress(OSError, ValueError):  # a full or closed log is no reason to fail
        print(line, flush=True)
