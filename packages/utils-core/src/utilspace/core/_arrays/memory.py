"""Several arrays in one block of memory, since new pages cost more than filling them does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .specs import ALIGNMENT, ArraySpec, aligned_bytes

_BLOCK_BYTES = 16 << 20
_SHARES_A_BLOCK = range(1 << 16, 4 << 20)  # a smaller array would keep far more than itself alive


class Arena:
    """Memory that is reused for one set of arrays after another."""

    def __init__(self) -> None:
        self._memory = aligned_bytes(0)
        self._specs: Sequence[ArraySpec] = []
        self._arrays: list[NDArray[Any]] = []

    def lay_out(self, specs: Sequence[ArraySpec]) -> list[NDArray[Any]]:
        """Return an aligned array of each spec: the same list as last time, for the same specs."""
        if specs != self._specs:
            self._specs, self._arrays = [], []
            starts = np.cumsum([0, *map(padded_size, specs)]).tolist()
            if starts[-1] > len(self._memory):
                self._memory = aligned_bytes(0)  # free the old memory first
                self._memory = aligned_bytes(starts[-1] * 65 // 64)  # untouched pages cost nothing
            pairs = zip(specs, starts, strict=False)
            self._arrays = [np.ndarray(s.shape, s.dtype, self._memory, at) for s, at in pairs]
            self._specs = specs
        return self._arrays


class BlockAllocator:
    """Allocates arrays that will be kept or freed together.

    NumPy asks for huge pages only from 4 MiB up. So arrays below that share blocks, each of which
    is freed with the last of its arrays.
    """

    def __init__(self) -> None:
        self._free = aligned_bytes(0)

    def allocate(self, spec: ArraySpec) -> NDArray[Any]:
        """Do as `spec.allocate` does."""
        size = padded_size(spec)
        if size not in _SHARES_A_BLOCK:
            return spec.allocate()
        free = self._free if size <= len(self._free) else aligned_bytes(_BLOCK_BYTES)
        self._free = free[size:]
        return np.ndarray(spec.shape, spec.dtype, free)


def padded_size(spec: ArraySpec) -> int:
    """Return the bytes that an array takes if the next is to be aligned too."""
    return spec.nbytes + -spec.nbytes % ALIGNMENT
