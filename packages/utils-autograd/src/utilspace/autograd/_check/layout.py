"""Where the elements of several arrays lie in one float64 vector."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._types import Floats, Keys


class Place(NamedTuple):
    """One real number in a tree of arrays."""

    path: Keys
    element: tuple[int, ...]
    part: Literal["real", "imaginary"] | None
    """None unless the element is complex."""


class Layout:
    """Joins arrays into a vector, and splits it again. A complex number becomes two reals.

    Attributes:
        paths: The path of each array.
        shapes: Its shape.
        complex: Whether it is complex.
        slices: Its part of the vector.
        size: The length of the vector.
    """

    def __init__(self, paths: Sequence[Keys], arrays: Sequence[NDArray[Any]]) -> None:
        self.paths = paths
        self.shapes = [array.shape for array in arrays]
        self.complex = [array.dtype.kind == "c" for array in arrays]
        self._dtypes = [np.complex128 if is_complex else np.float64 for is_complex in self.complex]
        sizes = [array.size * (2 if array.dtype.kind == "c" else 1) for array in arrays]
        self._starts = [0, *accumulate(sizes)]
        self.size = self._starts[-1]
        self.slices = [slice(start, stop) for start, stop in pairwise(self._starts)]

    def join(self, arrays: Sequence[NDArray[Any]]) -> Floats:
        """Return a new vector of the arrays' elements."""
        if not arrays:
            return np.zeros(0)
        pieces = [
            np.asarray(array, dtype).ravel().view(np.float64)
            for array, dtype in zip(arrays, self._dtypes, strict=True)
        ]
        return np.concatenate(pieces)

    def split(self, vector: Floats) -> list[NDArray[Any]]:
        """Split a vector into new arrays. torch's complex kernels crash on misaligned views."""
        return [
            vector[part].copy().view(dtype).reshape(shape)
            for part, dtype, shape in zip(self.slices, self._dtypes, self.shapes, strict=True)
        ]

    def conjugate(self, vector: Floats) -> None:
        """Negate the imaginary parts, in place."""
        for part, is_complex in zip(self.slices, self.complex, strict=True):
            if is_complex:
                vector[part][1::2] *= -1

    def locate(self, position: int) -> Place:
        """Tell what a position in the vector stands for."""
        leaf = bisect_right(self._starts, position) - 1
        offset = position - self._starts[leaf]
        part: Literal["real", "imaginary"] | None = None
        if self.complex[leaf]:
            part = ("real", "imaginary")[offset % 2]
            offset //= 2
        element = np.unravel_index(offset, self.shapes[leaf])
        return Place(self.paths[leaf], tuple(map(int, element)), part)
