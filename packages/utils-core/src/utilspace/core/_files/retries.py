"""Trying again after the errors that network mounts give for a moment."""

import errno
import time
from collections.abc import Callable, Collection
from typing import TypeVar

T = TypeVar("T")

PASSING = (errno.ESTALE, errno.EIO)
PASSING_IN_A_RACE = (*PASSING, errno.EPERM)  # SFTP has no code for "exists"
PATIENCE = 10.0  # seconds


def persistently(action: Callable[[], T], errors: Collection[int] = PASSING) -> T:
    """Return `action()`, which is called again, after a pause, while it fails in those ways."""
    waited, pause = 0.0, 0.01
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno not in errors or waited >= PATIENCE:
                raise
        time.sleep(pause)
        waited, pause = waited + pause, min(2 * pause, 1.0)
