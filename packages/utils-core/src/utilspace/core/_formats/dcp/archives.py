"""An item of a DCP folder: a whole `torch.save` archive, of a pickle and tensors' storages."""

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import bits_dtype
from ..._arrays.specs import ArraySpec, as_bytes, check_possible
from ..checksums import STEP
from ..errors import DamagedFileError, UnreadValueError, parse_or_refuse
from ..npz.zip_directory import read_directory
from ..npz.zip_reading import MemberStream
from .files import DataFiles, Excerpt, Stretch
from .pickles import Call, Reference, global_name, read_pickle

_STORAGE_DTYPES = {
    "torch.BoolStorage": "bool",
    "torch.ByteStorage": "uint8",
    "torch.CharStorage": "int8",
    "torch.ShortStorage": "int16",
    "torch.IntStorage": "int32",
    "torch.LongStorage": "int64",
    "torch.HalfStorage": "float16",
    "torch.BFloat16Storage": "bfloat16",
    "torch.FloatStorage": "float32",
    "torch.DoubleStorage": "float64",
    "torch.ComplexFloatStorage": "complex64",
    "torch.ComplexDoubleStorage": "complex128",
}
_NUMPY_DTYPES = {*_STORAGE_DTYPES.values(), "uint16", "uint32", "uint64"}


def dtype_named(node: object) -> str | None:
    """Return the dtype that a pickle's global such as `torch.float32` is, if we have it."""
    module, _, name = (global_name(node) or "").partition(".")
    is_known = name in _NUMPY_DTYPES or bits_dtype(name) is not None
    return name if module == "torch" and is_known else None


def sizes_of(node: Any) -> tuple[int, ...]:
    """Return a `torch.Size` or a sequence of counts as a tuple, or raise ValueError."""
    match node:
        case Call(name="torch.Size", args=[[*sizes]]) | [*sizes]:
            if all(type(size) is int and 0 <= size < 2**63 for size in sizes):
                return tuple(map(operator.index, sizes))
    raise ValueError("expected sizes that are integers from 0 to 2**63")


class View(NamedTuple):
    """A tensor as its pickle describes it. The offset and the strides count elements."""

    spec: ArraySpec
    storage: str
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def of(cls, node: object) -> "View | None":
        """Describe a pickled tensor or parameter; return None for any other value."""
        match node:
            case Call(name="torch._utils._rebuild_parameter", args=[tensor, *_]):
                return cls.of(tensor)
            case Call(name="torch._utils._rebuild_parameter_with_state", args=[tensor, *_]):
                return cls.of(tensor)
            case Call(name="torch._tensor._rebuild_from_type_v2", args=[function, _, [*args], _]):
                return cls.of(function(*args)) if global_name(function) else None
            case Call(
                name="torch._utils._rebuild_tensor_v2" | "torch._utils._rebuild_tensor_v3",
                args=[Reference(args=[[_, kind, str(key), *_]]), at, shape, strides, _, _, *more],
            ):
                dtype = _STORAGE_DTYPES.get(global_name(kind) or "")
                if node.name.endswith("v3") and more:
                    dtype = dtype_named(more.pop(0))
                # What is left would say that the values are still to be conjugated or negated.
                if dtype is not None and not any(more):
                    spec = ArraySpec.named(sizes_of(shape), dtype)
                    check_possible(spec)
                    return cls(spec, key, sizes_of([at])[0], sizes_of(strides))
        return None

    @property
    def is_contiguous(self) -> bool:
        """Whether its values lie in C order from the start of the storage."""
        shape = self.spec.shape
        dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        axes = zip(shape, self.strides, dense, strict=True)
        return not self.offset and all(size == 1 or own == usual for size, own, usual in axes)


class Archive:
    """An open item. Its members' CRC-32s are compared, though torch ignores them.

    Attributes:
        value: Its pickle, read as data.
    """

    def __init__(self, file: Excerpt) -> None:
        self._file = file
        members = read_directory(file.stream)
        self._members = {member.name.partition("/")[2]: member for member in members}
        if "byteorder" in self._members and self._read("byteorder") != b"little":
            raise UnreadValueError("expected little-endian data, found a big-endian machine's")
        data = self._read("data.pkl")
        self.value = parse_or_refuse(lambda: read_pickle(data), "{}")

    def size_of(self, view: View) -> int:
        """Return the bytes of a tensor's storage; refuse a tensor that reaches beyond them."""
        with self._member(f"data/{view.storage}", verify=False) as stream:
            steps = zip(view.spec.shape, view.strides, strict=False)
            end = view.offset + sum((size - 1) * stride for size, stride in steps) + 1
            is_inside = not view.spec.size or end * view.spec.dtype.itemsize <= stream.left
            if not is_inside or len(view.strides) != len(view.spec.shape):
                raise DamagedFileError("a tensor reaches beyond its storage")
            return stream.left

    def blocks(self, view: View) -> Iterator[tuple[Box, NDArray[Any]]]:
        """Yield a tensor's values in parts, each valid until the next. Damage shows at the end."""
        spec, size = view.spec, self.size_of(view)
        with self._member(f"data/{view.storage}") as stream:
            if spec.nbytes > STEP and view.is_contiguous:
                yield from _rows(stream, spec)
                return
            storage = np.empty(size, np.uint8)
            stream.read_into(storage.data)
        # An axis of one element may have any stride.
        steps = zip(spec.shape, view.strides, strict=True)
        strides = [stride * spec.dtype.itemsize * (length > 1) for length, stride in steps]
        offset = view.offset * spec.dtype.itemsize
        yield Box.whole(spec.shape), np.ndarray(spec.shape, spec.dtype, storage, offset, strides)

    def _read(self, name: str) -> bytes:
        with self._member(name) as stream:
            return stream.read(stream.left)

    @contextmanager
    def _member(self, name: str, verify: bool = True) -> Iterator[MemberStream]:
        if name not in self._members:
            raise DamagedFileError(f"its item lacks the member {name[:200]!r}")
        stream = MemberStream(self._file, self._members[name])
        yield stream
        # All are 0 after `torch.serialization.set_crc32_options(False)`.
        if verify and any(member.crc for member in self._members.values()):
            stream.finish()


@contextmanager
def open_archive(files: DataFiles, stretch: Stretch) -> Iterator[Archive]:
    """Open the item in a stretch of a data file."""
    with files.lend(stretch.file) as file:
        yield Archive(Excerpt(file, stretch.span))


def _rows(stream: MemberStream, spec: ArraySpec) -> Iterator[tuple[Box, NDArray[Any]]]:
    length, *others = spec.shape
    buffer = np.empty((max(1, STEP * length // spec.nbytes), *others), spec.dtype)
    for start in range(0, length, len(buffer)):
        rows = buffer[: length - start]
        stream.read_into(as_bytes(rows).data)
        yield Box((start, *[0] * len(others)), rows.shape), rows
