"""Reading a safetensors file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ..._arrays.extra_dtypes import StoredArray, bits_dtype
from ..._arrays.specs import ArraySpec, as_bytes
from ..._stores.protocol import Blob
from .. import blobs
from ..checksums import crc32
from ..errors import DamagedFileError
from ..reader import LazySpecs, Read, ReadJob, WholeArrayReader, target_array
from ..regions import Region
from .header import read_header
from .metadata import OWN_KEYS, decode_metadata


def is_safetensors(blob: Blob, start: bytes) -> bool:
    """Tell whether a file starts with the length of a header, and then JSON."""
    return start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{")


class SafetensorsReader(WholeArrayReader):
    """An open safetensors file. Its data is verified if we wrote it; the format has no checksum."""

    def __init__(self, blob: Blob, mmap: bool = False) -> None:
        self._file = blob
        self.is_mapped = mmap and not blob.is_remote
        blob.stream.seek(0)
        self._header = read_header(blob.stream, blob.size)
        self._record, self._checksums = decode_metadata(self._header)
        record = self._record
        specs = LazySpecs(self._header.entries, self._describe)
        super().__init__(blob.name, specs, record.outline, record.ties, record.traits, record.notes)

    @property
    def has_other_metadata(self) -> bool:
        """Whether another program has left notes in it, which a conversion drops."""
        return not self._header.metadata.keys() <= OWN_KEYS

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def stored_size(self, key: str) -> int:
        """Return the size of a tensor, even of one whose dtype we cannot read."""
        entry = self._header.entries[key]
        return entry.end - entry.start

    def expect(self, reads: Sequence[Read]) -> None:
        """Announce the bytes of tensors, or of their boxes."""
        self._file.expect(span for read in reads for span in self._spans_of(read))

    def start_verifying(self, read: Read) -> Callable[[], None]:
        """Return the job that compares a tensor's checksum, if it has one."""
        key, span = read.key, self._span(read.key)
        if key not in self._checksums:
            return lambda: self._file.skip(span)
        return lambda: self._verify(key, blobs.checksum(self._file, span))

    def start_reading(self, read: Read) -> ReadJob:
        """Read only the boxes, unless a checksum needs all of the tensor."""
        key, boxes, into = read
        if boxes is None or key in self._checksums:
            return super().start_reading(read)
        spec = self.specs[key]
        targets = [target_array(spec.reshaped(box.shape), into) for box in boxes]

        def job() -> list[StoredArray]:
            for box, target in zip(boxes, targets, strict=True):
                Region(spec, self._span(key).start, box).read(self._file, target)
            return [StoredArray(target, spec.extra_dtype) for target in targets]

        return job

    def start_whole(self, key: str, into: NDArray[Any] | None) -> Callable[[], StoredArray]:
        """Map or allocate a tensor, and return the job that reads and verifies it."""
        spec, offset = self.specs[key], self._span(key).start
        wants_map = self.is_mapped and into is None
        mapped = blobs.map_array(self._file, spec, offset) if wants_map else None
        array = target_array(spec, into if mapped is None else mapped)

        def job() -> StoredArray:
            if mapped is None:
                self._verify(key, blobs.fill_and_sum(self._file, as_bytes(array).data, offset))
            elif key in self._checksums:  # else no page is read until it is used
                self._verify(key, crc32(mapped.data))
            return StoredArray(array, spec.extra_dtype)

        return job

    def _span(self, key: str) -> range:
        entry, start = self._header.entries[key], self._header.data_start
        return range(start + entry.start, start + entry.end)

    def _spans_of(self, read: Read) -> list[range]:
        key, span = read.key, self._span(read.key)
        if read.boxes is None or key in self._checksums:
            return [span]
        return [
            run for box in read.boxes for run in Region(self.specs[key], span.start, box).runs()
        ]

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
