"""Loading checkpoints as tensors."""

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
    """Load a file from any backend's `save_tree`, with its arrays as tensors.

    Containers and plain values come back as from `utilspace.core.load_tree`. Tensors have the
    dtype that was saved, bfloat16 and float8 included, and need no gradient. A dtype that torch
    lacks is widened exactly (int4 to int8) or, failing that, stays a NumPy array (strings,
    dates). A JAX PRNG key gives its uint32 data. Tensors that were tied are tied again.

    Args:
        path: The file, known by its content, or a folder of shards or from `Checkpoints`. It may
            be safetensors, or from `torch.save`, which is read with `weights_only=True`.
        like: A tree with the same paths and shapes, which gives the result its types, and each
            tensor its device or a DTensor's placements. Without it, and for a meta tensor, that
            is the CPU. Its modules, optimizers and other live objects are restored in place,
            and come back themselves.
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
        >>> import torch
        >>> save_tree("state.npz", {"w": torch.ones(2, dtype=torch.bfloat16), "step": 7})
        >>> load_tree("state.npz")
        {'w': tensor([1., 1.], dtype=torch.bfloat16), 'step': 7}
        >>> saved, model = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
        >>> save_tree("state.npz", {"model": saved, "step": 7})
        >>> load_tree("state.npz", select="model", like=model) is model
        True
    """
    return read_tree(
        path, "torch", like=like, select=select, cast=cast, mmap=mmap, strict=strict, rename=rename
    )
