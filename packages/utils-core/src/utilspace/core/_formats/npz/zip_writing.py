"""Writing a zip file. `zipfile` can use neither isal nor more than one core."""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import IO

from ..._arrays.specs import ALIGNMENT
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
    """Write a whole archive from front to back, so that a pipe or an object store can take it."""
    deflated = [member for member in members if member.deflated]
    writer = checksums.ChecksumWriter(file)
    with closing(in_order(_deflate_jobs(deflated), sum(m.size for m in deflated))) as results:
        for member in members:
            member.offset = writer.offset
            writer.write([_local_header(member)])
            start = writer.offset
            if member.deflated:
                writer.write(_deflated_pieces(results))
            else:
                member.crc = writer.write(member.chunks)
            member.packed_size = writer.offset - start
            writer.write([_descriptor(member)])
    start = writer.offset
    writer.write(map(_central_header, members))
    size = writer.offset - start
    check_limit("the size of the directory", size, limits.MAX_DIRECTORY_BYTES)
    writer.write([_end_records(len(members), size, start)])
    writer.flush()


def _deflate_jobs(members: Iterable[NewMember]) -> Iterator[tuple[int, Callable[[], list[bytes]]]]:
    """Yield a job for each chunk, and after each member one that returns an empty list."""
    for member in members:
        for chunk in member.chunks:
            # Another thread may be changing the array, and the checksum must match what is written.
            copy = bytes(chunk)
            member.crc = checksums.crc32(copy, member.crc)
            yield len(copy), partial(_deflate, copy)
        yield 0, list


def _deflate(chunk: bytes) -> list[bytes]:
    """Compress a chunk on its own. Such chunks, joined, and `_END_OF_STREAM` make one stream."""
    # Level 1 in both libraries: isal's level 0 makes weights larger than they were.
    stream = checksums.library.compressobj(1, zlib.DEFLATED, layout.RAW_DEFLATE, _MEMORY_LEVEL)
    return [stream.compress(chunk), stream.flush(zlib.Z_SYNC_FLUSH)]


def _deflated_pieces(results: Iterator[list[bytes]]) -> Iterator[bytes]:
    """Yield the results of `_deflate_jobs` up to a member's end."""
    for pieces in results:
        if not pieces:
            break
        yield from pieces
    yield _END_OF_STREAM


def _local_header(member: NewMember) -> bytes:
    """Return what precedes the data. The checksum and the sizes follow it, in the descriptor."""
    version, size, extra = _VERSION, 0, b""
    if member.size >= _ZIP64_FROM:
        version, size, extra = _ZIP64_VERSION, _SEE_ZIP64, _zip64_extra(0, 0)
    if not member.deflated:
        extra += _padding(member.offset + layout.LOCAL.size + len(member.name) + len(extra))
    fields = (version, *_kind(member), 0, size, size, len(member.name), len(extra))
    return layout.LOCAL.pack(layout.LOCAL_MAGIC, *fields) + member.name + extra


def _padding(offset: int) -> bytes:
    """Return an extra field that starts at `offset` and ends where data can be mapped."""
    zeros = bytes(-(offset + layout.PADDING.size) % ALIGNMENT)
    return layout.PADDING.pack(layout.PADDING_ID, 2 + len(zeros), ALIGNMENT) + zeros


def _descriptor(member: NewMember) -> bytes:
    record = layout.DESCRIPTOR64 if member.size >= _ZIP64_FROM else layout.DESCRIPTOR
    return record.pack(layout.DESCRIPTOR_MAGIC, member.crc, member.packed_size, member.size)


def _central_header(member: NewMember) -> bytes:
    version, extra = _VERSION, b""
    packed_size, size, offset = member.packed_size, member.size, member.offset
    if max(size, offset) >= _ZIP64_FROM:
        version, extra = _ZIP64_VERSION, _zip64_extra(size, packed_size, offset)
        packed_size = size = offset = _SEE_ZIP64
    fields = (version, *_kind(member), member.crc, packed_size, size, len(member.name), len(extra))
    made_by = _UNIX | _ZIP64_VERSION
    header = layout.CENTRAL.pack(
        layout.CENTRAL_MAGIC, made_by, *fields, 0, 0, 0, _FILE_MODE, offset
    )
    return header + member.name + extra


def _kind(member: NewMember) -> tuple[int, ...]:
    """Return the flags, method, time and date, which both headers state."""
    method = layout.DEFLATED if member.deflated else layout.STORED
    return (layout.UTF8_FLAG | layout.DESCRIPTOR_FLAG, method, *_TIME_AND_DATE)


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
