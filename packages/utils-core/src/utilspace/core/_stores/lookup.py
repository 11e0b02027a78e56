"""Which store a path is in."""

import os
import re

from .folder import FolderStore
from .protocol import Store

_FOLDERS = FolderStore()


def is_url(path: str) -> bool:
    """Tell whether a path has a scheme. `pathlib` drops the second slash, and a drive is none."""
    return re.match(r"\w{2,}:/", path) is not None


def store_of(path: str) -> Store:
    """Return the store of a path or a URL, without asking any server.

    Raises:
        ValueError: If it is a URL, but not one of a bucket.
        ModuleNotFoundError: If it needs the extra `cloud`.
    """
    if not is_url(path):
        mangled = re.match(r".*/(s3|gs|az):(?=/)", path)
        if mangled and not os.path.isdir(mangled[0]):
            raise ValueError(
                f"expected a URL as text, found one that was made a local path: {mangled[0]}"
            )
        return _FOLDERS
    from .bucket.store import bucket_store

    return bucket_store(path)


def join(folder: str, name: str) -> str:
    """Return the path of a name in a folder."""
    return f"{folder.rstrip('/')}/{name}" if is_url(folder) else os.path.join(folder, name)
