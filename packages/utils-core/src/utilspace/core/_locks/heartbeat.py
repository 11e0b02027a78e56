"""The one thread that refreshes the mtime of all lock files of a process."""

import functools
import os
import threading
import time
import warnings
from collections.abc import Callable

_LINGER = 1.0  # seconds; starting a thread for each of many short holds would triple their cost

Beat = Callable[[], None]


class Heartbeat:
    """Calls functions at intervals, from a daemon thread that ends when there are none."""

    def __init__(self) -> None:
        self._mutex = threading.RLock()  # re-entrant, for signal handlers that unlock
        self._changed = threading.Condition(self._mutex)
        self._beats: dict[Beat, tuple[float, float]] = {}  # when it is due, and its interval
        self._wakes_at: float | None = None  # None while there is no thread

    def add(self, beat: Beat, interval: float) -> None:
        """Call `beat` every `interval` seconds from now on."""
        due = time.monotonic() + interval
        with self._mutex:
            self._beats[beat] = due, interval
            if self._wakes_at is None:
                self._start()
            elif due < self._wakes_at:
                self._changed.notify()

    def discard(self, beat: Beat) -> None:
        """Stop calling `beat`; once this returns, no call is under way."""
        with self._mutex:
            self._beats.pop(beat, None)

    def _start(self) -> None:
        try:
            threading.Thread(target=self._run, name="utilspace-locks", daemon=True).start()
        except RuntimeError as error:  # at the limit on threads, or while Python shuts down
            message = f"the lock cannot be kept for longer than its lock_timeout: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        else:
            self._wakes_at = time.monotonic()

    def _run(self) -> None:
        with self._mutex:
            while self._beats:
                now = time.monotonic()
                self._wakes_at = now + _LINGER
                for beat, (due, interval) in list(self._beats.items()):
                    if due <= now:
                        due = now + interval
                        self._beats[beat] = due, interval
                        beat()
                    self._wakes_at = min(self._wakes_at, due)
                self._changed.wait(self._wakes_at - now)
            self._wakes_at = None


def heartbeat() -> Heartbeat:
    """Return the heartbeat of this process. A forked child gets a new one, with nothing to do."""
    return _heartbeat_of(os.getpid())


@functools.cache
def _heartbeat_of(pid: int) -> Heartbeat:
    return Heartbeat()
