"""The store of a file system, local or mounted."""

import errno
import io
import mmap
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._files.atomic import atomic_write, sync_directory, sync_file
from .._files.hints import reserve_space, start_writeback
from .._files.retries import PASSING_IN_A_RACE, forget_lookup, persistently
from .folder_lease import FolderLease
from .lease import Lease
from .protocol import Blob, DeadLinkError, Sink, Store

T = TypeVar("T")

_WRITEBACK_BYTES = 16 << 20
_PASSING_IN_CREATION = (*PASSING_IN_A_RACE, errno.EEXIST)


class FolderStore(Store):
    """Files and folders. `Store` describes the methods."""

    def is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(_mode(os.stat, path))

    def list(self, folder: str) -> list[str]:
        try:
            return _despite_caches(os.listdir, folder)
        except FileNotFoundError:
            _check_links(Path(folder))
            return []

    def open(self, path: str, size: int | None = None) -> Blob:
        return _despite_caches(_File, path)

    def get(self, path: str, limit: int) -> bytes:
        return persistently(partial(super().get, path, limit))  # it may be replaced while open

    def replace(self, path: str, size: int = 0) -> AbstractContextManager[IO[bytes]]:
        return atomic_write(path, "wb")

    @contextmanager
    def create(self, path: str, size: int = 0) -> Iterator[Sink]:
        folder = os.path.dirname(path)
        try:
            with _open_new(path) as file:
                if size:
                    reserve_space(file.fileno(), size)
                yield _Appender(file)
                file.flush()
                sync_file(file.fileno())
        except OSError as error:
            error.filename = error.filename or path
            raise
        sync_directory(folder)
        sync_directory(os.path.dirname(folder))

    def put(self, path: str, data: bytes | memoryview) -> None:
        def attempt() -> None:
            with _open_new(path) as file:
                file.write(data)

        persistently(attempt)

    def delete(self, folder: str, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                persistently(partial(os.unlink, os.path.join(folder, name)))

    def lease(self, folder: str) -> Lease:
        return FolderLease(folder)

    def is_link(self, folder: str) -> bool:
        return stat.S_ISLNK(_mode(os.lstat, folder))

    def prune(self, folder: str) -> None:
        with suppress(OSError):  # it holds other people's files, or is gone
            (os.unlink if os.path.islink(folder) else os.rmdir)(folder)


class _File(Blob):
    def __init__(self, path: str) -> None:
        self.name = path
        with ExitStack() as on_error:
            self.stream = self._file = on_error.enter_context(open(path, "rb"))
            if not self.stream.seekable():
                raise io.UnsupportedOperation(f"cannot load {path}: expected a file, found a pipe")
            self.size = os.fstat(self.stream.fileno()).st_size  # `stat` may answer from a cache
            on_error.pop_all()
        self._lock = threading.Lock()
        self._mapped: NDArray[np.uint8] | None = None

    def read_into(self, target: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):
            read = partial(os.preadv, self._file.fileno(), [target], offset)
            return persistently(read, [errno.EIO])  # after ESTALE, the descriptor is of no use
        with self._lock:  # Windows
            self._file.seek(offset)
            return self._file.readinto(target)

    def close(self) -> None:
        self._mapped = None
        self._file.close()

    def map(self) -> NDArray[np.uint8]:
        if self._mapped is None:
            pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY)
            self._mapped = np.frombuffer(pages, np.uint8)
        return self._mapped


class _Appender:
    """Has the disk start on what was written, so that little is left for the final sync."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._written = self._written_back = 0

    def write(self, data: memoryview) -> None:
        self._written += self._file.write(data)
        if self._written - self._written_back >= _WRITEBACK_BYTES:
            start_writeback(self._file.fileno(), self._written_back)
            self._written_back = self._written


def _open_new(path: str) -> IO[bytes]:
    def attempt() -> IO[bytes]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "wb")

    # Other ranks make the same folder, and a mount may have cached that it is missing, or there.
    return persistently(lambda: _despite_caches(lambda _: attempt(), path), _PASSING_IN_CREATION)


def _despite_caches(call: Callable[[str], T], path: str) -> T:
    """Look again for a missing path, and after a passing error."""
    try:
        return persistently(partial(call, path))
    except FileNotFoundError:
        forget_lookup(path)
        return persistently(partial(call, path))


def _mode(status_of: Callable[[str], os.stat_result], path: str) -> int:
    """Return 0 for a missing path. Unlike `os.path.isdir`, take no other error for that."""
    try:
        return _despite_caches(status_of, path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _check_links(folder: Path) -> None:
    """Raise if a folder is missing because a link leads nowhere, as to an unmounted disk."""
    for path in folder, *folder.parents:
        if path.exists():
            return
        if path.is_symlink():
            raise DeadLinkError(f"{path} is a link to {path.readlink()}, which is not there")
