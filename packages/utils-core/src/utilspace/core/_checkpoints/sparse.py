"""torch's sparse tensors, which are stored as the dense tensors that they are made of."""

import sys
from typing import Any

from .._arrays.conversion import Array, array_kind

_INDICES = {
    "sparse_coo": ("indices",),
    "sparse_csr": ("crow_indices", "col_indices"),
    "sparse_bsr": ("crow_indices", "col_indices"),
    "sparse_csc": ("ccol_indices", "row_indices"),
    "sparse_bsc": ("ccol_indices", "row_indices"),
}


class SparseParts(dict[str, Any]):
    """A sparse tensor's "layout", "shape", indices under torch's names for them, and "values"."""

    def is_complete(self) -> bool:
        """Tell whether the parts from a file are those that their layout needs."""
        match self:
            case {"layout": str(layout), "shape": tuple(shape)} if layout in _INDICES:
                has_parts = list(self)[2:] == [*_INDICES[layout], "values"]
                return has_parts and all(isinstance(length, int) for length in shape)
        return False


def is_sparse(x: Any) -> bool:
    """Tell whether something is a sparse tensor."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(x, torch.Tensor) or x.layout is torch.strided:
        return False
    return _layout(x) in _INDICES


def split_sparse(tensor: Array) -> SparseParts:
    """Take a sparse tensor apart."""
    tensor = tensor.detach()
    if tensor.is_sparse:
        tensor = tensor.coalesce()
    parts = SparseParts(layout=_layout(tensor), shape=tuple(tensor.shape))
    for name in *_INDICES[_layout(tensor)], "values":
        parts[name] = getattr(tensor, name)()
    return parts


def join_sparse(parts: dict[str, Any], like: Any, cast: bool) -> Array:
    """Make a tensor from its parts, placed as `like` is if that is a tensor."""
    torch = sys.modules["torch"]
    layout, shape, *tensors = parts.values()
    try:
        if layout == "sparse_coo":
            tensor = torch.sparse_coo_tensor(*tensors, shape, check_invariants=True).coalesce()
        else:
            tensor = torch.sparse_compressed_tensor(
                *tensors, shape, layout=getattr(torch, layout), check_invariants=True
            )
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"its parts make no sparse tensor: {error}") from None
    if array_kind(like) != "torch":
        return tensor
    if not is_sparse(like):
        tensor = tensor.to_dense()
    if cast:
        tensor = tensor.to(like.dtype)
    if like.is_meta:
        return tensor
    return tensor.to(like.device)


def _layout(tensor: Array) -> str:
    return str(tensor.layout).removeprefix("torch.")
