"""Several arrays in one block of memory."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .specs import ALIGNMENT, ArraySpec, aligned_bytes

_BLOCK_BYTES = 16 << 20
_SHARES_A_BLOCK = range(1 << 16, 4 << 20)  # a smaller array would keep far more than itself alive


def end_to_end(specs: Sequence[ArraySpec], memory: NDArray[np.uint8]) -> list[NDArray[Any]]:
    """Return an aligned array of each spec, in memory of their `padded_size`."""
    arrays, start = [], 0
    for spec in specs:
        arrays.append(np.ndarray(spec.shape, spec.dtype, memory, start))
        start += padded_size([spec])
    return arrays


def padded_size(specs: Iterable[ArraySpec]) -> int:
    """Return the bytes that arrays take if each is aligned."""
    return sum(spec.nbytes + -spec.nbytes % ALIGNMENT for spec in specs)


def allocate_in_blocks(specs: Sequence[ArraySpec]) -> Iterator[NDArray[Any]]:
    """Yield what `allocate` would, for arrays that will be kept or freed together.

    Page faults cost more than reading does, and NumPy asks for huge pages only from 4 MiB up. So
    arrays below that share blocks, each of which is freed with the last of its arrays.
    """
    shared = _in_blocks([spec for spec in specs if spec.nbytes in _SHARES_A_BLOCK])
    for spec in specs:
        if spec.nbytes in _SHARES_A_BLOCK:
            yield next(shared)
        else:
            yield spec.allocate()


def _in_blocks(specs: list[ArraySpec]) -> Iterator[NDArray[Any]]:
    block, size = [], 0
    for count, spec in enumerate(specs, 1):
        block.append(spec)
        size += padded_size([spec])
        if size >= _BLOCK_BYTES or count == len(specs):
            yield from end_to_end(block, aligned_bytes(size))
            block, size = [], 0
