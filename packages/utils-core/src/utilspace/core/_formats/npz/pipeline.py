"""Running jobs ahead of their consumer, on the cores that there are."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

_MAX_THREADS = 8  # more would outrun most disks, and each holds buffers
_WORTH_A_THREAD = 1 << 16  # bytes in one job
_WORTH_A_POOL = 1 << 21  # bytes in all


class _Task(Generic[T]):
    """A job that the first thread to want it runs, so nothing depends on a worker starting."""

    _value: T

    def __init__(self, job: Callable[[], T]) -> None:
        self.done = False
        self._job: Callable[[], T] | None = job
        self._error: BaseException | None = None
        self._lock = threading.Lock()

    def run(self, wait: bool = False) -> None:
        if not self._lock.acquire(wait):
            return
        try:
            job, self._job = self._job, None
            if job:
                self._value = job()
        except Exception as error:
            self._error = error
        finally:
            self.done = True
            self._lock.release()

    def take(self) -> T:
        self.run(wait=True)
        if self._error:
            raise self._error
        value = self._value
        del self._value  # the pool's queue may hold the task for a while yet
        return value


def in_order(jobs: Iterable[tuple[int, Callable[[], T]]], total: int) -> Generator[T, None, None]:
    """Yield the result of each job. Close the generator to wait for those still running.

    Args:
        jobs: How many bytes each job handles, and the job. Only a few are taken ahead.
        total: The bytes of all jobs; it decides whether threads pay.
    """
    threads = _thread_count() if total >= _WORTH_A_POOL else 1
    if threads == 1:
        yield from (job() for _, job in jobs)
        return

    from concurrent.futures.thread import ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads - 1, "utilspace-npz")  # the caller works too
    ahead: deque[_Task[T]] = deque()
    try:
        for size, job in jobs:
            ahead.append(_Task(job))
            if size >= _WORTH_A_THREAD:
                with suppress(RuntimeError):  # Python is exiting, or the system has no thread
                    pool.submit(ahead[-1].run)
            if len(ahead) > 2 * threads:
                yield _take_first(ahead)
        while ahead:
            yield _take_first(ahead)
    finally:
        pool.shutdown(cancel_futures=True)


def _take_first(ahead: deque[_Task[T]]) -> T:
    """Return the first result. Running later jobs meanwhile costs less than being woken up."""
    for task in ahead:
        if ahead[0].done:
            break
        task.run()
    return ahead.popleft().take()


def _thread_count() -> int:
    from ..._system.resources import get_number_available_cpus

    try:
        import concurrent.futures.thread  # noqa: F401
    except RuntimeError:  # it cannot be imported for the first time in an atexit handler
        return 1
    return min(get_number_available_cpus(), _MAX_THREADS)
