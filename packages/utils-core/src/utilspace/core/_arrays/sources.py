"""The values of an array in blocks of about a megabyte, so that saving copies little."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from .crc import crc32
from .specs import ArraySpec, as_bytes

_BLOCK_BYTES = 1 << 20

Blocks = Iterator[NDArray[Any]]


class Source(ABC):
    """An array that can be saved in any format. Its data is touched only when it is asked for.

    Attributes:
        spec: What the array is like once stored.
    """

    spec: ArraySpec

    @abstractmethod
    def blocks(self) -> Blocks:
        """Start a pass over the data, in C order. A block may be a view of the live array."""

    def fortran_blocks(self) -> Blocks | None:
        """Do the same in Fortran order, if that is how the array lies in memory."""
        return None

    def view(self) -> NDArray[Any] | None:
        """Return the whole array in the stored dtype without a copy, if it is in host memory."""
        return None

    def checksum(self) -> int:
        """Return the CRC-32 of the data."""
        view, crc = self.view(), 0
        for block in [view] if view is not None and view.flags.c_contiguous else self.blocks():
            crc = crc32(as_bytes(block).data, crc)
        return crc

    def values(self) -> NDArray[Any]:
        """Return the whole array in host memory: the view if there is one, or else a copy."""
        values = self.view()
        if values is None:
            self.copy_into(values := self.spec.allocate())
        return values

    def copy_into(self, target: NDArray[Any]) -> None:
        """Copy the data into a contiguous array of its spec."""
        memory, start = as_bytes(target), 0
        for block in self.blocks():
            memory[start : start + block.nbytes] = as_bytes(block)
            start += block.nbytes


class Stream(Source):
    """An array whose blocks come from a function."""

    def __init__(self, spec: ArraySpec, blocks: Callable[[], Blocks]) -> None:
        self.spec = spec
        self._blocks = blocks

    def blocks(self) -> Blocks:
        """Call the function."""
        return self._blocks()


class HostArray(Source):
    """An array in host memory."""

    def __init__(self, spec: ArraySpec, array: NDArray[Any]) -> None:
        self.spec = spec
        self._array = array if spec.extra_dtype is None else array.view(spec.dtype)

    def blocks(self) -> Blocks:
        """Yield views."""
        return split_into_blocks(self._array)

    def fortran_blocks(self) -> Blocks | None:
        """Yield views of the transpose."""
        return split_into_blocks(self._array.T) if self._array.flags.fnc else None

    def view(self) -> NDArray[Any]:
        """Return the array."""
        return self._array

    def copy_into(self, target: NDArray[Any]) -> None:
        """Copy it in one go."""
        target[...] = self._array


def split_into_blocks(array: Any, nbytes: int | None = None) -> Iterator[Any]:
    """Cut a NumPy array or a tensor into views of about a megabyte, or `nbytes`, in C order."""
    size, nbytes = math.prod(array.shape) * array.itemsize, nbytes or _BLOCK_BYTES
    if size <= nbytes or not array.ndim:
        yield array
        return
    rows = nbytes * len(array) // size
    if rows:
        for start in range(0, len(array), rows):
            yield array[start : start + rows]
    else:
        for row in range(len(array)):
            yield from split_into_blocks(array[row, ...], nbytes)
