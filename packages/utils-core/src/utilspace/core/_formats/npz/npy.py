"""The npy format of one array: a header that states dtype, order and shape, then the bytes."""

import ast
import functools
import re
from typing import NamedTuple

from numpy.lib.format import MAGIC_PREFIX, descr_to_dtype, dtype_to_descr

from ..._arrays.specs import ALIGNMENT, ArraySpec, check_possible
from ..errors import DamagedFileError, PickledArrayError, check_limit, parse_or_refuse
from . import limits
from .zip_reading import MemberStream

# For each version: the bytes that state the header's length, and the header's encoding.
_VERSIONS = {b"\1\0": (2, "latin-1"), b"\2\0": (4, "latin-1"), b"\3\0": (4, "utf-8")}
_SHORTEST_START = 10  # magic, version and the header's length, in version 1
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?""")
_OUTSIDE_STRINGS = re.compile(r"(?:[\d\s.,:(){}\[\]Lubej]|[-+]\d|True|False|None)*+")
_MAX_BRACKETS = 100
_PYTHON_2_LONG = re.compile(r"(?<=\d)L(?=[,)])")


class Header(NamedTuple):
    """What precedes an array's data."""

    spec: ArraySpec
    fortran_order: bool


@functools.lru_cache(maxsize=64)  # a model has few shapes
def text_of(spec: ArraySpec, fortran_order: bool = False) -> str:
    """Return the text of an array's header."""
    descr = dtype_to_descr(spec.dtype)
    return repr({"descr": descr, "fortran_order": fortran_order, "shape": spec.shape})


@functools.lru_cache(maxsize=64)
def make_header(spec: ArraySpec, fortran_order: bool) -> bytes:
    """Return all that precedes an array's data: a multiple of 64 bytes."""
    if spec.dtype.hasobject:
        raise TypeError(f"expected numbers or strings, found an array of {spec.dtype}")
    if descr_to_dtype(dtype_to_descr(spec.dtype)) != spec.dtype:
        raise TypeError(f"the npy format cannot state the dtype {spec.dtype}")
    _check_empty_elements(spec, ValueError)
    text = text_of(spec, fortran_order)
    version = b"\1\0" if text.isascii() else b"\3\0"
    width, encoding = _VERSIONS[version]
    start, header = MAGIC_PREFIX + version, text.encode(encoding)
    padding = -(len(start) + width + len(header) + 1) % ALIGNMENT
    header += b" " * padding + b"\n"
    check_limit("the size of its header", len(header), limits.MAX_HEADER_BYTES)
    return start + len(header).to_bytes(width, "little") + header


def parse_text(text: str) -> ArraySpec:
    """Undo `text_of`, or refuse."""
    return _parse_header(text.encode("utf-8", "surrogatepass"), "utf-8").spec


def read_header(stream: MemberStream) -> Header | None:
    """Read and check a member's header; None if the member does not start as an array does."""
    start = stream.read(min(stream.left, _SHORTEST_START))
    if not start.startswith(MAGIC_PREFIX):
        return None
    if len(start) < _SHORTEST_START:
        raise DamagedFileError("it ends too early")
    version, length_bytes = start[6:8], start[8:]
    if version not in _VERSIONS:
        raise DamagedFileError(f"expected npy version 1, 2 or 3, found {version[0]}.{version[1]}")
    width, encoding = _VERSIONS[version]
    if width > len(length_bytes):
        length_bytes += stream.read(width - len(length_bytes))
    length = int.from_bytes(length_bytes, "little")
    check_limit("the size of its header", length, limits.MAX_HEADER_BYTES, DamagedFileError)
    header = _parse_header(stream.read(length), encoding)
    spec = header.spec
    if spec.dtype.hasobject:
        stream.finish()  # a flipped bit can spell this dtype too
        raise PickledArrayError("it holds pickled Python objects, which are never loaded")
    if spec.nbytes != stream.left:
        raise DamagedFileError(
            f"it has {stream.left:,} bytes, but claims {spec.dtype} of shape {spec.shape}"
        )
    _check_empty_elements(spec, DamagedFileError)
    return header


@functools.lru_cache(maxsize=64)
def _parse_header(data: bytes, encoding: str) -> Header:
    shown = data[:80].decode(encoding, "replace").rstrip()
    return parse_or_refuse(
        lambda: _parse_fields(data.decode(encoding)), f"its header is damaged: {shown!r}"
    )


def _parse_fields(text: str) -> Header:
    """Parse a header. NumPy's public parsers lack version 3, and warn about old files."""
    # Python's parser reports deeply nested expressions as a MemoryError, so it gets none.
    bare = _STRING.sub("", text)
    if not _OUTSIDE_STRINGS.fullmatch(bare) or _nesting(bare) > _MAX_BRACKETS:
        raise ValueError("expected a literal")
    if "L" in bare:
        text = _PYTHON_2_LONG.sub("", text)
    fields = ast.literal_eval(text)
    dtype = descr_to_dtype(fields["descr"])
    shape, fortran_order = fields["shape"], fields["fortran_order"]
    if type(shape) is not tuple or type(fortran_order) is not bool or dtype.shape:
        raise ValueError("expected a shape, an order and the dtype of one element")
    if not all(type(length) is int for length in shape):
        raise ValueError("expected a shape of integers")
    spec = ArraySpec(shape, dtype)
    check_possible(spec)
    return Header(spec, fortran_order)


def _nesting(text: str) -> int:
    depth = deepest = 0
    for character in text:
        if character in "([{":
            depth += 1
            deepest = max(deepest, depth)
        elif character in ")]}":
            depth -= 1
    return deepest


def _check_empty_elements(spec: ArraySpec, error: type[ValueError]) -> None:
    if not spec.dtype.itemsize:
        check_limit("its number of elements", spec.size, limits.MAX_EMPTY_ELEMENTS, error)
