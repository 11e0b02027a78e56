"""The data of a rank: boxes of arrays end to end, each as tiles with a checksum.

On a file system it is one file. A store may want it cut into segments of one size.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._stores.lookup import join, store_of
from ..._stores.protocol import Blob
from ..blobs import fill
from ..checksums import crc32
from ..errors import DamagedFileError
from ..parallel import in_order
from .names import data_name
from .tiles import CRC_BYTES, Piece, strips, tile_shape

_WRITE_BYTES = 1 << 19  # whole pages cost the kernel less, and so does data in the CPU's cache
_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end with their own
_UPLOADS_AT_ONCE = 8  # each holds a segment in memory
# An open file outlives its deletion by the writer. Further files are opened for each read, to stay
# under the limit on open files.
_FILES_KEPT_OPEN = 128
_TRUSTED_BYTES = 1 << 30  # before more is allocated, the last segment must show that it is there


def with_checksum(data: bytes, name: str, offset: int) -> bytes:
    """Return bytes as they are stored at an offset."""
    return data + _checksum(data, name, offset).to_bytes(CRC_BYTES, "little")


def encode_data(name: str, start: bytes, arrays: Iterable[NDArray[Any]]) -> Iterator[memoryview]:
    """Yield `start` and then the tiles of each array. Each chunk reuses the last one's memory."""
    buffer = np.empty(len(start) + 4 * _WRITE_BYTES, np.uint8).data
    buffer[: len(start)] = start
    filled, passed_on = len(start), 0
    for array in arrays:
        box = Box.whole(array.shape)
        for strip in strips(box, tile_shape(array.shape, array.itemsize), array.itemsize, box):
            if filled + strip.size > len(buffer):  # a single element may be larger than a tile
                buffer = memoryview(bytearray(buffer).ljust(filled + strip.size))
            data = buffer[filled : filled + strip.size]
            # The copy also keeps the checksums true of an array that is changing.
            strip.in_file(data, array.dtype)[...] = strip.in_box(array)
            for at in range(0, strip.size, strip.stride):
                end = at + strip.stride - CRC_BYTES
                crc = _checksum(data[at:end], name, passed_on + filled + at)
                data[end : end + CRC_BYTES] = crc.to_bytes(CRC_BYTES, "little")
            filled += strip.size
            if count := filled - filled % _WRITE_BYTES:
                yield buffer[:count]
                passed_on, filled = passed_on + count, filled - count
                buffer[:filled] = buffer[count : count + filled]
    yield buffer[:filled]


def store_data(folder: str, token: str, rank: int, chunks: Iterable[memoryview], size: int) -> None:
    """Store a rank's data of `size` bytes in the way that the store wants."""
    store = store_of(folder)
    if store.segment_bytes is None:
        with store.create(join(folder, data_name(token, rank)), size) as file:
            for chunk in chunks:
                file.write(chunk)
        return

    def uploads(length: int) -> Iterator[tuple[int, Callable[[], None]]]:
        for number, segment in enumerate(_segments(chunks, size, length)):
            yield length, partial(store.put, join(folder, data_name(token, rank, number)), segment)

    with closing(in_order(uploads(store.segment_bytes), size, _UPLOADS_AT_ONCE)) as done:
        list(done)


class DataFiles:
    """The data files of one save, opened as they are needed, for any thread.

    Attributes:
        sizes: The length that each rank's data must have, as far as it is known yet.
    """

    def __init__(self, folder: str, token: str, segment_bytes: int | None) -> None:
        self.sizes: dict[int, int] = {}
        self._folder = folder
        self._token = token
        self._store = store_of(folder)
        self._segment_bytes = segment_bytes or 1 << 62
        self._blobs: dict[tuple[int, int], Blob] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        """Close the files."""
        for blob in self._blobs.values():
            blob.close()

    def set_size(self, rank: int, size: int) -> None:
        """Note the length of a rank's data, and hold the files against that."""
        self.sizes[rank] = size
        self._use(rank, 0, partial(self._check_size, rank, 0))
        if size > _TRUSTED_BYTES:
            self._fill(rank, memoryview(bytearray(1)), size - 1)

    def expect(self, rank: int, spans: Iterable[range]) -> None:
        """Announce what will be read of a rank's data, if that helps the store."""
        if not self._store.is_remote:
            return
        by_segment: dict[int, list[range]] = {}
        for span in spans:
            for segment, part in self._split(span):
                by_segment.setdefault(segment, []).append(part)
        for segment, parts in by_segment.items():
            self._use(rank, segment, methodcaller("expect", parts))

    def read_checked(self, rank: int, span: range) -> bytes:
        """Undo `with_checksum`."""
        data = np.empty(len(span), np.uint8).data
        self._read(rank, data, span.start, len(span))
        return bytes(data[:-CRC_BYTES])

    def read_piece(
        self, piece: Piece, dtype: np.dtype[Any], box: Box, target: NDArray[Any] | None
    ) -> None:
        """Verify the tiles of a piece that a box touches, and copy its part of them to `target`."""
        buffer = memoryview(b"")
        for strip in strips(piece.box, piece.tile, dtype.itemsize, box):
            if len(buffer) < strip.size:
                buffer = np.empty(strip.size, np.uint8).data
            data = buffer[: strip.size]
            self._read(piece.rank, data, piece.offset + strip.offset, strip.stride)
            if target is not None:
                strip.in_box(target)[...] = strip.in_file(data, dtype)

    def _read(self, rank: int, data: memoryview, offset: int, stride: int) -> None:
        """Fill `data`, which has a checksum at the end of every `stride` bytes."""
        self._fill(rank, data, offset)
        name = data_name(self._token, rank)
        for at in range(0, len(data), stride):
            if _checksum(data[at : at + stride], name, offset + at) != _RESIDUE:
                raise DamagedFileError(f"the checksum of {name} is wrong from byte {offset + at:,}")

    def _fill(self, rank: int, data: memoryview, offset: int) -> None:
        for segment, part in self._split(range(offset, offset + len(data))):
            self._use(rank, segment, fill, data[: len(part)], part.start)
            data = data[len(part) :]

    def _split(self, span: range) -> Iterator[tuple[int, range]]:
        length = self._segment_bytes
        for segment in range(span.start // length, -(-span.stop // length)):
            start = segment * length
            yield segment, range(max(span.start - start, 0), min(span.stop - start, length))

    def _use(self, rank: int, segment: int, action: Callable[..., None], *more: object) -> None:
        """Call `action(file, *more)` with a segment's file."""
        blob, opened = self._blobs.get((rank, segment)), None
        try:
            if blob is None:
                path = join(self._folder, data_name(self._token, rank, segment))
                blob = opened = self._store.open(path, self._size(rank, segment))
                self._check_size(rank, segment, opened)
                with self._lock:
                    if self._store.is_remote or len(self._blobs) < _FILES_KEPT_OPEN:
                        blob = self._blobs.setdefault((rank, segment), opened)
            action(blob, *more)
        except FileNotFoundError:
            raise DamagedFileError(f"{data_name(self._token, rank, segment)} is missing") from None
        finally:
            if opened is not None and self._blobs.get((rank, segment)) is not opened:
                opened.close()

    def _size(self, rank: int, segment: int) -> int | None:
        size, length = self.sizes.get(rank), self._segment_bytes
        return None if size is None else min(size - segment * length, length)

    def _check_size(self, rank: int, segment: int, blob: Blob) -> None:
        if (size := self._size(rank, segment)) not in (None, blob.size):
            name = data_name(self._token, rank, segment)
            raise DamagedFileError(f"expected {size:,} bytes in {name}, found {blob.size:,}")


def _segments(chunks: Iterable[memoryview], size: int, length: int) -> Iterator[memoryview]:
    source, chunk = iter(chunks), memoryview(b"")
    for start in range(0, size, length):
        segment = rest = np.empty(min(length, size - start), np.uint8).data
        while rest:
            chunk = chunk or next(source)
            count = min(len(rest), len(chunk))
            rest[:count] = chunk[:count]
            rest, chunk = rest[count:], chunk[count:]
        yield segment


def _checksum(data: bytes | memoryview, name: str, offset: int) -> int:
    """Cover the place too, so that a sound tile from elsewhere fails."""
    return crc32(data, crc32(f"{name}@{offset}".encode()))
