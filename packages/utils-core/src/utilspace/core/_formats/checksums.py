"""CRC-32 and deflate: by isal where it is installed, else by zlib."""

import zlib
from collections.abc import Iterable
from types import ModuleType
from typing import IO

STEP = 1 << 19  # bytes read or written in one go: they stay in the CPU's cache for the checksum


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


class ChecksumWriter:
    """Writes from arrays that another thread may be changing.

    Each piece is copied first, so the checksum is that of the bytes that reach the file.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._buffer = memoryview(bytearray(STEP))

    def write(self, chunks: Iterable[memoryview]) -> int:
        """Write the chunks, and return their CRC-32."""
        crc = 0
        for chunk in chunks:
            for start in range(0, len(chunk), STEP):
                piece = chunk[start : start + STEP]
                copy = self._buffer[: len(piece)]
                copy[:] = piece
                crc = crc32(copy, crc)
                self._file.write(copy)
        return crc
