"""Reading npz files."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._arrays.extra_dtypes import StoredArray, bits_dtype
from ..._arrays.specs import ArraySpec, aligned_bytes, as_bytes
from ..._arrays.traits import ORDINARY
from ..._files.paths import StrPath
from ..._frameworks.lookup import adapter
from ..._frameworks.protocol import Array
from ..._stores.lookup import store_of
from ..._stores.protocol import Blob
from ..blobs import map_array, read_at
from ..errors import DamagedFileError, TorchFileError, UnreadableFileError, parse_or_refuse
from ..reader import LazySpecs, Read, WholeArrayReader, naming_file
from . import npy
from .record import RECORD_NAME, Record, check_record_size
from .zip_directory import Entry, Member, list_entries, locate
from .zip_reading import MemberStream

_HEADER_BYTES = 4096  # covers what is read of the usual zip and npy headers, even if deflated


def read_npz(path: StrPath, framework: str = "numpy") -> dict[str, Array]:
    """Read an npz file, in its own order, as the arrays of "numpy", "torch" or "jax".

    Raises:
        ValueError: If the file is damaged, past a limit, or holds pickles. The error is a
            `zipfile.BadZipFile` as well.
    """
    name, build = os.fsdecode(path), adapter(framework).build
    with store_of(name).open(name) as blob, naming_file(name):
        reader = NpzReader(blob)
        with closing(reader.read_boxes([Read(key) for key in reader.specs])) as arrays:
            return {key: build(next(arrays), ORDINARY, None) for key in reader.specs}


class NpzReader(WholeArrayReader):
    """An open npz file. All of it but the arrays and their headers has been checked.

    In a bucket, where each costs a request, a member's zip header is checked only with its array.
    """

    def __init__(self, blob: Blob, mmap: bool = False) -> None:
        self._file = blob
        self._mmap = mmap
        self._record = Record()
        self._entries: dict[str, Entry] = {}
        self._members: dict[Entry, Member] = {}
        self._known_specs: dict[str, ArraySpec] = {}
        self._read_contents()
        can_map = mmap and not blob.is_remote
        self.is_mapped = can_map and not any(each.deflated for each in self._members.values())
        if blob.is_remote:
            parse_or_refuse(self._trust_the_record, "its record is damaged: {}")
        record = self._record
        specs = LazySpecs(self._entries, self._read_spec)
        super().__init__(blob.name, specs, record.outline, record.ties, record.traits, record.notes)

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def stored_size(self, key: str) -> int:
        """Return the size of a member, which is known without reading its header."""
        return self._entries[key].info.file_size

    def expect(self, reads: Sequence[Read]) -> None:
        """Announce whole members, since only their headers tell where the data starts."""
        self._file.expect(self._entries[read.key].room for read in reads)

    def expect_specs(self, keys: Iterable[str]) -> None:
        """Announce the headers of members, unless the record has told them."""
        unknown = (key for key in keys if key not in self._known_specs)
        self._file.keep(self._entries[key].room[:_HEADER_BYTES] for key in unknown)

    def start_verifying(self, read: Read) -> Callable[[], None]:
        """Check an array's header, and return the job that compares its checksum."""
        return partial(self._finish, read.key, self._open_array(read.key)[0])

    def start_whole(self, key: str, into: NDArray[Any] | None) -> Callable[[], StoredArray]:
        """Check an array's header, and return the job that reads or maps its data."""
        stream, header = self._open_array(key)
        extra_dtype, mapped = header.spec.extra_dtype, None
        if self._mmap and into is None and not self._member(self._entries[key]).deflated:
            mapped = map_array(self._file, header.spec, stream.offset)
        if mapped is not None:

            def verify() -> StoredArray:
                stream.finish_mapped(mapped.data)
                return StoredArray(_as_array(mapped, header), extra_dtype)

            return verify
        if into is None or header.fortran_order:
            memory = _allocate(stream)
        else:
            memory = as_bytes(header.spec.view(into))

        def job() -> StoredArray:
            stream.read_into(memory.data)
            self._finish(key, stream)
            array = _as_array(memory, header)
            if into is not None and header.fortran_order:
                header.spec.view(into)[...] = array
                array = header.spec.view(into)
            return StoredArray(array, extra_dtype)

        return job

    def _finish(self, key: str, stream: MemberStream) -> None:
        stream.finish()
        self._file.skip(self._entries[key].room)

    def _read_spec(self, key: str) -> ArraySpec:
        with self.naming(key):
            return self._known_specs.get(key) or self._open_array(key)[1].spec

    def _open_array(self, key: str) -> tuple[MemberStream, npy.Header]:
        member = self._member(self._entries[key])
        stream, header = self._open_member(member, self._record.dtypes.get(key))
        if self._known_specs.setdefault(key, header.spec) != header.spec:
            raise DamagedFileError("its header is not that in the record")
        return stream, header

    def _trust_the_record(self) -> None:
        for text, keys in dict(self._record.headers).items():
            spec = npy.parse_text(str(text))
            for key in keys:
                if spec.nbytes > self.stored_size(key):
                    raise ValueError(f"{key!r} has fewer bytes than its shape needs")
                self._known_specs[key] = replace(spec, extra_dtype=self._record.dtypes.get(key))

    def _member(self, entry: Entry) -> Member:
        if entry not in self._members:
            self._members[entry] = locate(entry, partial(read_at, self._file))
        return self._members[entry]

    def _read_contents(self) -> None:
        entries = list_entries(self._file.stream)
        if not self._file.is_remote:
            for entry in entries:
                self._member(entry)
        listed = [e for e in entries if e.info.file_size or not e.name.endswith("/")]  # no folders
        records = [entry for entry in listed if entry.name == RECORD_NAME]
        if records:
            listed.remove(records[0])
            check_record_size(records[0].info.file_size, DamagedFileError)
            stream, _ = self._open_member(self._member(records[0]), None)
            text = stream.read(stream.left)
            stream.finish()
            self._record = Record.decode(text)
        else:
            _check_has_arrays(listed)
        for entry in listed:
            key = self._record.keys.get(entry.name, entry.name.removesuffix(".npy"))
            if key in self._entries:
                raise DamagedFileError(f"it holds {key!r} twice")
            self._entries[key] = entry

    def _open_member(
        self, member: Member, extra_dtype: str | None
    ) -> tuple[MemberStream, npy.Header]:
        """Return a member's header, and a stream that stands at its data."""
        stream = MemberStream(self._file, member)
        header = npy.read_header(stream)
        if header is None:
            if member.name.endswith(".npy"):
                raise DamagedFileError("it does not start as an npy array does")
            # Any other member, such as a README, is read as bytes.
            stream = MemberStream(self._file, member)
            header = npy.Header(ArraySpec((member.size,), np.dtype(np.uint8)), False)
        if extra_dtype is None:
            return stream, header
        shape, dtype = header.spec.shape, header.spec.dtype
        if dtype != bits_dtype(extra_dtype):
            raise DamagedFileError(f"it is recorded as {extra_dtype}, but stored as {dtype}")
        return stream, npy.Header(ArraySpec(shape, dtype, extra_dtype), header.fortran_order)


def _check_has_arrays(members: list[Entry]) -> None:
    if not members or any(member.name.endswith(".npy") for member in members):
        return
    if any(member.name.endswith("/data.pkl") for member in members):
        raise TorchFileError(TorchFileError.ADVICE)
    raise UnreadableFileError("expected an npz file, found a zip file with no npy member")


def _allocate(stream: MemberStream) -> NDArray[np.uint8]:
    try:
        return aligned_bytes(stream.left)
    except MemoryError:
        stream.finish()  # refuses the file if the size is a lie
        raise


def _as_array(memory: NDArray[np.uint8], header: npy.Header) -> NDArray[Any]:
    shape, dtype = header.spec.shape, header.spec.dtype
    return np.ndarray(shape, dtype, memory, order="F" if header.fortran_order else "C")
