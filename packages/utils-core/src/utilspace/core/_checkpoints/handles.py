"""Arrays in an open file, which are read when they are needed."""

from collections.abc import Iterator
from typing import Any, Literal

from numpy.typing import NDArray

from .._arrays.extra_dtypes import StoredArray
from .._arrays.sources import Source, Stream, split_into_blocks
from .._arrays.specs import ArraySpec
from .._arrays.traits import ORDINARY, Traits
from .._formats.reader import Reader
from .._frameworks.restorer import Unread

MemberKind = Literal["array", "ndarray", "tensor", "jax_array", "scalar", "blob"]

KINDS: dict[str, MemberKind] = {"numpy": "ndarray", "torch": "tensor", "jax": "jax_array"}
"""The kind of each framework's arrays."""


class ArrayHandle(Unread):
    """An array in an open file.

    Attributes:
        reader: The file.
        key: The array's key there.
        kind: What it stands for: a framework's array, an "array" of which the file does not tell
            that, a NumPy "scalar", or a "blob" of bytes.
    """

    def __init__(self, reader: Reader, key: str, kind: MemberKind) -> None:
        self.reader = reader
        self.key = key
        self.kind = kind

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArrayHandle) and (other.reader, other.key) == (
            self.reader,
            self.key,
        )

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def is_array(self) -> bool:
        """Whether it stands for an array, and not for a scalar or bytes."""
        return self.kind not in ("scalar", "blob")

    @property
    def spec(self) -> ArraySpec:
        """The shape and dtype, for which no data is read."""
        return self.reader.specs[self.key]

    @property
    def was_sharded(self) -> bool | None:
        """Whether it was spread over devices; None if the file does not tell."""
        return self.reader.was_sharded(self.key)

    @property
    def tie(self) -> str:
        """The key of the first tensor that this one was tied to when saved, or else its own."""
        return self.reader.ties.get(self.key, self.key)

    @property
    def alias(self) -> str:
        """The same for an array of any framework."""
        return self.reader.aliases.get(self.key) or self.tie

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
