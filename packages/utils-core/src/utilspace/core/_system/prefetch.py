"""Running an iterable ahead of its consumer, in a thread."""

import atexit
import functools
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from types import GeneratorType
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_END = object()
_LONGEST_WAIT_AT_EXIT = 30  # seconds


def threaded_generator(
    g: Iterable[T], maxsize: int = 16, thread_name: str | None = None
) -> Generator[T, None, None]:
    """Yield the items of `g` in order, while a daemon thread fetches the next ones.

    The first `next` starts the thread, on the caller's current CUDA device and default JAX device.
    If this generator is closed or dropped early, the thread ends and `g`'s iterator is closed,
    without waiting for one that is blocked. A source that was read to its end stays open, so a
    file can be rewound for the next epoch. At exit, the program waits for an item that is still
    being computed, for up to 30 seconds.

    Args:
        g: Any iterable. Its items are passed on without being looked at.
        maxsize: How many items may wait, besides the one that the thread has in hand.
            0 or less means no limit.
        thread_name: The name of the thread; by default it tells the type of `g`.

    Raises:
        RuntimeError: If `g` raises anything, which is then the `__cause__`. The items before
            the failure arrive first. Also in a forked child, which does not inherit the thread.

    Examples:
        >>> list(threaded_generator((n * n for n in range(4)), maxsize=2))
        [0, 1, 4, 9]
    """
    if thread_name is None:
        thread_name = _short_repr(g)
    _register_exit_hook()
    producer = _Producer(g, maxsize, thread_name)
    try:
        producer.start()
        while (item := producer.get()) is not _END:
            yield item
    except BaseException:
        producer.close()
        raise
    producer.join()
    failure = producer.failure
    if failure is not None:
        raise RuntimeError(
            f"the source failed in the thread {thread_name}: {type(failure).__name__}: {failure}"
        ) from failure


class _Producer(threading.Thread, Generic[T]):
    """The thread that fills the queue with the items of an iterable, and then with `_END`."""

    def __init__(self, iterable: Iterable[T], maxsize: int, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.failure: BaseException | None = None
        self._iterable = iterable
        self._iterator: object = None
        self._maxsize = maxsize
        self._is_bounded = maxsize > 0
        # Unlike `Queue`, this has no lock on which a fork or a finalizer could deadlock.
        self._queue: SimpleQueue[Any] = SimpleQueue()
        self._wake_up = threading.Lock()  # a binary semaphore, which the consumer releases
        self._use_devices = _current_devices()
        self._cancelled = False
        self._first_to_leave = threading.Lock()

    def run(self) -> None:
        try:
            with self._use_devices():
                self._fill()
        except BaseException as error:
            self.failure = error
        self._queue.put(_END)
        self._leave()

    def _fill(self) -> None:
        self._iterator = iterator = iter(self._iterable)
        for item in iterator:
            while self._is_full() and not self._cancelled:
                self._wake_up.acquire()
            if self._cancelled:
                # If the consumer is still reading, the stream must not seem complete.
                self.failure = SystemExit("the program is exiting")
                return
            self._queue.put(item)

    def get(self) -> Any:
        # Asked twice, since the thread may put its last item and end in between.
        if self._queue.empty() and not self.is_alive() and self._queue.empty():
            raise RuntimeError(f"the thread {self.name!r} did not survive a fork of the process")
        item = self._queue.get()
        self._notify()
        return item

    def cancel(self) -> None:
        """Make the thread end after the item that it is fetching."""
        self._cancelled = True
        self._notify()

    def close(self) -> None:
        """Cancel, and have the iterator closed."""
        self.cancel()
        self._leave()

    def _is_full(self) -> bool:
        return self._is_bounded and self._queue.qsize() >= self._maxsize

    def _notify(self) -> None:
        if self._wake_up.locked():
            with suppress(RuntimeError):  # the exit hook and the consumer may both be here
                self._wake_up.release()

    def _leave(self) -> None:
        """Close the iterator once the thread is done with it and the consumer has left."""
        is_second = not self._first_to_leave.acquire(blocking=False)
        if is_second and hasattr(self._iterator, "close"):
            self._iterator.close()


def _short_repr(iterable: object) -> str:
    """Describe an iterable without its items, of which a dataset has millions."""
    return repr(iterable) if isinstance(iterable, GeneratorType) else object.__repr__(iterable)


def _current_devices() -> Callable[[], ExitStack]:
    """Return a function that selects this thread's devices in another; both are thread-local."""
    setters = []
    for name in ("torch.cuda", "torch.xpu"):
        accelerator = sys.modules.get(name)
        if accelerator is not None and accelerator.is_initialized():
            setters.append(functools.partial(accelerator.set_device, accelerator.current_device()))
    jax = sys.modules.get("jax")
    jax_device = None if jax is None else jax.config.jax_default_device

    def select() -> ExitStack:
        for set_device in setters:
            set_device()
        stack = ExitStack()
        if jax is not None and jax_device is not None:
            stack.enter_context(jax.default_device(jax_device))
        return stack

    return select


@functools.cache
def _register_exit_hook() -> None:
    atexit.register(_stop_producers)


def _stop_producers() -> None:
    """End the threads while Python still runs: one that returns from C++ later aborts the process.

    A thread that is blocked on input is harmless, so wait only while CPU time is being used.
    """
    producers = [thread for thread in threading.enumerate() if isinstance(thread, _Producer)]
    for producer in producers:
        producer.cancel()
    deadline = time.monotonic() + _LONGEST_WAIT_AT_EXIT
    for producer in producers:
        while producer.is_alive() and time.monotonic() < deadline:
            cpu_time = time.process_time()
            producer.join(0.5)
            if time.process_time() - cpu_time < 0.005:
                break
