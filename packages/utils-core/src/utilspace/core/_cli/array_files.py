"""A tree file, an npz file or an HDF5 file as a tree whose arrays are read on demand."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from .._arrays.extra_dtypes import StoredArray
from .._checkpoints.tree_files import Slot, read_skeleton
from .._formats.npz.archives import open_archive
from .._python.extras import import_extra
from .._trees.walk import MAX_DEPTH, map_leaves

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def open_tree(path: str) -> AbstractContextManager[Any]:
    """Open a file by its content. Pass each leaf of the tree to `read_leaf`."""
    with open(path, "rb") as file:
        if file.read(2) == b"PK":
            return _open_npz(path)
        # HDF5 starts at 0 or, after a user block, at 512 times a power of two.
        offset, size = 0, file.seek(0, os.SEEK_END)
        while offset < size:
            file.seek(offset)
            if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
                return _open_hdf5(path)
            offset = 2 * offset or 512
    raise ValueError(f"{path}: expected a file from save_tree, an npz file or an HDF5 file")


def read_leaf(leaf: Any) -> tuple[Any, StoredArray | None]:
    """Return a leaf's value and, if it is an array of an extra dtype, its stored form."""
    value = leaf() if callable(leaf) else leaf
    if not isinstance(value, StoredArray):
        return value, None
    return value.to_numpy(), value if value.dtype else None


@contextmanager
def _open_npz(path: str) -> Iterator[Any]:
    with open_archive(path) as archive:

        def read(slot: Slot) -> Any:
            stored = archive.read_one(slot.key)
            return slot.plain_value(stored) if slot.kind == "blob" else stored

        skeleton, _ = read_skeleton(archive)
        yield map_leaves(lambda x: partial(read, x) if isinstance(x, Slot) else x, skeleton)


@contextmanager
def _open_hdf5(path: str) -> Iterator[Any]:
    h5py = import_extra("h5py", "Reading an HDF5 file")
    seen: dict[Any, str] = {}

    def guarded(action: Callable[..., Any], *args: Any) -> Any:
        try:
            return action(*args)
        except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"cannot load {path}: {error}") from None

    def read(holder: Any, key: Any) -> Any:
        value = holder[key]
        if isinstance(value, np.ndarray) and value.dtype == object:
            return np.frompyfunc(plain, 1, 1)(value)
        return value if isinstance(value, np.ndarray) else plain(value)

    def plain(value: Any) -> Any:
        if isinstance(value, h5py.Reference):
            return f"-> {file[value].name if value else None}"
        if isinstance(value, np.ndarray):  # one row of a ragged dataset
            return str(value.tolist())
        return None if isinstance(value, h5py.Empty) else value

    def attributes(prefix: str, node: Any) -> dict[str, Any]:
        return {f"{prefix}@{key}": partial(guarded, read, node.attrs, key) for key in node.attrs}

    def walk(group: Any, depth: int) -> Any:
        if depth >= MAX_DEPTH:
            raise ValueError(f"its groups reach the limit of {MAX_DEPTH} levels")
        if group.id in seen:  # hard links can form cycles
            return f"-> {seen[group.id]}"
        seen[group.id] = group.name
        tree = attributes("", group)
        for name in group:
            link = group.get(name, getlink=True)
            if not isinstance(link, h5py.HardLink):  # shown, never followed
                other_file = f"{link.filename}:" if isinstance(link, h5py.ExternalLink) else ""
                tree[name] = f"-> {other_file}{link.path}"
            elif isinstance(node := group[name], h5py.Group):
                tree[name] = walk(node, depth + 1)
            else:
                is_data = isinstance(node, h5py.Dataset)
                tree[name] = partial(guarded, read, node, ()) if is_data else str(node.dtype)
                tree |= attributes(name, node)
        return tree

    with guarded(h5py.File, path, "r") as file:
        yield guarded(walk, file, 1)
