"""Catching signals in the training process, and shielding its loader workers from them.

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
import threading
import traceback
from collections.abc import Callable, Iterable, MutableSequence
from contextlib import ExitStack
from types import FrameType

WARNING_SIGNALS: tuple[int, ...] = (signal.SIGTERM,)
if hasattr(signal, "SIGUSR1"):
    WARNING_SIGNALS += (signal.SIGUSR1,)

_LOADER_PACKAGES = ("torch.utils.data.", "torchdata.")

_catchers: list["SignalCatcher"] = []
"""Those that are installed in this process, outermost first."""
_shared_flags: dict[int, MutableSequence[int]] = {}
"""By pid, an array in shared memory that tells for each signal whether that process catches it."""


class SignalCatcher:
    """Handlers that only note that a signal came."""

    def __init__(self, signals: Iterable[int]) -> None:
        self.signals = frozenset(signals)
        self.has_caught = False
        self._undo = ExitStack()

    @property
    def is_installed(self) -> bool:
        """Whether this is between `install` and `uninstall`."""
        return self in _catchers

    def install(self) -> None:
        """Take the signals over. After a failure, `uninstall` gives back those that were taken."""
        _register_hooks()
        _catchers.append(self)
        self._undo.callback(_publish)
        self._undo.callback(_catchers.remove, self)
        _publish()
        for number in self.signals:
            restore = _save_handler(number)
            signal.signal(number, _note)
            self._undo.callback(restore)

    def reinstall(self) -> None:
        """Take the signals back from native code, as `jax.distributed.initialize` takes SIGTERM."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in self.signals:
            if signal.getsignal(number) is _note:  # Python does not see native handlers
                signal.signal(number, _note)

    def uninstall(self) -> None:
        """Restore the earlier handlers."""
        self._undo.close()


def worker_shield() -> Callable[[], None]:
    """Return a function that makes a loader worker survive the signals that `Preemption` catches.

    Call this in the training process, and its result in each worker, from `worker_init_fn`. The
    workers may be forked or spawned, before the `with` block or in it.
    """
    return functools.partial(_shield, _own_flags())


def _note(number: int, frame: FrameType | None) -> None:
    for catcher in _catchers:
        if number in catcher.signals:
            catcher.has_caught = True


def _save_handler(number: int) -> Callable[[], None]:
    """Return a function that puts back the current handler, even one that native code set."""
    handler = signal.getsignal(number) or signal.SIG_DFL
    if sys.platform == "win32":  # pragma: no cover
        return functools.partial(signal.signal, number, handler)
    import ctypes

    sigaction = ctypes.CDLL(None).sigaction
    action = (ctypes.c_uint64 * 64)()  # room for any system's `struct sigaction`
    sigaction(int(number), None, action)

    def restore() -> None:
        signal.signal(number, handler)
        sigaction(int(number), action, None)

    return restore


def _own_flags() -> MutableSequence[int]:
    if os.getpid() not in _shared_flags:
        import multiprocessing

        _shared_flags[os.getpid()] = multiprocessing.RawArray("b", signal.NSIG)
        _publish()
        # If a block is never left, multiprocessing must still be able to end the workers.
        atexit.register(_release_workers)
    return _shared_flags[os.getpid()]


def _publish() -> None:
    flags = _shared_flags.get(os.getpid(), [])
    for number in range(len(flags)):
        flags[number] = any(number in catcher.signals for catcher in _catchers)


def _release_workers() -> None:
    _own_flags()[signal.SIGTERM] = False


def _shield(parent_catches: MutableSequence[int]) -> None:
    def handle(number: int, frame: FrameType | None) -> None:
        if not parent_catches[number]:
            os._exit(0)  # as torch does; with another code the parent would raise from SIGCHLD

    for number in range(len(parent_catches)):
        is_fatal = number in WARNING_SIGNALS and signal.getsignal(number) == signal.SIG_DFL
        if parent_catches[number] or is_fatal or number == signal.SIGTERM:
            signal.signal(number, handle)


@functools.cache
def _register_hooks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def _before_fork() -> None:
    if _catchers and _is_starting_loader():
        _own_flags()


def _after_fork() -> None:
    """Shield the worker of any `DataLoader`. Other children get the earlier handlers back."""
    if not _catchers:
        return
    flags = _shared_flags.get(os.getppid())
    if flags is not None and _is_starting_loader():
        _catchers.clear()
        _shield(flags)
        _keep_shield_in_torch_worker(flags)
    else:
        for catcher in _catchers[::-1]:  # or `Process.terminate` would have no effect
            catcher.uninstall()


def _is_starting_loader() -> bool:
    """Tell whether the caller is the constructor of a loader's iterator, which forks workers."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_LOADER_PACKAGES) and frame.f_code.co_name == "__init__":
            return True
    return False


def _keep_shield_in_torch_worker(flags: MutableSequence[int]) -> None:
    """Wrap the private function with which a new worker sets its own handlers, if it exists."""
    module = sys.modules.get("torch.utils.data._utils.signal_handling")
    set_handlers = getattr(module, "_set_worker_signal_handlers", None)
    if set_handlers is None:
        return

    def set_handlers_and_shield() -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        set_handlers()
        _shield(flags)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    vars(module)["_set_worker_signal_handlers"] = set_handlers_and_shield
