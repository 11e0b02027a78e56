"""Writing a file together with its checksums."""

from collections.abc import Iterable
from typing import IO

from .._arrays.crc import crc32, library

__all__ = ["STEP", "ChecksumWriter", "crc32", "library"]

STEP = 1 << 19  # bytes read or written in one go: they stay in the CPU's cache for the checksum


class ChecksumWriter:
    """Writes a file from arrays that another thread may be changing. End with `flush`.

    Each piece is copied first, so the checksum is that of the bytes that reach the file. They go
    there in aligned blocks, which Linux caches in large pages that are much quicker to map.

    Attributes:
        offset: How many bytes have been given to `write`.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.offset = 0
        self._file = file
        self._block = memoryview(bytearray(STEP))
        self._filled = 0

    def write(self, chunks: Iterable[bytes | memoryview]) -> int:
        """Write the chunks, and return their CRC-32."""
        crc = 0
        for chunk in chunks:
            self.offset += len(chunk)
            rest = memoryview(chunk)
            while rest:
                copy = self._block[self._filled : self._filled + len(rest)]
                copy[:] = rest[: len(copy)]
                crc = crc32(copy, crc)
                rest = rest[len(copy) :]
                self._filled += len(copy)
                if self._filled == STEP:
                    self.flush()
        return crc

    def flush(self) -> None:
        """Pass what is left in the block on to the file."""
        self._file.write(self._block[: self._filled])
        self._filled = 0
