"""Reading the members of a zip file straight into the caller's memory."""

from ..._stores.protocol import Blob
from .. import blobs, checksums
from ..checksums import STEP
from ..errors import DamagedFileError
from . import zip_layout as layout
from .zip_directory import Member

_MIN_INPUT = 1 << 10  # compressed bytes read at a time, when only a header is wanted


class MemberStream:
    """The bytes of one member. None of them can be trusted before `finish` has returned."""

    def __init__(self, file: Blob, member: Member) -> None:
        self.left = member.size
        self.offset = member.start
        self._file = file
        self._member = member
        self._crc = 0
        if member.deflated:
            self._inflater = checksums.library.decompressobj(layout.RAW_DEFLATE)

    def read(self, count: int) -> bytes:
        """Return exactly `count` bytes."""
        target = bytearray(count)
        self.read_into(memoryview(target))
        return bytes(target)

    def read_into(self, target: memoryview) -> None:
        """Fill all of `target`."""
        if len(target) > self.left:
            raise DamagedFileError("it ends too early")
        self.left -= len(target)
        if self._member.deflated:
            self._inflate_into(target)
        else:
            self._crc = blobs.fill_and_sum(self._file, target, self.offset, self._crc)
            self.offset += len(target)

    def finish(self) -> None:
        """Read whatever is left, and compare the checksum."""
        if not self._member.deflated:
            rest = range(self.offset, self.offset + self.left)
            self._crc, self.left = blobs.checksum(self._file, rest, self._crc), 0
        while self.left:
            self.read(min(self.left, STEP))
        if self._crc != self._member.crc:
            raise DamagedFileError("its checksum is wrong")

    def finish_mapped(self, rest: memoryview) -> None:
        """Compare the checksum of a stored member, all of whose `rest` the caller has mapped."""
        if checksums.crc32(rest, self._crc) != self._member.crc:
            raise DamagedFileError("its checksum is wrong")

    def _inflate_into(self, target: memoryview) -> None:
        buffer = memoryview(bytearray(min(max(len(target), _MIN_INPUT), STEP)))
        while target:
            if self._inflater.eof:
                raise DamagedFileError("it ends too early")
            packed = self._inflater.unconsumed_tail or self._read_packed(buffer)
            try:
                data = self._inflater.decompress(packed, min(len(target), STEP))
            except checksums.library.error as error:
                raise DamagedFileError(f"its compressed data is damaged ({error})") from None
            if not data and not packed:
                raise DamagedFileError("it ends too early")
            self._crc = checksums.crc32(data, self._crc)
            target[: len(data)] = data
            target = target[len(data) :]

    def _read_packed(self, buffer: memoryview) -> memoryview:
        count = self._file.read_into(buffer[: self._member.end - self.offset], self.offset)
        self.offset += count
        return buffer[:count]
