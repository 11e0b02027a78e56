"""The values of an array in blocks of about a megabyte, so that saving copies little."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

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


def split_into_blocks(array: Any) -> Iterator[Any]:
    """Cut a NumPy array or a tensor into views of about a megabyte each, in C order."""
    size = math.prod(array.shape) * array.itemsize
    if size <= _BLOCK_BYTES or not array.ndim:
        yield array
        return
    rows = _BLOCK_BYTES * len(array) // size
    if rows:
        for start in range(0, len(array), rows):
            yield array[start : start + rows]
    else:
        for row in range(len(array)):
            yield from split_into_blocks(array[row, ...])
