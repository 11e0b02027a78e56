"""The npy format of one array: a header that states dtype, order and shape, then the bytes."""

import ast
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.format import MAGIC_PREFIX, descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from . import limits
from .zip_reading import MemberStream

_ALIGNMENT = 64  # of the data in a file, and in memory, where it lets JAX adopt it without a copy
_VERSIONS = {b"\1\0": (2, "latin-1"), b"\2\0": (4, "latin-1"), b"\3\0": (4, "utf-8")}
_PYTHON_2_LONG = re.compile(r"(?<=\d)L(?=[,)])")

_Header = tuple[np.dtype[Any], tuple[int, ...], bool]


def make_header(dtype: np.dtype[Any], shape: tuple[int, ...], fortran_order: bool) -> bytes:
    """Return all that precedes an array's data."""
    descr = dtype_to_descr(dtype)
    if descr_to_dtype(descr) != dtype:
        raise TypeError(f"the npy format cannot state the dtype {dtype}")
    _check_empty_elements(dtype, shape)
    text = repr({"descr": descr, "fortran_order": fortran_order, "shape": shape})
    version = b"\1\0" if text.isascii() else b"\3\0"
    width, encoding = _VERSIONS[version]
    start, header = MAGIC_PREFIX + version, text.encode(encoding)
    header += b" " * (-(len(start) + width + len(header) + 1) % _ALIGNMENT) + b"\n"
    limits.check_limit("the size of its header", len(header), limits.MAX_HEADER_BYTES)
    return start + len(header).to_bytes(width, "little") + header


def start_reading(stream: MemberStream, *, must_be_npy: bool) -> Callable[[], NDArray[Any]]:
    """Check a member's header, and return the job that reads its array.

    A member that need not be an array and is none, such as a README, is read as uint8.
    """
    start = stream.read(min(stream.left, len(MAGIC_PREFIX)))
    if start != MAGIC_PREFIX:
        if must_be_npy:
            raise ValueError("it does not start as an npy array does")
        data = _allocate(stream, len(start) + stream.left)
        data[: len(start)] = list(start)
        return functools.partial(_fill, stream, data[len(start) :], data)
    version = stream.read(2)
    if version not in _VERSIONS:
        raise ValueError(f"it has npy version {version[0]}.{version[1]}, expected 1, 2 or 3")
    width, encoding = _VERSIONS[version]
    length = int.from_bytes(stream.read(width), "little")
    limits.check_limit("the size of its header", length, limits.MAX_HEADER_BYTES)
    dtype, shape, fortran_order = _parse_header(stream.read(length).decode(encoding))
    if dtype.hasobject:
        raise limits.PickledArrayError("it holds pickled Python objects, which are never loaded")
    if math.prod(shape) * dtype.itemsize != stream.left:
        raise ValueError(f"it has {stream.left:,} bytes, but claims {dtype} of shape {shape}")
    _check_empty_elements(dtype, shape)
    # Not in the job: a worker thread has a heap of its own, and could not reuse freed memory.
    data = _allocate(stream, stream.left)
    array = np.ndarray(shape, dtype, data, order="F" if fortran_order else "C")
    return functools.partial(_fill, stream, data, array)


@functools.lru_cache(maxsize=64)  # a model has few shapes
def _parse_header(text: str) -> _Header:
    """Parse a header. NumPy's public parsers lack version 3, and warn about old files."""
    try:
        try:
            fields = ast.literal_eval(text)
        except SyntaxError:
            fields = ast.literal_eval(_PYTHON_2_LONG.sub("", text))
        dtype = descr_to_dtype(fields["descr"])
        shape, fortran_order = fields["shape"], fields["fortran_order"]
        valid = (type(shape), type(fortran_order), dtype.shape) == (tuple, bool, ()) and all(
            type(length) is int and 0 <= length < 2**63 for length in shape
        )
    except Exception:  # on arbitrary text these parsers raise anything, even MemoryError
        valid = False
    if not valid:
        raise ValueError(f"its header is damaged: {text.rstrip()[:80]!r}")
    return dtype, shape, fortran_order


def _check_empty_elements(dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    if not dtype.itemsize:
        limits.check_limit("its number of elements", math.prod(shape), limits.MAX_EMPTY_ELEMENTS)


def _allocate(stream: MemberStream, size: int) -> NDArray[np.uint8]:
    try:
        memory = np.empty(size + _ALIGNMENT, np.uint8)
    except MemoryError:
        stream.finish()  # a size that the data does not bear out is the file's fault
        raise
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size]


def _fill(stream: MemberStream, rest: NDArray[np.uint8], array: NDArray[Any]) -> NDArray[Any]:
    stream.read_into(rest.data)
    stream.finish()
    return array
