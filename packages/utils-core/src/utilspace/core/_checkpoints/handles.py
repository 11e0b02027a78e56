"""Arrays in an open file, which are read when they are needed."""

from collections.abc import Iterator
from typing import Any, Literal

from numpy.typing import NDArray

from .._arrays.extra_dtypes import StoredArray
from .._arrays.sources import Source, Stream, split_into_blocks
from .._arrays.specs import ArraySpec
from .._arrays.traits import ORDINARY, Traits
from .._formats.reader import Reader
from .._frameworks.protocol import Unread

MemberKind = Literal["array", "ndarray", "scalar", "blob"]


class ArrayHandle(Unread):
    """An array in an open file.

    Attributes:
        reader: The file.
        key: The array's key there.
        kind: What it stands for: an "array", an "ndarray" that a live object needs back as
            NumPy's, a NumPy "scalar", or a "blob" of bytes.
    """

    def __init__(self, reader: Reader, key: str, kind: MemberKind) -> None:
        self.reader = reader
        self.key = key
        self.kind = kind

    @property
    def spec(self) -> ArraySpec:
        """The shape and dtype, for which no data is read."""
        return self.reader.specs[self.key]

    @property
    def was_sharded(self) -> bool:
        """Whether it was saved in several boxes."""
        return self.reader.was_sharded(self.key)

    @property
    def tie(self) -> str:
        """The key of the first tensor that this one was tied to when saved, or else its own."""
        return self.reader.ties.get(self.key, self.key)

    @property
    def traits(self) -> Traits:
        """What else it had when it was saved."""
        return self.reader.traits.get(self.key, ORDINARY)

    def read(self) -> StoredArray:
        """Read and verify the array."""
        return self.reader.read(self.key)

    def source(self) -> Source:
        """Return a source that reads the array only while it is being written elsewhere."""
        return Stream(self.spec, self._blocks)

    def plain_value(self, stored: StoredArray) -> object:
        """Return the NumPy scalar or the bytes that a scalar or a blob was made from."""
        return stored.to_numpy()[()] if self.kind == "scalar" else stored.data.tobytes()

    def _blocks(self) -> Iterator[NDArray[Any]]:
        for block in split_into_blocks(self.read().data):
            yield block.copy()  # a view that waits to be written would keep the whole alive
