"""What `inspect`, `diff` and `convert` share: a file as a tree whose arrays are read on demand."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from .._checkpoints.opening import Options, open_reader
from .._checkpoints.selection import select_by_text
from .._checkpoints.stored import ArrayHandle, as_containers, stored_tree
from .._formats.reader import Read, Reader
from .._trees.aliases import Tree
from .._trees.differences import Tolerance, compare_leaves
from .._trees.walk import map_leaves


def open_file(path: str) -> Reader:
    """Open a file or a folder by its content."""
    with warnings.catch_warnings(action="ignore"):  # torch's are advice to programmers
        return open_reader(path, Options(unpickle=True))


def selected_tree(reader: Reader, select: str | None) -> Tree:
    """Return the tree of an open file, or the part that `--select` names."""
    tree = stored_tree(reader)
    return tree if select is None else select_by_text(tree, select, reader.name)


@contextmanager
def open_tree(path: str, select: str | None) -> Iterator[Tree]:
    """Open a file, and yield its `selected_tree`."""
    with open_file(path) as reader:
        yield selected_tree(reader, select)


def expect_leaves(leaves: Iterable[object]) -> None:
    """Announce that these leaves of one file will be read, in this order."""
    handles = [leaf for leaf in leaves if isinstance(leaf, ArrayHandle)]
    if handles:
        handles[0].reader.expect([Read(handle.key) for handle in handles])


def read_leaf(leaf: object) -> object:
    """Return a leaf's value. An extra dtype may have been widened; the handle has the true one."""
    if not isinstance(leaf, ArrayHandle):
        return leaf
    stored = leaf.read()
    if stored.data.dtype.hasobject:
        return _as_text(stored.data)
    if leaf.kind in ("scalar", "blob"):
        return leaf.plain_value(stored)
    return stored.to_numpy()


def compare_stored(first: object, second: object, tolerance: Tolerance) -> str:
    """Say how two leaves of stored trees differ; "" if they do not."""
    difference = compare_leaves(read_leaf(first), read_leaf(second), tolerance)
    # The dtypes in the files count, whatever NumPy had to make of them.
    if _is_array(first) and _is_array(second) and first.spec.dtype_name != second.spec.dtype_name:
        difference = replace(difference, dtypes=(first.spec.dtype_name, second.spec.dtype_name))
    return str(difference)


def stored_size(leaf: object) -> int:
    """Return how many bytes reading a leaf takes."""
    if isinstance(leaf, ArrayHandle):
        return leaf.reader.stored_size(leaf.key)
    return 0


def total_size(tree: Tree) -> int:
    """Return how many bytes reading a tree takes."""
    sizes: list[int] = []
    map_leaves(lambda leaf: sizes.append(stored_size(leaf)), as_containers(tree))
    return sum(sizes)


def _is_array(leaf: object) -> TypeGuard[ArrayHandle]:
    return isinstance(leaf, ArrayHandle) and leaf.kind != "blob"


def _as_text(array: Any) -> Any:
    """Turn HDF5's ragged rows and records into text, since `==` does not compare them."""
    texts = np.empty(array.shape, object)
    for index in np.ndindex(array.shape):
        item = array[index]
        if not isinstance(item, str | bytes):
            item = str(_as_lists(item))
        texts[index] = item
    return texts


def _as_lists(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_as_lists(item) for item in value]
    return value
