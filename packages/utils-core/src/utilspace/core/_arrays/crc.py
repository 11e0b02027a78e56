"""CRC-32 and deflate: by isal where it is installed, else by zlib."""

import zlib
from types import ModuleType


def _fastest_library() -> ModuleType:
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib
    return isal_zlib


library = _fastest_library()


def crc32(data: bytes | memoryview, start: int = 0) -> int:
    """Return the CRC-32 of `data`, continuing from `start`, that of the bytes before it."""
    return int(library.crc32(data, start))
