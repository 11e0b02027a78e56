"""Reading a zip file's directory, with the checks that `zipfile` leaves out."""

import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import IO, NamedTuple

from ..errors import DamagedFileError, UnreadableFileError, check_limit, parse_or_refuse
from . import limits
from . import zip_layout as layout

_MAX_COMMENT = 0xFFFF
_BLOCK = 1 << 20


@dataclass(frozen=True)
class Member:
    """A member whose bytes are known to lie in the file, apart from every other's."""

    name: str
    deflated: bool
    size: int
    crc: int
    start: int
    end: int


class Entry(NamedTuple):
    """What the directory alone says of a member.

    Attributes:
        info: Its record.
        room: The bytes from its header to the next member's, or to the directory.
        next_name: The name of that member, if any.
    """

    info: zipfile.ZipInfo
    room: range
    next_name: str | None

    @property
    def name(self) -> str:
        """The member's name."""
        return self.info.orig_filename


def read_directory(file: IO[bytes]) -> list[Member]:
    """Return the members in the directory's order, or refuse."""
    return [locate(entry, partial(_read_at, file)) for entry in list_entries(file)]


def list_entries(file: IO[bytes]) -> list[Entry]:
    """Read the directory, and none of the members' own headers."""
    count, size, start = _read_end_records(file)
    check_limit("the number of members", count, limits.MAX_MEMBERS, DamagedFileError)
    check_limit("the size of the directory", size, limits.MAX_DIRECTORY_BYTES, DamagedFileError)
    if size > limits.MAX_MEMBERS * layout.CENTRAL.size:
        # `zipfile` ignores the count, and would build every entry that there is room for.
        blocks = (_read_at(file, at, _BLOCK) for at in range(start, start + size, _BLOCK))
        entries = sum(block.count(layout.CENTRAL_MAGIC) for block in blocks)
        check_limit("the number of members", entries, limits.MAX_MEMBERS, DamagedFileError)
    listed = parse_or_refuse(
        lambda: zipfile.ZipFile(file).infolist(), "the directory is damaged ({})"
    )
    if len(listed) != count:
        raise DamagedFileError(
            f"expected {count:,} members in the directory, found {len(listed):,}"
        )
    for info in listed:
        if not 0 <= info.header_offset <= start - layout.LOCAL.size:
            raise DamagedFileError(f"the member {info.orig_filename!r} starts outside the file")
    following = dict(pairwise(sorted(listed, key=lambda info: info.header_offset)))

    def entry(info: zipfile.ZipInfo) -> Entry:
        if info not in following:
            return Entry(info, range(info.header_offset, start), None)
        after = following[info]
        return Entry(info, range(info.header_offset, after.header_offset), after.orig_filename)

    return [entry(info) for info in listed]


def _read_end_records(file: IO[bytes]) -> tuple[int, int, int]:
    """Return the number of members, and the size and offset of the directory."""
    tail_start = max(0, file.seek(0, os.SEEK_END) - layout.END.size - _MAX_COMMENT)
    tail = _read_at(file, tail_start, layout.END.size + _MAX_COMMENT)
    last = len(tail) - layout.END.size
    at = tail.rfind(layout.END_MAGIC, 0, max(0, last + len(layout.END_MAGIC)))
    if at < 0:
        raise DamagedFileError("it is cut short, or no npz file: the zip end record is missing")
    *_, count, size, start, comment_length = layout.END.unpack_from(tail, at)
    if at + comment_length > last:
        raise DamagedFileError("it is cut short in the zip comment")
    end = tail_start + at
    zip64_length = layout.END64.size + layout.LOCATOR.size
    if end >= zip64_length:
        records = _read_at(file, end - zip64_length, zip64_length)
        if records.startswith(layout.LOCATOR_MAGIC, layout.END64.size):
            *_, count, size, start = layout.END64.unpack_from(records)
            end -= zip64_length
    # `zipfile` would shift all offsets, and so take an archive inside a cut-off one for the whole.
    if start + size != end:
        raise DamagedFileError(
            "it is cut short or damaged: the directory is not where it should be"
        )
    return count, size, start


def locate(listed: Entry, read: Callable[[int, int], bytes]) -> Member:
    """Check a member's own header, which `read` gives for an offset and a count, or refuse."""
    entry, room, next_name = listed
    name, size, packed_size = entry.orig_filename, entry.file_size, entry.compress_size
    header = read(room.start, layout.LOCAL.size)
    magic, _, flags, method, *_, name_length, extra_length = layout.LOCAL.unpack(header)
    # No checksum covers a name, but it is stored twice.
    encoding = "utf-8" if flags & layout.UTF8_FLAG else "cp437"
    local_name = read(room.start + len(header), name_length).decode(encoding, "surrogateescape")
    if (magic, local_name) != (layout.LOCAL_MAGIC, name):
        raise DamagedFileError(f"the header of the member {name!r} is damaged")
    _check_supported(entry, copies_agree=(flags, method) == (entry.flag_bits, entry.compress_type))
    deflated = entry.compress_type == layout.DEFLATED
    if size > packed_size * (limits.MAX_EXPANSION if deflated else 1):
        raise DamagedFileError(
            f"the member {name!r} claims {size:,} bytes, more than its {packed_size:,} can hold"
        )
    start = room.start + len(header) + name_length + extra_length
    if start + packed_size > room.stop:
        if next_name is None:
            raise DamagedFileError(f"the member {name!r} ends outside the file")
        raise DamagedFileError(f"the members {name!r} and {next_name!r} overlap")
    return Member(name, deflated, size, entry.CRC, start, start + packed_size)


def _check_supported(entry: zipfile.ZipInfo, copies_agree: bool) -> None:
    """Refuse what NumPy never writes. It is damage unless the local header says the same."""
    if entry.flag_bits & layout.ENCRYPTED_FLAG:
        problem = "is encrypted"
    elif entry.compress_type not in (layout.STORED, layout.DEFLATED):
        problem = f"has compression method {entry.compress_type}, expected deflate or none"
    else:
        return
    if copies_agree:
        raise UnreadableFileError(f"the member {entry.orig_filename!r} {problem}")
    raise DamagedFileError(f"the member {entry.orig_filename!r} {problem}")


def _read_at(file: IO[bytes], offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)
