"""The reader of a step's folder."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import StoredArray
from ..._arrays.memory import BlockAllocator
from ..._stores.lookup import join, store_of
from ..._stores.protocol import Blob
from ..errors import DamagedFileError, UnreadableFileError
from ..reader import Read, Reader, ReadJob, naming_file, target_array
from .data_file import read_piece
from .index import Head, Index, StepGoneError
from .names import data_name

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

        self._shards = BlockAllocator()
        self._files: list[Blob] = []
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

    def start_reading(self, read: Read) -> ReadJob:
        """Allocate the boxes, and return the job that reads the tiles that they touch."""
        spec, boxes = self._entries[read.key].spec, self._boxes(read)
        specs = [spec.reshaped(box.shape) for box in boxes]
        is_new_shard = read.boxes is not None and read.into is None
        targets = [
            self._shards.allocate(each) if is_new_shard else target_array(each, read.into)
            for each in specs
        ]

        def job() -> list[StoredArray]:
            for box, target in zip(boxes, targets, strict=True):
                self._read(read.key, box, target)
            return [StoredArray(target, spec.extra_dtype) for target in targets]

        return job

    def start_verifying(self, read: Read) -> Callable[[], object]:
        """Return the job that compares the checksums of the tiles that the boxes touch."""

        def job() -> None:
            for box in self._boxes(read):
                self._read(read.key, box, None)

        return job

    def stored_size(self, key: str) -> int:
        """Return the bytes of an array, or of a random state."""
        return self._entries[key].spec.nbytes

    def was_sharded(self, key: str) -> bool:
        """Tell whether an array was saved in several pieces."""
        return len(self._entries[key].pieces) > 1

    def read_random_state(self, rank: int) -> bytes:
        """Return the random state that a rank has saved."""
        return self.read(self._random_states[rank]).data.tobytes()

    def verify_all(self) -> None:
        """Compare every checksum of the step."""
        self.verify([Read(key) for key in self._entries if key not in self.ties])

    def _boxes(self, read: Read) -> list[Box]:
        return list(read.boxes or [Box.whole(self._entries[read.key].spec.shape)])

    def _read(self, key: str, box: Box, target: NDArray[Any] | None) -> None:
        spec, pieces = self._entries[key]
        for piece in pieces:
            if not piece.box.touches(box):
                continue
            name = data_name(self.head.token, piece.rank)
            try:
                if piece.rank < len(self._files):
                    read_piece(self._files[piece.rank], name, piece, spec.dtype, box, target)
                else:
                    with self._open(piece.rank) as file:
                        read_piece(file, name, piece, spec.dtype, box, target)
            except OSError:  # on NFS, even an open file goes when it is deleted
                self._check_still_committed()
                raise

    def _open(self, owner: int) -> Blob:
        try:
            return open_data_file(self.name, self.head, owner)
        except DamagedFileError:
            self._check_still_committed()
            raise

    def _check_still_committed(self) -> None:
        try:
            token = Index(self.name).head.token
        except UnreadableFileError:
            return
        if token != self.head.token:
            raise StepGoneError(f"{self.name} was replaced while it was being read") from None


def open_data_file(folder: str, head: Head, rank: int) -> Blob:
    """Open a rank's data file; raise `DamagedFileError` unless it is there, with the right size."""
    name, size = data_name(head.token, rank), head.sizes[rank]
    try:
        file = store_of(folder).open(join(folder, name))
    except FileNotFoundError:
        raise DamagedFileError(f"{name} is missing") from None
    if file.size != size:
        file.close()
        raise DamagedFileError(f"expected {size:,} bytes in {name}, found {file.size:,}")
    return file
