"""What `inspect` and `diff` share: a file as a tree whose arrays are read on demand."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._checkpoints.stored import ArrayHandle, stored_tree
from .._formats.opening import open_reader
from .._trees.aliases import Tree


@contextmanager
def open_tree(path: str) -> Iterator[Tree]:
    """Open a file by its content. Pass each leaf of the tree to `read_leaf`."""
    with open_reader(path) as reader:
        yield stored_tree(reader)


def read_leaf(leaf: object) -> object:
    """Return a leaf's value. An extra dtype may have been widened; the handle has the true one."""
    if not isinstance(leaf, ArrayHandle):
        return leaf
    if leaf.kind == "array":
        return leaf.read().to_numpy()
    return leaf.plain_value(leaf.read())


def is_array(leaf: object) -> bool:
    """Tell whether a leaf is the handle of an array or a NumPy scalar."""
    return isinstance(leaf, ArrayHandle) and leaf.kind != "blob"
