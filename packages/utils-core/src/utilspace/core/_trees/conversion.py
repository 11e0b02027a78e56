"""Whole trees as NumPy arrays."""

from .._arrays.conversion import array_kind, as_numpy
from .aliases import Tree
from .walk import map_leaves


def to_numpy(tree: Tree, /) -> Tree:
    """Turn every array in a tree into a NumPy array, and leave the other leaves as they are.

    Takes NumPy, torch and JAX arrays and syna-style tensors, on any device, with or without
    gradients. Nothing is narrowed: bfloat16 and float8 use `ml_dtypes` where that is installed
    and become float32, exactly, where it is not. A JAX PRNG key gives its uint32 data.
    The results may share memory with arrays on the CPU, and those from JAX are read-only.

    Examples:
        >>> import numpy as np
        >>> to_numpy({"w": np.arange(3), "name": "model"})
        {'w': array([0, 1, 2]), 'name': 'model'}
    """
    return map_leaves(_leaf_to_numpy, tree)


def _leaf_to_numpy(leaf: object) -> object:
    if array_kind(leaf) in (None, "numpy"):
        return leaf
    return as_numpy(leaf)
