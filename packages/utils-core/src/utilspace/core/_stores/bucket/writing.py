"""Writing an object of any size in bounded memory, whole or not at all.

The parts of a multipart upload whose process was killed stay in the bucket, unseen and billed. So
a file goes up in one request where the clouds allow that, and waits in a temporary file until then.
"""

import mmap
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from queue import Full, Queue
from typing import IO, cast

from .client import Bucket
from .tasks import Task, try_task

MEMORY_BYTES = 32 << 20  # a smaller file needs no disk
SINGLE_BYTES = 5_000_000_000  # one request takes 5,000 MiB on Azure, and 5 GiB on S3
_PART_BYTES = 16 << 20
_MAX_PARTS = 9_000  # the limit is 10,000
_PARTS_AT_ONCE = 6


def upload(bucket: Bucket, url: str, size: int) -> AbstractContextManager[IO[bytes]]:
    """Give a file of about `size` bytes to write, which is stored if the block ends well."""
    has_room = size <= MEMORY_BYTES or shutil.disk_usage(tempfile.gettempdir()).free > 2 * size
    if size <= SINGLE_BYTES and has_room:
        return _in_one_request(bucket, url)
    return _in_parts(bucket, url, max(_PART_BYTES, size // _MAX_PARTS))


@contextmanager
def _in_one_request(bucket: Bucket, url: str) -> Iterator[IO[bytes]]:
    with tempfile.SpooledTemporaryFile(MEMORY_BYTES) as file:
        yield file
        size = file.tell()
        file.seek(0)
        if size <= MEMORY_BYTES:
            bucket.put(url, file.read())
            return
        pages = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        sent = threading.Event()
        try_task(lambda: _release_pages(pages, sent))
        try:
            bucket.put(url, memoryview(pages))
        finally:
            sent.set()


def _release_pages(pages: mmap.mmap, sent: threading.Event) -> None:
    """Keep the pages that have been sent from counting as this process's memory."""
    while hasattr(pages, "madvise") and not sent.wait(0.02):
        pages.madvise(mmap.MADV_DONTNEED)


@contextmanager
def _in_parts(bucket: Bucket, url: str, part_bytes: int) -> Iterator[IO[bytes]]:
    pipe = _Pipe(bucket, url, part_bytes)
    try:
        yield cast(IO[bytes], pipe)
        pipe.send(None)
    except BaseException:
        pipe.abort()
        raise
    pipe.task.result()


class _Pipe:
    """Hands what is written to a thread, on which obstore pulls it."""

    def __init__(self, bucket: Bucket, url: str, part_bytes: int) -> None:
        self._chunks: Queue[bytes | None] = Queue(4)
        self._is_aborted = False
        self.task = Task(lambda: bucket.put_parts(url, self._pull(), part_bytes, _PARTS_AT_ONCE))

    def write(self, data: bytes | memoryview) -> int:
        self.send(bytes(data))
        return len(data)

    def send(self, chunk: bytes | None) -> None:
        while not self.task.wait(0):
            try:
                return self._chunks.put(chunk, timeout=0.1)
            except Full:
                continue
        self.task.result()  # it has ended early, so this raises

    def abort(self) -> None:
        self._is_aborted = True
        if self._chunks.empty():
            self._chunks.put(b"")  # wakes the thread
        self.task.wait()

    def _pull(self) -> Iterator[bytes]:
        while (chunk := self._chunks.get()) is not None:
            if self._is_aborted:
                raise InterruptedError
            yield chunk
