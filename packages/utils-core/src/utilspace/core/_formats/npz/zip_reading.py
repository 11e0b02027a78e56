"""Reading the members of a zip file straight into the caller's memory."""

import os
import threading
from io import BufferedReader

from . import deflate
from .zip_directory import Member

_STEP = 1 << 19  # bytes handled in one go: they are still in the cache for the checksum


class SharedFile:
    """A file that several threads read at once."""

    def __init__(self, file: BufferedReader) -> None:
        self._file = file
        self._lock = threading.Lock()

    def read_into(self, target: memoryview, offset: int) -> int:
        """Read from `offset`, and return how many bytes came."""
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [target], offset)
        with self._lock:  # Windows
            self._file.seek(offset)
            return self._file.readinto(target)


class MemberStream:
    """The bytes of one member. None of them can be trusted before `finish` has returned."""

    def __init__(self, file: SharedFile, member: Member) -> None:
        self.left = member.size
        self._file = file
        self._member = member
        self._offset = member.start
        self._crc = 0
        if member.deflated:
            self._inflater = deflate.library.decompressobj(deflate.RAW)
            self._input = memoryview(bytearray(min(_STEP, member.end - member.start)))

    def read(self, count: int) -> bytes:
        """Return exactly `count` bytes."""
        target = bytearray(count)
        self.read_into(memoryview(target))
        return bytes(target)

    def read_into(self, target: memoryview) -> None:
        """Fill all of `target`."""
        if len(target) > self.left:
            raise ValueError("it ends too early")
        self.left -= len(target)
        fill = self._inflate_into if self._member.deflated else self._copy_into
        while target:
            count = fill(target[:_STEP])
            if not count:
                raise ValueError("it ends too early")
            self._crc = deflate.library.crc32(target[:count], self._crc)
            target = target[count:]

    def finish(self) -> None:
        """Read whatever is left, and compare the checksum."""
        while self.left:
            self.read(min(self.left, _STEP))
        if self._crc != self._member.crc:
            raise ValueError("its checksum is wrong")

    def _copy_into(self, target: memoryview) -> int:
        count = self._file.read_into(target[: self._member.end - self._offset], self._offset)
        self._offset += count
        return count

    def _inflate_into(self, target: memoryview) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._input[: self._copy_into(self._input)]
            try:
                data = self._inflater.decompress(packed, len(target))
            except deflate.library.error as error:
                raise ValueError(f"its compressed data is damaged ({error})") from None
            if data or not packed:
                target[: len(data)] = data
                return len(data)
        return 0
