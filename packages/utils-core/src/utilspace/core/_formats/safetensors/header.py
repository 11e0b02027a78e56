"""The header of a safetensors file: its length, then JSON that lists the tensors."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from ..._arrays.specs import ALIGNMENT, ArraySpec, check_possible
from ..errors import DamagedFileError, PackedArrayError, check_limit, parse_or_refuse

METADATA_KEY = "__metadata__"
MAX_HEADER_BYTES = 100_000_000  # the limit of the safetensors library
MAX_HEADER_ITEMS = 5_000_000  # parsing takes about 100 bytes of memory for each

_LENGTH_BYTES = 8
_DTYPE_NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "BF16": "bfloat16",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
}
_DTYPE_CODES = {name: code for code, name in _DTYPE_NAMES.items()}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}


@dataclass(frozen=True)
class TensorEntry:
    """One tensor in the header. `start` and `end` count from the end of the header."""

    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int

    def spec(self) -> ArraySpec:
        """Return the shape and dtype in our terms, or refuse."""
        if self.dtype in _PACKED_BITS:
            raise PackedArrayError(f"expected a dtype of whole bytes, found {self.dtype}")
        spec = ArraySpec.named(self.shape, _DTYPE_NAMES[self.dtype])
        return replace(spec, dtype=spec.dtype.newbyteorder("<"))


@dataclass(frozen=True)
class Header:
    """A header whose tensors are known to fill the rest of the file, from `data_start` on."""

    entries: dict[str, TensorEntry]
    metadata: dict[str, str]
    data_start: int


def dtype_code(spec: ArraySpec) -> str | None:
    """Return the format's name for an array's dtype, or None if it has none."""
    if spec.is_prng_key:
        return "U32"
    return _DTYPE_CODES.get(spec.dtype_name)


def encode_header(entries: Mapping[str, TensorEntry], metadata: Mapping[str, str]) -> bytes:
    """Return all that precedes the data: a multiple of 64 bytes."""
    fields: dict[str, object] = {METADATA_KEY: metadata}
    for key, entry in entries.items():
        offsets = [entry.start, entry.end]
        fields[key] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": offsets}
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % ALIGNMENT)
    check_limit("the size of the header", len(text), MAX_HEADER_BYTES)
    _check_items(text, ValueError)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def read_header(file: IO[bytes], file_size: int) -> Header:
    """Read and check the header, or refuse."""
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    check_limit("the size of the header", length, MAX_HEADER_BYTES, DamagedFileError)
    data_start = _LENGTH_BYTES + length
    if data_start > file_size:
        raise DamagedFileError(
            f"it is cut short: expected a header of {length:,} bytes, "
            f"found {file_size:,} bytes in all"
        )
    text = file.read(length)
    _check_items(text, DamagedFileError)
    entries, metadata = parse_or_refuse(lambda: _parse(text), "its header is damaged: {}")
    _check_layout(entries, file_size - data_start)
    return Header(entries, metadata, data_start)


def _check_items(text: bytes, error: type[ValueError]) -> None:
    count = text.count(b",") + text.count(b"[") + text.count(b"{")
    what = "the number of commas and opening brackets in the header"
    check_limit(what, count, MAX_HEADER_ITEMS, error)


def _parse(text: bytes) -> tuple[dict[str, TensorEntry], dict[str, str]]:
    fields = json.loads(text.decode(), object_pairs_hook=_without_repeats)
    if not isinstance(fields, dict):
        raise ValueError(f"expected a JSON object, found {type(fields).__name__}")
    metadata = fields.pop(METADATA_KEY, None)
    if metadata is None:
        metadata = {}
    if not isinstance(metadata, dict) or not all(isinstance(x, str) for x in metadata.values()):
        raise ValueError(f"expected an object of strings as {METADATA_KEY}")
    entries = {}
    for key, value in fields.items():
        try:
            entries[key] = _parse_entry(value)
        except ValueError as error:
            raise ValueError(f"at {key[:200]!r}: {error}") from None
    return entries, metadata


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"it holds {key[:200]!r} twice")
        fields[key] = value
    return fields


def _parse_entry(fields: object) -> TensorEntry:
    match fields:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [start, end]}:
            entry = TensorEntry(dtype, tuple(shape), start, end)
        case _:
            raise ValueError("expected a dtype, a shape and two offsets")
    if not all(type(number) is int and 0 <= number < 2**63 for number in (*shape, start, end)):
        raise ValueError("expected a shape and offsets of integers from 0 to 2**63")
    if dtype in _PACKED_BITS:
        check_possible(ArraySpec(entry.shape, np.dtype(np.uint8)))
        bits = _PACKED_BITS[dtype] * math.prod(shape)
    elif dtype in _DTYPE_NAMES:
        spec = entry.spec()
        check_possible(spec)
        bits = 8 * spec.nbytes
    else:
        raise ValueError(f"expected a dtype such as F32, found {dtype[:40]!r}")
    if bits != 8 * (end - start):
        raise ValueError(f"it has {end - start:,} bytes, but claims {dtype} of shape {entry.shape}")
    return entry


def _check_layout(entries: Mapping[str, TensorEntry], data_size: int) -> None:
    """Refuse unless the tensors fill the data without a gap or an overlap, as the format asks."""
    end = 0
    for key, entry in sorted(entries.items(), key=lambda item: (item[1].start, item[1].end)):
        if entry.start != end:
            raise DamagedFileError(
                f"its tensors overlap or leave a gap: expected {key[:200]!r} at byte {end:,} "
                f"of the data, found it at {entry.start:,}"
            )
        end = entry.end
    if end != data_size:
        raise DamagedFileError(
            f"it is cut short or damaged: expected {end:,} bytes of data, found {data_size:,}"
        )
