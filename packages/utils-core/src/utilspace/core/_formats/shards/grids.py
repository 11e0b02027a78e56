"""Which rank held which box, for all the arrays that were sharded alike."""

import itertools

import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box, Shape

Rows = NDArray[np.int64]


class Grid:
    """The boxes of all ranks, as numbers and not as objects, since there may be very many.

    Args:
        shape: That of the whole arrays.
        rows: For each box of each rank: the rank, the copy of the array that the box belongs to,
            the box's first corner, and its shape.

    Raises:
        ValueError: If the boxes do not make up the shape.
    """

    def __init__(self, shape: Shape, rows: Rows) -> None:
        self._ranks, self._copies = rows[:, 0], rows[:, 1]
        self._starts, self._shapes = np.split(rows[:, 2:], 2, axis=1)
        self._cells, count = np.zeros(len(rows), np.int64), 1
        for axis, length in enumerate(shape):
            edges, places = np.unique(self._starts[:, axis], return_inverse=True)
            lengths = np.diff(edges, append=length)[places]
            if edges[:1].tolist() != [0] or (self._shapes[:, axis] != lengths).any():
                count = -1
                break
            self._cells, count = self._cells * len(edges) + places, count * len(edges)
        if len(np.unique(self._cells)) != count or (self._shapes <= 0).any():
            raise ValueError(
                f"its shards do not make up the shape {shape}; is it sharded alike on every rank?"
            )

    def agrees(self, checksums: NDArray[np.int64]) -> bool:
        """Tell whether the rows of each box have one checksum."""
        by_cell = np.zeros(self._cells.max() + 1, np.int64)
        by_cell[self._cells] = checksums
        return bool((by_cell[self._cells] == checksums).all())

    def copy_of(self, rank: int) -> int:
        """Return the copy of which a rank held a part; for any other rank, the first."""
        return int(next(itertools.chain(self._copies[self._ranks == rank], self._copies)))

    def holders(self, wanted: Box, rank: int) -> list[tuple[int, Box]]:
        """Return the boxes that touch one, each with the holder that is closest to a rank."""
        start, stop = np.array(wanted.start), np.add(wanted.start, wanted.shape)
        touching = (self._starts < stop) & (start < self._starts + self._shapes)
        rows = np.flatnonzero(touching.all(axis=1))
        distance = (self._ranks[rows] != rank) * (1 + (self._copies[rows] != self.copy_of(rank)))
        rows = rows[np.argsort(distance, kind="stable")]
        rows = rows[np.unique(self._cells[rows], return_index=True)[1]]
        boxes = map(
            Box, map(tuple, self._starts[rows].tolist()), map(tuple, self._shapes[rows].tolist())
        )
        return list(zip(self._ranks[rows].tolist(), boxes, strict=True))


def columns(shape: Shape) -> int:
    """Return the length of a row."""
    return 2 + 2 * len(shape)
