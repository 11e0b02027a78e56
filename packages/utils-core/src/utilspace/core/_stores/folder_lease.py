"""The lease on a folder of a file system: a lock file, and a staging folder beside it.

A file system cannot replace a file on a condition. So the holder moves files in and out of place
only by renames from and to its own staging folder. A successor removes that folder, which makes any
such rename fail, however late it comes. The lock file leaves by the same way.
"""

import os
from collections.abc import Hashable
from contextlib import suppress

from .._files.atomic import sync_directory, sync_file
from .._files.retries import PASSING_IN_A_RACE, forget_lookup, persistently
from .._locks.claims import Claim, LockState, delete, read_state
from . import lease
from .lease import Lease, LeaseLostError, Sighting

LOCK_NAME = ".utilspace-writer.lock"
_STAGING_PREFIX = ".utilspace-writer-"
_STAGED_NAMES = "new", "old", "keep"


class FolderLease(Lease):
    """The lock file is that of `LockFile`, whose heartbeat is its mtime."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self._path = os.path.join(folder, LOCK_NAME)
        self._held: Claim | None = None
        self._staging = ""
        self._has_staging = False  # it is made late, so that a full disk can first be swept

    def put(self, path: str, data: bytes, sync: bool = True) -> None:
        def attempt() -> None:
            staged = self._stage("new")
            with open(staged, "wb") as file:
                file.write(data)
                file.flush()
                if sync:
                    sync_file(file.fileno())
            self.confirm()
            os.replace(staged, path)

        try:
            persistently(attempt, PASSING_IN_A_RACE)
        except OSError:
            self.confirm()  # a lost lease is the better explanation
            raise
        if sync:
            sync_directory(os.path.dirname(path))

    def remove(self, path: str) -> None:
        def attempt() -> None:
            staged = self._stage("old")
            self.confirm()
            os.replace(path, staged)
            delete(staged)

        try:
            persistently(attempt)
        except OSError as error:
            self.confirm()  # what is missing may be the staging folder
            if not isinstance(error, FileNotFoundError):
                raise

    def release(self) -> None:
        held = self._held
        if held is None:
            return
        try:
            with suppress(OSError, LeaseLostError):
                staged = self._stage("old")
                self.confirm()
                held.abandon()  # Windows renames no open file
                os.replace(self._path, staged)
        finally:
            self._held = None
            held.release()
            with suppress(OSError):
                _remove_staging(self._staging)

    def _look(self) -> Sighting | None:
        state = self._state()
        if state is None:
            return None
        if state.holder is None:
            return Sighting(_version(state), f"an unknown process holds {self._path}")
        who = f"process {state.holder.process.pid} on {state.holder.host} holds {self._path}"
        return Sighting(_version(state), who, state.holder.process.is_dead())

    def _claim(self, seen: Sighting | None) -> bool:
        state, names = self._state(), set()
        if state is not None:
            if seen is None or _version(state) != seen.version:
                return False
            # A listing may be stale, so the last holder's folder is removed by its name too.
            name = _STAGING_PREFIX + (state.holder.token if state.holder else "unknown")
            self._break(state, os.path.join(self.folder, name))
            names.add(name)
        self._held = Claim.create(self._path, 4 * lease.PATIENCE / lease.BEATS_IN_PATIENCE)
        if self._held is None:
            return False
        self._staging = os.path.join(self.folder, _STAGING_PREFIX + self._held.token)
        self._has_staging = False
        try:
            names.update(persistently(lambda: os.listdir(self.folder)))
            self.confirm()  # after listing, so that no successor's folder is among them
            for name in names:
                if name.startswith(_STAGING_PREFIX):
                    _fence_off(os.path.join(self.folder, name))
        except BaseException:
            self.release()
            raise
        return True

    def _break(self, stale: LockState, staging: str) -> None:
        """Move a stale lock into its holder's staging folder, which a quicker waiter removes."""

        def is_unchanged() -> bool:
            state = self._state()
            return state is not None and _version(state) == _version(stale)

        try:
            with suppress(FileExistsError):
                os.mkdir(staging)
            if is_unchanged():
                os.replace(self._path, os.path.join(staging, "old"))
        except OSError:  # also on a full disk, or if that folder is another user's
            if is_unchanged():
                delete(self._path)

    def _state(self) -> LockState | None:
        forget_lookup(self._path)
        return read_state(self._path, lease.PATIENCE)

    def _is_held(self) -> bool:
        forget_lookup(self._path)
        if self._has_staging:
            try:
                persistently(lambda: os.stat(self._staging))
            except FileNotFoundError:
                return False
        return self._held is not None and self._held.is_ours()

    def _stage(self, name: str) -> str:
        """Make the staging folder only once, so that no cached sight of the lock undoes a fence."""
        if not self._has_staging:
            with suppress(FileExistsError):
                os.mkdir(self._staging)
            with open(os.path.join(self._staging, "keep"), "wb"):
                self._has_staging = True  # a mount of a bucket would forget an empty folder
        return os.path.join(self._staging, name)


def _version(state: LockState) -> Hashable:
    return state.holder, state.status.st_mtime_ns


def _fence_off(staging: str) -> None:
    """Remove a staging folder. An NFS client goes on using one that was only renamed."""
    moved = os.path.join(os.path.dirname(staging), _STAGING_PREFIX + os.urandom(8).hex())
    with suppress(FileNotFoundError):
        persistently(lambda: os.replace(staging, moved))
    _remove_staging(moved)


def _remove_staging(staging: str) -> None:
    for name in _STAGED_NAMES:
        delete(os.path.join(staging, name))
    with suppress(OSError):  # NFS keeps a file there for as long as this machine has it open
        persistently(lambda: os.rmdir(staging))
