"""Running jobs on threads, a few ahead of their consumer."""

import _thread
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

_MAX_THREADS = 8  # more would outrun most disks, and each holds buffers
_MIN_JOB_BYTES = 1 << 16  # a smaller job costs less than handing it to a thread
_MIN_TOTAL_BYTES = 1 << 21
_BATCH_BYTES = 1 << 25


def in_order(
    jobs: Iterable[tuple[int, Callable[[], T]]], total: int, threads: int | None = None
) -> Generator[T, None, None]:
    """Yield the result of each job. Close the generator to wait for those still running.

    Args:
        jobs: How many bytes each job handles, and the job. Only a few are taken ahead.
        total: The bytes of all jobs; it decides whether threads pay.
        threads: For jobs that wait for a server, how many run at once, whatever their size.
    """
    pool = _Pool()
    ahead: deque[Callable[[], T]] = deque()
    try:
        if threads or total >= _MIN_TOTAL_BYTES:
            pool.start(threads or _thread_count())
        for size, job in jobs:
            if pool.threads and (threads or size >= _MIN_JOB_BYTES):
                job = pool.submit(job)
            ahead.append(job)
            if len(ahead) > (1 if threads else 2) * pool.threads:
                yield ahead.popleft()()
        while ahead:
            yield ahead.popleft()()
    finally:
        pool.stop()


def in_batches(jobs: Iterable[tuple[int, Callable[[], T]]], total: int) -> list[T]:
    """Return all that `in_order` would yield, for jobs too quick to wake a thread for each."""
    batches = list(_batched(jobs, _BATCH_BYTES))
    return [result for results in in_order(batches, total) for result in results]


def in_small_batches(
    jobs: Iterable[tuple[int, Callable[[], T]]], total: int
) -> Generator[T, None, None]:
    """Do as `in_order`, but take, run and yield tiny jobs many at a time.

    Python is much faster in three short loops than in one that goes through all their code.
    """
    with closing(in_order(_batched(jobs, _MIN_JOB_BYTES // 2), total)) as batches:
        for results in batches:
            while results:
                yield results.popleft()


def _batched(
    jobs: Iterable[tuple[int, Callable[[], T]]], limit: int
) -> Iterator[tuple[int, Callable[[], deque[T]]]]:
    batch: deque[Callable[[], T]] = deque()
    filled = 0
    for size, job in jobs:
        batch.append(job)
        filled += size
        if filled >= limit:
            yield filled, partial(_run_each, batch)
            batch, filled = deque(), 0
    yield filled, partial(_run_each, batch)


def _run_each(jobs: deque[Callable[[], T]]) -> deque[T]:
    return deque(jobs.popleft()() for _ in range(len(jobs)))  # a job keeps its array alive


class _Future(Generic[T]):
    def __init__(self, job: Callable[[], T]) -> None:
        self._job = job
        self._results: list[T] = []
        self._finished: SimpleQueue[BaseException | None] = SimpleQueue()

    def run(self) -> None:
        error = None
        try:
            self._results.append(self._job())
        except BaseException as caught:
            error = caught
        del self._job  # it holds the array, and an idle worker holds its last future
        self._finished.put(error)

    def result(self) -> T:
        error = self._finished.get()
        if error is not None:
            raise error
        return self._results.pop()


class _Pool:
    """Worker threads that share no lock with the rest of the process.

    `ThreadPoolExecutor` and `threading.Thread` take process-wide locks. A signal handler that
    saves would deadlock if the code that it interrupted held one.
    """

    def __init__(self) -> None:
        self.threads = 0
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._stopped: SimpleQueue[None] = SimpleQueue()

    def start(self, threads: int) -> None:
        if threads == 1:
            return  # on one core, the caller may as well run the jobs
        with suppress(RuntimeError):  # Python is exiting, or the system has no more threads
            for _ in range(threads):
                _thread.start_new_thread(self._serve, ())
                self.threads += 1

    def submit(self, job: Callable[[], T]) -> Callable[[], T]:
        """Queue a job, and return the function that waits for its result."""
        future = _Future(job)
        self._work.put(future.run)
        return future.result

    def stop(self) -> None:
        """Wait until every queued job has run and the workers have ended."""
        self._work.put(None)
        for _ in range(self.threads):
            self._stopped.get()

    def _serve(self) -> None:
        for run in iter(self._work.get, None):
            run()
        self._work.put(None)  # for the next worker
        self._stopped.put(None)


def _thread_count() -> int:
    from .._system.resources import get_number_available_cpus

    return min(get_number_available_cpus(), _MAX_THREADS)
