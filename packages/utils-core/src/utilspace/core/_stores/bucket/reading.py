"""Reading an object in parts, which are fetched ahead and dropped once they have been read."""

import errno
import io
import os
import threading
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, pairwise
from typing import IO, TYPE_CHECKING, ClassVar, cast

import numpy as np

from ..protocol import Blob
from . import ranges
from .client import Bucket, Version, is_forked, refuse_forked
from .tasks import Task, try_task

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BUDGET_BYTES = 128 << 20  # nothing is fetched ahead while the process holds as much unread
_PARTS_AHEAD = 32
_BLOCK = 32 << 10  # what a small read fetches if nothing was announced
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
    is_ahead: bool = False
    is_dropped: bool = False


class _Shared:
    """What the open objects of a process have in common. The lock guards their parts too."""

    lock = threading.RLock()
    ahead = 0  # the bytes of the parts that were started for a read that has not come yet
    announced: ClassVar[list[tuple[tuple["BucketBlob", bool], range]]] = []  # not yet planned
    blocks: ClassVar[dict[_Part, None]] = {}  # the parts of small reads, oldest first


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
        self._announce(ranges, stay=False)

    def keep(self, ranges: Iterable[range]) -> None:
        self._announce(ranges, stay=True)

    def skip(self, span: range) -> None:
        with _Shared.lock:
            _plan_announced()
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

    def _announce(self, spans: Iterable[range], stay: bool) -> None:
        refuse_forked(self.name)
        clipped = [((self, stay), range(span.start, min(span.stop, self.size))) for span in spans]
        with _Shared.lock:
            _Shared.announced += clipped

    def _plan(self, spans: list[range], stay: bool) -> list[_Part]:
        """Return the new parts that sorted ranges need."""
        if self._is_closed:
            return []
        gaps = [gap for span in spans for gap in self._claim(span, stay)]
        # No request may reach across a part that is there already.
        runs = [list(run) for _, run in groupby(gaps, lambda gap: self._index(gap.start))]
        return [
            self._add(range(group[0].start, group[-1].stop), None if stay else group)
            for run in runs
            for group in ranges.requests(run)
        ]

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
            _plan_announced()
            found = self._touching(span[:1])
            part = found[0] if found else self._add_unannounced(span)
            _start(part)
            _set_ahead(part, False)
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


def _plan_announced() -> None:
    """Turn all announcements since the last read into parts, each linked to the next."""
    announced, _Shared.announced = _Shared.announced, []
    parts = [
        part
        for (blob, stay), spans in ranges.neighbourhoods(announced)
        for part in blob._plan(spans, stay)
    ]
    for part, following in pairwise(parts):
        part.following = following


def _start(part: _Part) -> bool:
    """Start a request unless that has been done, and tell whether this call did."""
    if part.task is not None or part.data is not None:
        return False
    part.task = try_task(partial(part.blob._fetch, part))
    return part.task is not None


def _fetch_ahead(part: _Part) -> None:
    for _ in range(_PARTS_AHEAD):
        while part.following is not None and part.following.is_dropped:
            part.following = part.following.following
        if part.following is None or _Shared.ahead >= BUDGET_BYTES:
            return
        part = part.following
        if _start(part):
            _set_ahead(part, True)


def _set_ahead(part: _Part, is_ahead: bool) -> None:
    _Shared.ahead += (is_ahead - part.is_ahead) * len(part.span)
    part.is_ahead = is_ahead


def _mark_read(part: _Part, span: range) -> None:
    if part.unread is not None:
        ranges.remove(part.unread, span)
        if not part.unread:
            _drop(part)


def _drop(part: _Part) -> None:
    if not part.is_dropped:
        part.is_dropped, part.task, part.data = True, None, None
        _set_ahead(part, False)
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
