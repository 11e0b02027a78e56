"""Noticing that the job is about to be stopped."""

import math
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import ClassVar, Self

from .._system.threads import unfinished_work
from .group import Group
from .lookup import get_world_size, group_size
from .signals import SignalCatcher
from .workers import WARNING_SIGNALS

_POLL_INTERVAL = 60  # seconds between questions to Slurm, in case the limit is changed


class Preemption:
    """Within a `with` block, note a scheduler's warning instead of dying of it.

    The loop asks `requested()` once a step, and saves and stops when it is true. The signals do
    nothing else, however often they come, and the workers of a torch `DataLoader` survive them.
    Leaving the block waits for a background save of `Checkpoints`, and then restores the
    handlers. Enter it in the main thread.

    This class serves one process. Those of `utilspace.torch` and `utilspace.jax` make all ranks
    stop at the same step. Blocks may nest, and an inner one hears of an earlier signal. Within
    one, JAX's `reached_preemption_sync_point` hears nothing.

    A loader other than `step_loader` must start its workers within the block. Spawned ones are
    exposed while they start up, and a fork server must not be running already. Other child
    processes, such as those of a `multiprocessing.Pool`, get the earlier handlers.

    Args:
        signals: The signals that ask for a stop. Windows has no SIGUSR1.
        margin: Also stop once Slurm's time limit is less than this many seconds away. Each rank
            asks `squeue` once a minute in the background, or less often with over 60 ranks, and
            warns if it gets no answer. Outside Slurm it has no effect.

    Raises:
        ValueError: If a signal is unknown or cannot be caught, `margin` is negative, or the block
            is entered in another thread.

    Examples:
        >>> import signal
        >>> with Preemption() as preemption:
        ...     for step in range(100):
        ...         if step == 3:
        ...             signal.raise_signal(signal.SIGTERM)
        ...         if preemption.requested():
        ...             break
        >>> step
        3
    """

    __module__ = "utilspace.core"

    _group: ClassVar[type[Group]] = Group

    def __init__(
        self, signals: Iterable[int] = WARNING_SIGNALS, *, margin: float | None = None
    ) -> None:
        if margin is not None and not margin >= 0:
            raise ValueError(f"expected margin to be 0 or more seconds, found {margin!r}")
        if isinstance(signals, int):
            signals = [signals]
        self._signals = [signal.Signals(number) for number in signals]
        for number in self._signals:
            if number.name in ("SIGKILL", "SIGSTOP"):
                raise ValueError(f"expected signals that can be caught, found {number.name}")
        self._margin = margin
        self._catcher: SignalCatcher | None = None
        self._clock: _SlurmClock | None = None
        self._was_asked = False
        self._is_agreed = False

    def __enter__(self) -> Self:
        if self._catcher is not None and self._catcher.is_installed:
            raise RuntimeError("this Preemption is already in use by another `with` block")
        self._was_asked = self._is_agreed = False
        self._catcher = SignalCatcher(self._signals)
        try:
            self._catcher.install()
            if self._margin is not None and os.environ.get("SLURM_JOB_ID"):
                self._clock = _SlurmClock(self._margin)
        except BaseException:
            self._catcher.uninstall()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            # Schedulers repeat their signal, which must not kill the last save.
            for work in list(unfinished_work):
                work.settle(after_an_error=kind not in (None, SystemExit))
        finally:
            if self._catcher is not None:
                self._catcher.uninstall()

    def requested(self) -> bool:
        """Tell whether the job should save and stop. Once true, it stays true.

        With a process group this is a collective: every rank must call it equally often.

        Raises:
            RuntimeError: If the `with` block has not been entered.
        """
        if self._catcher is None:
            raise RuntimeError("no signal is caught yet: write `with Preemption() as preemption:`")
        if not self._was_asked:
            self._was_asked = True
            self._catcher.reinstall()
        if not self._is_agreed:
            is_late = self._clock is not None and self._clock.is_late()
            self._is_agreed = self._on_any_rank(bool(self._catcher.caught) or is_late)
        return self._is_agreed

    def _on_any_rank(self, flag: bool) -> bool:
        group = self._group()
        if group.size > 1:
            return group.any(flag)
        if group_size() > 1:
            warnings.warn(
                "this Preemption hears only its own process, so the other ranks will hang when it "
                "stops; import it from utilspace.torch or utilspace.jax, whichever has the group",
                RuntimeWarning,
                stacklevel=3,
            )
        return flag


class _SlurmClock:
    """Counts down to the job's time limit. Only the first question to Slurm is waited for."""

    def __init__(self, margin: float) -> None:
        self._margin = margin
        self._deadline = math.inf
        self._interval = _POLL_INTERVAL
        # However many ranks there are, the controller gets at most one question a second.
        with suppress(ValueError):  # odd rank variables are no reason to miss the time limit
            self._interval = max(_POLL_INTERVAL, get_world_size())
        self._asked_at = time.monotonic()
        if not self._ask():
            warnings.warn(
                "squeue did not tell the job's time limit, so `margin` has no effect until it does",
                RuntimeWarning,
                stacklevel=3,
            )

    def is_late(self) -> bool:
        now = time.monotonic()
        if now - self._asked_at > self._interval:
            self._asked_at = now
            threading.Thread(target=self._ask, name="squeue", daemon=True).start()
        return self._deadline - now < self._margin

    def _ask(self) -> bool:
        from .._system.schedulers import slurm_time_left  # `subprocess` is slow to import

        seconds = slurm_time_left()
        if seconds is None:
            return False
        self._deadline = time.monotonic() + seconds
        return True
