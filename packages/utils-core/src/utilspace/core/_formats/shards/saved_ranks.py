"""What the ranks of one save have stored, read as far as it is asked for."""

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._arrays.specs import ArraySpec
from ..._trees.plain import Json
from ..errors import DamagedFileError, parse_or_refuse
from .data_file import DataFiles
from .encoding import unpack_rows
from .grids import Grid, columns
from .manifest import Manifest, Row, box_id
from .outlines import interned
from .tiles import Piece, stored_size, tile_shape

T = TypeVar("T")

DAMAGED = "its description is damaged: {}"


class SavedRanks:
    """The manifests and grids of a step. Any thread may ask.

    Args:
        files: The data files.
        ranks: How many saved.
        contents: The second line of the index.
    """

    def __init__(self, files: DataFiles, ranks: int, contents: Json) -> None:
        self.ranks = ranks
        self._files = files
        self._grids = contents["grids"]
        self._alike, self._witnesses = contents["alike"], contents["witnesses"]
        self._known: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def manifest(self, rank: int) -> Manifest:
        """Return a rank's manifest."""
        return self._once(rank, lambda: Manifest(self._files, rank, self.ranks))

    def shared(self, rank: int) -> Json:
        """Return a rank's shared section. What is equal in those of several is held once."""
        first = 0 if self._alike is None else int(self._once("alike", self._unpack_alike)[rank])

        def read() -> Json:
            section = self.manifest(first).shared()
            return interned(section, self.shared(0)) if first else section

        return self._once(("shared", first), read)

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
            return [self._piece(key, spec, rank, Box.whole(spec.shape))]
        if row := self.manifest(rank).row(box_id(key, box)):  # the usual resume needs no grid
            return [self._piece(key, spec, rank, box, row)]
        return [self._piece(key, spec, *each) for each in self._holders(grid, spec, box, rank)]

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

    def _unpack_alike(self) -> NDArray[np.int64]:
        alike = unpack_rows(self._alike, 1).reshape(self.ranks)
        firsts = np.concatenate([self._witnesses, alike])
        if firsts.min() < 0 or (alike[firsts] != firsts).any():
            raise ValueError("expected for each rank the first that has the same tree")
        return alike

    def _piece(
        self, key: str, spec: ArraySpec, holder: int, box: Box, held: Row | None = None
    ) -> Piece:
        held, itemsize = held or self._row(holder, key, box), spec.dtype.itemsize
        writer, tile = held.writer, tile_shape(box.shape, itemsize)
        row = held if writer == holder else self._row(writer, key, box)
        if row.checksum != held.checksum or row.length != stored_size(box.shape, tile, itemsize):
            raise DamagedFileError(f"the table of rank {writer} is wrong about {key}")
        return Piece(writer, self.manifest(writer).end + row.offset, box, tile)

    def _row(self, rank: int, key: str, box: Box) -> Row:
        row = self.manifest(rank).row(box_id(key, box))
        if row is None:
            raise DamagedFileError(f"the table of rank {rank} lacks a box of {key}")
        return row

    def _once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._known:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._known:
                    self._known[key] = compute()
        known: T = self._known[key]
        return known
