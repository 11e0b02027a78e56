"""How the descriptions in a run's folder become bytes."""

import base64
import functools
import hashlib
import json
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import ArrayLike, NDArray

from ..._arrays.extra_dtypes import bits_dtype
from ..._arrays.specs import ArraySpec, check_possible
from ..._trees.plain import Encoder, Json, decode
from ..checksums import crc32
from ..errors import DamagedFileError, NewerFormatError

MAX_BYTES = 1 << 30  # of the index, the ledger, and each part of a manifest
MAX_RANKS = 1 << 20

_PLAIN = Encoder(lambda path, node: None, "save")


def to_json(value: Json) -> bytes:
    """Return JSON text in UTF-8, on one line."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
    return text.encode("utf-8", "surrogatepass")  # escapes would join two lone surrogates


def from_json(data: bytes) -> Json:
    """Undo `to_json`."""
    return json.loads(data.decode("utf-8", "surrogatepass"))


def seal(*lines: bytes) -> bytes:
    """Return lines with their checksum below."""
    data = b"".join(line + b"\n" for line in lines)
    return data + _checksum_line(data)


def unseal(sealed: bytes, what: str) -> list[bytes]:
    """Return the lines that `seal` was given."""
    sealed = sealed.replace(b"\r\n", b"\n")  # as git leaves a text file on Windows
    length = len(_checksum_line(b""))
    data = sealed[:-length]
    if sealed[-length:] != _checksum_line(data):
        raise DamagedFileError(f"the checksum of its {what} is wrong")
    return data.split(b"\n")[:-1]


def digest(data: bytes | str) -> int:
    """Return 63 bits that tell some bytes, or a text, from any other."""
    data = data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest()) >> 1


def inflate(data: bytes) -> bytes:
    """Undo `zlib.compress`, or raise ValueError."""
    stream = zlib.decompressobj()
    try:
        inflated = stream.decompress(data, MAX_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not stream.eof:
        raise ValueError(f"expected at most {MAX_BYTES:,} bytes, found more or an early end")
    return inflated


def pack_numbers(numbers: ArrayLike) -> str:
    """Return integers as text, which unlike a list is one object to whoever parses the JSON."""
    return base64.b64encode(np.asarray(numbers, "<i8").tobytes()).decode()


def unpack_numbers(text: str) -> NDArray[np.int64]:
    """Undo `pack_numbers`."""
    return np.frombuffer(base64.b64decode(text), "<i8")


def pack_rows(rows: ArrayLike) -> str:
    """Return a table of integers as text, which is short if its rows follow a pattern."""
    steps = np.diff(np.asarray(rows, "<i8"), axis=0, prepend=0)
    return base64.b64encode(zlib.compress(steps.T.astype("<i8").tobytes())).decode()


def unpack_rows(text: str, columns: int) -> NDArray[np.int64]:
    """Undo `pack_rows`."""
    steps = np.frombuffer(inflate(base64.b64decode(text)), "<i8").reshape(columns, -1)
    return np.cumsum(steps.T, axis=0, dtype=np.int64)


def encode_metrics(metrics: dict[str, float]) -> Json:
    """Return metrics as JSON data, which has no NaN."""
    return {name: _PLAIN.encode(value) for name, value in metrics.items()}


def decode_metrics(data: Json) -> dict[str, float]:
    """Undo `encode_metrics`."""
    return {name: float(decode_plain(value)) for name, value in dict(data).items()}


def decode_plain(data: Json) -> Any:
    """Decode a plain value."""

    def refuse(node: Json) -> None:
        raise ValueError(f"expected a plain value, found {node}")

    return decode(data, refuse)


def encode_spec(spec: ArraySpec) -> list[Json]:
    """Return the dtype, the extra dtype and the shape as JSON data."""
    return [_encode_dtype(spec.dtype), spec.extra_dtype, spec.shape]


def decode_spec(descr: Json, extra_dtype: Json, shape: Json) -> ArraySpec:
    """Undo `encode_spec`, or raise ValueError."""
    check_counts(shape)
    return _checked(ArraySpec(tuple(shape), descr_to_dtype(decode_plain(descr)), extra_dtype))


def check_counts(numbers: Iterable[object]) -> None:
    """Raise ValueError unless all are integers from 0 up."""
    for number in numbers:
        if type(number) is not int or number < 0:
            raise ValueError(f"expected a count, found {number!r}")


def _checksum_line(data: bytes) -> bytes:
    return b'{"crc32":"%08x"}\n' % crc32(data)


@functools.lru_cache(maxsize=64)
def _encode_dtype(dtype: Any) -> Json:
    descr = dtype_to_descr(dtype)
    if descr_to_dtype(descr) != dtype:
        raise TypeError(f"cannot save an array of the dtype {dtype}")
    return _PLAIN.encode(descr)


@functools.lru_cache(maxsize=1024)  # a model has few shapes
def _checked(spec: ArraySpec) -> ArraySpec:
    check_possible(spec)
    if spec.dtype.hasobject or spec.dtype.shape:
        raise ValueError(f"expected a dtype of numbers or strings, found {spec.dtype}")
    if spec.extra_dtype is not None:
        stored_as = bits_dtype(str(spec.extra_dtype))
        if stored_as is None:
            raise NewerFormatError(f"the dtype {spec.extra_dtype!r} is unknown; upgrade utilspace")
        if stored_as != spec.dtype:
            raise ValueError(f"expected {spec.extra_dtype} as {stored_as}, found {spec.dtype}")
    return spec
