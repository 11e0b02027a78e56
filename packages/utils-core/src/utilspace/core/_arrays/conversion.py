"""Arrays of any backend as NumPy arrays. Frameworks are looked up, never imported."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .sharding import local_values

Array: TypeAlias = Any
"""An array of NumPy, torch, JAX or a syna-style library."""

# torch's names for the floats that NumPy has; bfloat16 and float8 are not among them.
_NUMPY_FLOATS = ("float16", "float32", "float64")


def array_kind(x: object) -> Literal["numpy", "torch", "jax", "syna"] | None:
    """Tell which kind of array something is; None if it is no array.

    NumPy scalars count as "numpy". "syna" is any other object with a NumPy array as `data`,
    a `grad` and a `backward` method, as in syna and DeZero.

    Examples:
        >>> import numpy as np
        >>> array_kind(np.zeros(2)), array_kind([0.0, 0.0])
        ('numpy', None)
    """
    if isinstance(x, (np.ndarray, np.generic)):  # torch.compile cannot trace `|`
        return "numpy"
    if isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ())):
        return "torch"
    if isinstance(x, getattr(sys.modules.get("jax"), "Array", ())):
        return "jax"
    if hasattr(x, "backward") and hasattr(x, "grad"):
        data = getattr(x, "data", None)
        if isinstance(data, (np.ndarray, np.generic)):
            return "syna"
    return None


def as_numpy(x: Array) -> NDArray[Any]:
    """Convert one array of any backend, or anything `numpy.asarray` takes, as `to_numpy` does.

    Examples:
        >>> as_numpy([1, 2])
        array([1, 2])
    """
    kind = array_kind(x)
    if kind == "torch":
        return _from_torch(local_values(x), lambda tensor: tensor.numpy(force=True))
    if kind == "syna":
        return np.asarray(x.data)
    if kind == "jax":
        x = local_values(x)
    if is_prng_key(x):
        return np.asarray(sys.modules["jax"].random.key_data(x))
    return np.asarray(x)


def peek(x: Array) -> NDArray[Any]:
    """Do as `as_numpy` for a short look, after which a tensor can still be resized."""
    if array_kind(x) == "torch":
        x = local_values(x)
        if is_plain_tensor(x):
            return _from_torch(x, borrow_memory)
    return as_numpy(x)


def borrow_memory(tensor: Array, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """View a CPU tensor as a NumPy array, which must be dropped before the tensor is resized.

    `Tensor.numpy` forbids resizing for good, which breaks quantization observers and FSDP.
    With a `dtype` of the same size, the bits are viewed as that.
    """
    if dtype is None:
        dtype = tensor.new_empty(0).numpy().dtype
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    if not tensor.untyped_storage().nbytes():  # FSDP frees the parameters that it has gathered
        raise ValueError("expected a tensor with values, found one whose storage was freed")
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "typestr": dtype.str,
        "shape": tuple(tensor.shape),
    }
    if not tensor.is_contiguous():
        interface["strides"] = tuple(stride * dtype.itemsize for stride in tensor.stride())
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


def dtype_name(x: Array) -> str:
    """Name an array's dtype as its own backend has it, in NumPy's spelling: "bfloat16"."""
    if array_kind(x) == "syna":
        x = x.data
    dtype = x.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biufc":
        return dtype.name  # the same in either byte order
    return str(dtype).removeprefix("torch.")


def is_plain_tensor(tensor: Array) -> bool:
    """Tell whether a tensor is dense, and keeps its values in its own storage."""
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return False
    return bool(tensor.layout == torch.strided and not tensor.is_quantized)


def is_prng_key(x: Array) -> bool:
    """Tell whether something is an array of JAX's typed PRNG keys."""
    if array_kind(x) != "jax":
        return False
    dtypes = sys.modules["jax"].dtypes
    return bool(dtypes.issubdtype(x.dtype, dtypes.prng_key))


def _from_torch(tensor: Array, view: Callable[[Array], NDArray[Any]]) -> NDArray[Any]:
    torch = sys.modules["torch"]
    if tensor.is_meta:
        raise ValueError("expected a tensor with values, found one on the meta device")
    name = dtype_name(tensor)
    tensor = tensor.detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif name == "complex32":
        tensor = tensor.to(torch.complex64)
    elif tensor.is_floating_point() and name not in _NUMPY_FLOATS:
        dtype = ml_dtype(name)
        if dtype is not None:
            bits = tensor.resolve_neg().view({1: torch.uint8, 2: torch.int16}[tensor.itemsize])
            return np.asarray(view(bits).view(dtype))
        tensor = tensor.float()
    return view(tensor.resolve_conj().resolve_neg())


def ml_dtype(name: str) -> Any:
    """Return the type of that name in `ml_dtypes`; None if either is missing."""
    try:
        import ml_dtypes
    except ImportError:
        return None
    return getattr(ml_dtypes, name, None)


def is_ml_dtype(dtype: np.dtype[Any]) -> bool:
    """Tell whether a dtype is one that `ml_dtypes` adds to NumPy."""
    return bool(dtype.type.__module__.startswith("ml_dtypes"))


def as_numbers(array: NDArray[Any]) -> NDArray[Any] | None:
    """Return an array in a dtype that NumPy computes with, or None if it holds no numbers."""
    if is_ml_dtype(array.dtype):
        if "int" in array.dtype.name:
            return array.astype(np.int8)
        if "complex" in array.dtype.name:
            return array.astype(np.complex64)
        return array.astype(np.float32)
    if array.dtype.kind in "biufc":
        return array
    return None
