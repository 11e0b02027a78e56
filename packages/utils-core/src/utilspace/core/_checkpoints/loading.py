"""Loading a tree from any reader: check `like`, read the arrays, build the tree."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from .._arrays.conversion import Array
from .._arrays.extra_dtypes import StoredArray
from .._formats.reader import Reader
from .._trees.aliases import Tree
from .._trees.walk import leaves_with_paths
from .matching import match, rebuild_like
from .stored import ArrayHandle, stored_tree


def load_from(
    reader: Reader, convert: Callable[[StoredArray, Any], Array], *, like: Tree = None
) -> Tree:
    """Load the tree of an open file. `convert` takes each array, and its leaf in `like` or None."""
    stored = stored_tree(reader)
    partners = {}
    if like is None:
        like = stored
    else:
        partners = match(reader.name, stored, like)

    leaves = (leaf for _, leaf in leaves_with_paths(stored))
    handles = {leaf.key: leaf for leaf in leaves if isinstance(leaf, ArrayHandle)}
    values = {}
    with closing(reader.read_many(handles)) as arrays:
        for key, array in arrays:
            handle = handles[key]
            if handle.kind == "array":
                values[handle] = convert(array, partners.get(handle))
            else:
                values[handle] = handle.plain_value(array)
    return rebuild_like(like, stored, values)
