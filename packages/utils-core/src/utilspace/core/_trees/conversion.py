"""Whole trees as NumPy arrays."""

from .._frameworks.conversion import as_numpy
from .._frameworks.lookup import array_kind
from .._frameworks.protocol import ShardedArrayError
from .aliases import Tree
from .walk import format_path, leaves_with_paths, map_leaves


def to_numpy(tree: Tree, /) -> Tree:
    """Turn every array in a tree into a NumPy array, and leave the other leaves as they are.

    Takes NumPy, torch and JAX arrays and syna-style tensors, on any device, with or without
    gradients. Nothing is narrowed: bfloat16 and float8 use `ml_dtypes` where that is installed
    and become float32, exactly, where it is not. A JAX PRNG key gives its uint32 data.
    The results may share memory with arrays on the CPU, and those from JAX are read-only.

    Raises:
        ValueError: If other ranks hold a part of an array; the message says what to do.

    Examples:
        >>> import numpy as np
        >>> to_numpy({"w": np.arange(3), "name": "model"})
        {'w': array([0, 1, 2]), 'name': 'model'}
    """
    try:
        return map_leaves(_leaf_to_numpy, tree)
    except ShardedArrayError:  # walk again with paths, which the usual case need not pay for
        for path, leaf in leaves_with_paths(tree):
            try:
                _leaf_to_numpy(leaf)
            except ShardedArrayError as error:
                raise error.at(format_path(path)) from None
        raise


def _leaf_to_numpy(leaf: object) -> object:
    return leaf if array_kind(leaf) in (None, "numpy") else as_numpy(leaf)
