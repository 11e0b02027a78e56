"""The data file of a rank: boxes of arrays end to end, each cut into tiles with a checksum.

A reader must take a whole tile to verify it. Tiles are cut along every long axis, so that it
reads little more than it needs whichever way it shards the array.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..checksums import crc32
from ..errors import DamagedFileError
from ..shared_file import SharedFile

Region = tuple[slice, ...]

TILE_BYTES = 1 << 18
_CRC_BYTES = 4


class Piece(NamedTuple):
    """A box of an array, and where it is stored."""

    rank: int
    offset: int
    start: tuple[int, ...]
    shape: tuple[int, ...]
    tile: tuple[int, ...]

    def stored_size(self, itemsize: int) -> int:
        """Return how many bytes it takes in its file."""
        lengths = zip(self.shape, self.tile, strict=True)
        count = math.prod(-(-length // step) for length, step in lengths)
        return math.prod(self.shape) * itemsize + count * _CRC_BYTES

    def tiles(self) -> Iterator[Region]:
        """Yield the region of the whole array that each tile holds, in the order of the file."""
        axes = []
        for start, length, step in zip(self.start, self.shape, self.tile, strict=True):
            stop = start + length
            axes.append([slice(at, min(at + step, stop)) for at in range(start, stop, step)])
        return itertools.product(*axes)


class TileWriter:
    """Appends pieces to a new data file, which need not be seekable."""

    def __init__(self, file: IO[bytes], name: str, rank: int) -> None:
        self.size = 0
        self._file = file
        self._name = name
        self._rank = rank
        self._buffer = np.empty(TILE_BYTES + _CRC_BYTES, np.uint8)

    def write(self, array: NDArray[Any], start: tuple[int, ...]) -> Piece:
        """Write an array that is not empty as the box at `start`."""
        tile = _tile_shape(array.shape, array.itemsize)
        piece = Piece(self._rank, self.size, start, array.shape, tile)
        if array.itemsize + _CRC_BYTES > len(self._buffer):  # one element is the smallest tile
            self._buffer = np.empty(array.itemsize + _CRC_BYTES, np.uint8)
        buffer = self._buffer.data
        for region in piece.tiles():
            values = array[_relative(region, start)]
            size = values.nbytes
            # The copy also keeps the checksum true of an array that is changing.
            np.ndarray(values.shape, values.dtype, buffer)[...] = values
            checksum = crc32(buffer[:size], _seed(self._name, self.size))
            buffer[size : size + _CRC_BYTES] = checksum.to_bytes(_CRC_BYTES, "little")
            self.size += self._file.write(buffer[: size + _CRC_BYTES])
        return piece


def read_tiles(
    file: SharedFile,
    name: str,
    piece: Piece,
    dtype: np.dtype[Any],
    region: Region,
    target: NDArray[Any] | None,
) -> None:
    """Verify the tiles of a piece that a region touches, and copy its part of them to `target`."""
    buffer = np.empty(math.prod(piece.tile) * dtype.itemsize + _CRC_BYTES, np.uint8).data
    origin = region_start(region)
    offset = piece.offset
    for tile in piece.tiles():
        shape = region_shape(tile)
        size = math.prod(shape) * dtype.itemsize
        common = overlap(tile, region)
        if common is not None:
            _fill(file, name, buffer[: size + _CRC_BYTES], offset)
            recorded = int.from_bytes(buffer[size : size + _CRC_BYTES], "little")
            if crc32(buffer[:size], _seed(name, offset)) != recorded:
                raise DamagedFileError(f"the checksum of {name} is wrong from byte {offset:,}")
            if target is not None:
                values = np.ndarray(shape, dtype, buffer)[_relative(common, region_start(tile))]
                target[_relative(common, origin)] = values
        offset += size + _CRC_BYTES


def region_start(region: Region) -> tuple[int, ...]:
    """Return the first corner of a region."""
    return tuple([part.start for part in region])


def region_shape(region: Region) -> tuple[int, ...]:
    """Return the shape of a region."""
    return tuple([part.stop - part.start for part in region])


def region_at(start: tuple[int, ...], shape: tuple[int, ...]) -> Region:
    """Return the region of a shape with its first corner at `start`."""
    return tuple([slice(at, at + length) for at, length in zip(start, shape, strict=True)])


def overlap(first: Region, second: Region) -> Region | None:
    """Return what two regions share, or None."""
    common = []
    for one, other in zip(first, second, strict=True):
        start, stop = max(one.start, other.start), min(one.stop, other.stop)
        if start >= stop:
            return None
        common.append(slice(start, stop))
    return tuple(common)


def _relative(region: Region, origin: tuple[int, ...]) -> tuple[Any, ...]:
    """Return the index of a region in an array that starts at `origin`."""
    pairs = zip(region, origin, strict=True)
    # The ellipsis keeps an array of no axes from turning into a scalar.
    return (*[slice(part.start - at, part.stop - at) for part, at in pairs], ...)


@functools.lru_cache(maxsize=1024)
def _tile_shape(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Halve the longest axis until a tile is small enough."""
    tile = list(shape)
    while math.prod(tile) > max(1, TILE_BYTES // itemsize):
        longest = tile.index(max(tile))
        tile[longest] = -(-tile[longest] // 2)
    return tuple(tile)


def _seed(name: str, offset: int) -> int:
    """Start a checksum from the tile's place, so that a sound tile from elsewhere fails it."""
    return crc32(f"{name}@{offset}".encode())


def _fill(file: SharedFile, name: str, target: memoryview, offset: int) -> None:
    while target:
        count = file.read_some(target, offset)
        if not count:
            raise DamagedFileError(f"{name} ends too early")
        target = target[count:]
        offset += count
