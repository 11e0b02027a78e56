"""Opening any file of arrays by its content, whatever its name."""

import os
from collections.abc import Callable
from typing import IO, Literal

from .._files.paths import StrPath
from .errors import DamagedFileError
from .npz.reading import NpzReader
from .reader import Reader

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def open_reader(
    path: StrPath, *, mmap: bool = False, open_torch_file: Callable[[str], Reader] | None = None
) -> Reader:
    """Open a file of arrays.

    Args:
        path: An npz or HDF5 file.
        mmap: Whether to map arrays, where the file allows it, instead of reading them.
        open_torch_file: Opens a file from `torch.save`. Without it, such a file is refused.
    """
    name = os.fsdecode(path)
    with open(name, "rb") as file:
        kind = _identify(file)
    if kind == "npz":
        return NpzReader(name, mmap)
    if kind == "hdf5":
        from .hdf5_reader import Hdf5Reader

        return Hdf5Reader(name)
    raise DamagedFileError(
        f"cannot load {name}: expected a file from save_tree, an npz file or an HDF5 file"
    )


def _identify(file: IO[bytes]) -> Literal["npz", "hdf5"] | None:
    if file.read(2) == b"PK":
        return "npz"
    if _is_hdf5(file):
        return "hdf5"
    return None


def _is_hdf5(file: IO[bytes]) -> bool:
    # The signature is at 0 or, after a user block, at 512 times a power of two.
    offset, size = 0, file.seek(0, os.SEEK_END)
    while offset < size:
        file.seek(offset)
        if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
            return True
        offset = max(2 * offset, 512)
    return False
