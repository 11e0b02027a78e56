"""Replacing a file whole or not at all."""

import errno
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any, BinaryIO, Literal, TextIO, TypeAlias, get_args, overload

from .paths import StrPath

TextMode: TypeAlias = Literal["w", "wt", "w+", "w+t", "wt+"]
BinaryMode: TypeAlias = Literal["wb", "w+b", "wb+"]

_SUFFIX = ".tmp"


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
    hidden `.tmp` file beside the target, which only a kill can leave behind.

    As with `open`, a new file's permissions follow the umask, an old file's are kept, and a
    symbolic link is written through. A device, a pipe or `/dev/stdout` is written to directly.
    Unlike with `open`, the directory must be writable, and other hard links keep the old content.

    Args:
        path: The file to write. Its directory must exist.
        mode: "w" for UTF-8 text or "wb" for bytes, with "+" to read back as well.

    Returns:
        A context manager that gives an ordinary, seekable file object.

    Raises:
        ValueError: If `mode` is any other.
        OSError: If the file cannot be written; the old one is kept.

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
    temporary = _temporary_prefix(target) + os.urandom(8).hex() + _SUFFIX
    descriptor = _create(temporary, path, old)
    try:
        try:
            if old:
                _inherit_permissions(descriptor, old)
            # The caller gets a duplicate, so closing it early (as wrappers do) does no harm.
            with open(
                temporary, mode, encoding=encoding, opener=lambda *_: os.dup(descriptor)
            ) as file:
                yield file
            os.fsync(descriptor)
        finally:
            os.close(descriptor)  # NFS may report a full disk only here
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = error.filename or path
        raise
    _sync_directory(os.path.dirname(target))


def remove_leftovers(path: StrPath) -> None:
    """Delete the temporary files of other writes to `path`; any that is still running fails."""
    directory, prefix = os.path.split(_temporary_prefix(os.path.realpath(path)))
    for name in os.listdir(directory):
        if name.startswith(prefix) and name.endswith(_SUFFIX):
            with suppress(OSError):
                os.unlink(os.path.join(directory, name))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _is_replaceable(path: str, old: os.stat_result | None) -> bool:
    """Rule out directories (for `open` to refuse), devices, pipes and open descriptors."""
    directory, name = os.path.split(path)
    if path in ("/dev/stdout", "/dev/stderr") or directory in ("/dev/fd", "/proc/self/fd"):
        return False  # it may lead to a log, whose writers would go on with a deleted file
    return bool(name) and (old is None or stat.S_ISREG(old.st_mode))


def _temporary_prefix(target: str) -> str:
    # The name may be as long as names can be, so a checksum stands in for most of it.
    directory, name = os.path.split(target)
    return os.path.join(directory, f".{name[:32]}.{zlib.crc32(os.fsencode(name)):08x}")


def _create(temporary: str, path: str, old: os.stat_result | None) -> int:
    """Create the temporary file, or fail as opening `path` itself would."""
    if old and not os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    permissions = 0o666
    if old:
        permissions = 0o600  # the new version of a private file must never be readable by others
    try:
        return os.open(temporary, flags, permissions)
    except OSError as error:
        error.filename = path
        raise


def _inherit_permissions(descriptor: int, old: os.stat_result) -> None:
    # Each step may be refused: by Windows, by FAT or SMB, or to anyone but root.
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with suppress(AttributeError, OSError):
            os.fchown(descriptor, owner, group)
    with suppress(AttributeError, OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _sync_directory(directory: str) -> None:
    """Make the new name survive a power cut, on systems that can sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
