"""Catching signals in the training process."""

import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import FrameType

from . import workers

_catchers: list["SignalCatcher"] = []
"""The catchers that are installed in this process, outermost first."""
_masks: dict[int, Iterable[int]] = {}
"""For each thread that is forking, its signal mask from before."""


class SignalCatcher:
    """Handlers that only note which signals came."""

    def __init__(self, signals: Iterable[int]) -> None:
        self.signals = frozenset(signals)
        self.caught: set[int] = set()
        self._undo = ExitStack()

    @property
    def is_installed(self) -> bool:
        """Whether this is between `install` and `uninstall`."""
        return self in _catchers

    def install(self) -> None:
        """Take the signals over. After a failure, `uninstall` gives back those that were taken."""
        if sys.platform != "win32":  # Windows sends no signal to a whole job
            _register_fork_hooks()
            workers.prepare()
        _catchers.append(self)
        self._undo.callback(_tell_workers)
        self._undo.callback(_catchers.remove, self)
        for outer in _catchers:  # a warning that came before this block still holds
            self.caught |= outer.caught & self.signals
        for number in self.signals:
            restore = _save_handler(number)
            signal.signal(number, _note)
            self._undo.callback(restore)
        _tell_workers()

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


def _note(number: int, frame: FrameType | None) -> None:
    for catcher in _catchers:
        if number in catcher.signals:
            catcher.caught.add(number)


def _signals() -> set[int]:
    return {number for catcher in _catchers for number in catcher.signals}


def _tell_workers() -> None:
    workers.publish(_signals())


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


@functools.cache
def _register_fork_hooks() -> None:
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_start_child)


def _block() -> None:
    """Block our signals over a fork, so that the child's inherited handler swallows none."""
    if _catchers:
        _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _signals())
        workers.warn_if_unsupported()  # torch may have been imported since `install`


def _unblock() -> None:
    mask = _masks.pop(threading.get_ident(), None)
    if mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _start_child() -> None:
    """Shield the worker of any `DataLoader`. Other children get the earlier handlers back."""
    if _catchers and workers.is_starting_loader():
        _catchers.clear()
        workers.shield_forked_worker()
    for catcher in _catchers[::-1]:  # or `Process.terminate` would have no effect
        catcher.uninstall()
    _unblock()
