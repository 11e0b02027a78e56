"""Measuring time, and waiting for something to happen."""

import time
from collections.abc import Callable, Iterator


class StopWatch:
    """A clock that runs from its creation and is not affected by changes of the system time.

    Examples:
        >>> watch = StopWatch()
        >>> watch.seconds() <= watch.seconds()
        True
    """

    __module__ = "utilspace.core"

    def __init__(self) -> None:
        self.reset()

    def seconds(self) -> float:
        """Return the time since creation or the last `reset`. The watch keeps running."""
        return time.perf_counter() - self.start

    def reset(self) -> None:
        """Start again from zero."""
        self.start = time.perf_counter()


def wait_for(condition: Callable[[], object], description: str, timeout: float = 10.0) -> None:
    """Call `condition` until its answer is true.

    The first call comes at once and the last after the time is up. The pauses between them grow
    from a millisecond to a tenth of a second.

    Args:
        condition: Its exceptions pass through.
        description: Completes the message "timed out ...".
        timeout: In seconds; `math.inf` waits for ever.

    Raises:
        TimeoutError: The last answer was false too.

    Examples:
        >>> wait_for(lambda: False, "waiting for rank 0", timeout=0.01)
        Traceback (most recent call last):
        TimeoutError: timed out waiting for rank 0
    """
    for _ in backoff(timeout, longest_pause=0.1):
        if condition():
            return
    raise TimeoutError(f"timed out {description}")


def backoff(timeout: float, *, longest_pause: float) -> Iterator[float]:
    """Pace a retry loop: yield the seconds waited so far, once for each attempt.

    The first attempt comes at once, and the pauses double from a millisecond. The last attempt
    starts after the timeout, since the answer of a slow one may already be out of date.
    """
    start = time.monotonic()
    pause = 0.001
    while True:
        waited = time.monotonic() - start
        yield waited
        if not waited < timeout:
            return
        time_left = start + timeout - time.monotonic()
        time.sleep(max(0.0, min(pause, time_left)))
        pause = min(2 * pause, longest_pause)
