"""Reading an object in parts, which are fetched ahead and dropped once they have been read."""

import errno
import io
import os
import threading
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import IO, TYPE_CHECKING, cast

import numpy as np

from ..protocol import Blob
from . import ranges
from .client import Bucket, Version, is_forked, refuse_forked
from .tasks import Task, try_task

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

WINDOW_BYTES = 64 << 20  # fetched ahead of a read
BUDGET_BYTES = 128 << 20  # nothing is fetched ahead while the process holds as much
_PARTS_AHEAD = 32
_BLOCK = 16 << 10  # what a small read fetches if nothing was announced
_MAX_BLOCKS = 1024


@dataclass(eq=False)
class _Part:
    """The bytes of one request.

    Attributes:
        unread: What is announced and not yet read; None if the part stays whatever is read.
        following: The part that was announced next, in any object.
    """

    blob: "BucketBlob"
    span: range
    unread: list[range] | None
    following: "_Part | None" = field(default=None, repr=False)
    task: Task[memoryview] | None = None
    data: memoryview | None = None
    held: int = 0
    is_dropped: bool = False


class _Shared:
    """What the open objects of a process have in common. The lock guards their parts too."""

    lock = threading.RLock()
    held = 0  # the bytes of announced parts that are on their way or not yet read
    last_part = threading.local()
    blocks: dict[_Part, None] = {}  # noqa: RUF012  # unannounced parts, oldest first


class BucketBlob(Blob):
    """One version of an object. Its parts never overlap, so none repeats another's bytes."""

    is_remote = True

    def __init__(self, bucket: Bucket, url: str, size: int | None) -> None:
        self.name = url
        self.stream = cast(IO[bytes], _Stream(self))
        self._bucket = bucket
        self._parts: list[_Part] = []
        self._version: Version | None = None
        self._is_closed = False
        if size is None:
            data, size, self._version = bucket.get_start(url, _BLOCK)
            if data:
                self._parts.append(_Part(self, range(len(data)), None, data=data))
        self.size = size

    def expect(self, ranges: Iterable[range]) -> None:
        self._plan(ranges, stay=False)

    def keep(self, ranges: Iterable[range]) -> None:
        self._plan(ranges, stay=True)

    def skip(self, span: range) -> None:
        with _Shared.lock:
            for part in self._touching(span):
                _mark_read(part, span)

    def read_into(self, target: memoryview, offset: int) -> int:
        refuse_forked(self.name)
        output, position = np.frombuffer(target, np.uint8), offset
        stop = min(offset + len(output), self.size)
        while position < stop:
            part, data = self._load(range(position, stop))
            piece = data[position - part.span.start : stop - part.span.start]
            if not piece:  # the object is shorter than the caller said
                break
            span = range(position, position + len(piece))
            output[span.start - offset : span.stop - offset] = piece  # NumPy frees the GIL
            with _Shared.lock:
                _mark_read(part, span)
            position = span.stop
        return position - offset

    def close(self) -> None:
        self._is_closed = True
        if not is_forked():  # a thread that the child lacks may hold the lock
            with _Shared.lock:
                for part in self._parts[::-1]:
                    _drop(part)

    def _plan(self, announced: Iterable[range], stay: bool) -> None:
        refuse_forked(self.name)
        clipped = [range(span.start, min(span.stop, self.size)) for span in announced]
        with _Shared.lock:
            for batch in ranges.batches(clipped):
                # What no part has yet, by the part that follows it: no request may span that one.
                missing: dict[int, list[range]] = {}
                for span in batch:
                    for gap in self._claim(span, stay):
                        missing.setdefault(self._index(gap.start), []).append(gap)
                for gaps in missing.values():
                    for group in ranges.requests(gaps):
                        whole = range(group[0].start, group[-1].stop)
                        _chain(self._add(whole, None if stay else group))

    def _claim(self, span: range, stay: bool) -> list[range]:
        """Make the parts that have some of a span wait for its reader, and return the rest."""
        gaps, start = [], span.start
        for part in self._touching(span):
            shared = range(max(span.start, part.span.start), min(span.stop, part.span.stop))
            if stay:
                part.unread = None
                _Shared.blocks.pop(part, None)
            elif part.unread is not None:
                part.unread = ranges.union([*part.unread, shared])
            gaps.append(range(start, shared.start))
            start = shared.stop
        return [gap for gap in (*gaps, range(start, span.stop)) if gap]

    def _load(self, span: range) -> tuple[_Part, memoryview]:
        """Return the part in which a span starts, and its bytes."""
        with _Shared.lock:
            self._check_open()
            found = self._touching(span[:1])
            part = found[0] if found else self._add_unannounced(span)
            _start(part)
            _fetch_ahead(part)
            task, data = part.task, part.data
        if data is None:
            data = self._fetch(part) if task is None else task.result()
            with _Shared.lock:
                part.data = None if part.is_dropped else data
        return part, data

    def _add_unannounced(self, span: range) -> _Part:
        """Plan a part for a read. A small one is of a header, and may well be read again."""
        is_small = len(span) <= 8 * _BLOCK
        index = self._index(span.start)
        limit = self._parts[index].span.start if index < len(self._parts) else self.size
        size = min(max(len(span), _BLOCK), ranges.PART_BYTES)
        span = range(span.start, min(span.start + size, limit))
        part = self._add(span, None if is_small else [span])
        if is_small:
            _Shared.blocks[part] = None
            if len(_Shared.blocks) > _MAX_BLOCKS:
                _drop(next(iter(_Shared.blocks)))
        return part

    def _add(self, span: range, unread: list[range] | None) -> _Part:
        part = _Part(self, span, unread)
        self._parts.insert(self._index(span.start), part)
        return part

    def _index(self, offset: int) -> int:
        """Return the place of the first part that ends after an offset."""
        return bisect_right(self._parts, offset, key=lambda part: part.span.stop)

    def _touching(self, span: range) -> list[_Part]:
        first = last = self._index(span.start)
        while last < len(self._parts) and self._parts[last].span.start < span.stop:
            last += 1
        return self._parts[first:last]

    def _fetch(self, part: _Part) -> memoryview:
        try:
            content = self._bucket.get(self.name, part.span, self._version, self._check_open)
        except OSError as error:
            if error.errno == errno.ESTALE:
                error.strerror = "the object was replaced while it was being read"
            raise
        if content is None:
            return memoryview(b"")
        self._version = self._version or content.version
        return content.data

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError(f"cannot read {self.name}, which is closed")


def _chain(part: _Part) -> None:
    last = getattr(_Shared.last_part, "value", None)
    if last is not None and not last.is_dropped:
        last.following = part
    _Shared.last_part.value = part


def _start(part: _Part) -> None:
    if part.task is None and part.data is None:
        part.task = try_task(partial(part.blob._fetch, part))
        if part.unread is not None and not part.held:
            part.held = len(part.span)
            _Shared.held += part.held


def _fetch_ahead(part: _Part) -> None:
    size = 0
    for _ in range(_PARTS_AHEAD):
        while part.following is not None and part.following.is_dropped:
            part.following = part.following.following
        if part.following is None or size >= WINDOW_BYTES or _Shared.held >= BUDGET_BYTES:
            return
        part = part.following
        size += len(part.span)
        _start(part)


def _mark_read(part: _Part, span: range) -> None:
    if part.unread is not None:
        part.unread = ranges.without(part.unread, span)
        if not part.unread:
            _drop(part)


def _drop(part: _Part) -> None:
    if not part.is_dropped:
        part.is_dropped, part.task, part.data = True, None, None
        _Shared.held -= part.held
        _Shared.blocks.pop(part, None)
        del part.blob._parts[part.blob._index(part.span.start)]


class _Stream(io.RawIOBase):
    """A blob as a file. It has no buffer, since the blob keeps what small reads fetch."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self._blob.name)
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        count = self._blob.read_into(memoryview(buffer).cast("B"), self._position)
        self._position += count
        return count

    def readall(self) -> bytes:
        return self.read(max(self._blob.size - self._position, 0))
