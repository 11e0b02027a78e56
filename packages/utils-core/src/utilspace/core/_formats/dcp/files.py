"""The data files of a DCP folder, and the stretches of them that each hold one item."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..._stores.lookup import join, store_of
from ..._stores.protocol import Blob
from .. import blobs
from ..errors import DamagedFileError

_FILES_KEPT_OPEN = 64  # further ones are opened for each read, to stay under the system's limit
_END_BYTES = 1 << 17  # a zip file's directory and small members lie this close to its ends


class Stretch(NamedTuple):
    """Where an item is: the name of a data file, and its bytes there."""

    file: str
    span: range


class DataFiles:
    """The data files of a folder, opened when they are first needed."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._kept: dict[str, Blob] = {}

    @contextmanager
    def lend(self, name: str) -> Iterator[Blob]:
        """Give an open file for a block, on any thread."""
        file = self._kept.get(name)
        if file is None:
            try:
                file = store_of(self._folder).open(join(self._folder, name))
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
                raise DamagedFileError(f"its file {name!r} is missing") from None
            if file.is_remote or len(self._kept) < _FILES_KEPT_OPEN:
                self._kept.setdefault(name, file)
        try:
            yield file
        finally:
            if self._kept.get(name) is not file:
                file.close()

    def close(self) -> None:
        """Close those that were kept open."""
        for file in self._kept.values():
            file.close()


class Excerpt(Blob):
    """A stretch of an open file, as a file. Its ends are read once, since parsing jumps about."""

    def __init__(self, file: Blob, span: range) -> None:
        if span.stop > file.size:
            raise DamagedFileError(
                f"{file.name} is cut short: expected {span.stop:,} bytes, found {file.size:,}"
            )
        self.name, self.size = file.name, len(span)
        self._file, self._start = file, span.start
        self._head, self._tail = map(self._fetch, self.parts(span)[:2])

    @staticmethod
    def parts(span: range) -> tuple[range, range, range]:
        """Return the head, the tail and the middle of a stretch: the order in which it is read."""
        if len(span) <= 2 * _END_BYTES:
            return span, span[:0], span[:0]
        return span[:_END_BYTES], span[-_END_BYTES:], span[_END_BYTES:-_END_BYTES]

    @property
    def stream(self) -> Any:  # type: ignore[override]
        """A new stream of its bytes."""
        return io.BufferedReader(_Stream(self))

    def read_into(self, target: memoryview, offset: int) -> int:
        """Read from the ends that are at hand, or from the file between them."""
        tail_start = self.size - len(self._tail)
        if len(self._head) <= offset < tail_start:
            return self._file.read_into(target[: tail_start - offset], self._start + offset)
        rest = self._head[offset:] or self._tail[offset - tail_start :]
        count = min(len(rest), len(target))
        target[:count] = rest[:count]
        return count

    def close(self) -> None:
        """Leave the file open, for its other items."""

    def _fetch(self, span: range) -> memoryview:
        data = memoryview(bytearray(len(span)))
        blobs.fill(self._file, data, span.start)
        return data


class _Stream(io.RawIOBase):
    def __init__(self, file: Blob) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, target: Any) -> int:
        count = self._file.read_into(memoryview(target), self._position)
        self._position += count
        return count
