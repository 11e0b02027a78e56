"""Sparse tensors, which are stored as the dense tensors that they are made of."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..protocol import Composite

_INDICES = {
    "sparse_coo": ("indices",),
    "sparse_csr": ("crow_indices", "col_indices"),
    "sparse_bsr": ("crow_indices", "col_indices"),
    "sparse_csc": ("ccol_indices", "row_indices"),
    "sparse_bsc": ("ccol_indices", "row_indices"),
}


def split(tensor: Tensor) -> Composite | None:
    """Return the layout, the shape, the indices under torch's names for them, and the values."""
    layout = str(tensor.layout).removeprefix("torch.")
    if layout not in _INDICES:
        return None
    tensor, shape = tensor.detach(), tuple(tensor.shape)
    if tensor.is_sparse and not tensor.is_coalesced():  # summing its entries now would round
        parts = {"indices": tensor._indices(), "values": tensor._values(), "coalesced": False}
        return Composite(layout=layout, shape=shape, **parts)
    parts = {name: getattr(tensor, name)() for name in (*_INDICES[layout], "values")}
    return Composite(layout=layout, shape=shape, **parts)


def join(parts: Mapping[str, Any], like: object, cast: bool) -> Tensor:
    """Make a tensor from its parts, placed as `like` is if that is a tensor."""
    layout, shape = parts["layout"], parts["shape"]
    try:
        dense = [parts[name] for name in (*_INDICES[layout], "values")]
        if layout == "sparse_coo":
            indices, values = dense
            tensor = torch.sparse_coo_tensor(indices, values, shape, check_invariants=True)
            tensor = tensor.coalesce() if parts.get("coalesced", True) else tensor
        else:
            compressed, plain, values = dense
            options = {"layout": getattr(torch, layout), "check_invariants": True}
            tensor = torch.sparse_compressed_tensor(compressed, plain, values, shape, **options)
    except (KeyError, RuntimeError, TypeError) as error:
        raise ValueError(f"its parts make no sparse tensor: {error}") from None
    if not isinstance(like, Tensor):
        return tensor
    if cast and not torch.equal(values.isfinite(), values.to(like.dtype).isfinite()):
        raise ValueError(f"expected values that fit {like.dtype}, found some beyond its range")
    if like.layout is torch.strided:
        tensor = tensor.to_dense()
    return tensor.to("cpu" if like.is_meta else like.device, like.dtype if cast else None)
