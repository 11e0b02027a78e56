"""Giving a new file the access rights of the one that it replaces, and never wider ones."""

import os
import stat
from contextlib import suppress

_ACL = "system.posix_acl_access"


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
        everybody = mode & stat.S_IRWXO
        mode &= ~stat.S_IRWXG | (everybody << 3)
    with suppress(AttributeError, OSError):
        os.fchmod(descriptor, mode)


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


def _read_acl(file: str | int) -> bytes | None:
    try:
        return os.getxattr(file, _ACL)
    except (AttributeError, OSError):  # it has none, or the system has no such thing
        return None
