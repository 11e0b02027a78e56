"""Single steps on a lock file: creating it, reading its state, and deleting it."""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from .._files.retries import PASSING, PASSING_IN_A_RACE, persistently
from .heartbeat import heartbeat
from .holder import Holder, new_record, parse_record

T = TypeVar("T")

_WINDOWS = os.name == "nt"
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_READ = sum(getattr(os, flag, 0) for flag in ("O_RDONLY", "O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
_MAX_RECORD = 1024  # bytes
_MIN_INTERVAL, _MAX_INTERVAL = 0.01, 4.0  # seconds between touches


class Claim:
    """A lock file that this process created. It stays open, and its mtime is refreshed."""

    def __init__(self, path: str, descriptor: int) -> None:
        self.path = path
        self._descriptor = descriptor
        self._is_open = True
        self._record = new_record()
        self._heartbeat = heartbeat()

    @classmethod
    def create(cls, path: str, max_age: float) -> "Claim | None":
        """Create the file, and its directory if need be; return None if it exists."""
        opened: list[int] = []
        claim = None
        try:
            _create_exclusively(path, opened)
            if not opened:
                return None
            descriptor = opened[0]
            claim = cls(path, descriptor)
            with suppress(OSError):  # on a full disk, the lock is held all the same
                os.write(descriptor, claim._record)
                os.close(os.dup(descriptor))  # NFS and object stores publish the data on a close
            interval = max(_MIN_INTERVAL, min(max_age / 4, _MAX_INTERVAL))
            claim._heartbeat.add(claim.touch, interval)
        except BaseException:  # after Ctrl-C, an empty file would block others until it expires
            if opened:
                (claim or cls(path, opened[0])).release()
            raise
        return claim

    @property
    def token(self) -> str:
        """What tells this claim from any other."""
        return self._record.split()[-1].decode()

    def touch(self) -> None:
        """Set the mtime to now, through the descriptor: the path may be another holder's by now."""
        with suppress(OSError):
            if _WINDOWS:  # it needs the path, which is safe: an open file cannot be replaced
                os.utime(self.path)
            else:
                os.utime(self._descriptor)

    def is_ours(self) -> bool:
        """Return whether the path still leads to our file."""
        try:
            status, content = _read(self.path)
            if parse_record(content) or not self._is_open:  # inode numbers are reused, or made up
                return content == self._record
            return os.path.samestat(status, os.fstat(self._descriptor))
        except OSError:
            return False

    def release(self) -> bool:
        """Delete the file if it is still ours, and return whether it was. A repeat is harmless."""
        try:
            return self._delete_and_close()
        except BaseException:
            # After Ctrl-C the file must not stay: its holder lives, so it would not be stale.
            with suppress(OSError):
                self._delete_and_close()
            self.abandon()
            raise

    def abandon(self) -> None:
        """Close the file, and leave the path alone."""
        self._heartbeat.discard(self.touch)
        if self._is_open:
            self._is_open = False
            with suppress(OSError):  # NFS reports a full disk only on close
                os.close(self._descriptor)

    def _delete_and_close(self) -> bool:
        ours = self.is_ours()
        if ours and not _WINDOWS:
            delete(self.path)  # before the heartbeat stops, so that it cannot go stale
        self.abandon()
        # Delete after closing too: Windows needs that, and object-store mounts upload on close.
        if ours and (_WINDOWS or self.is_ours()):
            delete(self.path)
        return ours


class LockState(NamedTuple):
    """A lock file at one moment."""

    path: str
    status: os.stat_result
    holder: Holder | None
    is_old: bool

    def is_stale(self) -> bool:
        """Return whether the file may be removed."""
        if self.is_old:
            return True
        if self.path.endswith(".returnn-lock"):
            return False  # RETURNN's file cache asserts that a killed holder's files are old
        return self.holder is not None and self.holder.process.is_dead()


def read_state(path: str, max_age: float) -> LockState | None:
    """Return what is known of the lock file at `path`, or None if there is none."""
    # Read the clock before and after the file, so that a pause in between cannot make it seem old.
    earliest = time.time() - max_age
    try:
        status, content = _read(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    is_old = not earliest <= status.st_mtime <= time.time() + max_age
    return LockState(path, status, parse_record(content), is_old)


def delete(path: str) -> None:
    """Delete a file if it is there."""
    with suppress(FileNotFoundError):
        persistently(lambda: _retry_on_windows(lambda: os.unlink(path)))


def _read(path: str) -> tuple[os.stat_result, bytes]:
    """Return the status and content of a file; no content if it may not be read."""

    def attempt() -> tuple[os.stat_result, bytes]:
        descriptor = os.open(path, _READ)  # NFS may answer `stat` from a cache, but not `open`
        try:
            return os.fstat(descriptor), os.read(descriptor, _MAX_RECORD)
        finally:
            os.close(descriptor)

    def attempt_or_status() -> tuple[os.stat_result, bytes]:
        try:
            return attempt()
        except FileNotFoundError:
            raise  # `lstat` may still find it in a cache
        except OSError as error:
            status = _retry_on_windows(lambda: os.lstat(path))
            if error.errno in PASSING:
                raise
            return status, b""

    return persistently(attempt_or_status)


def _create_exclusively(path: str, opened: list[int], retries: int = 10) -> None:
    """Create the file unless it exists, and append its descriptor to `opened`."""

    def attempt() -> None:
        try:
            # Signal handlers run as soon as a call returns to Python, and one that raises would
            # lose the descriptor. With `map`, it is stored before that.
            _retry_on_windows(lambda: opened.extend(map(os.open, [path], [_CREATE], [0o666])))
        except OSError as error:
            is_lost_race = error.errno == errno.EPERM and os.path.lexists(path)
            if not (is_lost_race or isinstance(error, FileExistsError)):
                raise

    try:
        persistently(attempt, PASSING_IN_A_RACE)
        return
    except FileNotFoundError:
        if not retries:
            raise
    with suppress(FileExistsError, FileNotFoundError):  # a cleaner may remove it as we make it
        persistently(lambda: os.makedirs(os.path.dirname(path)), PASSING_IN_A_RACE)
    _create_exclusively(path, opened, retries - 1)


def _retry_on_windows(step: Callable[[], T]) -> T:
    """Windows denies access to a file that another process is reading or deleting: try again."""
    if _WINDOWS:
        for _ in range(50):
            with suppress(PermissionError):
                return step()
            time.sleep(0.01)
    return step()
