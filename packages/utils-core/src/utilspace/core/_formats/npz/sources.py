"""Arrays of any backend as bytes, a chunk at a time, so that saving copies little."""

import gc
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._arrays.conversion import array_kind, as_numpy, dtype_name, is_ml_dtype, is_prng_key
from ..._arrays.extra_dtypes import KEY_PREFIX, bits_dtype
from . import npy

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Source:
    """An array that can be saved. Its data is touched only as `chunks` is consumed."""

    size: int
    chunks: Iterator[memoryview]
    extra_dtype: str | None


def make_source(value: Any, label: str) -> Source:
    """Take an array or array-like, or raise an error that names it by `label`."""
    try:
        if array_kind(value) == "torch":
            return _from_torch(value)
        return _from_jax(value) if array_kind(value) == "jax" else _from_numpy(value)
    except TypeError as error:
        raise TypeError(f"cannot save {label}: {error}") from None
    except ValueError as error:
        raise ValueError(f"cannot save {label}: {error}") from None


def _from_numpy(value: Any) -> Source:
    if isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError("the mask of a masked array would be lost; save its data and mask apart")
    array = as_numpy(value)
    if array.dtype.hasobject:
        found = f"an array of {array.dtype}" if array_kind(value) else type(value).__name__
        raise TypeError(f"expected numbers or strings, found {found}, which would need pickling")
    extra = _extra_dtype(array.dtype)
    fortran_order = array.flags.fnc
    blocks = _blocks(array.T if fortran_order else array, array.itemsize)
    return _source(array.dtype, extra, array.shape, blocks, fortran_order)


def _from_torch(tensor: Any) -> Source:
    torch = sys.modules["torch"]
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        raise ValueError("expected a tensor with values, found a meta or uninitialised one")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError("expected a dense tensor, found a sparse, nested or quantized one")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"expected a plain tensor, found {type(tensor).__name__}; gather it first")
    name = dtype_name(tensor)
    has_values = tensor.is_floating_point() or tensor.is_complex()  # torch's int4 is only a name
    extra = name if has_values and bits_dtype(name) else None
    stored_as = getattr(torch, f"uint{8 * tensor.itemsize}") if extra else tensor.dtype
    dtype = torch.empty(0, dtype=stored_as, device="cpu").numpy().dtype
    blocks = (
        block.cpu().resolve_conj().resolve_neg().view(stored_as).numpy()
        for block in _blocks(tensor.detach(), tensor.itemsize)
    )
    return _source(dtype, extra, tuple(tensor.shape), blocks)


def _from_jax(array: Any) -> Source:
    jax = sys.modules["jax"]
    if isinstance(array, jax.core.Tracer) or array.is_deleted():
        raise ValueError("expected an array with values, found a traced, deleted or donated one")
    if not (array.is_fully_addressable or array.is_fully_replicated):
        raise ValueError("it is sharded over several processes; gather it first")
    extra = _extra_dtype(array.dtype)
    if is_prng_key(array):
        array, extra = jax.random.key_data(array), f"{KEY_PREFIX}{jax.random.key_impl(array)}"
    return _source(array.dtype, extra, array.shape, _jax_blocks(array))


def _jax_blocks(array: Any) -> Iterator[Any]:
    device, *others = array.devices()
    if device.platform == "cpu" and not others and array.itemsize > 1:  # int4 is packed
        yield from _blocks(np.asarray(array), array.itemsize)  # a view
        return
    # An array keeps its host copy for life. So ask a second one, on the same device memory.
    jax = sys.modules["jax"]
    shards = [jax.device_put(shard.data, shard.data.sharding) for shard in array.addressable_shards]
    alias = jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)
    # The blocks are copied since one that waits to be written would keep the whole alive.
    yield from map(np.copy, _blocks(np.asarray(alias), array.itemsize))
    del alias, shards
    gc.collect(0)  # JAX lets go of host copies at the next collection


def _extra_dtype(dtype: np.dtype[Any]) -> str | None:
    return dtype.name if is_ml_dtype(dtype) else None


def _source(
    dtype: np.dtype[Any],
    extra: str | None,
    shape: tuple[int, ...],
    blocks: Iterator[Any],
    fortran_order: bool = False,
) -> Source:
    stored_as = dtype if extra is None else bits_dtype(extra)
    if stored_as is None:
        raise TypeError(f"the dtype {extra} is not supported")
    header = npy.make_header(stored_as, shape, fortran_order)
    size = math.prod(shape) * stored_as.itemsize
    return Source(len(header) + size, _chunks(header, blocks if size else iter(())), extra)


def _chunks(header: bytes, blocks: Iterator[Any]) -> Iterator[memoryview]:
    yield memoryview(header)
    for block in blocks:
        yield np.ascontiguousarray(block).reshape(-1).view(np.uint8).data


def _blocks(array: Any, itemsize: int) -> Iterator[Any]:
    """Cut a NumPy array or a tensor into views of about a chunk each, in C order."""
    size = math.prod(array.shape) * itemsize
    if size <= _CHUNK or not array.ndim:
        yield array
    elif rows := _CHUNK * len(array) // size:
        for start in range(0, len(array), rows):
            yield array[start : start + rows]
    else:
        for row in range(len(array)):
            yield from _blocks(array[row, ...], itemsize)
