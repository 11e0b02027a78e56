"""Stored arrays as torch tensors. It is in core since every backend can restore a torch module."""

import sys
from typing import Any

from numpy.typing import NDArray

from .conversion import Array, borrow_memory, dtype_name, is_plain_tensor
from .extra_dtypes import StoredArray
from .specs import ArraySpec


def to_tensor(stored: StoredArray, like: object = None) -> Array:
    """Return a tensor on the device of `like`, or a NumPy array if torch has no dtype for it.

    On the CPU, which is also where a meta tensor as `like` puts it, it shares the stored memory.
    The caller must have imported torch.
    """
    torch = sys.modules["torch"]
    dtype = torch_dtype(stored.dtype or "")
    # torch has a name for int4 and its kin, but cannot compute with them.
    if dtype is not None and (dtype.is_floating_point or dtype.is_complex):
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


def torch_dtype(name: str) -> Any:
    """Return torch's dtype of that name, or None."""
    torch = sys.modules["torch"]
    dtype = vars(torch).get(name)  # `getattr` would import a submodule of that name
    if isinstance(dtype, torch.dtype):
        return dtype
    return None


def tensor_memory(tensor: Array, spec: ArraySpec) -> NDArray[Any] | None:
    """Return a tensor's memory, if an array of the stored dtype can be read straight into it."""
    if not (is_plain_tensor(tensor) and tensor.is_cpu and tensor.is_contiguous()):
        return None
    if tensor.is_conj() or tensor.is_neg() or not tensor.untyped_storage().nbytes():
        return None
    if dtype_name(tensor) != spec.dtype_name or not spec.dtype.isnative:
        return None
    return borrow_memory(tensor.detach(), spec.dtype)
