"""Getting past the passing errors and the cached answers of network mounts."""

import errno
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

PASSING = (errno.ESTALE, errno.EIO)
PASSING_IN_A_RACE = (*PASSING, errno.EPERM)  # SFTP has no code for "exists"
PATIENCE = 10.0  # seconds from the first error, which may itself come after a long stall


def persistently(action: Callable[[], T], errors: Collection[int] = PASSING) -> T:
    """Return `action()`, which is called again, after a pause, while it fails in those ways."""
    failed_at, pause = None, 0.01
    while True:
        try:
            return action()
        except OSError as error:
            failed_at = failed_at or time.monotonic()
            if error.errno not in errors or time.monotonic() - failed_at >= PATIENCE:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 1.0)


def forget_lookup(path: str) -> None:
    """Make NFS look a name up anew. It keeps its last answer until the parent is opened."""
    for parent in Path(path).absolute().parents:
        with suppress(OSError):
            os.close(os.open(parent, os.O_RDONLY))
            return
