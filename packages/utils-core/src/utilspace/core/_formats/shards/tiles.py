"""The data file of a rank: boxes of arrays end to end, each cut into tiles with a checksum.

A reader must take a whole tile to verify it. Tiles are cut along every long axis, so that it
reads little more than it needs whichever way it shards the array.
"""

import functools
import itertools
import math
import os
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..checksums import crc32
from ..errors import DamagedFileError
from ..shared_file import SharedFile

Shape = tuple[int, ...]

TILE_BYTES = 1 << 17
_WIDTH = 8  # times its height: long rows are copied faster, and rows are the usual shards
_CRC_BYTES = 4
_WRITE_BYTES = 1 << 20  # whole pages at a time cost the kernel a third less
_WRITEBACK_BYTES = 16 << 20


class Box(NamedTuple):
    """A part of an array: its first corner and its shape."""

    start: Shape
    shape: Shape

    def overlap(self, other: "Box") -> "Box | None":
        """Return what two boxes share, or None."""
        start, shape = [], []
        for at, length, other_at, other_length in zip(*self, *other, strict=True):
            start.append(max(at, other_at))
            shape.append(min(at + length, other_at + other_length) - start[-1])
            if shape[-1] <= 0:
                return None
        return Box(tuple(start), tuple(shape))

    def index_in(self, outer: "Box") -> tuple[Any, ...]:
        """Return the index of this box in an array that holds another."""
        axes = zip(self.start, self.shape, outer.start, strict=True)
        slices = [slice(at - origin, at - origin + length) for at, length, origin in axes]
        return (*slices, ...)  # the ellipsis keeps an array of no axes from becoming a scalar


class Piece(NamedTuple):
    """A box of an array, and where it is stored."""

    rank: int
    offset: int
    box: Box
    tile: Shape


class _Tile(NamedTuple):
    """A tile of a piece, and its overlap with some box."""

    offset: int
    size: int
    shape: Shape
    in_tile: tuple[Any, ...]
    in_box: tuple[Any, ...]


class TileWriter:
    """Appends pieces to a new data file, which need not be seekable. Call `flush` at the end."""

    def __init__(self, file: IO[bytes], name: str, rank: int) -> None:
        self._file = file
        self._name = name
        self._rank = rank
        self._buffer = memoryview(bytearray(_WRITE_BYTES + TILE_BYTES + _CRC_BYTES))
        self._buffered = 0
        self._written = 0

    @property
    def size(self) -> int:
        """The length of the file so far."""
        return self._written + self._buffered

    def write(self, array: NDArray[Any], start: Shape) -> Piece:
        """Write an array that is not empty as the box at `start`."""
        box = Box(start, array.shape)
        piece = Piece(self._rank, self.size, box, _tile_shape(array.shape, array.itemsize))
        needed = _WRITE_BYTES + array.itemsize + _CRC_BYTES  # a tile has one element at least
        if needed > len(self._buffer):
            self._buffer = memoryview(bytearray(self._buffer).ljust(needed))
        for tile in _tiles(box, piece.tile, array.itemsize, box):
            space = self._buffer[self._buffered : self._buffered + tile.size + _CRC_BYTES]
            # The copy also keeps the checksum true of an array that is changing.
            np.ndarray(tile.shape, array.dtype, space)[...] = array[tile.in_box]
            space[tile.size :] = _checksum(space[: tile.size], self._name, self.size)
            self._buffered += len(space)
            while self._buffered >= _WRITE_BYTES:
                self._write_out(_WRITE_BYTES)
        return piece

    def flush(self) -> None:
        """Put all that was written on the disk."""
        self._write_out(self._buffered)
        self._file.flush()
        os.fsync(self._file.fileno())

    def _write_out(self, count: int) -> None:
        self._file.write(self._buffer[:count])
        self._written += count
        self._buffered -= count
        self._buffer[: self._buffered] = self._buffer[count : count + self._buffered]
        if self._written % _WRITEBACK_BYTES == 0 and hasattr(os, "posix_fadvise"):
            # On dirty pages this only starts the writeback, so the disk works while we do.
            start = self._written - _WRITEBACK_BYTES
            with suppress(OSError):
                os.posix_fadvise(self._file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)


def read_tiles(
    file: SharedFile,
    name: str,
    piece: Piece,
    dtype: np.dtype[Any],
    box: Box,
    target: NDArray[Any] | None,
) -> None:
    """Verify the tiles of a piece that a box touches, and copy its part of them to `target`."""
    buffer = np.empty(math.prod(piece.tile) * dtype.itemsize + _CRC_BYTES, np.uint8).data
    for tile in _tiles(piece.box, piece.tile, dtype.itemsize, box):
        space, offset = buffer[: tile.size + _CRC_BYTES], piece.offset + tile.offset
        _fill(file, name, space, offset)
        if space[tile.size :] != _checksum(space[: tile.size], name, offset):
            raise DamagedFileError(f"the checksum of {name} is wrong from byte {offset:,}")
        if target is not None:
            target[tile.in_box] = np.ndarray(tile.shape, dtype, space)[tile.in_tile]


def stored_size(shape: Shape, tile: Shape, itemsize: int) -> int:
    """Return how many bytes a piece takes in its file."""
    count = math.prod(-(-length // step) for length, step in zip(shape, tile, strict=True))
    return math.prod(shape) * itemsize + count * _CRC_BYTES


@functools.lru_cache(maxsize=128)  # a model has few shapes
def _tiles(stored: Box, tile_shape: Shape, itemsize: int, wanted: Box) -> list[_Tile]:
    """Return the tiles of a stored box that another touches. They are stored in C order."""
    axes = []
    for start, length, step in zip(*stored, tile_shape, strict=True):
        stop = start + length
        axes.append([(at, min(step, stop - at)) for at in range(start, stop, step)])
    tiles, offset = [], 0
    for spans in itertools.product(*axes):
        tile = Box(tuple(at for at, _ in spans), tuple(length for _, length in spans))
        size = math.prod(tile.shape) * itemsize
        common = tile.overlap(wanted)
        if common is not None:
            indices = common.index_in(tile), common.index_in(wanted)
            tiles.append(_Tile(offset, size, tile.shape, *indices))
        offset += size + _CRC_BYTES
    return tiles


@functools.lru_cache(maxsize=1024)
def _tile_shape(shape: Shape, itemsize: int) -> Shape:
    """Halve the longest axis until a tile is small enough, sparing the last one somewhat."""
    tile = list(shape)
    while math.prod(tile) > max(1, TILE_BYTES // itemsize):
        lengths = [*tile[:-1], -(-tile[-1] // _WIDTH)]
        longest = lengths.index(max(lengths))
        if tile[longest] == 1:
            longest = -1
        tile[longest] = -(-tile[longest] // 2)
    return tuple(tile)


def _checksum(data: memoryview, name: str, offset: int) -> bytes:
    """Cover the tile's place too, so that a sound tile from elsewhere fails."""
    return crc32(data, crc32(f"{name}@{offset}".encode())).to_bytes(_CRC_BYTES, "little")


def _fill(file: SharedFile, name: str, target: memoryview, offset: int) -> None:
    while target:
        count = file.read_some(target, offset)
        if not count:
            raise DamagedFileError(f"{name} ends too early")
        target = target[count:]
        offset += count
