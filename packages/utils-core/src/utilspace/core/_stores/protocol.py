"""What checkpoints need of a place that keeps bytes. Paths are whole paths or URLs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import IO, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from .lease import Lease


class DeadLinkError(FileNotFoundError):
    """A folder is a link, or below one, to storage that is not there."""


class Blob(ABC):
    """An open file, which several threads may read at once. Close it, or use `with`.

    Attributes:
        name: Its path.
        size: Its length when it was opened.
        stream: The same bytes, for whoever parses its directory before threads read it.
        is_remote: As for its store. If it is False, announcements have no effect.
    """

    is_remote = False
    name: str
    size: int
    stream: IO[bytes]

    @abstractmethod
    def read_into(self, target: memoryview, offset: int) -> int:
        """Read from `offset`, and return how many bytes came: 0 only at the end."""

    @abstractmethod
    def close(self) -> None:
        """Release the file."""

    def expect(self, ranges: Iterable[range]) -> None:  # noqa: B027
        """Announce the bytes that will be read next, once each and in about that order.

        At the next read of any file, a store joins all that was announced into few requests, and
        starts to fetch ahead of the reader. It holds what it has fetched until each announced byte
        is read or skipped. To announce bytes twice is to announce them once.
        """

    def keep(self, ranges: Iterable[range]) -> None:  # noqa: B027
        """Do as `expect` for bytes that may be read again, which are held until `close`."""

    def skip(self, span: range) -> None:  # noqa: B027
        """Take back the announcement of whatever bytes of a span have not been read."""

    def map(self) -> NDArray[np.uint8] | None:
        """Map all of it copy-on-write, for as long as the result lives; None if it cannot be."""
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Sink(Protocol):
    """A new file, which is written from start to end."""

    def write(self, data: memoryview, /) -> object:
        """Append bytes, which may change once this has returned."""


class Store(ABC):
    """One kind of storage. Every failure is an `OSError`.

    Attributes:
        is_remote: Whether reading the same bytes again costs a second download.
        segment_bytes: If set, a rank's data is stored as objects of this size, each by one `put`.
        requests_at_once: How many threads should call it at once, if not one for each core.
    """

    is_remote = False
    segment_bytes: int | None = None
    requests_at_once: int | None = None

    @abstractmethod
    def is_folder(self, path: str) -> bool:
        """Tell whether there is a folder."""

    def names_in(self, path: str) -> list[str] | None:
        """Do as `list` for a folder, and return None for any other path."""
        return self.list(path) if self.is_folder(path) else None

    @abstractmethod
    def list(self, folder: str) -> list[str]:
        """Return the names of the files and folders in a folder; none if it does not exist."""

    @abstractmethod
    def open(self, path: str, size: int | None = None) -> Blob:
        """Open a file, or raise `FileNotFoundError`.

        A remote store may trust an expected `size`, and then finds out only at the first read.
        """

    def get(self, path: str, limit: int) -> bytes:
        """Return a small file, or its first `limit` bytes."""
        with self.open(path) as blob:
            return blob.stream.read(min(blob.size, limit))

    @abstractmethod
    def replace(self, path: str, size: int = 0) -> AbstractContextManager[IO[bytes]]:
        """Write a file that appears, whole, when the block ends without an error.

        Only `write` may be called. A bucket needs the rough `size` of a file of gigabytes.
        """

    @abstractmethod
    def create(self, path: str, size: int = 0) -> AbstractContextManager[Sink]:
        """Write a file under a new name, and its folder; `size` is at most what it will take.

        It is safely stored when the block ends. Until then a part of it may show.
        """

    @abstractmethod
    def put(self, path: str, data: bytes | memoryview) -> None:
        """Write a small file, and its folder. On a disk, a reader may meet a part of it."""

    @abstractmethod
    def delete(self, folder: str, names: Iterable[str]) -> None:
        """Delete those of the files that exist."""

    @abstractmethod
    def lease(self, folder: str) -> Lease:
        """Return the lease on a run's folder, without asking the store anything."""

    def is_link(self, folder: str) -> bool:
        """Tell whether a folder is a link, whose files belong to someone else."""
        return False

    def prune(self, folder: str) -> None:  # noqa: B027
        """Remove a folder if it is empty or a link."""
