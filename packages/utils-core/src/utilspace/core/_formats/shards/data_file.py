"""The data file of a rank: boxes of arrays end to end, each as tiles with a checksum."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box, Shape
from ..._stores.protocol import Blob, Sink
from ..blobs import fill
from ..checksums import crc32
from ..errors import DamagedFileError
from .tiles import CRC_BYTES, Piece, strips, tile_shape

_WRITE_BYTES = 1 << 19  # whole pages cost the kernel less, and so does data in the CPU's cache
_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end with their own


class DataWriter:
    """Appends pieces to a new data file, which need not be seekable. Call `flush` at the end."""

    def __init__(self, file: Sink, name: str, rank: int) -> None:
        self._file = file
        self._name = name
        self._rank = rank
        self._buffer = np.empty(4 * _WRITE_BYTES, np.uint8).data
        self._buffered = 0
        self._written = 0

    @property
    def size(self) -> int:
        """The length of the file so far."""
        return self._written + self._buffered

    def write(self, array: NDArray[Any], corner: Shape) -> Piece:
        """Write an array that is not empty as the box from `corner` on."""
        box = Box(corner, array.shape)
        piece = Piece(self._rank, self.size, box, tile_shape(array.shape, array.itemsize))
        for strip in strips(box, piece.tile, array.itemsize, box):
            data = self._reserve(strip.size)
            # The copy also keeps the checksums true of an array that is changing.
            strip.in_file(data, array.dtype)[...] = strip.in_box(array)
            for start in range(0, strip.size, strip.stride):
                end = start + strip.stride - CRC_BYTES
                crc = _checksum(data[start:end], self._name, piece.offset + strip.offset + start)
                data[end : end + CRC_BYTES] = crc.to_bytes(CRC_BYTES, "little")
            if self._buffered >= _WRITE_BYTES:
                self._write_out(self._buffered - self._buffered % _WRITE_BYTES)
        return piece

    def flush(self) -> None:
        """Pass on what is left in the buffer."""
        self._write_out(self._buffered)

    def _reserve(self, count: int) -> memoryview:
        start, self._buffered = self._buffered, self._buffered + count
        if self._buffered > len(self._buffer):  # a single element may be larger than a tile
            self._buffer = memoryview(bytearray(self._buffer).ljust(self._buffered))
        return self._buffer[start : self._buffered]

    def _write_out(self, count: int) -> None:
        self._file.write(self._buffer[:count])
        self._written += count
        self._buffered -= count
        self._buffer[: self._buffered] = self._buffer[count : count + self._buffered]


def read_piece(
    file: Blob,
    name: str,
    piece: Piece,
    dtype: np.dtype[Any],
    box: Box,
    target: NDArray[Any] | None,
) -> None:
    """Verify the tiles of a piece that a box touches, and copy its part of them to `target`."""
    buffer = memoryview(b"")
    for strip in strips(piece.box, piece.tile, dtype.itemsize, box):
        if len(buffer) < strip.size:
            buffer = np.empty(strip.size, np.uint8).data
        data, offset = buffer[: strip.size], piece.offset + strip.offset
        fill(file, data, offset)
        for start in range(0, strip.size, strip.stride):
            if _checksum(data[start : start + strip.stride], name, offset + start) != _RESIDUE:
                raise DamagedFileError(
                    f"the checksum of {name} is wrong from byte {offset + start:,}"
                )
        if target is not None:
            strip.in_box(target)[...] = strip.in_file(data, dtype)


def _checksum(data: memoryview, name: str, offset: int) -> int:
    """Cover the tile's place too, so that a sound tile from elsewhere fails."""
    return crc32(data, crc32(f"{name}@{offset}".encode()))
