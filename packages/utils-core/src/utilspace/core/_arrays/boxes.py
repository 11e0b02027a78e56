"""A rectangular part of an array."""

import math
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Box(NamedTuple):
    """A part of an array: its first corner and its shape."""

    start: Shape
    shape: Shape

    @classmethod
    def whole(cls, shape: Shape) -> "Box":
        """Return the box that is all of an array."""
        return cls((0,) * len(shape), shape)

    @classmethod
    def of(cls, slices: tuple[slice, ...], shape: Shape) -> "Box":
        """Return the box that one slice for each axis cuts out of a shape."""
        spans = [range(length)[part] for part, length in zip(slices, shape, strict=True)]
        return cls(tuple(span.start for span in spans), tuple(map(len, spans)))

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def region(self) -> tuple[Any, ...]:
        """The index that cuts it out. The ellipsis keeps an array of no axes an array."""
        return (*(slice(at, at + length) for at, length in zip(*self, strict=True)), ...)

    def touches(self, other: "Box") -> bool:
        """Tell whether two boxes overlap. An empty one does with a box around it."""
        for at, length, other_at, other_length in zip(*self, *other, strict=True):
            if at >= other_at + other_length or other_at >= at + length:
                return False
        return True

    def within(self, other: "Box") -> "Box":
        """Return the part of it that lies in a box that it touches, from that box's corner."""
        start, shape = [], []
        for at, length, other_at, other_length in zip(*self, *other, strict=True):
            start.append(max(at - other_at, 0))
            shape.append(min(at + length - other_at, other_length) - start[-1])
        return Box(tuple(start), tuple(shape))

    def extended(self, shape: Shape) -> "Box":
        """Return it with all of any further axes of `shape`, as the data of PRNG keys has."""
        further = shape[len(self.shape) :]
        return Box(self.start + (0,) * len(further), self.shape + further)
