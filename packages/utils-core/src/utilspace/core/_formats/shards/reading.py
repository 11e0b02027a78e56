"""The reader of a step's folder."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ..._arrays.extra_dtypes import StoredArray
from ..._arrays.specs import ArraySpec
from ..errors import DamagedFileError, UnreadableFileError
from ..parallel import in_order
from ..reader import Reader, ReadJob, naming_file, target_array
from ..shared_file import SharedFile
from .index import Head, Index, StepGoneError
from .names import data_name
from .tiles import Region, overlap, read_tiles, region_at, region_shape

# An open file outlives its deletion by the writer. Those of further ranks are opened for each
# read, to stay under the limit on open files.
_FILES_KEPT_OPEN = 64
_OUTLINE_VERSION = 2


class StepReader(Reader):
    """An open step.

    Attributes:
        head: The first line of its index.
        rank: The reading process's rank. It decides which value a `PerRank` gets.
        world_size: The number of reading processes.
        has_values_by_rank: Whether the tree had a `PerRank`.
    """

    def __init__(self, folder: str, rank: int = 0, world_size: int = 1) -> None:
        with naming_file(folder):
            index = Index(folder)
            contents = index.contents()
        self.head = index.head
        self.rank = rank
        self.world_size = world_size
        self.has_values_by_rank = contents.has_values_by_rank
        self._random_states = contents.random_states
        self._entries = contents.entries
        for key, first in contents.ties.items():
            self._entries[key] = self._entries[first]
        specs = {key: entry.spec for key, entry in self._entries.items()}
        for key in self._random_states:
            specs.pop(key, None)
        super().__init__(folder, specs, contents.outline, _OUTLINE_VERSION)
        self.ties = contents.ties

        self._files: list[SharedFile] = []
        try:
            with self.naming():
                for owner in range(min(len(self.head.sizes), _FILES_KEPT_OPEN)):
                    self._files.append(self._open(owner))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the data files."""
        for file in self._files:
            file.close()

    def start_reading(self, key: str, into: NDArray[Any] | None) -> ReadJob:
        """Allocate an array, and return the job that reads it."""
        target = target_array(self._entries[key].spec, into)
        return partial(self._read, key, self._resolve(key, None), target)

    def read_regions(self, key: str, regions: Sequence[Region]) -> list[StoredArray]:
        """Read boxes of an array, from the tiles that they touch."""
        arrays = []
        with self.naming(key):
            for given in regions:
                region = self._resolve(key, given)
                spec = ArraySpec(region_shape(region), self._entries[key].spec.dtype)
                arrays.append(self._read(key, region, spec.allocate()))
        return arrays

    def read_random_state(self, rank: int) -> bytes:
        """Return the random state that a rank has saved."""
        return self.read(self._random_states[rank]).data.tobytes()

    def verify(self, regions: Iterable[tuple[str, Region | None]]) -> None:
        """Compare the checksums of regions, or with None of whole arrays, keeping no data."""
        jobs = []
        for key, given in regions:
            region = self._resolve(key, given)
            size = ArraySpec(region_shape(region), self._entries[key].spec.dtype).nbytes
            jobs.append((size, partial(self._verify, key, region)))
        with closing(in_order(jobs, sum(size for size, _ in jobs))) as results:
            for _ in results:
                pass

    def verify_all(self) -> None:
        """Compare every checksum of the step."""
        self.verify((key, None) for key in self._entries if key not in self.ties)

    def _resolve(self, key: str, region: Region | None) -> Region:
        """Give a region every axis, and explicit bounds."""
        shape = self._entries[key].spec.shape
        parts = list(region or ())
        parts += [slice(None)] * (len(shape) - len(parts))
        return tuple([slice(*part.indices(n)[:2]) for part, n in zip(parts, shape, strict=True)])

    def _verify(self, key: str, region: Region) -> None:
        with self.naming(key):
            self._read_pieces(key, region, None)

    def _read(self, key: str, region: Region, target: NDArray[Any]) -> StoredArray:
        self._read_pieces(key, region, target)
        return StoredArray(target, self._entries[key].spec.extra_dtype)

    def _read_pieces(self, key: str, region: Region, target: NDArray[Any] | None) -> None:
        entry = self._entries[key]
        for piece in entry.pieces:
            if overlap(region_at(piece.start, piece.shape), region) is None:
                continue
            name = data_name(self.head.token, piece.rank)
            with self._data_file(piece.rank) as file:
                read_tiles(file, name, piece, entry.spec.dtype, region, target)

    @contextmanager
    def _data_file(self, owner: int) -> Iterator[SharedFile]:
        try:
            if owner < len(self._files):
                yield self._files[owner]
            else:
                with closing(self._open(owner)) as file:
                    yield file
        except OSError:  # on NFS, even an open file goes when it is deleted
            self._check_still_committed()
            raise

    def _open(self, owner: int) -> SharedFile:
        try:
            check_data_file(self.name, self.head, owner)
            return SharedFile(os.path.join(self.name, data_name(self.head.token, owner)))
        except (DamagedFileError, FileNotFoundError):
            self._check_still_committed()
            raise

    def _check_still_committed(self) -> None:
        try:
            token = Index(self.name).head.token
        except UnreadableFileError:
            return
        if token != self.head.token:
            raise StepGoneError(f"{self.name} was replaced while it was being read") from None


def check_data_file(folder: str, head: Head, rank: int) -> None:
    """Raise `DamagedFileError` unless a rank's data file is there, with the right size."""
    name = data_name(head.token, rank)
    try:
        size = os.path.getsize(os.path.join(folder, name))
    except FileNotFoundError:
        raise DamagedFileError(f"{name} is missing") from None
    if size != head.sizes[rank]:
        raise DamagedFileError(f"expected {head.sizes[rank]:,} bytes in {name}, found {size:,}")
