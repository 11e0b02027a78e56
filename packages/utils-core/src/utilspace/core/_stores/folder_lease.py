"""The lease on a folder of a file system: a lock file, and a staging folder beside it.

A file system cannot replace a file on a condition. So the holder moves files in and out of place
only by renames from and to its own staging folder. A successor removes that folder, which makes any
such rename fail, however late it comes.
"""

import os
import shutil
from contextlib import suppress

from .._files.atomic import sync_directory, sync_file
from .._files.retries import PASSING_IN_A_RACE, persistently
from .._locks.claims import Claim, delete, read_state
from . import lease
from .lease import Lease, Sighting

LOCK_NAME = ".utilspace-writer.lock"
_STAGING_PREFIX = ".utilspace-writer-"
_STAGED_NAMES = "new", "old"


class FolderLease(Lease):
    """The lock file is that of `LockFile`, whose heartbeat is its mtime."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self._path = os.path.join(folder, LOCK_NAME)
        self._held: Claim | None = None
        self._staging = ""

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
        except FileNotFoundError:  # either the file is gone, or the staging folder
            self.confirm()

    def release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            shutil.rmtree(self._staging, ignore_errors=True)
            held.release()

    def _look(self) -> Sighting | None:
        state = read_state(self._path, lease.PATIENCE)
        if state is None:
            return None
        holder, version = state.holder, (state.holder, state.status.st_mtime_ns)
        if holder is None:
            return Sighting(version, f"an unknown process holds {self._path}")
        who = f"process {holder.process.pid} on {holder.host} holds {self._path}"
        return Sighting(version, who, holder.process.is_dead())

    def _claim(self, seen: Sighting | None) -> bool:
        state = read_state(self._path, lease.PATIENCE)
        if state is not None:
            if seen is None or (state.holder, state.status.st_mtime_ns) != seen.version:
                return False
            delete(self._path)
        self._held = Claim.create(self._path, 4 * lease.PATIENCE / lease.BEATS_IN_PATIENCE)
        if self._held is None:
            return False
        self._staging = os.path.join(self.folder, _STAGING_PREFIX + self._held.token)
        try:
            # A listing may be stale, so the last holder's folder is removed by its name too.
            names = set(persistently(lambda: os.listdir(self.folder)))
            if state is not None and state.holder is not None:
                names.add(_STAGING_PREFIX + state.holder.token)
            self.confirm()  # after listing, so that no successor's folder is among them
            for name in names:
                if name.startswith(_STAGING_PREFIX):
                    _fence_off(os.path.join(self.folder, name))
        except BaseException:
            self.release()
            raise
        return True

    def _is_held(self) -> bool:
        return self._held is not None and self._held.is_ours()

    def _stage(self, name: str) -> str:
        self.confirm()
        os.makedirs(self._staging, exist_ok=True)
        return os.path.join(self._staging, name)


def _fence_off(staging: str) -> None:
    """Remove a staging folder. An NFS client goes on using one that was only renamed."""
    moved = staging if staging.endswith("~") else staging + "~"
    with suppress(FileNotFoundError):
        persistently(lambda: os.replace(staging, moved))
    for name in _STAGED_NAMES:
        delete(os.path.join(moved, name))
    shutil.rmtree(moved, ignore_errors=True)
