"""Replacing a file whole or not at all."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any, BinaryIO, Literal, TextIO, TypeAlias, get_args, overload

from .leftovers import remove_leftovers, temporary_name
from .paths import StrPath
from .permissions import allowed_in, inherit_permissions

TextMode: TypeAlias = Literal["w", "wt", "w+", "w+t", "wt+"]
BinaryMode: TypeAlias = Literal["wb", "w+b", "wb+"]

_UNSUPPORTED = errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@overload
def atomic_write(path: StrPath, mode: TextMode = "w") -> AbstractContextManager[TextIO]: ...
@overload
def atomic_write(path: StrPath, mode: BinaryMode) -> AbstractContextManager[BinaryIO]: ...
@overload
def atomic_write(path: StrPath, mode: str) -> AbstractContextManager[IO[Any]]: ...
def atomic_write(path: StrPath, mode: str = "w") -> AbstractContextManager[IO[Any]]:
    """Open a file that replaces `path` once the `with` block has ended without an error.

    Whatever happens (an exception, a full disk, `kill -9`), nobody ever finds a half-written
    file at `path`, and those who opened it earlier read on undisturbed. The data goes to a
    hidden `.tmp` file beside the target, which is synced before the rename. No lock is taken, so a
    signal handler may write too; of two writes to one path, the last to end wins.

    Only a kill can leave that file behind. A later write to the directory removes it at once if
    its writer died on the same Linux machine, in the same container. Otherwise a write to the same
    path does after an idle hour, and any write after a day; a writer that is still alive then gets
    `FileNotFoundError`. A directory of n entries is looked through once in n / 1,000 writes.

    As with `open`, a new file's permissions follow the umask, an old file's are kept with its
    POSIX ACL, and a symbolic link is written through. Where its group or ACL cannot be kept, the
    group gets only what everybody has. A device, a pipe or `/dev/stdout` is written to directly.
    Unlike with `open`, the directory must be writable, other hard links keep the old content, and
    other extended attributes and NFSv4 ACLs are lost.

    Args:
        path: The file to write. Its directory must exist.
        mode: "w" for UTF-8 text or "wb" for bytes, with "+" to read back as well.

    Returns:
        A context manager that gives an ordinary file object, seekable where `open`'s would be.

    Raises:
        ValueError: If `mode` is any other.
        OSError: If the file cannot be written, or renamed into place, as on some mounts of object
            stores and for a file bound into a container. The old one is kept.

    Examples:
        >>> with atomic_write("best.txt") as file:
        ...     print("epoch 12", file=file)
        >>> with atomic_write("best.txt") as file:
        ...     print("epoch", 1 / 0, file=file)
        Traceback (most recent call last):
        ZeroDivisionError: division by zero
        >>> with open("best.txt") as file:
        ...     file.read().strip()
        'epoch 12'
    """
    return _write(path, mode)


@contextmanager
def _write(path: StrPath, mode: str) -> Iterator[IO[Any]]:
    if mode in get_args(TextMode):
        encoding = "utf-8"
    elif mode in get_args(BinaryMode):
        encoding = None
    else:
        raise ValueError(f"expected the mode 'w' or 'wb', with or without '+', found {mode!r}")
    path = os.fsdecode(path)
    old = _status(path)
    if not _is_replaceable(path, old):
        with open(path, mode, encoding=encoding) as file:
            yield file
        return

    target = os.path.realpath(path)
    directory, name = os.path.split(target)
    remove_leftovers(directory, name)  # first, since they may be what fills the disk
    temporary = os.path.join(directory, temporary_name(name))
    try:
        descriptor = _create(temporary, path, old)  # Ctrl-C may come just as the file is made
        try:
            if old:
                inherit_permissions(descriptor, target, old)
            # The caller gets a duplicate, so closing it early (as wrappers do) does no harm.
            with open(
                temporary, mode, encoding=encoding, opener=lambda *_: os.dup(descriptor)
            ) as file:
                yield file
            sync_file(descriptor)
        finally:
            os.close(descriptor)  # NFS may report a full disk only here
        _rename(temporary, target, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            error.filename = error.filename or path
        raise
    sync_directory(directory)


def sync_file(descriptor: int) -> None:
    """Make what was written survive a power cut, on file systems that can."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:  # some mounts of object stores have no fsync
            raise


def sync_directory(directory: StrPath) -> None:
    """Make new names survive a power cut, on systems that can sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _is_replaceable(path: str, old: os.stat_result | None) -> bool:
    """Rule out directories (for `open` to refuse), devices, pipes and open descriptors."""
    directory, name = os.path.split(path)
    if path in ("/dev/stdout", "/dev/stderr") or directory in ("/dev/fd", "/proc/self/fd"):
        return False  # it may be redirected to a log, which a rename would take from its writers
    return bool(name) and (old is None or stat.S_ISREG(old.st_mode))


def _create(temporary: str, path: str, old: os.stat_result | None) -> int:
    """Create the temporary file, or fail as opening `path` itself would."""
    if old and not os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    try:
        # A replacement is private until it has the old file's permissions.
        permissions = 0o600 if old else 0o666 & allowed_in(os.path.dirname(temporary))
        return os.open(temporary, flags, permissions)
    except OSError as error:
        error.filename = path
        if old and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            error.strerror = (
                f"{error.strerror}. The file is replaced by a rename, so its directory must be "
                "writable too; in a container, mount the directory and not the file alone"
            )
        raise


def _rename(temporary: str, target: str, path: str) -> None:
    """Put the new file in place, or say why that is impossible and what to do."""
    try:
        os.replace(temporary, target)
    except OSError as error:
        if error.errno in (errno.EBUSY, errno.EXDEV):
            advice = (
                "The file seems to be a mount point, as one bound into a container is, and no "
                "rename can replace that; mount its directory instead"
            )
        elif error.errno in _UNSUPPORTED:
            advice = (
                "This file system cannot rename, so no file on it can be replaced safely; "
                "save to a local disk, and copy the file over"
            )
        elif error.errno in (errno.EACCES, errno.EPERM):
            advice = (
                "The rename that replaces the file was refused: the file may be another user's or "
                "open in another program, or the file system may not allow it; save under a new "
                "name, or to a local disk and copy the file over"
            )
        else:
            raise
        raise OSError(error.errno, f"{error.strerror}. {advice}", path) from None
