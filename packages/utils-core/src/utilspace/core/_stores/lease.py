"""The right of one job to change a run's folder, and how it passes to the next job."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import NamedTuple

PATIENCE = 20.0  # seconds without a heartbeat, after which a holder counts as dead
BEATS_IN_PATIENCE = 5

_log = logging.getLogger("utilspace")


class LeaseLostError(RuntimeError):
    """This job is no longer the writer of a folder."""


class Sighting(NamedTuple):
    """A lease that someone holds, as it was at one moment.

    Attributes:
        version: Changes with each heartbeat, and never repeats.
        holder: Who holds it, in words.
        is_dead: Whether there is proof that the holder has ended, as on the same machine.
    """

    version: Hashable
    holder: str
    is_dead: bool = False


class Lease(ABC):
    """A lease on one folder. Its holder shows itself alive by a heartbeat.

    No two clocks are compared: a waiter counts by its own how long the lease has not changed. A
    holder may be paused at any point and wake after its successor has started. So it changes the
    files that say what is committed only through `put` and `remove`, which fail then.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._watched: tuple[Hashable, float] | None = None

    def watch(self) -> Sighting | None:
        """Look at the lease, and start the wait for a dead holder unless it is already running."""
        seen = self._look()
        if seen is not None and (self._watched is None or self._watched[0] != seen.version):
            self._watched = seen.version, time.monotonic()
        return seen

    def take(self) -> None:
        """Take the lease once it is free, or raise RuntimeError if its holder is alive."""
        versions: set[Hashable] = set()
        while True:
            # The time is taken first, so that a pause of ours cannot make the lease seem older.
            now, seen = time.monotonic(), self.watch()
            has_lapsed = self._watched is not None and now - self._watched[1] >= PATIENCE
            if (seen is None or seen.is_dead or has_lapsed) and self._claim(seen):
                return
            if seen is not None:
                if not versions:
                    _log.info("waiting for a heartbeat, since %s", seen.holder)
                versions.add(seen.version)
                if len(versions) > 1:
                    raise RuntimeError(
                        f"another job is writing to {self.folder}: {seen.holder}. Give each job "
                        "its own folder. The ranks of one job need the Checkpoints of their "
                        "framework, and an initialised process group"
                    )
            time.sleep(PATIENCE / 100)

    def confirm(self) -> None:
        """Ask the store, and raise `LeaseLostError` unless this object still holds the lease."""
        if not self._is_held():
            raise LeaseLostError(
                f"lost the lock on {self.folder}: another job took it, or the folder is gone"
            )

    @abstractmethod
    def put(self, path: str, data: bytes, sync: bool = True) -> None:
        """Store a small file, whole or not at all, or raise `LeaseLostError`.

        Without `sync` it does not wait for the disk, and a power cut may empty the file.

        However late the call takes effect, it never replaces what a successor has put or pinned.
        For that, `data` must differ from all that the file has held: a bucket's version is a hash.
        """

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file from `put` if it exists, or raise `LeaseLostError`.

        A bucket cannot delete on a condition. There, a request that was on its way when the lease
        passed on still deletes whatever has that name by then, and raises afterwards.
        """

    def pin(self, path: str, renew: Callable[[bytes], bytes]) -> None:  # noqa: B027
        """Keep a predecessor's late `put` from replacing a file, if taking the lease has not.

        `renew` gives other bytes of the same meaning, for a store that goes by versions.
        """

    @abstractmethod
    def release(self) -> None:
        """Stop the heartbeat, and free the lease if this object holds it. A repeat is harmless."""

    @abstractmethod
    def _look(self) -> Sighting | None:
        """Return what the store has now; None if the lease is free."""

    @abstractmethod
    def _claim(self, seen: Sighting | None) -> bool:
        """Take the lease and start the heartbeat, unless it has changed since it was seen so."""

    @abstractmethod
    def _is_held(self) -> bool:
        """Ask the store whether this object took the lease, and nobody has since."""
