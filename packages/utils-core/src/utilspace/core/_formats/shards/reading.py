"""The reader of a step's folder."""

import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from ..._arrays.blocks import allocate_in_blocks
from ..._arrays.extra_dtypes import StoredArray
from ..._arrays.specs import ArraySpec
from ..errors import DamagedFileError, UnreadableFileError
from ..parallel import in_batches, in_order
from ..reader import Reader, ReadJob, Region, Regions, naming_file, target_array
from ..shared_file import SharedFile
from .data_file import read_piece
from .index import Head, Index, StepGoneError
from .names import data_name
from .tiles import Box, Piece

Target = TypeVar("Target", NDArray[Any], None)

# An open file outlives its deletion by the writer. Those of further ranks are opened for each
# read, to stay under the limit on open files.
_FILES_KEPT_OPEN = 64


class StepReader(Reader):
    """An open step.

    Attributes:
        head: The first line of its index.
        ranks: The reader's rank and the number of ranks, if they were given. They decide which
            value a `PerRank` gets.
        has_values_by_rank: Whether the tree had a `PerRank`.
    """

    def __init__(self, folder: str, ranks: tuple[int, int] | None = None) -> None:
        with naming_file(folder):
            index = Index(folder)
            contents = index.contents()
        self.head = index.head
        self.ranks = ranks
        self.has_values_by_rank = contents.has_values_by_rank
        self._random_states = contents.random_states
        self._entries = contents.entries
        for key, first in contents.ties.items():
            self._entries[key] = self._entries[first]
        specs = {key: entry.spec for key, entry in self._entries.items()}
        for key in self._random_states:
            specs.pop(key, None)
        super().__init__(folder, specs, contents.outline, contents.ties, contents.traits)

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
        spec, pieces = self._entries[key]
        box, target = Box((0,) * len(spec.shape), spec.shape), target_array(spec, into)
        return lambda: StoredArray(self._read(key, pieces, box, target), spec.extra_dtype)

    def read_regions(self, wanted: Sequence[Regions]) -> Generator[list[StoredArray], None, None]:
        """Yield some boxes of each array, from the tiles that they touch. Close the generator."""
        boxes = [(key, self._box(key, region)) for key, regions in wanted for region in regions]
        specs = [self._spec(key, box) for key, box in boxes]
        targets = zip(boxes, allocate_in_blocks(specs), strict=True)
        jobs = (self._job(key, box, target) for (key, box), target in targets)
        with closing(in_order(jobs, sum(spec.nbytes for spec in specs))) as arrays:
            for key, regions in wanted:
                dtype = self._entries[key].spec.extra_dtype
                yield [StoredArray(next(arrays), dtype) for _ in regions]

    def fill_regions(self, wanted: Iterable[tuple[str, Region, NDArray[Any]]]) -> None:
        """Read each box into a C-contiguous array of as many bytes."""
        jobs = []
        for key, region, into in wanted:
            box = self._box(key, region)
            jobs.append(self._job(key, box, self._spec(key, box).view(into)))
        in_batches(jobs, sum(size for size, _ in jobs))

    def was_sharded(self, key: str) -> bool:
        """Tell whether an array was saved in several pieces."""
        return len(self._entries[key].pieces) > 1

    def read_random_state(self, rank: int) -> bytes:
        """Return the random state that a rank has saved."""
        return self.read(self._random_states[rank]).data.tobytes()

    def verify(self, regions: Iterable[tuple[str, Region | None]]) -> None:
        """Compare the checksums of regions, or with None of whole arrays, keeping no data."""
        jobs = [self._job(key, self._box(key, region), None) for key, region in regions]
        in_batches(jobs, sum(size for size, _ in jobs))

    def verify_all(self) -> None:
        """Compare every checksum of the step."""
        self.verify((key, None) for key in self._entries if key not in self.ties)

    def _box(self, key: str, region: Region | None) -> Box:
        shape = self._entries[key].spec.shape
        start, size = [0] * len(shape), list(shape)
        for axis, part in enumerate(region or ()):
            start[axis], stop, _ = part.indices(shape[axis])
            size[axis] = stop - start[axis]
        return Box(tuple(start), tuple(size))

    def _spec(self, key: str, box: Box) -> ArraySpec:
        return ArraySpec(box.shape, self._entries[key].spec.dtype)

    def _job(self, key: str, box: Box, target: Target) -> tuple[int, Callable[[], Target]]:
        """Return the size of a box, and the job that verifies it and fills `target`, if any."""
        pieces = [piece for piece in self._entries[key].pieces if piece.box.touches(box)]
        job = partial(self._read, key, pieces, box, target)
        return self._spec(key, box).nbytes, partial(self.run, key, job)

    def _read(self, key: str, pieces: list[Piece], box: Box, target: Target) -> Target:
        dtype = self._entries[key].spec.dtype
        for piece in pieces:
            name = data_name(self.head.token, piece.rank)
            try:
                if piece.rank < len(self._files):
                    read_piece(self._files[piece.rank], name, piece, dtype, box, target)
                else:
                    with closing(self._open(piece.rank)) as file:
                        read_piece(file, name, piece, dtype, box, target)
            except OSError:  # on NFS, even an open file goes when it is deleted
                self._check_still_committed()
                raise
        return target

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
