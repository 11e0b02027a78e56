"""Whole npz files: named arrays in, named arrays out."""

import os
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from io import BufferedReader
from typing import Any

from numpy.typing import NDArray

from ..._arrays.extra_dtypes import StoredArray, bits_dtype
from ..._files.atomic import atomic_write
from ..._files.paths import StrPath
from . import limits, npy
from . import zip_layout as layout
from .pipeline import in_order
from .record import RECORD_NAME, Record, check_record_size
from .sources import Source, make_source
from .zip_directory import Member, read_directory
from .zip_reading import MemberStream, SharedFile
from .zip_writing import NewMember, write_zip

_SUFFIX = ".npy"
_UNFIT_FOR_A_NAME = re.compile("[\0\ud800-\udfff]")
_MAX_NAME_BYTES = 0xFFFF


def write_npz(path: StrPath, arrays: Mapping[str, Any], *, compress: bool = False) -> None:
    """Write arrays of any backend, or array-likes, to an npz file, whole or not at all.

    Raises:
        TypeError: If a key is no string, or a value would need pickling.
        ValueError: If a value has no data or no regular shape, or a limit is passed.

    Examples:
        >>> write_npz("data.npz", {"ids": [1, 2]})
        >>> read_npz("data.npz", StoredArray.to_numpy)
        {'ids': array([1, 2])}
    """
    for key in arrays:
        if not isinstance(key, str):
            raise TypeError(f"expected string keys, found {key!r}")
    sources = {key: make_source(value, repr(key)) for key, value in arrays.items()}
    write_sources(path, sources, Record(), compress)


def read_npz(path: StrPath, convert: Callable[[StoredArray], Any]) -> dict[str, Any]:
    """Read an npz file, in its own order, passing each array through `convert` as it arrives.

    Raises:
        ValueError: If the file is damaged, past a limit, or holds pickles. The error is a
            `zipfile.BadZipFile` as well.
    """
    with open_archive(path) as archive:
        return archive.read(lambda _, stored: convert(stored))


def write_sources(
    path: StrPath, sources: Mapping[str, Source], record: Record, compress: bool
) -> None:
    """Write a member for each source, and the record, which is completed here, if it is needed."""
    named = {}
    for key, source in sources.items():
        name = key + _SUFFIX
        if _UNFIT_FOR_A_NAME.search(name) or len(name.encode()) > _MAX_NAME_BYTES:
            name = f"{RECORD_NAME}{len(record.keys)}"
            record.keys[name] = key
        if source.extra_dtype:
            record.dtypes[key] = source.extra_dtype
        named[name] = source
    if record != Record():
        named[RECORD_NAME] = make_source(record.to_array(), "the record")
        check_record_size(named[RECORD_NAME].size)
    limits.check_limit("the number of members", len(named), limits.MAX_MEMBERS)
    method = layout.DEFLATED if compress else layout.STORED
    members = [NewMember(name.encode(), s.size, s.chunks, method) for name, s in named.items()]
    with atomic_write(path, "wb") as file:
        write_zip(file, members)


@contextmanager
def open_archive(path: StrPath) -> Iterator["Archive"]:
    """Open an npz file, and check all of it but the arrays."""
    with open(os.fspath(path), "rb") as file:
        yield Archive(file)


class Archive:
    """An open npz file."""

    def __init__(self, file: BufferedReader) -> None:
        self.name = os.fsdecode(file.name)
        self.record = Record()
        self.members: dict[str, Member] = {}
        self._file = SharedFile(file)
        with self.refusing():
            listed = [m for m in read_directory(file) if m.size or not m.name.endswith("/")]
            if record := next((m for m in listed if m.name == RECORD_NAME), None):
                listed.remove(record)
                check_record_size(record.size)
                self.record = Record.from_array(self._start_reading(record)())
            elif listed and not any(member.name.endswith(_SUFFIX) for member in listed):
                is_torch = any(member.name.endswith("/data.pkl") for member in listed)
                found = "a pickle from torch.save" if is_torch else "a zip file with no npy member"
                raise ValueError(f"expected an npz file, found {found}")
            for member in listed:
                key = self.record.keys.get(member.name, member.name.removesuffix(_SUFFIX))
                if self.members.setdefault(key, member) is not member:
                    raise ValueError(f"it holds {key!r} twice")

    @contextmanager
    def refusing(self, key: str | None = None) -> Iterator[None]:
        """Turn a ValueError into the refusal of this file, with the key at fault if any."""
        try:
            yield
        except ValueError as error:
            what = self.name if key is None else f"{key!r} from {self.name}"
            is_refusal = isinstance(error, limits.BadArchiveError)
            kind = type(error) if is_refusal else limits.BadArchiveError
            raise kind(f"cannot load {what}: {error}") from None

    def read(self, convert: Callable[[str, StoredArray], Any]) -> dict[str, Any]:
        """Read and check every array, and return what `convert` makes of each, by key."""
        with closing(self._arrays()) as arrays:
            return {key: convert(key, next(arrays)) for key in self.members}

    def read_one(self, key: str) -> StoredArray:
        """Read and check one array."""
        return self._job(key)()

    def _arrays(self) -> Generator[StoredArray, None, None]:
        jobs = ((member.size, self._job(key)) for key, member in self.members.items())
        return in_order(jobs, sum(member.size for member in self.members.values()))

    def _job(self, key: str) -> Callable[[], StoredArray]:
        with self.refusing(key):
            return partial(self._finish, key, self._start_reading(self.members[key]))

    def _start_reading(self, member: Member) -> Callable[[], NDArray[Any]]:
        stream = MemberStream(self._file, member)
        return npy.start_reading(stream, must_be_npy=member.name.endswith(_SUFFIX))

    def _finish(self, key: str, read: Callable[[], NDArray[Any]]) -> StoredArray:
        with self.refusing(key):
            data, dtype = read(), self.record.dtypes.get(key)
            if dtype is not None and data.dtype != bits_dtype(dtype):
                raise ValueError(f"it is recorded as {dtype}, but stored as {data.dtype}")
            return StoredArray(data, dtype)
