"""An array's shape and dtype, without its data."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .extra_dtypes import KEY_PREFIX, StoredArray, bits_dtype, is_ml_dtype

ALIGNMENT = 64  # JAX adopts a buffer that starts on such a boundary without copying it


@dataclass(frozen=True, slots=True)
class ArraySpec:
    """What a `StoredArray` is like.

    Attributes:
        shape: Of the stored data. For PRNG keys it includes the last axis, that of a key's words.
        dtype: Of the stored data: unsigned integers if there is an extra dtype.
        extra_dtype: As `StoredArray.dtype`, such as "bfloat16" or "key:threefry2x32".
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    extra_dtype: str | None = None

    @classmethod
    def of(cls, stored: StoredArray) -> "ArraySpec":
        """Describe an array that is in memory."""
        return cls(stored.data.shape, stored.data.dtype, stored.dtype)

    @classmethod
    def named(cls, shape: tuple[int, ...], name: str) -> "ArraySpec":
        """Describe an array by the name of its dtype, which may be an extra one."""
        bits = bits_dtype(name)
        return cls(shape, np.dtype(name)) if bits is None else cls(shape, bits, name)

    @classmethod
    def of_dtype(cls, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "ArraySpec":
        """Describe an array by its NumPy dtype, which may be from `ml_dtypes`."""
        if not is_ml_dtype(dtype):
            return cls(shape, dtype)
        if bits_dtype(dtype.name) is None:
            raise TypeError(f"the dtype {dtype.name} is not supported")
        return cls.named(shape, dtype.name)

    def reshaped(self, shape: tuple[int, ...]) -> "ArraySpec":
        """Describe a part of the array."""
        return self if shape == self.shape else ArraySpec(shape, self.dtype, self.extra_dtype)

    @property
    def size(self) -> int:
        """The number of stored elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of stored bytes."""
        return self.size * self.dtype.itemsize

    @property
    def dtype_name(self) -> str:
        """The dtype as users know it: "float32", "bfloat16", "<U3"."""
        if self.extra_dtype is not None:
            return self.extra_dtype
        if self.dtype.kind in "biufc":
            return _name(self.dtype)  # the same in either byte order
        return str(self.dtype)

    @property
    def is_prng_key(self) -> bool:
        """Whether the data is that of JAX's typed PRNG keys."""
        return self.extra_dtype is not None and self.extra_dtype.startswith(KEY_PREFIX)

    def allocate(self) -> NDArray[Any]:
        """Return an uninitialised array of this shape and dtype, aligned to 64 bytes."""
        return np.ndarray(self.shape, self.dtype, aligned_bytes(self.nbytes))

    def view(self, buffer: NDArray[Any]) -> NDArray[Any]:
        """Return the memory of a C-contiguous array of any dtype, in this shape and dtype."""
        if buffer.nbytes != self.nbytes or not buffer.flags.c_contiguous:
            raise ValueError(
                f"expected a contiguous buffer of {self.nbytes:,} bytes, "
                f"found {buffer.nbytes:,} bytes with strides {buffer.strides}"
            )
        return np.ndarray(self.shape, self.dtype, as_bytes(buffer))


@functools.cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy works it out in Python, each time


def aligned_bytes(count: int) -> NDArray[np.uint8]:
    """Return uninitialised memory that is aligned to 64 bytes."""
    memory = np.empty(count + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count]


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Return an array's bytes in C order: a view if it is contiguous, else a copy."""
    if not array.nbytes:  # a dtype of no bytes cannot be viewed as another
        return np.empty(0, np.uint8)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def check_possible(spec: ArraySpec) -> None:
    """Raise ValueError if NumPy can have no array of this many axes or bytes. Allocates nothing."""
    np.empty([0] * len(spec.shape))  # with too many axes, NumPy 1 crashes below
    nothing = np.empty(0, f"V{max(spec.dtype.itemsize, 1)}")
    np.lib.stride_tricks.as_strided(nothing, spec.shape, [0] * len(spec.shape))
