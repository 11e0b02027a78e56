"""Ordinary tensors as NumPy arrays, and stored arrays as tensors."""

import functools
from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._arrays.extra_dtypes import PACKED_FLOAT4, StoredArray, bits_dtype, ml_dtype
from ..._arrays.sources import Blocks, Source, split_into_blocks
from ..._arrays.specs import ArraySpec
from ..._arrays.traits import ACCELERATOR, ORDINARY, Traits, order_of

_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)
_ON_ACCELERATOR = Traits(place=ACCELERATOR)
_FETCH_BYTES = 64 << 20  # the host waits for each such copy from an accelerator
_LAZY = torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer


def dtype_name(dtype: torch.dtype) -> str:
    """Return a dtype's name as NumPy would spell it."""
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> torch.dtype | None:
    """Return torch's dtype of that name, if it has one."""
    dtype = vars(torch).get(name)  # `getattr` would import a submodule of that name
    return dtype if isinstance(dtype, torch.dtype) else None


def is_lazy(value: object) -> bool:
    """Tell whether a value is a lazy module's tensor, which has no shape yet."""
    return isinstance(value, _LAZY)


def is_wrapper(tensor: Tensor) -> bool:
    """Tell whether a tensor is of a subclass that keeps its values in other tensors."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_plain(tensor: Tensor) -> bool:
    """Tell whether a tensor is dense, and keeps its values in its own storage."""
    if is_wrapper(tensor) or is_lazy(tensor):
        return False
    return tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)


def check_has_values(tensor: Tensor) -> None:
    """Raise TypeError or ValueError unless a tensor can be saved."""
    if tensor.is_meta or is_lazy(tensor):
        raise ValueError("expected a tensor with values, found a meta or uninitialised one")
    if not is_plain(tensor):
        if is_wrapper(tensor) and not hasattr(tensor, "__tensor_flatten__"):
            found = type(tensor).__name__
            raise TypeError(f"expected a plain tensor or `__tensor_flatten__`, found {found}")
        raise TypeError("expected a dense tensor, found a sparse, nested or quantized one")
    _check_storage(tensor)


@functools.lru_cache(maxsize=1024)  # a model has few shapes
def spec_of(shape: tuple[int, ...], dtype: torch.dtype) -> ArraySpec:
    """Return the spec of tensors of a shape and dtype."""
    if _is_extra(dtype):
        return ArraySpec.named(tuple(shape), dtype_name(dtype))
    return ArraySpec(tuple(shape), torch.empty(0, dtype=dtype, device="cpu").numpy().dtype)


def traits_of(tensor: Tensor) -> Traits:
    """Return the traits of a plain tensor."""
    traits = ORDINARY if tensor.is_cpu else _ON_ACCELERATOR
    if tensor.is_contiguous():
        return traits
    order = order_of(tensor.stride())
    is_dense = tensor.permute(order).is_contiguous()  # the gaps of a slice are not kept
    return traits._replace(order=order) if is_dense else traits


def bits_of(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """View a tensor as integers of its size, since torch cannot copy every dtype."""
    return tensor.detach().resolve_conj().resolve_neg().view(dtype)


def view_key(tensor: Tensor) -> Hashable:
    """Return what is equal for plain tensors of one shape that view the same elements."""
    # The storage and not its address: that is 0 for every meta tensor and every empty shard.
    flags = tensor.dtype, tensor.is_conj(), tensor.is_neg()
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.stride(), flags


def to_numpy(tensor: Tensor, briefly: bool) -> NDArray[Any]:
    """Return a tensor's values without narrowing them."""
    if tensor.is_meta:
        raise ValueError("expected a tensor with values, found one on the meta device")
    borrows = briefly and is_plain(tensor)
    view = borrow_memory if borrows else functools.partial(Tensor.numpy, force=True)
    tensor = tensor.detach().cpu()
    if tensor._is_zerotensor():  # some gradients; it has no memory, and NumPy would make some up
        tensor = tensor.clone()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif dtype_name(tensor.dtype) == PACKED_FLOAT4:
        tensor = tensor.view(torch.uint8)
    elif tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    elif tensor.is_floating_point() and tensor.dtype not in _NUMPY_FLOATS:
        dtype = ml_dtype(dtype_name(tensor.dtype))
        if dtype is not None:
            bits = tensor.resolve_neg().view({1: torch.uint8, 2: torch.int16}[tensor.itemsize])
            return np.asarray(view(bits).view(dtype))
        tensor = tensor.float()
    return view(tensor.resolve_conj().resolve_neg())


def borrow_memory(tensor: Tensor, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """View a CPU tensor as a NumPy array, which must be dropped before the tensor is resized.

    `Tensor.numpy` forbids resizing for good, which breaks quantization observers and FSDP.
    With a `dtype` of the same size, the bits are viewed as that.
    """
    if dtype is None:
        dtype = tensor.new_empty(0).numpy().dtype
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    _check_storage(tensor)
    interface: dict[str, object] = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "typestr": dtype.str,
        "shape": tuple(tensor.shape),
    }
    if not tensor.is_contiguous():
        interface["strides"] = tuple(stride * dtype.itemsize for stride in tensor.stride())
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


def host_view(tensor: Tensor, spec: ArraySpec) -> NDArray[Any] | None:
    """View a plain tensor as it is stored, if its memory holds just that."""
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
        return None
    return borrow_memory(tensor.detach(), spec.dtype)


def from_stored(stored: StoredArray) -> Tensor | NDArray[Any]:
    """Return a CPU tensor in the stored memory, or a NumPy array if torch has no dtype for it."""
    dtype = dtype_named(stored.dtype or "")
    if dtype is not None and _is_extra(dtype):
        return torch.from_numpy(stored.data).view(dtype)
    array = stored.to_numpy(widen=True)
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        return array
    if not array.dtype.isnative:
        array = array.byteswap(inplace=True).view(array.dtype.newbyteorder())
    return torch.from_numpy(array)


def in_order(tensor: Tensor, order: tuple[int, ...]) -> Tensor:
    """Return a tensor whose axes lie in memory in that order, if it gives one."""
    if not order or len(order) != tensor.ndim:
        return tensor
    new = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)
    return new.copy_(tensor)


def leave_meta_device(tensor: Tensor) -> None:
    """Give a meta tensor memory on the CPU. It stays the object that ties and optimizers hold."""
    new = torch.empty_like(tensor, device="cpu")
    if isinstance(tensor, torch.nn.Parameter):
        new = torch.nn.Parameter(new, tensor.requires_grad)
    vars(new).update(vars(tensor))
    torch.utils.swap_tensors(tensor, new)  # type: ignore[no-untyped-call]


class TensorSource(Source):
    """The values of a plain tensor on any device."""

    def __init__(self, tensor: Tensor, spec: ArraySpec) -> None:
        self.spec = spec
        self._tensor = tensor.detach()

    def blocks(self) -> Blocks:
        """Copy one block at a time to the host."""
        for part in split_into_blocks(self._tensor, _FETCH_BYTES):
            for block in split_into_blocks(part.cpu()):
                yield borrow_memory(block.resolve_conj().resolve_neg(), self.spec.dtype)

    def view(self) -> NDArray[Any] | None:
        """Return the tensor's own memory, if that is the host's."""
        return host_view(self._tensor, self.spec)


def _is_extra(dtype: torch.dtype) -> bool:
    """Tell whether NumPy lacks a dtype. torch has a name for int4 and its kin, but no values."""
    has_values = dtype.is_floating_point or dtype.is_complex
    return has_values and bits_dtype(dtype_name(dtype)) is not None


def _check_storage(tensor: Tensor) -> None:
    if not tensor.untyped_storage().nbytes() and tensor.numel():  # FSDP frees what it has gathered
        raise ValueError("expected a tensor with values, found one whose storage was freed")
