"""Shielding loader workers from the signals that the training process catches.

Slurm and torchrun signal every process of a job. torch gives each `DataLoader` worker a SIGTERM
handler that kills it, and then raises in the training process. Workers cannot just ignore SIGTERM,
since that is how their parent ends them at exit. So they ignore a signal only while their parent
is catching it, which they read from shared memory.
"""

import atexit
import functools
import os
import signal
import sys
from collections.abc import Callable, Collection, Iterator, MutableSequence
from contextlib import contextmanager
from types import FrameType
from typing import TypeAlias

_Flags: TypeAlias = MutableSequence[int]
"""An array in shared memory that tells for each signal whether a process catches it."""

WARNING_SIGNALS: tuple[int, ...] = (signal.SIGTERM,)
if hasattr(signal, "SIGUSR1"):
    WARNING_SIGNALS += (signal.SIGUSR1,)

_caught: frozenset[int] = frozenset()
_flags_by_pid: dict[int, _Flags] = {}


@contextmanager
def worker_shield(start_method: str) -> Iterator[Callable[[], None]]:
    """Start a loader's workers in this block, so that they survive what `Preemption` catches.

    It yields a function that each worker must call first, from `worker_init_fn`. Until then the
    worker holds SIGTERM and SIGUSR1 back. The `Preemption` may be entered before or afterwards.

    Args:
        start_method: "fork" or "spawn".
    """
    shield = functools.partial(_shield, _own_flags())
    if sys.platform == "win32":  # pragma: no cover
        yield shield
        return
    if start_method == "spawn":
        from multiprocessing import resource_tracker

        with _signals_blocked():  # separately, since launching the tracker unblocks SIGTERM
            resource_tracker.ensure_running()
    with _signals_blocked():
        yield shield


def publish(caught: Collection[int]) -> None:
    """Tell this process's workers which signals it catches from now on."""
    global _caught
    _caught = frozenset(caught)
    flags = _flags_by_pid.get(os.getpid(), [])
    for number in range(len(flags)):
        flags[number] = number in caught


def is_starting_loader() -> bool:
    """Tell whether the caller is a loader that is starting its workers."""
    if not sys.modules.get("torch"):
        return False
    from .._frameworks.torch import workers

    return workers.is_starting_loader()


def warn_if_unsupported() -> None:
    """Warn if the program has imported a torch whose workers cannot be shielded."""
    if sys.modules.get("torch"):
        from .._frameworks.torch import workers

        workers.warn_if_unsupported()


def shield_forked_worker() -> None:
    """Shield this process, which a loader has just forked."""
    publish(())
    flags = _flags_by_pid.get(os.getppid())
    if flags is not None:
        _shield_torch_worker(flags)


def prepare() -> None:
    """Get ready for the workers of any loader, which are started without `worker_shield`."""
    import multiprocessing

    warn_if_unsupported()
    _own_flags()
    # Spawning has no hook like `register_at_fork`. But each new `Process` inherits the private
    # `_config` of the current one, and is pickled with it.
    config = getattr(multiprocessing.current_process(), "_config", {})
    config["utilspace"] = _SpawnHook()


class _SpawnHook:
    """An object that is pickled for each spawned child. Unpickling it shields a loader's worker."""

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        from multiprocessing import context, forkserver

        has_server = getattr(context.get_spawning_popen(), "method", None) == "forkserver"
        if _caught:
            warn_if_unsupported()  # torch may have been imported since `prepare`
        if _caught and is_starting_loader():
            if has_server:
                with _signals_blocked():  # for the server's life: its workers would die with it
                    forkserver.ensure_running()
            return _shield_torch_worker, (_own_flags(),)
        if has_server:  # the server's other children must not keep the signals blocked
            return _unblock_signals, ()
        return object, ()


def _own_flags() -> _Flags:
    if os.getpid() not in _flags_by_pid:
        import multiprocessing

        _flags_by_pid[os.getpid()] = multiprocessing.RawArray("b", signal.NSIG)
        publish(_caught)
        # If a block is never left, multiprocessing must still be able to end the workers.
        atexit.register(publish, ())
    return _flags_by_pid[os.getpid()]


def _shield(parent_catches: _Flags) -> None:
    def handle(number: int, frame: FrameType | None) -> None:
        if not parent_catches[number]:
            os._exit(0)  # as torch does; with another code the parent would raise from SIGCHLD

    for number in range(len(parent_catches)):
        is_fatal = number in WARNING_SIGNALS and signal.getsignal(number) == signal.SIG_DFL
        if parent_catches[number] or is_fatal or number == signal.SIGTERM:
            signal.signal(number, handle)
    _unblock_signals()


def _shield_torch_worker(parent_catches: _Flags) -> None:
    """Shield this worker now, and again once torch has set its own handlers."""
    from .._frameworks.torch.workers import wrap_signal_setup

    @contextmanager
    def shield_afterwards() -> Iterator[None]:
        with _signals_blocked():
            yield
            _shield(parent_catches)

    _shield(parent_catches)
    wrap_signal_setup(shield_afterwards)


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Block the signals in this thread. A process that it starts inherits that, even by `exec`."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, WARNING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _unblock_signals() -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, WARNING_SIGNALS)
