"""The store of a file system, local or mounted."""

import io
import mmap
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from .._files.atomic import atomic_write, sync_directory, sync_file
from .._files.hints import reserve_space, start_writeback
from .._locks.claims import read_state
from .._locks.lock_file import LockFile
from .protocol import Blob, DeadLinkError, Lease, Sink, Store

_WRITEBACK_BYTES = 16 << 20
_LOCK_NAME = ".utilspace-writer.lock"
_LOCK_TIMEOUT = 20.0  # seconds without a heartbeat, after which a writer elsewhere counts as dead


class FolderStore(Store):
    """Files and folders. `Store` describes the methods."""

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def list(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder)
        except FileNotFoundError:
            _check_links(Path(folder))
            return []

    def open(self, path: str) -> Blob:
        return _File(path)

    def replace(self, path: str) -> AbstractContextManager[IO[bytes]]:
        return atomic_write(path, "wb")

    @contextmanager
    def create(self, path: str, size: int = 0) -> Iterator[Sink]:
        folder = os.path.dirname(path)
        os.makedirs(folder, exist_ok=True)
        try:
            with open(path, "xb") as file:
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

    def put(self, path: str, data: bytes) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Path(path).write_bytes(data)

    def delete(self, folder: str, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))

    def lease(self, folder: str) -> Lease:
        return _LockedFolder(folder)

    def is_link(self, folder: str) -> bool:
        return os.path.islink(folder)

    def prune(self, folder: str) -> None:
        with suppress(OSError):  # it holds other people's files, or is gone
            (os.unlink if os.path.islink(folder) else os.rmdir)(folder)


class _File(Blob):
    def __init__(self, path: str) -> None:
        self.name = path
        self.stream = self._file = open(path, "rb")  # noqa: SIM115
        if not self.stream.seekable():
            self.stream.close()
            raise io.UnsupportedOperation(f"cannot load {path}: expected a file, found a pipe")
        self.size = os.fstat(self.stream.fileno()).st_size  # a mount may answer `stat` from a cache
        self._lock = threading.Lock()
        self._mapped: NDArray[np.uint8] | None = None

    def read_into(self, target: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [target], offset)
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


class _LockedFolder(Lease):
    def __init__(self, folder: str) -> None:
        self._lock = LockFile(folder, _LOCK_NAME, _LOCK_TIMEOUT)
        self._is_taken = False

    def take(self) -> None:
        mtimes = set()
        while not self._lock.try_lock():
            if state := read_state(self._lock.lockfile, _LOCK_TIMEOUT):
                mtimes.add(state.status.st_mtime_ns)
            if len(mtimes) > 1:
                raise RuntimeError(f"found {self._lock._describe()}")
            time.sleep(0.1)
        self._is_taken = True

    def is_held(self) -> bool:
        return self._is_taken and self._lock._is_still_held()

    def release(self) -> None:
        if self._is_taken:
            self._is_taken = False
            self._lock.unlock()


def _check_links(folder: Path) -> None:
    """Raise if a folder is missing because a link leads nowhere, as to an unmounted disk."""
    for path in folder, *folder.parents:
        if path.exists():
            return
        if path.is_symlink():
            raise DeadLinkError(f"{path} is a link to {path.readlink()}, which is not there")
