"""A call that runs on a thread of its own."""

import _thread
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Task(Generic[T]):
    """Starts at once. Unlike `threading.Thread` it takes no lock that a signal handler may need.

    Raises:
        RuntimeError: If there is no thread to be had, as while Python 3.12 exits.
    """

    def __init__(self, job: Callable[[], T]) -> None:
        self._done = threading.Event()
        self._error: BaseException | None = None
        _thread.start_new_thread(self._run, (job,))

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the end, and tell whether it has come."""
        return self._done.wait(timeout)

    def result(self) -> T:
        """Wait, and return or raise what the call did."""
        self.wait()
        if self._error is not None:
            raise self._error
        return self._result

    def _run(self, job: Callable[[], T]) -> None:
        try:
            self._result = job()
        except BaseException as error:
            self._error = error
        self._done.set()


def try_task(job: Callable[[], T]) -> Task[T] | None:
    """Start a task, or return None if the caller has to do the job itself."""
    try:
        return Task(job)
    except RuntimeError:
        return None
