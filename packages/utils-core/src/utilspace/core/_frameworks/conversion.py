"""Looking at an array of any framework, through its adapter."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.sources import Source
from .lookup import adapter_of, array_kind
from .protocol import Array


def as_numpy(x: Array) -> NDArray[Any]:
    """Convert one array of any backend, or anything `numpy.asarray` takes, as `to_numpy` does.

    Examples:
        >>> as_numpy([1, 2])
        array([1, 2])
    """
    return adapter_of(x).to_numpy(x)


def peek(x: Array) -> NDArray[Any]:
    """Do as `as_numpy` for a short look, after which a tensor can still be resized."""
    return adapter_of(x).to_numpy(x, briefly=True)


def dtype_name(x: Array) -> str:
    """Name an array's dtype as its own backend has it, in NumPy's spelling: "bfloat16"."""
    dtype = (x.data if array_kind(x) == "syna" else x).dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biufc":
        return dtype.name  # the same in either byte order
    return str(dtype).removeprefix("torch.")


def is_prng_key(x: object) -> bool:
    """Tell whether something is an array of JAX's typed PRNG keys, abstract or not."""
    return str(getattr(x, "dtype", "")).startswith("key<")


def whole_source(array: Array) -> Source:
    """Return all values of an array or array-like, or raise TypeError or ValueError."""
    framework = adapter_of(array)
    whole = framework.whole(array)
    return framework.source(whole, framework.describe(whole).spec)
