"""What the ranks of one save have stored, read as far as it is asked for."""

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

from ..._arrays.boxes import Box
from ..._arrays.specs import ArraySpec
from ..._trees.plain import Json
from ..errors import DamagedFileError, parse_or_refuse
from .data_file import DataFiles
from .encoding import unpack_rows
from .grids import Grid, columns
from .manifest import Manifest, Row, box_id
from .tiles import Piece, tile_shape

T = TypeVar("T")

DAMAGED = "its description is damaged: {}"


class SavedRanks:
    """The manifests and grids of a step. Any thread may ask.

    Args:
        files: The data files.
        grids: As the index has them, by name.
    """

    def __init__(self, files: DataFiles, grids: dict[str, Json]) -> None:
        self._files = files
        self._grids = grids
        self._known: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def manifest(self, rank: int) -> Manifest:
        """Return a rank's manifest."""
        return self._once(rank, partial(Manifest, self._files, rank))

    def own(self, rank: int) -> Json:
        """Return a rank's own section."""
        return self._once(("own", rank), self.manifest(rank).own)

    def agree(self, grid: str) -> bool:
        """Tell whether the ranks that held the same box in a grid had the same values."""
        return bool(self._grids[grid]["agree"])

    def pieces(
        self, key: str, spec: ArraySpec, grid: str | None, rank: int, box: Box
    ) -> list[Piece]:
        """Return where the values are that touch a box of an array, as a rank had that array."""
        if grid is None:
            holders = [(rank, Box.whole(spec.shape))]
        elif self.manifest(rank).row(box_id(key, box)):  # the usual resume needs no grid
            holders = [(rank, box)]
        else:
            holders = self._holders(grid, spec, box, rank)
        pieces = []
        for holder, held in holders:
            row = self._row(holder, key, held)
            offset = row.offset if row.writer == holder else self._row(row.writer, key, held).offset
            tile = tile_shape(held.shape, spec.dtype.itemsize)
            pieces.append(Piece(row.writer, self.manifest(row.writer).end + offset, held, tile))
        return pieces

    def checksums(self, key: str, spec: ArraySpec, grid: str, rank: int) -> Hashable:
        """Return each box and its checksum, of the copy of a sharded array that a rank was in."""

        def collect() -> Hashable:
            holders = self._grid(grid, spec).holders(Box.whole(spec.shape), rank)
            return tuple((box, self._row(holder, key, box).checksum) for holder, box in holders)

        if not spec.nbytes:
            return ()
        copy = self._once((grid, rank), partial(self._grid(grid, spec).copy_of, rank))
        return self._once((key, grid, copy), collect)

    def _holders(self, grid: str, spec: ArraySpec, box: Box, rank: int) -> list[tuple[int, Box]]:
        return self._once((grid, box, rank), partial(self._grid(grid, spec).holders, box, rank))

    def _grid(self, name: str, spec: ArraySpec) -> Grid:
        def unpack() -> Grid:
            return Grid(spec.shape, unpack_rows(self._grids[name]["rows"], columns(spec.shape)))

        return self._once((name, spec.shape), lambda: parse_or_refuse(unpack, DAMAGED))

    def _row(self, rank: int, key: str, box: Box) -> Row:
        row = self.manifest(rank).row(box_id(key, box))
        if row is None or row.offset < 0:
            raise DamagedFileError(f"the table of rank {rank} lacks a box of {key}")
        return row

    def _once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._known:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._known:
                    self._known[key] = compute()
        known: T = self._known[key]
        return known
