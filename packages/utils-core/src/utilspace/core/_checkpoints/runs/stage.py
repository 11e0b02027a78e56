"""The values that a save writes: a snapshot in the background, or else the live arrays."""

from collections.abc import Iterator

import numpy as np

from ..._arrays.conversion import array_kind
from ..._arrays.specs import ALIGNMENT, aligned_bytes
from ..._formats.shards.writing import Values
from .shares import Part


class Stage:
    """The memory that snapshots go into. It is reused, since new pages cost more than the copy."""

    def __init__(self) -> None:
        self._buffer = aligned_bytes(0)

    def snapshot(self, parts: list[Part]) -> list[Values]:
        """Return the boxes with values that no later step can change."""
        boxes, to_copy = [], []
        for part in parts:
            # JAX never changes an array, and does not donate one while a view of it is alive.
            if array_kind(part.array) == "jax" and (view := part.source.view()) is not None:
                boxes.append((part.key, part.start, view))
            else:
                to_copy.append(part)
        sizes = [_padded(part.source.spec.nbytes) for part in to_copy]
        self._reserve(sum(sizes))
        start, copies = 0, []
        for part, size in zip(to_copy, sizes, strict=True):
            spec = part.source.spec
            values = np.ndarray(spec.shape, spec.dtype, self._buffer, start)
            copies.append(part.source.start_copy(values))
            boxes.append((part.key, part.start, values))
            start += size
        for copy in copies:  # last, since each copy empties the CPU's caches
            copy()
        return boxes

    def _reserve(self, size: int) -> None:
        if size > len(self._buffer):
            self._buffer = aligned_bytes(0)  # free the old one first
            self._buffer = aligned_bytes(size + size // 64)  # untouched pages cost nothing


def live_boxes(parts: list[Part]) -> Iterator[Values]:
    """Yield the boxes without a snapshot, fetching from a GPU one at a time."""
    for part in parts:
        values = part.source.view()
        if values is None:
            values = part.source.spec.allocate()
            part.source.copy_into(values)
        yield part.key, part.start, values


def _padded(size: int) -> int:
    return size + -size % ALIGNMENT
