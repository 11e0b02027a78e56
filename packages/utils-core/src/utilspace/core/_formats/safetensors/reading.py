"""Reading a safetensors file."""

import os
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ..._arrays.extra_dtypes import StoredArray, bits_dtype
from ..._arrays.specs import ArraySpec, as_bytes
from ..checksums import crc32
from ..errors import DamagedFileError
from ..reader import LazySpecs, Reader, ReadJob, naming_file, target_array
from ..shared_file import SharedFile
from .header import read_header
from .metadata import decode_metadata


class SafetensorsReader(Reader):
    """An open safetensors file. Its data is verified if we wrote it; the format has no checksum."""

    def __init__(self, name: str, mmap: bool = False) -> None:
        self._file = SharedFile(name)
        self.is_mapped = mmap
        try:
            with naming_file(name):
                size = os.fstat(self._file.stream.fileno()).st_size
                self._header = read_header(self._file.stream, size)
                self._record, self._checksums = decode_metadata(self._header)
        except BaseException:
            self._file.close()
            raise
        record = self._record
        specs = LazySpecs(self._header.entries, self._describe)
        super().__init__(name, specs, record.outline, record.ties, record.traits)

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def stored_size(self, key: str) -> int:
        """Return the size of a tensor, even of one whose dtype we cannot read."""
        entry = self._header.entries[key]
        return entry.end - entry.start

    def start_reading(self, key: str, into: NDArray[Any] | None) -> ReadJob:
        """Map or allocate a tensor, and return the job that reads and verifies it."""
        if self.is_mapped and into is None:
            verify = self.start_mapping(key)
            if verify is not None:
                return verify
        spec = self.specs[key]
        array = target_array(spec, into)

        def job() -> StoredArray:
            self._verify(key, self._file.fill(as_bytes(array).data, self._offset(key)))
            return StoredArray(array, spec.extra_dtype)

        return job

    def start_mapping(self, key: str) -> ReadJob | None:
        """Map a tensor that is aligned."""
        spec = self.specs[key]
        mapped = self._file.map(spec, self._offset(key))
        if mapped is None:
            return None
        stored = StoredArray(spec.view(mapped), spec.extra_dtype)

        def job() -> StoredArray:
            if key in self._checksums:  # else no page is read until it is used
                self._verify(key, crc32(mapped.data))
            return stored

        return job

    def _offset(self, key: str) -> int:
        return self._header.data_start + self._header.entries[key].start

    def _verify(self, key: str, found: int) -> None:
        if key in self._checksums and found != self._checksums[key]:
            raise DamagedFileError("its checksum is wrong")

    def _describe(self, key: str) -> ArraySpec:
        with self.naming(key):
            spec = self._header.entries[key].spec()
            extra_dtype = self._record.dtypes.get(key)
            if extra_dtype is None:
                return spec
            if spec.dtype != bits_dtype(extra_dtype):
                raise DamagedFileError(
                    f"it is recorded as {extra_dtype}, but stored as {spec.dtype_name}"
                )
            return replace(spec, extra_dtype=extra_dtype)
