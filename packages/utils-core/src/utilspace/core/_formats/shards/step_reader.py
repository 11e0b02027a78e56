"""What the readers of a step have in common, whatever the version of its format."""

import errno
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import StoredArray
from ..._arrays.memory import BlockAllocator
from ..._stores.lookup import store_of
from ..._trees.plain import Json
from ..errors import DamagedFileError, UnreadableFileError
from ..parallel import in_batches, in_order
from ..reader import Read, Reader, ReadJob, target_array
from .data_file import DataFiles
from .index import Head, Index, StepGoneError
from .tiles import Piece, strips

_Pieces = list[tuple[Box, list[Piece]]]


class StepReader(Reader):
    """An open step.

    Attributes:
        head: The first line of its index.
    """

    has_members_apart = True

    def __init__(self, folder: str, head: Head, segment_bytes: int | None) -> None:
        super().__init__(folder, {})
        self.head, self.ranks = head, head.ranks
        self._files = DataFiles(folder, head.token, segment_bytes)
        self._shards = BlockAllocator()

    @abstractmethod
    def random_state(self, rank: int) -> Mapping[str, Json]:
        """Return the state of each global generator of a rank, by name."""

    @abstractmethod
    def streams(self, generator: str) -> int | None:
        """Return how many distinct states of a generator the ranks had, if that is known."""

    @abstractmethod
    def size_of(self, rank: int) -> int:
        """Return the bytes that a rank wrote, and raise unless its file is there."""

    @abstractmethod
    def _pieces(self, key: str, box: Box) -> list[Piece]:
        """Return the stored boxes of an array that touch a box, each element once."""

    def close(self) -> None:
        """Close the data files."""
        self._files.close()

    def start_reading(self, read: Read) -> ReadJob:
        """Allocate the boxes, and return the job that reads the tiles that they touch."""
        spec, found = self.specs[read.key], self._find(read)  # first, to allocate no false shape
        is_new_shard = read.boxes is not None and read.into is None
        allocate = self._shards.allocate if is_new_shard else partial(target_array, into=read.into)
        targets = [allocate(spec.reshaped(box.shape)) for box, _ in found]

        def job() -> list[StoredArray]:
            self._read(read.key, found, targets)
            return [StoredArray(target, spec.extra_dtype) for target in targets]

        return job

    def start_verifying(self, read: Read) -> Callable[[], None]:
        """Return the job that compares the checksums of the tiles that the boxes touch."""
        found = self._find(read)
        return partial(self._read, read.key, found, [None] * len(found))

    def verify(self, reads: Sequence[Read]) -> None:
        """Find all pieces first: between passes over data, Python runs with cold caches."""
        self.expect(reads)
        jobs = [(self.size_of_read(read), self.named(self.start_verifying, read)) for read in reads]
        in_batches(jobs, sum(size for size, _ in jobs))

    def expect(self, reads: Sequence[Read]) -> None:
        """Tell a remote store all that is wanted, so that it can join the requests."""
        store = store_of(self.name)
        if store.is_remote:
            jobs = ((0, self.named(lambda read: partial(self._spans, read), r)) for r in reads)
            with closing(in_order(jobs, 0, store.requests_at_once)) as found:
                spans = [span for of_one_read in found for span in of_one_read]
            for rank, span in spans:
                self._files.expect(rank, [span])

    @contextmanager
    def while_committed(self) -> Iterator[None]:
        """Tell a step that its writer has meanwhile deleted or replaced from a damaged one."""
        try:
            yield
        except (OSError, DamagedFileError) as error:
            try:
                is_replaced = Index(self.name).head.token != self.head.token
            except UnreadableFileError:
                is_replaced = False
            if is_replaced:
                raise StepGoneError(f"{self.name} was replaced while it was being read") from None
            if isinstance(error, OSError) and error.errno == errno.ESTALE:  # opening it again helps
                raise StepGoneError(error.errno, error.strerror, self.name) from None
            raise

    def _find(self, read: Read) -> _Pieces:
        """Return each box of a read with the pieces that it touches."""
        spec = self.specs[read.key]
        with self.while_committed():
            return [
                (box, self._pieces(read.key, box) if box.size and spec.nbytes else [])
                for box in read.boxes or [Box.whole(spec.shape)]
            ]

    def _spans(self, read: Read) -> list[tuple[int, range]]:
        itemsize = self.specs[read.key].dtype.itemsize
        return [
            (rank, range(offset + strip.offset, offset + strip.offset + strip.size))
            for box, pieces in self._find(read)
            for rank, offset, stored, tile in pieces
            for strip in strips(stored, tile, itemsize, box)
        ]

    def _read(self, key: str, found: _Pieces, targets: Sequence[NDArray[Any] | None]) -> None:
        dtype = self.specs[key].dtype
        with self.while_committed():
            for (box, pieces), target in zip(found, targets, strict=True):
                for piece in pieces:
                    self._files.read_piece(piece, dtype, box, target)
