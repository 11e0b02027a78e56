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
    """Return the store of a path."""
    if is_url(path):
        raise ValueError(f"expected a path, found the URL {path}; mount that storage first")
    return _FOLDERS


def join(folder: str, name: str) -> str:
    """Return the path of a name in a folder."""
    return f"{folder.rstrip('/')}/{name}" if is_url(folder) else os.path.join(folder, name)
