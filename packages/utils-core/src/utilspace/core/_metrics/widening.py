"""Arithmetic on arrays of any backend, in dtypes wide enough for a long running total."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._frameworks.conversion import as_numpy, dtype_name
from .._frameworks.lookup import array_kind
from .._frameworks.protocol import Array


def calculate(op: Callable[[Any, Any], Any], a: Array, b: Array) -> Array:
    """Return `op(a, b)`, where either may also be a Python number.

    Sums and differences are taken in at least float32, or in 64-bit integers.
    """
    if array_kind(a) == "jax" and _exceeds_jax(b):
        a, b = _make_room(a, b)
    elif array_kind(b) == "jax" and _exceeds_jax(a):
        b, a = _make_room(b, a)
    if op not in (operator.add, operator.sub):
        return op(a, b)
    if isinstance(a, bool):  # torch would refuse it in a difference
        a = int(a)
    if isinstance(b, bool):
        b = int(b)
    if not (_is_integer(a) and _is_integer(b)):
        return op(_widen_float(a), _widen_float(b))
    if "uint64" in (_dtype(a), _dtype(b)):
        if op is operator.add and _is_unsigned(a) and _is_unsigned(b):
            return op(a, b)
        if not (_fits_signed(a) and _fits_signed(b)):
            return op(a, b)
        a, b = _signed(a), _signed(b)
    if "jax" in (array_kind(a), array_kind(b)) and not _jax_has_64_bits():
        return _without_x64(op, a, b)
    return op(_widen_integer(a, "int64"), _widen_integer(b, "int64"))


def negate(x: Array) -> Array:
    """Return `-x`, for integers as a difference from 0, so that unsigned ones do not wrap."""
    return calculate(operator.sub, 0, x) if _is_integer(x) else -x


def _dtype(x: Array) -> str:
    """Name the dtype of an array; of anything else, return ''."""
    return dtype_name(x) if array_kind(x) else ""


def _is_integer(x: Array) -> bool:
    return isinstance(x, int) or _dtype(x).startswith(("bool", "int", "uint"))


def _is_unsigned(x: Array) -> bool:
    """Tell whether a uint64 plus these integers is a uint64."""
    if isinstance(x, int):
        return x >= 0
    if array_kind(x) == "torch" or (array_kind(x) == "jax" and not _jax_has_64_bits()):
        return False
    return _dtype(x).startswith(("bool", "uint"))


def _fits_signed(x: Array) -> bool:
    """Tell whether these integers are known to leave room for a sum in int64."""
    if isinstance(x, int):
        return abs(x) < 2**62
    if _dtype(x) != "uint64":
        return True
    if array_kind(x) not in ("numpy", "jax"):
        return False
    fits = (x < 2**62).all()
    return not _is_traced(fits) and bool(fits)


def _signed(x: Array) -> Array:
    return _convert(x, "int64") if _dtype(x) == "uint64" else x


def _is_traced(x: Array) -> bool:
    return array_kind(x) == "jax" and isinstance(x, sys.modules["jax"].core.Tracer)


def _convert(x: Array, dtype: str) -> Array:
    if array_kind(x) == "torch":
        return x.to(getattr(sys.modules["torch"], dtype))
    if array_kind(x) == "syna":  # it has no cast, but its sums follow NumPy's rules
        return x + np.zeros(x.data.shape, dtype)
    return x.astype(dtype)


def _widen_float(x: Array) -> Array:
    return _convert(x, "float32") if "float" in _dtype(x) and x.dtype.itemsize < 4 else x


def _widen_integer(x: Array, dtype: str) -> Array:
    if isinstance(x, int) or x.dtype.itemsize >= np.dtype(dtype).itemsize:
        return x
    return _convert(x, dtype)


def _jax_has_64_bits() -> bool:
    return bool(sys.modules["jax"].dtypes.canonicalize_dtype(np.int64) == np.int64)


def _without_x64(op: Callable[[Any, Any], Any], a: Array, b: Array) -> Array:
    """Add or subtract in JAX's 32 bits, and again in NumPy's 64 if that wrapped around."""
    jax = sys.modules["jax"]
    result = op(_widen_integer(a, "int32"), _widen_integer(b, "int32"))
    if _is_traced(result) or not jax.device_get(_wrap_check(op)(a, b, result)):
        return result
    return op(as_numpy(a).astype(np.int64), as_numpy(b).astype(np.int64))


@functools.cache
def _wrap_check(op: Callable[[Any, Any], Any]) -> Any:
    """Compile a check of whether `op` wrapped around. It runs on the device, also if sharded."""

    def has_wrapped(*operands_and_result: Array) -> Array:
        a, b, result = (x.astype(np.float32) for x in operands_and_result)
        # Wrapping is off by 2**32, and float32 by a few hundred at most.
        return (abs(op(a, b) - result) > 2**30).any()

    return sys.modules["jax"].jit(has_wrapped)


def _exceeds_jax(x: Array) -> bool:
    """Tell whether JAX would cut these integers to 32 bits, which it does without a warning."""
    if not (isinstance(x, int) or _dtype(x) in ("int64", "uint64")) or _jax_has_64_bits():
        return False
    return bool(np.any(x < -(2**31)) or np.any(x >= 2**31))


def _make_room(jax_array: Array, integers: Array) -> tuple[Array, Array]:
    """Convert one of the two, so that integers which exceed JAX's keep their value."""
    if _is_integer(jax_array):
        return as_numpy(jax_array).astype(np.int64), integers
    return jax_array, 1.0 * integers
