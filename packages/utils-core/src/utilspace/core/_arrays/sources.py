"""Arrays of any backend as NumPy blocks of about a megabyte, so that saving copies little."""

import gc
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .conversion import array_kind, as_numpy, borrow_memory, is_ml_dtype, is_prng_key
from .extra_dtypes import KEY_PREFIX, bits_dtype
from .specs import ArraySpec, as_bytes

_BLOCK_BYTES = 1 << 20

Blocks = Iterator[NDArray[Any]]


class Source(ABC):
    """An array that can be saved in any format. Its data is touched only when it is asked for.

    Attributes:
        spec: What the array is like once stored.
    """

    spec: ArraySpec

    @abstractmethod
    def blocks(self) -> Blocks:
        """Start a pass over the data, in C order. A block may be a view of the live array."""

    def fortran_blocks(self) -> Blocks | None:
        """Do the same in Fortran order, if that is how the array lies in memory."""
        return None

    def view(self) -> NDArray[Any] | None:
        """Return the whole array in the stored dtype without a copy, if it is in host memory."""
        return None

    def copy_into(self, target: NDArray[Any]) -> None:
        """Copy the data into a contiguous array of its spec."""
        memory, start = as_bytes(target), 0
        for block in self.blocks():
            memory[start : start + block.nbytes] = as_bytes(block)
            start += block.nbytes


class Stream(Source):
    """An array whose blocks come from a function."""

    def __init__(self, spec: ArraySpec, blocks: Callable[[], Blocks]) -> None:
        self.spec = spec
        self._blocks = blocks

    def blocks(self) -> Blocks:
        """Call the function."""
        return self._blocks()


class _HostArray(Source):
    def __init__(self, spec: ArraySpec, array: NDArray[Any]) -> None:
        if spec.extra_dtype is not None:
            array = array.view(spec.dtype)
        self.spec = spec
        self._array = array

    def blocks(self) -> Blocks:
        return split_into_blocks(self._array)

    def fortran_blocks(self) -> Blocks | None:
        if self._array.flags.fnc:
            return split_into_blocks(self._array.T)
        return None

    def view(self) -> NDArray[Any]:
        return self._array

    def copy_into(self, target: NDArray[Any]) -> None:
        target[...] = self._array


class _Tensor(Source):
    def __init__(self, tensor: Any) -> None:
        self.spec, self._stored_as = _torch_spec(tensor.shape, tensor.dtype)
        self._tensor = tensor.detach()

    def blocks(self) -> Blocks:
        for block in split_into_blocks(self._tensor):
            yield borrow_memory(block.cpu().resolve_conj().resolve_neg().view(self._stored_as))

    def view(self) -> NDArray[Any] | None:
        tensor = self._tensor
        if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
            return None
        return borrow_memory(tensor, self.spec.dtype)


def make_source(value: object, label: str) -> Source:
    """Take an array or array-like, or raise an error that names it by `label`."""
    kind = array_kind(value)
    try:
        if kind == "torch":
            return _from_torch(value)
        if kind == "jax":
            return _from_jax(value)
        return _from_numpy(value)
    except TypeError as error:
        raise TypeError(f"cannot save {label}: {error}") from None
    except ValueError as error:
        raise ValueError(f"cannot save {label}: {error}") from None


def split_into_blocks(array: Any) -> Iterator[Any]:
    """Cut a NumPy array or a tensor into views of about a megabyte each, in C order."""
    size = math.prod(array.shape) * array.itemsize
    if size <= _BLOCK_BYTES or not array.ndim:
        yield array
        return
    rows = _BLOCK_BYTES * len(array) // size
    if rows:
        for start in range(0, len(array), rows):
            yield array[start : start + rows]
    else:
        for row in range(len(array)):
            yield from split_into_blocks(array[row, ...])


def _from_numpy(value: object) -> Source:
    masked_arrays = sys.modules.get("numpy.ma")
    if masked_arrays is not None and isinstance(value, masked_arrays.MaskedArray):
        raise TypeError("the mask of a masked array would be lost; save its data and mask apart")
    array = as_numpy(value)
    if array.dtype.hasobject:
        found = type(value).__name__
        if array_kind(value):
            found = f"an array of {array.dtype}"
        raise TypeError(f"expected numbers or strings, found {found}, which would need pickling")
    return _HostArray(_spec(array.shape, array.dtype), array)


def _from_torch(tensor: Any) -> Source:
    torch = sys.modules["torch"]
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        raise ValueError("expected a tensor with values, found a meta or uninitialised one")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError("expected a dense tensor, found a sparse, nested or quantized one")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"expected a plain tensor, found {type(tensor).__name__}; gather it first")
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise ValueError("expected a tensor with values, found one whose storage was freed")
    return _Tensor(tensor)


@lru_cache(maxsize=1024)  # a model has few shapes
def _torch_spec(shape: tuple[int, ...], dtype: Any) -> tuple[ArraySpec, object]:
    """Return the spec of a tensor, and torch's name for the dtype that it is stored as."""
    torch = sys.modules["torch"]
    name = str(dtype).removeprefix("torch.")
    stored_as, extra_dtype = dtype, None
    # torch has a name for int4 and its kin, but no values.
    if bits_dtype(name) is not None and (dtype.is_floating_point or dtype.is_complex):
        stored_as, extra_dtype = getattr(torch, f"uint{8 * dtype.itemsize}"), name
    in_numpy = torch.empty(0, dtype=stored_as, device="cpu").numpy().dtype
    return ArraySpec(tuple(shape), in_numpy, extra_dtype), stored_as


def _from_jax(array: Any) -> Source:
    jax = sys.modules["jax"]
    if isinstance(array, jax.core.Tracer) or array.is_deleted():
        raise ValueError("expected an array with values, found a traced, deleted or donated one")
    if not (array.is_fully_addressable or array.is_fully_replicated):
        raise ValueError("it is sharded over several processes; gather it first")
    if is_prng_key(array):
        extra_dtype = f"{KEY_PREFIX}{jax.random.key_impl(array)}"
        array = jax.random.key_data(array)
        spec = ArraySpec(array.shape, array.dtype, extra_dtype)
    else:
        spec = _spec(array.shape, array.dtype)
    device, *others = array.devices()
    if device.platform == "cpu" and not others and array.itemsize > 1:  # int4 is packed
        # While a NumPy view exists, JAX does not reuse the buffer of a donated array.
        return _HostArray(spec, np.asarray(array))
    return Stream(spec, partial(_jax_blocks, array))


def _jax_blocks(array: Any) -> Blocks:
    # A JAX array caches its host copy for good, so copy from a throwaway alias of its buffers.
    jax = sys.modules["jax"]
    shards = [jax.device_put(shard.data, shard.data.sharding) for shard in array.addressable_shards]
    alias = jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)
    # A view that waits to be written would keep the whole host copy alive.
    yield from map(np.copy, split_into_blocks(np.asarray(alias)))
    del alias, shards
    gc.collect(0)  # JAX frees host copies at the next collection


def _spec(shape: tuple[int, ...], dtype: np.dtype[Any]) -> ArraySpec:
    if not is_ml_dtype(dtype):
        return ArraySpec(shape, dtype)
    stored_as = bits_dtype(dtype.name)
    if stored_as is None:
        raise TypeError(f"the dtype {dtype.name} is not supported")
    return ArraySpec(shape, stored_as, dtype.name)
