"""Arithmetic on arrays of any backend, in dtypes wide enough for a long running total."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._frameworks.conversion import dtype_name
from .._frameworks.lookup import array_kind
from .._frameworks.protocol import Array
from .replicas import is_traced, leave_jax, note_mixture, ready_for

_DEVICES_WITH_FLOAT64 = ("cpu", "cuda", "meta")  # mps has none, and others emulate or round it
_DOUBLE = {"complex32": "complex128", "complex64": "complex128"}


def calculate(op: Callable[[Any, Any], Any], a: Array, b: Array) -> Array:
    """Return `op(a, b)`, where either may also be a Python number.

    Sums and differences are taken in at least float32, or in 64-bit integers.
    """
    return note_mixture(_with_room(op, a, b), a, b, is_sum=op in (operator.add, operator.sub))


def add_to_total(total: Array, term: Array) -> Array:
    """Return the sum without its graph, and in float64 if its device has it."""
    result = _with_room(operator.add, _for_total(total), _for_total(term))
    return note_mixture(result, total, term, is_sum=True)


def negate(x: Array) -> Array:
    """Return `-x`, for integers as a difference from 0, so that unsigned ones do not wrap."""
    return calculate(operator.sub, 0, x) if _is_integer(x) else note_mixture(-x, x, 0, is_sum=False)


def safe_for_jax(x: Array) -> Array:
    """Return NumPy's integers as float64 if JAX would cut them to 32 bits, and else `x`.

    JAX only rounds a float64, which holds integers exactly up to 2**53. Larger ones become
    Python's, which JAX refuses.
    """
    if not (array_kind(x) == "numpy" and _is_integer(x) and _exceeds_jax(x)):
        return x
    return x.astype(np.float64 if _within(x, 2**53) else object)


def beside_jax(values: list[Any]) -> list[Any]:
    """If any of the values is a JAX array, make the others safe for arithmetic with it."""
    has_jax = any(array_kind(value) == "jax" for value in values)
    return [safe_for_jax(value) for value in values] if has_jax else values


def totals_beside_jax(values: list[Any]) -> list[Any]:
    """Do as `beside_jax`, and to Python's integers too, with which JAX would overflow."""
    if not any(array_kind(value) == "jax" for value in values):
        return values
    return beside_jax([np.int64(x) if _is_large_count(x) else x for x in values])


def _is_large_count(x: object) -> bool:
    return type(x) is int and abs(x) < 2**53 and _exceeds_jax(x)


def _for_total(x: Array) -> Array:
    if array_kind(x) == "syna":
        x = x.data
    elif array_kind(x) == "torch":
        x = x.detach()
    dtype = _dtype(x)
    is_narrow = dtype in _DOUBLE or ("float" in dtype and x.dtype.itemsize < 8)
    return _convert(x, _DOUBLE.get(dtype, "float64")) if is_narrow and _has_float64(x) else x


def _with_room(op: Callable[[Any, Any], Any], a: Array, b: Array) -> Array:
    a, b = ready_for(a, b), ready_for(b, a)
    if array_kind(a) == "jax" and _exceeds_jax(b):
        return safe_for_jax(_calculate(op, *_make_room(a, b)))
    if array_kind(b) == "jax" and _exceeds_jax(a):
        return safe_for_jax(_calculate(op, *_make_room(b, a)[::-1]))
    return _calculate(op, a, b)


def _calculate(op: Callable[[Any, Any], Any], a: Array, b: Array) -> Array:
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
    return not is_traced(fits) and bool(fits)


def _signed(x: Array) -> Array:
    return _convert(x, "int64") if _dtype(x) == "uint64" else x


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


def _has_float64(x: Array) -> bool:
    if array_kind(x) == "torch":
        return x.device.type in _DEVICES_WITH_FLOAT64
    return array_kind(x) != "jax" or _jax_has_64_bits()


def _jax_has_64_bits() -> bool:
    return bool(sys.modules["jax"].dtypes.canonicalize_dtype(np.int64) == np.int64)


def _without_x64(op: Callable[[Any, Any], Any], a: Array, b: Array) -> Array:
    """Add or subtract in JAX's 32 bits, and again in NumPy's 64 if that wrapped around."""
    jax = sys.modules["jax"]
    result = op(_widen_integer(a, "int32"), _widen_integer(b, "int32"))
    if is_traced(result) or not jax.device_get(_wrap_check(op)(a, b, result)):
        return result
    return safe_for_jax(op(leave_jax(a), leave_jax(b)))


@functools.cache
def _wrap_check(op: Callable[[Any, Any], Any]) -> Any:
    """Compile a check of whether `op` wrapped around. It runs on the device, also if sharded."""

    def has_wrapped(*operands_and_result: Array) -> Array:
        a, b, result = (x.astype(np.float32) for x in operands_and_result)
        # Wrapping is off by 2**32, and float32 by a few hundred at most.
        return (abs(op(a, b) - result) > 2**30).any()

    return sys.modules["jax"].jit(has_wrapped)


def _exceeds_jax(x: Array) -> bool:
    """Tell whether these are integers beyond JAX's 32 bits, also as `safe_for_jax` leaves them."""
    is_wide = isinstance(x, int) or _dtype(x) in ("int64", "uint64", "float64")
    return is_wide and not _jax_has_64_bits() and not _within(x, 2**31)


def _within(x: Array, limit: int) -> bool:
    return not (np.any(x < -limit) or np.any(x >= limit))


def _make_room(jax_array: Array, large: Array) -> tuple[Array, Array]:
    """Convert one of the two, so that numbers which exceed JAX's integers keep their value."""
    if _is_integer(jax_array) and (_is_integer(large) or not is_traced(jax_array)):
        return leave_jax(jax_array), large
    return jax_array, 1.0 * large
