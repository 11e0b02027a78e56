"""Background threads, and stopping the program from one."""

import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Generic, NoReturn, Protocol, TypeVar

T = TypeVar("T")

_quitting = threading.RLock()  # reentrant, since a signal handler may ask to quit as well


def start_daemon_thread(target: Callable[..., object], args: Iterable[object] = ()) -> None:
    """Run `target(*args)` in a new thread that does not keep the program alive."""
    threading.Thread(target=target, args=args, daemon=True).start()


def is_quitting() -> bool:
    """Tell whether the program is on its way out, so that background work should stop.

    That is so once the main thread has ended or `sys.exited` is true. `interrupt_main` sets that
    flag, and your own shutdown code may too.
    """
    declared = bool(getattr(sys, "exited", False))
    return declared or sys.is_finalizing() or not threading.main_thread().is_alive()


def interrupt_main() -> NoReturn:
    """Stop the program from any thread, as Ctrl-C would, and set `sys.exited`.

    The main thread gets SIGINT, which on POSIX also ends a sleep or a wait. If that signal is
    ignored, as in a script's background job, the main thread gets the `KeyboardInterrupt` when
    it next runs Python code. Only the first call interrupts, so that clean-up can finish.

    Raises:
        KeyboardInterrupt: In the main thread.
        RuntimeError: In the main thread, if the program is quitting already.
        SystemExit: In any other thread that calls this, with code 1.
    """
    with _quitting:
        first = not is_quitting()
        vars(sys)["exited"] = True
    main = threading.main_thread()
    if threading.current_thread() is main:
        if first:
            raise KeyboardInterrupt
        raise RuntimeError("interrupt_main() was called while the program is already quitting")
    if first and main.ident:
        _interrupt(main.ident)
    raise SystemExit(1)


def wrap_async_func(f: Callable[[], T]) -> T:
    """Return `f()`; if it raises, show the error through `sys.excepthook` and `interrupt_main`.

    `SystemExit` and `KeyboardInterrupt` pass through.

    Examples:
        >>> wrap_async_func(lambda: 6 * 7)
        42
    """
    try:
        return f()
    except Exception as error:
        try:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            interrupt_main()


class AsyncThreadRun(threading.Thread, Generic[T]):
    """A daemon thread that starts at once and runs `func` under `wrap_async_func`.

    A failure of `func` therefore interrupts the main thread. To get the exception instead, use
    `concurrent.futures.ThreadPoolExecutor`.

    Attributes:
        func: The function, which takes no arguments.
        result: What it returned; None until then.

    Examples:
        >>> AsyncThreadRun("adder", lambda: 1 + 2).get()
        3
    """

    __module__ = "utilspace.core"

    def __init__(self, name: str, func: Callable[[], T]) -> None:
        super().__init__(name=name, target=self.main, daemon=True)
        self.func = func
        self.result: T | None = None
        self.start()

    def main(self) -> None:
        """Run `func` and keep its result. The thread calls this."""
        self.result = wrap_async_func(self.func)

    def get(self) -> T | None:
        """Wait for the thread to end, and return `result`."""
        self.join()
        return self.result


class Settling(Protocol):
    """Work in the background, such as a save."""

    def settle(self, after_an_error: bool = False) -> None:
        """Wait until it has ended, or is unlikely to."""


unfinished_work: weakref.WeakSet[Settling] = weakref.WeakSet()
"""What must end before `Preemption` lets signals in again."""


def _interrupt(thread_id: int) -> None:
    if not callable(signal.getsignal(signal.SIGINT)):
        # The signal would be lost, or would kill the process without any clean-up.
        import ctypes

        raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
        raise_in_thread(ctypes.c_ulong(thread_id), ctypes.py_object(KeyboardInterrupt))
    elif hasattr(signal, "pthread_kill"):
        signal.pthread_kill(thread_id, signal.SIGINT)
    else:  # Windows
        signal.raise_signal(signal.SIGINT)
