"""Opening any file of arrays by its content, whatever its name."""

import errno
import io
import os
import zipfile
from collections.abc import Callable
from functools import partial
from typing import IO, Literal

from .._files.paths import StrPath
from .errors import DamagedFileError, TorchFileError, UnreadableFileError
from .npz.reading import NpzReader
from .reader import Reader, naming_file
from .safetensors.folders import IndexReader, find_weights, is_index_name
from .safetensors.reading import SafetensorsReader

OpenFile = Callable[[str], Reader]

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_OLD_TORCH_SIGNATURE = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # a pickled magic number, before 1.6
_LFS_POINTER = b"version https://git-lfs"


def open_reader(
    path: StrPath, *, mmap: bool = False, open_torch_file: OpenFile | None = None
) -> Reader:
    """Open a file or a folder of arrays.

    Args:
        path: An npz, safetensors or HDF5 file; a Hugging Face folder or its index; or the folder
            of a run or of one of its steps.
        mmap: Whether to map arrays, where the file allows it, instead of reading them.
        open_torch_file: Opens a file from `torch.save`. Without it, such a file is refused.
    """
    name = os.fsdecode(path)
    open_file = partial(_open_file, mmap=mmap, open_torch_file=open_torch_file)
    if os.path.isdir(name):
        from .shards.folders import is_checkpoint_folder, open_checkpoint_folder

        if is_checkpoint_folder(name):
            return open_checkpoint_folder(name)
        weights = find_weights(name)
        if weights is None:
            reason = "expected a file, or the folder of a run, a step or a Hugging Face model"
            raise IsADirectoryError(errno.EISDIR, reason, name)
        name = weights
    if is_index_name(name) and not zipfile.is_zipfile(name):
        return IndexReader(name, open_file)
    return open_file(name)


def _open_file(name: str, mmap: bool, open_torch_file: OpenFile | None) -> Reader:
    with naming_file(name):
        try:
            return _open_without_pickle(name, mmap)
        except TorchFileError:
            if open_torch_file is None:
                raise
        return open_torch_file(name)


def _open_without_pickle(name: str, mmap: bool) -> Reader:
    with open(name, "rb") as file:
        if not file.seekable():
            raise io.UnsupportedOperation(f"cannot load {name}: expected a file, found a pipe")
        kind = _identify(file)
    if kind == "safetensors":
        return SafetensorsReader(name, mmap)
    if kind == "hdf5":
        from .hdf5_reader import Hdf5Reader

        return Hdf5Reader(name)
    return NpzReader(name, mmap)


def _identify(file: IO[bytes]) -> Literal["safetensors", "zip", "hdf5"]:
    start = file.read(32)
    # The length of the header, which can spell "PK", and then JSON.
    if start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{"):
        return "safetensors"
    if start.startswith(b"PK"):
        return "zip"
    if _OLD_TORCH_SIGNATURE in start:
        raise TorchFileError(TorchFileError.ADVICE)
    if _is_hdf5(file):
        return "hdf5"
    if zipfile.is_zipfile(file):  # which is known by its end
        return "zip"
    if start[8:9] == b"{":
        return "safetensors"  # for its reader to refuse the length
    if start.startswith(_LFS_POINTER):
        raise UnreadableFileError("expected arrays, found a Git LFS pointer; run `git lfs pull`")
    raise DamagedFileError(
        "expected a file from save_tree, or an npz, safetensors, torch.save or HDF5 file, "
        f"found one that starts with {start[:12]!r}"
    )


def _is_hdf5(file: IO[bytes]) -> bool:
    # The signature is at 0 or, after a user block, at 512 times a power of two.
    offset, size = 0, file.seek(0, os.SEEK_END)
    while offset < size:
        file.seek(offset)
        if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
            return True
        offset = max(2 * offset, 512)
    return False
