"""Converting a stored array to the dtype of another array."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .conversion import array_kind, dtype_name, is_ml_dtype
from .extra_dtypes import StoredArray, bits_dtype
from .specs import ArraySpec
from .tensors import to_tensor


def cast_like(stored: StoredArray, like: Any) -> StoredArray:
    """Convert numbers to the dtype of `like`. Anything else, PRNG keys too, stays as it is.

    Raises:
        ValueError: If more than precision would be lost: a number is out of an integer's range,
            or a complex one has an imaginary part.
    """
    spec = ArraySpec.of(stored)
    holds_numbers = spec.dtype.kind in "biufc" and not spec.is_prng_key
    if not holds_numbers or not _holds_numbers(like) or spec.dtype_name == dtype_name(like):
        return stored
    name = dtype_name(like)
    values = stored.to_numpy(widen=True)
    if values.dtype.kind == "c" and not name.startswith("complex"):
        if values.imag.any():
            raise ValueError(f"expected values that fit {name}, found complex ones")
        values = values.real
    if name.startswith(("int", "uint")):
        _check_range(values, name)

    bits = bits_dtype(name)
    if bits is None:
        with np.errstate(over="ignore"):  # floats round as they do in torch and JAX, up to inf
            return StoredArray(values.astype(name))
    if array_kind(like) == "torch":  # ml_dtypes may be missing
        tensor = to_tensor(StoredArray(values)).to(like.dtype)
        stored_as = getattr(sys.modules["torch"], bits.name)
        return StoredArray(tensor.view(stored_as).numpy(), name)
    with np.errstate(over="ignore"):
        return StoredArray(values.astype(like.dtype).view(bits), name)


def _holds_numbers(like: Any) -> bool:
    if array_kind(like) == "torch":
        return True
    dtype = getattr(like, "dtype", None)
    return isinstance(dtype, np.dtype) and (dtype.kind in "biufc" or is_ml_dtype(dtype))


def _check_range(values: NDArray[Any], name: str) -> None:
    if not values.size:
        return
    count = 2 ** int(name.partition("int")[2])
    lowest = 0
    if name.startswith("int"):
        lowest = -count // 2
    for value in values.min().item(), values.max().item():
        if not lowest <= value < lowest + count:
            raise ValueError(f"expected values that fit {name}, found {value}")
