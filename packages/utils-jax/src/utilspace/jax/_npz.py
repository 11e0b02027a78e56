"""Flat dicts of arrays in compressed npz files."""

import os
from collections.abc import Mapping
from typing import Any

from utilspace.core.backend import read_npz, write_npz


def save_dict_to_npz(filename: str | os.PathLike[str], data: Mapping[str, Any]) -> None:
    """Write a flat dict of arrays as one deflated npz archive, whole or not at all.

    `numpy.load` reads the file without pickle. It shows bfloat16, float8 and int4 as unsigned
    integers, and then one more entry, from which `load_dict_from_npz` restores them bit for bit.

    Args:
        filename: Gets ".npz" appended unless it ends in that.
        data: Arrays of any backend, lists or scalars, under any strings. For nested data, use
            `save_tree`.

    Raises:
        TypeError: If a key is no string, or a value would need pickling; the message names it.
        ValueError: If a value is a ragged list, or an array with no values.
        OSError: If the file cannot be written. After any error the old file is still there.

    Examples:
        >>> save_dict_to_npz("model", {"W": [[1, 2]], "b": 0.5})
        >>> load_dict_from_npz("model.npz", numpy=True)
        {'W': array([[1, 2]]), 'b': array(0.5)}
    """
    write_npz(os.fsdecode(filename).removesuffix(".npz") + ".npz", data, compress=True)


def load_dict_from_npz(filename: str | os.PathLike[str], *, numpy: bool = False) -> dict[str, Any]:
    """Load every array of an npz file, in the file's order, as JAX arrays.

    So that no value changes, you get NumPy arrays for dtypes that JAX lacks: text, and int64 or
    float64 unless `jax_enable_x64` is set.

    Archives that NumPy does not write are refused: those repacked with bzip2 or LZMA, and those
    that hold a name twice or no `.npy` member. A member that is no array loads as uint8.

    Args:
        filename: The file, used as given.
        numpy: Return writable NumPy arrays only, without importing JAX.

    Raises:
        ValueError: If the file is damaged, past a limit, or holds pickled objects. The error is a
            `zipfile.BadZipFile` as well.

    Examples:
        >>> import jax.numpy as jnp
        >>> save_dict_to_npz("model.npz", {"W": jnp.ones(2), "ids": [2**40]})
        >>> load_dict_from_npz("model.npz")
        {'W': Array([1., 1.], dtype=float32), 'ids': array([1099511627776])}
    """
    return read_npz(filename, "numpy" if numpy else "jax")
