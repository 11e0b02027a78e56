"""Loading checkpoints as JAX arrays."""

import os
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, overload

from utilspace.core.backend import read_tree

T = TypeVar("T")


@overload
def load_tree(
    path: str | os.PathLike[str],
    *,
    like: None = None,
    select: Hashable = None,
    cast: bool = False,
    mmap: bool = False,
    strict: bool = True,
    rename: Callable[[str], str | None] | None = None,
) -> Any: ...
@overload
def load_tree(
    path: str | os.PathLike[str],
    *,
    like: T,
    select: Hashable = None,
    cast: bool = False,
    mmap: bool = False,
    strict: bool = True,
    rename: Callable[[str], str | None] | None = None,
) -> T: ...
def load_tree(
    path: str | os.PathLike[str],
    *,
    like: Any = None,
    select: Hashable = None,
    cast: bool = False,
    mmap: bool = False,
    strict: bool = True,
    rename: Callable[[str], str | None] | None = None,
) -> Any:
    """Load a file from any backend's `save_tree`, with its arrays as JAX arrays.

    Containers and plain values come back as from `utilspace.core.load_tree`. Arrays have the
    dtype that was saved, bfloat16, float8, int4 and PRNG keys included. So that no value changes,
    you get NumPy arrays for text, and for int64 or float64 unless `jax_enable_x64` is set.

    Args:
        path: The file, known by its content, or a folder of shards or from `Checkpoints`.
        like: A tree with the same paths and shapes, which gives the result its types and
            functions, and each array its device or sharding, also over several processes. The
            result of `jax.eval_shape` will do. Without it, arrays go to the default device.
            Its live objects are restored in place, and come back themselves.
        select: A key, or a tuple with a key per level. Only that subtree is read and returned,
            and `like` describes it.
        cast: Whether arrays get the dtypes that they have in `like`.
        mmap: Whether to map uncompressed arrays copy-on-write. Checksums are still verified.
            The file must not be changed in place while the arrays are in use.
        strict: Whether all must fit. Otherwise what the file lacks, or has in another shape, keeps
            its value in `like`, what `like` lacks is not read, and one warning names both kinds.
        rename: Takes each dotted path of the file, after `select`, and returns that in `like`, or
            None to drop it. A dotted key fits the nested path of the same name.

    Raises:
        ValueError: If a leaf is missing, extra or misshapen; the message gives its path. Also if
            the file is of a newer format.
        DamagedFileError: If the file is damaged or past a limit. It is a `ValueError`.

    Examples:
        >>> import jax.numpy as jnp
        >>> save_tree("state.npz", {"w": jnp.ones(2, jnp.bfloat16), "step": 7})
        >>> load_tree("state.npz")
        {'w': Array([1, 1], dtype=bfloat16), 'step': 7}
    """
    return read_tree(
        path, "jax", like=like, select=select, cast=cast, mmap=mmap, strict=strict, rename=rename
    )
