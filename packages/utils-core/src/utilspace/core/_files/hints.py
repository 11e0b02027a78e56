"""Telling the kernel how a large file will be written. It is free to ignore that."""

import os
import sys
from contextlib import suppress

_KEEP_SIZE = 1


def reserve_space(descriptor: int, size: int) -> None:
    """Let Linux allocate a file's blocks at once, which costs less than write by write.

    The file's length stays as it is. `os.posix_fallocate` would change it, and where there is no
    such call, as on older NFS, would write to every block.
    """
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):  # not every C library has it
            fallocate = ctypes.CDLL(None).fallocate64
            fallocate(descriptor, _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))


def start_writeback(descriptor: int, offset: int) -> None:
    """Let the disk start on what was written from `offset` on, without waiting for it."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # it drops only clean pages, and these are still dirty
            os.posix_fadvise(descriptor, offset, 0, os.POSIX_FADV_DONTNEED)
