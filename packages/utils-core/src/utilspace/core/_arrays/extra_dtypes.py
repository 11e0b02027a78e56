"""The dtypes that the npy format cannot name. They are stored as unsigned integers."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

KEY_PREFIX = "key:"  # followed by the name of a JAX PRNG implementation


class _Float(NamedTuple):
    """The layout of a float of one byte or less."""

    exponent_bits: int
    mantissa_bits: int
    bias: int
    nans: tuple[int, ...] | None  # their bit patterns; None for IEEE's infinities and NaNs


_FLOATS = {
    "float8_e3m4": _Float(3, 4, 3, None),
    "float8_e4m3": _Float(4, 3, 7, None),
    "float8_e4m3b11fnuz": _Float(4, 3, 11, (0x80,)),
    "float8_e4m3fn": _Float(4, 3, 7, (0x7F, 0xFF)),
    "float8_e4m3fnuz": _Float(4, 3, 8, (0x80,)),
    "float8_e5m2": _Float(5, 2, 15, None),
    "float8_e5m2fnuz": _Float(5, 2, 16, (0x80,)),
    "float8_e5m3fnu": _Float(5, 3, 15, (0xFF,)),
    "float8_e8m0fnu": _Float(8, 0, 127, (0xFF,)),
    "float6_e2m3fn": _Float(2, 3, 1, ()),
    "float6_e3m2fn": _Float(3, 2, 3, ()),
    "float4_e2m1fn": _Float(2, 1, 1, ()),
}
_INTEGERS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (1, 2, 4)}
PACKED_FLOAT4 = "float4_e2m1fn_x2"  # torch's; each element is a byte with two values
_BITS = dict.fromkeys([*_FLOATS, *_INTEGERS, PACKED_FLOAT4], "<u1")
_BITS |= {"bfloat16": "<u2", "complex32": "<u4"}
_PRECISIONS = {name: layout[:2] for name, layout in _FLOATS.items()}  # exponent and mantissa bits
_PRECISIONS |= {"bfloat16": (8, 7), "float16": (5, 10), "float32": (8, 23), "float64": (11, 52)}
_PRECISIONS |= {"complex32": (5, 10), "complex64": (8, 23), "complex128": (11, 52)}


def bits_dtype(name: str) -> np.dtype[Any] | None:
    """Return the dtype that an extra dtype is stored as; None for any other name."""
    if name.startswith(KEY_PREFIX):
        return np.dtype("<u4")
    return np.dtype(_BITS[name]) if name in _BITS else None


def holds_all_of(name: str, other: str) -> bool:
    """Tell whether the dtype of one name has every value of that of another."""
    if name == other:
        return True
    if name in _PRECISIONS and other in _PRECISIONS:
        (exponent, mantissa), (its_exponent, its_mantissa) = _PRECISIONS[name], _PRECISIONS[other]
        keeps_kind = name.startswith("complex") or not other.startswith("complex")
        is_wider = exponent >= its_exponent and mantissa >= its_mantissa
        return keeps_kind and is_wider and (name not in _FLOATS or other not in _FLOATS)
    return name not in _BITS and bits_dtype(other) is None and bool(np.can_cast(other, name))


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
    if not is_ml_dtype(array.dtype):
        return array if array.dtype.kind in "biufc" else None
    if "int" in array.dtype.name:
        return array.astype(np.int8)
    return array.astype(np.complex64 if "complex" in array.dtype.name else np.float32)


@dataclass(frozen=True)
class StoredArray:
    """An array as a file holds it, for an adapter to turn into its own kind.

    Attributes:
        data: Writable, and no other array has its bytes, so it can be adopted. It is aligned to
            64 bytes, unless it is mapped or from an HDF5 file.
        dtype: None if `data` has the array's own dtype. Otherwise `data` holds the bits as
            unsigned integers, and this is their dtype, spelled as in `ml_dtypes` ("bfloat16"),
            or "key:" and the implementation for the data of JAX's PRNG keys.
    """

    data: NDArray[Any]
    dtype: str | None = None

    def to_numpy(self, *, widen: bool = False) -> NDArray[Any]:
        """Return the values as a NumPy array; keys and packed floats give their bits.

        Extra dtypes use `ml_dtypes`. With `widen`, or where that is missing, they become
        float32, complex64, int8 or uint8, which hold every value exactly.
        """
        if self.dtype is None or self.dtype.startswith((KEY_PREFIX, PACKED_FLOAT4)):
            return self.data
        if not widen:
            dtype = ml_dtype(self.dtype)
            if dtype is not None:
                return np.asarray(self.data.view(dtype))
        bits = self.data.reshape(-1)
        values: NDArray[Any]
        if self.dtype == "bfloat16":
            values = np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
        elif self.dtype == "complex32":
            values = bits.view(np.float16).astype(np.float32).view(np.complex64)
        else:
            values = _value_of_each_byte(self.dtype)[bits]
        return values.reshape(self.data.shape)


def small_float_values(name: str) -> NDArray[Any] | None:
    """Return the finite values of a float of one byte or less, in order; None for other dtypes."""
    if name not in _FLOATS:
        return None
    values = _value_of_each_byte(name)
    return np.unique(values[np.isfinite(values)])


@functools.cache
def _value_of_each_byte(name: str) -> NDArray[Any]:
    byte = np.arange(256)
    if name in _INTEGERS:
        span = 1 << _INTEGERS[name]
        if name.startswith("u"):
            return (byte % span).astype(np.uint8)
        return ((byte + span // 2) % span - span // 2).astype(np.int8)
    exponent_bits, mantissa_bits, bias, nans = _FLOATS[name]
    rest, mantissa = np.divmod(byte, 1 << mantissa_bits)
    negative, exponent = np.divmod(rest, 1 << exponent_bits)
    subnormal = (exponent == 0) & (mantissa_bits > 0)
    # A subnormal has no implicit leading one, and the exponent of the smallest normal number.
    significand = np.where(subnormal, 0, 1) + mantissa / (1 << mantissa_bits)
    values = np.ldexp(significand, np.where(subnormal, 1, exponent) - bias)
    if nans is None:
        top = exponent == (1 << exponent_bits) - 1
        values[top] = np.where(mantissa[top], np.nan, np.inf)
    else:
        values[list(nans)] = np.nan
    return np.asarray(np.where(negative, -values, values), np.float32)
