"""Checkpoints: a whole tree in one file."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from .._arrays.conversion import Array
from .._arrays.extra_dtypes import StoredArray
from .._files.paths import StrPath
from .._formats.opening import open_reader
from .._formats.writer import key_namer, write_file
from .._trees.aliases import Tree
from .loading import load_from
from .plan import plan_save

T = TypeVar("T")


def save_tree(path: StrPath, tree: Tree, *, compress: bool = False) -> None:
    """Save a tree of arrays and plain values to one file, whole or not at all.

    The file is an npz archive with checksums and no pickle. `numpy.load` can open it, and the
    `load_tree` of any backend reads it. Arrays are written a megabyte at a time, so the tree
    must not change meanwhile.

    Args:
        path: The file, used as given.
        tree: Tree nesting that `tree_map` enters. Leaves are NumPy, torch or JAX arrays on any
            device, NumPy scalars, Python numbers, strings, bytes or None.
        compress: Whether to deflate the arrays. Weights shrink by less than a tenth; masks and
            token ids by much more.

    Raises:
        TypeError: If a leaf or a key is of any other type; the message gives its path.
        ValueError: If an array has no values, or the tree is 200 levels deep.
        OSError: If the file cannot be written. After any error the old file is still there.

    Examples:
        >>> import numpy as np
        >>> save_tree("state.npz", {"layers": [{"w": np.ones(2)}], "step": 7})
        >>> load_tree("state.npz")
        {'layers': [{'w': array([1., 1.])}], 'step': 7}
        >>> with np.load("state.npz") as file:
        ...     file["layers/0/w"]
        array([1., 1.])
    """
    plan = plan_save(tree, key_namer(path))
    write_file(path, plan.sources(), plan.outline, compress=compress)


@overload
def load_tree(path: StrPath, *, like: None = None) -> Any: ...
@overload
def load_tree(path: StrPath, *, like: T) -> T: ...
def load_tree(path: StrPath, *, like: Tree = None) -> Tree:
    """Load a file from any backend's `save_tree`, with its arrays as writable NumPy arrays.

    Plain values, lists, tuples, dicts, OrderedDicts and Counters keep their type. Other mappings,
    namedtuples, dataclasses and registered pytrees become dicts, unless `like` has them.
    bfloat16 and float8 use `ml_dtypes` where that is installed and become float32, exactly, where
    it is not. A JAX PRNG key gives its uint32 data. Any other npz file loads as a flat dict.

    Args:
        path: The file.
        like: A tree with the same paths and shapes, whose container types the result gets.
            Its values and dtypes are not used, and it is left as it is.

    Raises:
        ValueError: If a leaf is missing, extra or misshapen; the message gives its path. Also if
            the file is damaged, past a limit or of a newer format.

    Examples:
        >>> import collections, numpy as np
        >>> Layer = collections.namedtuple("Layer", "w b")
        >>> save_tree("layer.npz", Layer(np.ones(2), 0.5))
        >>> load_tree("layer.npz", like=Layer(np.zeros(2), 0.0))
        Layer(w=array([1., 1.]), b=0.5)
        >>> load_tree("layer.npz", like=Layer(np.zeros(3), 0.0))
        Traceback (most recent call last):
        ValueError: layer.npz does not fit: w has shape (2,) in the file, but (3,) in `like`
    """
    return read_tree(path, lambda stored, _: stored.to_numpy(), like=like)


def read_tree(
    path: StrPath, convert: Callable[[StoredArray, Any], Array], *, like: Tree = None
) -> Tree:
    """Do what `load_tree` does, with a backend's own way of making arrays.

    Args:
        path: The file.
        convert: Takes each array as it arrives and its leaf in `like`, or None.
        like: As for `load_tree`.

    Examples:
        >>> import numpy as np
        >>> from utilspace.core import save_tree
        >>> save_tree("state.npz", {"w": np.ones(2), "step": 7})
        >>> read_tree("state.npz", lambda stored, like: stored.data.tolist())
        {'w': [1.0, 1.0], 'step': 7}
    """
    with open_reader(path) as reader:
        return load_from(reader, convert, like=like)
