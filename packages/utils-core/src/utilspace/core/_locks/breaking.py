"""Removing a stale lock file without ever removing its successor.

Between one waiter's finding a file stale and deleting it, another could delete it too and take the
lock. So a waiter first takes a guard, and checks again while it holds that. The guard is itself a
lock file, broken in the same way should its holder die.
"""

import functools
import os
import time
import zlib

from .claims import Claim, delete, read_state

# Bounds on a guard's expiry: long enough for a holder that is paused, short enough to wait out.
_MIN_GUARD_AGE, _MAX_GUARD_AGE = 5.0, 120.0


def claim_if_free(path: str, max_age: float) -> Claim | None:
    """Create the lock file, unless it exists or a waiter is about to delete that path."""
    if _is_being_broken(path, max_age):
        return None
    started = time.monotonic()
    claim = Claim.create(path, max_age)
    if claim is None:
        return None
    try:
        if time.monotonic() - started > max_age / 2:
            # We were held up before the heartbeat began, so the file may have looked abandoned.
            claim.touch()
            if _is_being_broken(path, max_age) or not claim.is_ours():
                claim.abandon()
                return None
    except BaseException:  # after Ctrl-C, nobody would have the claim to release it
        claim.release()
        raise
    return claim


def remove_if_stale(path: str, max_age: float) -> bool:
    """Delete the lock file if it is stale and we get the guard; return whether we did."""
    if not _is_stale(path, max_age):
        return False
    guard_path, guard_age = _guard(path, max_age)
    remove_if_stale(guard_path, guard_age)
    guard = claim_if_free(guard_path, guard_age)
    if guard is None:
        return False
    try:
        may_delete = _is_stale(path, max_age) and guard.is_ours()
        if may_delete:
            delete(path)
    finally:
        guard.release()
    return may_delete


def _is_stale(path: str, max_age: float) -> bool:
    state = read_state(path, max_age)
    if state is None or not state.is_stale():
        return False
    # The holder may have unlocked before it exited, and another process locked since.
    try:
        now = os.lstat(path)
    except FileNotFoundError:
        return False
    same_mtime = now.st_mtime_ns == state.status.st_mtime_ns  # inode numbers are reused
    return same_mtime and os.path.samestat(now, state.status)


def _is_being_broken(path: str, max_age: float) -> bool:
    guard_path, guard_age = _guard(path, max_age)
    return os.access(guard_path, os.F_OK) and not remove_if_stale(guard_path, guard_age)


@functools.lru_cache(maxsize=64)
def _guard(path: str, max_age: float) -> tuple[str, float]:
    """Return the path of the guard for breaking `path`, and the age at which it expires."""
    directory, name = os.path.split(path)
    checksum = zlib.crc32(os.fsencode(name))  # the name may already have the maximum length
    guard_path = os.path.join(directory, f".utilspace-break-{checksum:08x}")
    return guard_path, min(max(max_age, _MIN_GUARD_AGE), _MAX_GUARD_AGE)
