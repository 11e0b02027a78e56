"""Removing a stale lock file without ever removing its successor.

Between a waiter's verdict and its deletion of the file, another could delete it too and take the
lock. So waiters take turns, and judge again in their turn. A turn is itself a lock file, broken in
the same way should its holder die.
"""

import functools
import os
import time
import zlib
from contextlib import suppress

from .claims import Claim, delete, look_at

# A turn outlasts a pause of its holder however short `max_age` is, and never blocks for an hour.
_MIN_TURN_AGE, _MAX_TURN_AGE = 5.0, 120.0


def claim_if_free(path: str, max_age: float) -> Claim | None:
    """Create the lock file, unless it exists or a waiter is about to delete that path."""
    if _is_being_broken(path, max_age):
        return None
    started = time.monotonic()
    claim = Claim.create(path, max_age)
    if claim and time.monotonic() - started > max_age / 2:
        # We were held up before the heartbeat began, so the file may have looked abandoned.
        claim.touch()
        if _is_being_broken(path, max_age) or not claim.is_ours():
            claim.abandon()
            return None
    return claim


def remove_if_stale(path: str, max_age: float) -> bool:
    """Delete the lock file if it is stale and it is our turn; return whether we did."""
    if not _is_stale(path, max_age):
        return False
    turn_path, turn_age = _turn(path, max_age)
    remove_if_stale(turn_path, turn_age)
    turn = claim_if_free(turn_path, turn_age)
    if turn is None:
        return False
    try:
        if may_delete := _is_stale(path, max_age) and turn.is_ours():
            delete(path)
    finally:
        turn.release()
    return may_delete


def _is_stale(path: str, max_age: float) -> bool:
    sighting = look_at(path, max_age)
    if sighting and sighting.is_stale():
        # A holder that has ended since we looked may have handed the lock on first.
        with suppress(FileNotFoundError):
            now = os.lstat(path)
            return os.path.samestat(now, sighting.status) and (
                now.st_mtime_ns == sighting.status.st_mtime_ns  # inode numbers are reused
            )
    return False


def _is_being_broken(path: str, max_age: float) -> bool:
    turn_path, turn_age = _turn(path, max_age)
    return os.access(turn_path, os.F_OK) and not remove_if_stale(turn_path, turn_age)


@functools.lru_cache(maxsize=64)
def _turn(path: str, max_age: float) -> tuple[str, float]:
    """Return the path of the turn at breaking `path`, and the age at which it expires."""
    directory, name = os.path.split(path)
    checksum = zlib.crc32(os.fsencode(name))  # the name itself may be as long as names can be
    turn_path = os.path.join(directory, f".utilspace-break-{checksum:08x}")
    return turn_path, min(max(max_age, _MIN_TURN_AGE), _MAX_TURN_AGE)
