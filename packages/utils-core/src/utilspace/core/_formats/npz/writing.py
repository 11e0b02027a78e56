"""Writing npz files."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ..._arrays.sources import Blocks, Source
from ..._arrays.specs import as_bytes
from ..._files.paths import StrPath
from ..._frameworks.conversion import whole_source
from ..._stores.lookup import store_of
from ..._trees.omegaconf import without_configs
from ..errors import check_limit, saving
from . import limits, npy
from .record import RECORD_NAME, Record, check_record_size
from .zip_writing import NewMember, write_zip

_UNFIT_FOR_A_NAME = re.compile("[\0\ud800-\udfff]")
_MAX_NAME_BYTES = 0xFFFF


def write_npz(path: StrPath, arrays: Mapping[str, object], *, compress: bool = False) -> None:
    """Write arrays of any backend, or array-likes, to an npz file, whole or not at all.

    Raises:
        TypeError: If a key is no string, or a value would need pickling.
        ValueError: If a value has no data or no regular shape, or a limit is passed.

    Examples:
        >>> from utilspace.core.backend import read_npz
        >>> write_npz("data.npz", {"ids": [1, 2]})
        >>> read_npz("data.npz")
        {'ids': array([1, 2])}
    """
    sources = {}
    for key, value in without_configs(arrays).items():
        if not isinstance(key, str):
            raise TypeError(f"expected string keys, found {key!r}")
        with saving(repr(key)):
            sources[key] = whole_source(without_configs(value))
    write_sources(path, sources, Record(), compress)


def write_sources(
    path: StrPath, sources: Mapping[str, Source], record: Record, compress: bool
) -> None:
    """Write a member for each source, then the record if it is needed, whole or not at all."""
    record = replace(record, dtypes={}, keys={}, headers={})
    members = []
    for key, source in sources.items():
        name = key + ".npy"
        if _UNFIT_FOR_A_NAME.search(name) or len(name.encode()) > _MAX_NAME_BYTES:
            name = f"{RECORD_NAME}{len(record.keys)}"
            record.keys[name] = key
        if source.spec.extra_dtype is not None:
            record.dtypes[key] = source.spec.extra_dtype
        with saving(repr(key)):
            members.append(_new_member(name, source, compress))
        if record.tree:
            record.headers.setdefault(npy.text_of(source.spec), []).append(key)
    if record != Record():
        # An array of bytes, so that `numpy.load` can read every member.
        text = whole_source(np.frombuffer(record.encode(), np.uint8))
        members.append(_new_member(RECORD_NAME, text, compress))
        check_record_size(members[-1].size)
    check_limit("the number of members", len(members), limits.MAX_MEMBERS)
    name, size = os.fsdecode(path), sum(member.size for member in members)
    with store_of(name).replace(name, size) as file:
        write_zip(file, members)


def _new_member(name: str, source: Source, compress: bool) -> NewMember:
    fortran_blocks = source.fortran_blocks()
    header = npy.make_header(source.spec, fortran_blocks is not None)
    chunks = _chunks(name, header, fortran_blocks or source.blocks(), source.spec.nbytes)
    return NewMember(name.encode(), len(header) + source.spec.nbytes, chunks, compress)


def _chunks(name: str, header: bytes, blocks: Blocks, expected: int) -> Iterator[memoryview]:
    yield memoryview(header)
    size = 0
    for block in blocks:
        size += block.nbytes
        yield as_bytes(block).data
    if size != expected:
        raise ValueError(f"cannot save {name!r}: its size changed while it was being saved")
