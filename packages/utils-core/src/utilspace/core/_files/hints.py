"""Telling the kernel how a large file will be written. It is free to ignore that."""

import errno
import os
import sys
from contextlib import suppress

_KEEP_SIZE = 1


def reserve_space(descriptor: int, size: int) -> None:
    """Let Linux allocate an empty file's blocks at once, which costs less than write by write.

    The file stays empty. `os.posix_fallocate` would lengthen it, and where there is no such call,
    as on older NFS, would write to every block.
    """
    if sys.platform != "linux":
        return
    import ctypes

    fallocate = getattr(ctypes.CDLL(None, use_errno=True), "fallocate64", None)
    if fallocate is None:  # not every C library has it
        return
    failed = fallocate(descriptor, _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))
    if failed and ctypes.get_errno() in (errno.ENOSPC, errno.EDQUOT):
        # Free the partial allocation, which ext4 keeps. Do not raise: compressed, the data may fit.
        os.ftruncate(descriptor, 0)


def start_writeback(descriptor: int, offset: int) -> None:
    """Let the disk start on what was written from `offset` on, without waiting for it."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # DONTNEED starts writing dirty pages, and leaves them cached
            os.posix_fadvise(descriptor, offset, 0, os.POSIX_FADV_DONTNEED)
