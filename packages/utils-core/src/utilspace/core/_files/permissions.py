"""Access rights of new files: never wider than those of what they replace or were made from."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from .paths import StrPath

_ACL = "system.posix_acl_access"
_DEFAULT_ACL = "system.posix_acl_default"


class _Limit(NamedTuple):
    """What a source, or a folder above one, allows; and the group that its group bits stand for."""

    path: Path
    mode: int
    group: int | None


_limits: ContextVar[tuple[_Limit, ...]] = ContextVar("limits", default=())


@contextmanager
def as_private_as(*sources: StrPath) -> Iterator[None]:
    """Open what `atomic_write` and `make_folder` create in this block no wider than any source.

    This is for copies and conversions, and also narrows a file that is replaced. A source is also
    closed to whoever cannot enter a folder above it, which counts unless the copy is in that folder
    too. The owner may always read and write. It holds for the calling thread.

    Args:
        *sources: Files or folders. What is not on a file system, such as a URL, sets no limit.
    """
    paths = [os.fspath(source) for source in sources if os.path.exists(source)]
    found = [_Limit(Path(path).resolve(), os.stat(path).st_mode, _group_of(path)) for path in paths]
    for folder in {folder for limit in found for folder in limit.path.parents}:
        with suppress(OSError):  # it is below one that is closed even to us, and that one counts
            enterable = folder.stat().st_mode & 0o111
            found.append(_Limit(folder, enterable * 0o7, _group_of(str(folder))))  # x becomes rwx
    token = _limits.set((*_limits.get(), *found))
    try:
        yield
    finally:
        _limits.reset(token)


def make_folder(path: StrPath) -> None:
    """Create a folder and its parents, unless it exists, within the limits of `as_private_as`."""
    parent = os.path.dirname(os.path.abspath(path))
    os.makedirs(parent, exist_ok=True)
    os.makedirs(path, allowed_in(parent), exist_ok=True)


def narrow(copy: str, source: str) -> None:
    """Take from a copy that other code has made the permissions that its source does not give."""
    with as_private_as(source), suppress(FileNotFoundError):
        mode = stat.S_IMODE(os.stat(copy).st_mode)
        allowed = mode & _allowed(_group_of(copy), copy)
        if allowed != mode and not os.path.samefile(copy, source):
            os.chmod(copy, allowed)


def allowed_in(folder: str) -> int:
    """Return the permission bits that a new entry of a folder may have, before the umask."""
    return _allowed(_group_of_new_entries(folder), folder) if _limits.get() else 0o777


def inherit_permissions(descriptor: int, old_path: str, old: os.stat_result) -> None:
    """Copy owner, group, ACL and mode to an open file, as far as that is allowed."""
    # Each step may be refused: by Windows, by FAT or SMB, or to anyone but root.
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with suppress(AttributeError, OSError):
            os.fchown(descriptor, owner, group)
    mode = stat.S_IMODE(old.st_mode)
    # Without the old group or ACL, the group bits would grant access to other people than before
    # (with an ACL they are only its mask). So limit them to what everybody has.
    if os.fstat(descriptor).st_gid != old.st_gid or not _copy_acl(old_path, descriptor):
        mode = _group_as_everybody(mode)
    with suppress(AttributeError, OSError):
        os.fchmod(
            descriptor, mode & (~0o777 | _allowed(_group_of(descriptor), os.path.dirname(old_path)))
        )


def _allowed(group: int | None, place: str) -> int:
    """Return the bits that all sources allow at a place, where group bits stand for `group`."""
    allowed, real = 0o777, Path(place).resolve()
    for path, mode, source_group in _limits.get():
        if real.is_relative_to(path):
            continue  # that folder guards the copy too
        mode |= (mode & 0o044) >> 2  # whoever may read a file may enter a folder made from it
        allowed &= (
            mode if group is not None and group == source_group else _group_as_everybody(mode)
        )
    return allowed | stat.S_IRWXU


def _group_as_everybody(mode: int) -> int:
    return mode & (~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3)


def _group_of(file: str | int) -> int | None:
    """Return the group that the group bits stand for, or None if they are an ACL's mask."""
    return None if _read_acl(file) else os.stat(file).st_gid


def _group_of_new_entries(folder: str) -> int | None:
    if _read_acl(folder, _DEFAULT_ACL):
        return None
    status = os.stat(folder)
    if sys.platform == "linux" and not status.st_mode & stat.S_ISGID:
        return os.getegid()
    return status.st_gid


def _copy_acl(old_path: str, descriptor: int) -> bool:
    """Give the new file the POSIX ACL of the old one, or none; return whether that worked."""
    acl = _read_acl(old_path)
    if acl == _read_acl(descriptor):
        return True
    try:
        if acl is None:
            os.removexattr(descriptor, _ACL)  # it came from the directory's default ACL
        else:
            os.setxattr(descriptor, _ACL, acl)
    except OSError:
        return False
    return True


def _read_acl(file: str | int, kind: str = _ACL) -> bytes | None:
    try:
        return os.getxattr(file, kind)
    except (AttributeError, OSError):  # it has none, or the system has no such thing
        return None
