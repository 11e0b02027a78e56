"""How a box of an array is cut into tiles, and where each tile lies in a data file.

A reader must take a whole tile to verify it. Tiles are cut along every long axis, so that it
reads little more than it needs whichever way it shards the array.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box, Shape

TILE_BYTES = 1 << 17
CRC_BYTES = 4  # after each tile
_WIDTH = 8  # times its height: long rows are copied faster, and rows are the usual shards
_STRIP_TILES = 8  # so that a strip stays in the CPU's cache between its copy and its checksums


class Piece(NamedTuple):
    """A box of an array, and where it is stored."""

    rank: int
    offset: int
    box: Box
    tile: Shape


class Strip(NamedTuple):
    """Equal tiles that follow each other in the array and in the file, so one copy moves them.

    Attributes:
        offset: Of its first byte, within its piece.
        size: Its bytes, with the checksums.
        stride: The bytes from one tile to the next.
        region: Its elements in the wanted box, which may take only a part of each tile.
        layout: The shape, first byte and strides of those elements within the strip.
    """

    offset: int
    size: int
    stride: int
    region: tuple[Any, ...]
    layout: tuple[Shape, int, Shape]

    def in_box(self, array: NDArray[Any]) -> NDArray[Any]:
        """View its elements in an array that holds the wanted box."""
        part: NDArray[Any] = array[self.region]
        return part.reshape(self.layout[0])  # splitting an axis never copies

    def in_file(self, data: memoryview, dtype: np.dtype[Any]) -> NDArray[Any]:
        """View the same elements in its stored bytes."""
        shape, first, strides = self.layout
        return np.ndarray(shape, dtype, data, first, strides)


class _Span(NamedTuple):
    """Along one axis, some tiles of one length, and the part that is wanted of each."""

    tiles: int
    length: int
    skipped: int
    wanted: int
    start_in_box: int


@functools.lru_cache(maxsize=1024)
def tile_shape(shape: Shape, itemsize: int) -> Shape:
    """Halve the longest axis until a tile is small enough, sparing the last one somewhat."""
    tile = list(shape)
    while math.prod(tile) > max(1, TILE_BYTES // itemsize):
        lengths = [*tile[:-1], -(-tile[-1] // _WIDTH)]
        longest = lengths.index(max(lengths))
        if tile[longest] == 1:
            longest = -1
        tile[longest] = -(-tile[longest] // 2)
    return tuple(tile)


@functools.lru_cache(maxsize=1024)
def stored_size(shape: Shape, tile: Shape, itemsize: int) -> int:
    """Return how many bytes a piece takes in its file."""
    count = math.prod(-(-length // step) for length, step in zip(shape, tile, strict=True))
    return math.prod(shape) * itemsize + count * CRC_BYTES


@functools.lru_cache(maxsize=128)  # a model has few shapes
def strips(stored: Box, tile: Shape, itemsize: int, wanted: Box) -> list[Strip]:
    """Return the tiles of a stored box that another touches. They are stored in C order."""
    along = max((axis for axis, step in enumerate(tile) if step < stored.shape[axis]), default=0)
    axes = []
    for axis, step in enumerate(tile):
        most = _STRIP_TILES if axis == along else 1
        axes.append(_spans(_extent(stored, axis), step, _extent(wanted, axis), most))
    found, offset = [], 0
    for spans in itertools.product(*axes):
        stride = math.prod(span.length for span in spans) * itemsize + CRC_BYTES
        size = math.prod(span.tiles for span in spans) * stride
        if all(span.wanted > 0 for span in spans):
            layout = _layout(spans, itemsize, stride)
            found.append(Strip(offset, size, stride, _region(spans), layout))
        offset += size
    return found


def _extent(box: Box, axis: int) -> range:
    return range(box.start[axis], box.start[axis] + box.shape[axis])


def _spans(stored: range, step: int, wanted: range, most: int) -> Iterator[_Span]:
    """Cut an axis into tiles, and join up to `most` of those that are wanted in full."""
    at = stored.start
    while at < stored.stop:
        length = min(step, stored.stop - at)
        start, stop = max(at, wanted.start), min(at + length, wanted.stop)
        tiles = 1
        if stop - start == step:
            tiles = min(most, (min(stored.stop, wanted.stop) - at) // step)
        yield _Span(tiles, length, start - at, stop - start, start - wanted.start)
        at += tiles * length


def _region(spans: tuple[_Span, ...]) -> tuple[Any, ...]:
    slices = [slice(s.start_in_box, s.start_in_box + s.tiles * s.wanted) for s in spans]
    return (*slices, ...)  # the ellipsis keeps an array of no axes from becoming a scalar


def _layout(spans: tuple[_Span, ...], itemsize: int, tile_stride: int) -> tuple[Shape, int, Shape]:
    """Give each span an axis for its tiles and one within them, unless that has length 1."""
    shape: list[int] = []
    strides: list[int] = []
    first, element_stride = 0, itemsize
    for span in reversed(spans):
        first += span.skipped * element_stride
        for length, stride in (span.wanted, element_stride), (span.tiles, tile_stride):
            if length > 1:
                shape.insert(0, length)
                strides.insert(0, stride)
        element_stride *= span.length
    return tuple(shape), first, tuple(strides)
