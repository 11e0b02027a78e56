"""Writing a safetensors file."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..._arrays.sources import Source
from ..._arrays.specs import as_bytes
from ..._files.paths import StrPath
from ..._stores.lookup import store_of
from ..checksums import ChecksumWriter, crc32
from ..npz.record import Record
from .header import TensorEntry, dtype_code, encode_header
from .metadata import encode_metadata


def write_safetensors(path: StrPath, sources: Mapping[str, Source], record: Record) -> None:
    """Write a file, whole or not at all.

    The checksums precede the data, and a pipe or an object store cannot seek back to them. So
    each array is read twice, and the save fails if it has changed in between.
    """
    entries = _lay_out(sources)
    record = replace(record, dtypes={})
    for key, source in sources.items():
        if source.spec.is_prng_key:
            record.dtypes[key] = source.spec.dtype_name
    name, size = os.fsdecode(path), sum(source.spec.nbytes for source in sources.values())
    with store_of(name).replace(name, size) as file:
        checksums = {key: _checksum(source) for key, source in sources.items()}
        writer = ChecksumWriter(file)
        writer.write([encode_header(entries, encode_metadata(record, entries, checksums))])
        for key in _data_order(sources):
            if writer.write(_chunks(sources[key])) != checksums[key]:
                raise ValueError(f"cannot save {key!r}: it changed while it was being saved")
        writer.flush()


def _lay_out(sources: Mapping[str, Source]) -> dict[str, TensorEntry]:
    entries, start = {}, 0
    for key in _data_order(sources):
        spec = sources[key].spec
        code = dtype_code(spec)
        if code is None:
            raise TypeError(
                f"cannot save {key!r}: expected a dtype that safetensors has, "
                f"found {spec.dtype_name}; save it as .npz"
            )
        entries[key] = TensorEntry(code, spec.shape, start, start + spec.nbytes)
        start += spec.nbytes
    return {key: entries[key] for key in sources}


def _data_order(sources: Mapping[str, Source]) -> list[str]:
    """The format allows no padding; with the widest dtypes first, every tensor is aligned."""
    return sorted(sources, key=lambda key: -sources[key].spec.dtype.itemsize)


def _checksum(source: Source) -> int:
    crc = 0
    for chunk in _chunks(source):
        crc = crc32(chunk, crc)
    return crc


def _chunks(source: Source) -> Iterator[memoryview]:
    for block in source.blocks():
        little_endian = block.astype(block.dtype.newbyteorder("<"), copy=False)
        yield as_bytes(little_endian).data
