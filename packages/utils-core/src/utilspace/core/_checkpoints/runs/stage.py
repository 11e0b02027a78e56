"""The values that a save writes: a snapshot in the background, or else the live arrays."""

import sys
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from ..._arrays.blocks import end_to_end, padded_size
from ..._arrays.conversion import Array
from ..._arrays.extra_dtypes import StoredArray
from ..._arrays.specs import ArraySpec, aligned_bytes
from ..._arrays.tensors import to_tensor
from ..._formats.shards.writing import Values
from .parts import Part


class Stage:
    """The memory that snapshots go into. It is reused, since new pages cost more than the copy."""

    def __init__(self) -> None:
        self._buffer = aligned_bytes(0)
        self._specs: list[ArraySpec] = []
        self._arrays: list[NDArray[Any]] = []
        self._tensors: dict[int, Array] = {}

    def snapshot(self, parts: list[Part]) -> list[Values]:
        """Return the boxes with values that no later step can change."""
        boxes, to_copy = [], []
        for part in parts:
            # JAX never changes an array, and does not donate one while a view of it is alive.
            if part.kind == "jax" and (view := part.source.view()) is not None:
                boxes.append((part.key, part.start, view))
            else:
                to_copy.append(part)
        self._lay_out([part.spec for part in to_copy])
        tensors = []
        for number, part in enumerate(to_copy):
            boxes.append((part.key, part.start, self._arrays[number]))
            if part.kind == "torch":
                tensors.append((self._tensor(number), part.array))
            else:
                part.source.copy_into(self._arrays[number])
        if tensors:  # last, since each copy empties the CPU's caches
            with sys.modules["torch"].no_grad():
                for target, tensor in tensors:
                    target.copy_(tensor)
        return boxes

    def _lay_out(self, specs: list[ArraySpec]) -> None:
        """Make an array of each spec in the buffer, unless the last snapshot had the same."""
        if specs == self._specs:
            return
        self._specs, self._arrays, self._tensors = [], [], {}
        needed = padded_size(specs)
        if needed > len(self._buffer):
            self._buffer = aligned_bytes(0)  # free the old one first
            self._buffer = aligned_bytes(needed + needed // 64)  # untouched pages cost nothing
        self._specs, self._arrays = specs, end_to_end(specs, self._buffer)

    def _tensor(self, number: int) -> Array:
        if number not in self._tensors:
            stored = StoredArray(self._arrays[number], self._specs[number].extra_dtype)
            with sys.modules["torch"].inference_mode(False):  # or no other mode could write to it
                self._tensors[number] = to_tensor(stored)
        return self._tensors[number]


def live_boxes(parts: list[Part]) -> Iterator[Values]:
    """Yield the boxes without a snapshot, fetching from a GPU one at a time."""
    views = [part.source.view() for part in parts]  # first, while the CPU's caches are warm
    for part, values in zip(parts, views, strict=True):
        if values is None:
            values = part.spec.allocate()
            part.source.copy_into(values)
        yield part.key, part.start, values
