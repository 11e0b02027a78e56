"""Writing a zip file. `zipfile` can use neither isal nor more than one core."""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import IO

from .. import checksums
from ..errors import check_limit
from ..parallel import in_order
from . import limits
from . import zip_layout as layout

# Below 4 GiB, as deflate may grow a member and some readers take the 32-bit fields as signed.
_ZIP64_FROM = 1 << 31
_ZIP64_COUNT_FROM = 0xFFFF
_SEE_ZIP64 = 0xFFFF_FFFF
_VERSION, _ZIP64_VERSION = 20, 45
_UNIX, _FILE_MODE = 3 << 8, 0o100644 << 16
_TIME_AND_DATE = (0, 1 << 5 | 1)  # the first day of 1980, so that equal data gives equal files
_END_OF_STREAM = b"\x03\x00"  # an empty final block
_MEMORY_LEVEL = 9  # the most, and the fastest

_Packed = Sequence[bytes | memoryview]


@dataclass
class NewMember:
    """A member to write. `chunks` is consumed only when its turn has come."""

    name: bytes
    size: int
    chunks: Iterable[memoryview]
    deflated: bool
    offset: int = 0
    crc: int = 0
    packed_size: int = 0


def write_zip(file: IO[bytes], members: Sequence[NewMember]) -> None:
    """Write a whole archive to a new, seekable file."""
    to_compress = sum(member.size for member in members if member.deflated)
    end = 0  # counted here, since `tell` stays at 0 on /dev/null
    with closing(in_order(_packing_jobs(members), to_compress)) as results:
        for member in members:
            member.offset = end
            end = _write_member(file, member, iter(partial(next, results), None))
    size = sum(map(file.write, map(_central_header, members)))
    check_limit("the size of the directory", size, limits.MAX_DIRECTORY_BYTES)
    file.write(_end_records(len(members), size, end))


def _packing_jobs(
    members: Iterable[NewMember],
) -> Iterator[tuple[int, Callable[[], _Packed | None]]]:
    """Yield a job for each chunk, and after each member one that returns None."""
    for member in members:
        for chunk in member.chunks:
            member.crc = checksums.crc32(chunk, member.crc)
            if member.deflated:
                yield len(chunk), partial(_deflate, chunk)
            else:
                yield 0, partial(list, [chunk])
        yield 0, lambda: None


def _deflate(chunk: memoryview) -> list[bytes]:
    """Compress a chunk on its own. Such chunks, joined, and `_END_OF_STREAM` make one stream."""
    # Level 1 in both libraries: isal's level 0 makes weights larger than they were.
    stream = checksums.library.compressobj(1, zlib.DEFLATED, layout.RAW_DEFLATE, _MEMORY_LEVEL)
    return [stream.compress(chunk), stream.flush(zlib.Z_SYNC_FLUSH)]


def _write_member(file: IO[bytes], member: NewMember, packed: Iterable[_Packed]) -> int:
    """Write a member at its offset, and return where it ends."""
    start = member.offset + file.write(_local_header(member))
    member.packed_size = sum(file.write(piece) for pieces in packed for piece in pieces)
    if member.deflated:
        member.packed_size += file.write(_END_OF_STREAM)
    file.seek(member.offset)
    file.write(_local_header(member))  # now with the checksum and the packed size
    file.seek(start + member.packed_size)
    return start + member.packed_size


def _local_header(member: NewMember) -> bytes:
    extra = _zip64_extra(member.size, member.packed_size) if member.size >= _ZIP64_FROM else b""
    return layout.LOCAL.pack(layout.LOCAL_MAGIC, *_fields(member, extra)) + member.name + extra


def _central_header(member: NewMember) -> bytes:
    offset, extra = member.offset, b""
    if max(member.size, offset) >= _ZIP64_FROM:
        offset, extra = _SEE_ZIP64, _zip64_extra(member.size, member.packed_size, offset)
    fields = _fields(member, extra)
    made_by = _UNIX | _ZIP64_VERSION
    header = layout.CENTRAL.pack(
        layout.CENTRAL_MAGIC, made_by, *fields, 0, 0, 0, _FILE_MODE, offset
    )
    return header + member.name + extra


def _fields(member: NewMember, extra: bytes) -> tuple[int, ...]:
    """Return what the local and the central header share."""
    return (
        _ZIP64_VERSION if extra else _VERSION,
        layout.UTF8_FLAG,
        layout.DEFLATED if member.deflated else layout.STORED,
        *_TIME_AND_DATE,
        member.crc,
        _SEE_ZIP64 if extra else member.packed_size,
        _SEE_ZIP64 if extra else member.size,
        len(member.name),
        len(extra),
    )


def _zip64_extra(*values: int) -> bytes:
    return struct.pack(f"<2H{len(values)}Q", 1, 8 * len(values), *values)


def _end_records(count: int, size: int, start: int) -> bytes:
    if count < _ZIP64_COUNT_FROM and start + size < _ZIP64_FROM:
        return layout.END.pack(layout.END_MAGIC, 0, 0, count, count, size, start, 0)
    length_and_versions = (layout.END64.size - 12, _ZIP64_VERSION, _ZIP64_VERSION)
    return (
        layout.END64.pack(layout.END64_MAGIC, *length_and_versions, 0, 0, count, count, size, start)
        + layout.LOCATOR.pack(layout.LOCATOR_MAGIC, 0, start + size, 1)
        + layout.END.pack(layout.END_MAGIC, 0, 0, 0xFFFF, 0xFFFF, _SEE_ZIP64, _SEE_ZIP64, 0)
    )
