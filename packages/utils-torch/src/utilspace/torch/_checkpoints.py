"""Loading checkpoints as tensors."""

import os
from typing import Any, TypeVar, overload

import torch

from utilspace.core.backend import StoredArray, read_tree

T = TypeVar("T")


@overload
def load_tree(path: str | os.PathLike[str], *, like: None = None) -> Any: ...
@overload
def load_tree(path: str | os.PathLike[str], *, like: T) -> T: ...
def load_tree(path: str | os.PathLike[str], *, like: Any = None) -> Any:
    """Load a file from any backend's `save_tree`, with its arrays as tensors.

    Containers and plain values come back as from `utilspace.core.load_tree`. Tensors have the
    dtype that was saved, bfloat16 and float8 included, and need no gradient. A dtype that torch
    lacks is widened exactly (int4 to int8) or, failing that, stays a NumPy array (strings,
    dates). A JAX PRNG key gives its uint32 data.

    Args:
        path: The file.
        like: A tree with the same paths and shapes, which gives the result its container types
            and each tensor its device. Without it, and for a meta tensor, that is the CPU.

    Raises:
        ValueError: If a leaf is missing, extra or misshapen; the message gives its path. Also if
            the file is damaged, past a limit or of a newer format.

    Examples:
        >>> import torch
        >>> save_tree("state.npz", {"w": torch.ones(2, dtype=torch.bfloat16), "step": 7})
        >>> load_tree("state.npz")
        {'w': tensor([1., 1.], dtype=torch.bfloat16), 'step': 7}
    """
    return read_tree(path, _to_tensor, like=like)


def _to_tensor(stored: StoredArray, like: object) -> Any:
    dtype = getattr(torch, stored.dtype or "", None)
    # torch has a name for int4 and its kin, but cannot compute with them.
    if dtype and (dtype.is_floating_point or dtype.is_complex):
        tensor = torch.from_numpy(stored.data).view(dtype)
    else:
        array = stored.to_numpy(widen=True)
        if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
            return array
        if not array.dtype.isnative:
            array = array.byteswap(inplace=True).view(array.dtype.newbyteorder())
        tensor = torch.from_numpy(array)
    if isinstance(like, torch.Tensor) and not like.is_meta:
        return tensor.to(like.device)
    return tensor
