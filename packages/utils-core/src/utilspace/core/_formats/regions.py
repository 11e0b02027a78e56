"""Reading a box of an array that lies in a file in C order, and little else of it."""

import itertools
import math
from typing import Any

from numpy.typing import NDArray

from .._arrays.boxes import Box
from .._arrays.specs import ArraySpec, as_bytes
from .._stores.protocol import Blob
from . import blobs

_MIN_GAP_BYTES = 256  # reading through a smaller gap is quicker than another call


class Region:
    """The runs of bytes that hold a box.

    Args:
        spec: That of the whole array.
        offset: Where the array starts in its file.
        box: The part to read.
    """

    def __init__(self, spec: ArraySpec, offset: int, box: Box) -> None:
        shape, axes = spec.shape, range(len(spec.shape))
        self._strides = [math.prod(shape[axis + 1 :]) * spec.dtype.itemsize for axis in axes]
        gaps = [(shape[axis] - box.shape[axis]) * self._strides[axis] for axis in axes]
        # Each run is the box's stretch of this axis, with all of the later axes.
        self._axis = max((axis for axis in axes if gaps[axis] >= _MIN_GAP_BYTES), default=0)
        kept = self._axis + 1
        self._outer = Box(box.start[:kept], box.shape[:kept]).extended(shape)
        self._spec, self._offset, self._box = spec, offset, box

    def runs(self) -> list[range]:
        """Return the bytes of the file to read, in order."""
        if not self._box.size:
            return []
        axis, (start, shape) = self._axis, self._outer
        first = self._offset + sum(map(math.prod, zip(start, self._strides, strict=True)))
        length = math.prod(shape[axis:]) * self._spec.dtype.itemsize
        steps = [range(0, shape[n] * self._strides[n], self._strides[n]) for n in range(axis)]
        starts = (first + sum(each) for each in itertools.product(*steps))
        return [range(at, at + length) for at in starts]

    def read(self, file: Blob, target: NDArray[Any]) -> None:
        """Fill a contiguous array of the box's shape."""
        runs = self.runs()
        is_exact = self._outer == self._box or not runs
        outer = target if is_exact else self._spec.reshaped(self._outer.shape).allocate()
        rest = as_bytes(outer).data
        for run in runs:
            blobs.fill(file, rest[: len(run)], run.start)
            rest = rest[len(run) :]
        if not is_exact:
            target[...] = outer[self._box.within(self._outer).region]
