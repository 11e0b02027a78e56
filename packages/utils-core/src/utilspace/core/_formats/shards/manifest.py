"""The start of a rank's data, which describes all that the rank has saved.

So a rank resumes from its own manifest, however many others there are. After a header come three
parts, each deflated and with a checksum:

- the *table* has a row for each box that the rank held, with the rank that wrote its values;
- the *shared* section has the tree, apart from what is in a `PerRank`;
- the *own* section has those values, and the random state.
"""

import struct
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._arrays.boxes import Box
from ..._trees.plain import Json
from ..errors import DamagedFileError, check_limit, parse_or_refuse
from .data_file import DataFiles, with_checksum
from .encoding import MAX_BYTES, digest, from_json, inflate
from .tiles import CRC_BYTES

_HEADER = struct.Struct(
    "<5Q"
)  # where each part ends, where the data does, and how many ranks saved
_FIRST_PART = _HEADER.size + CRC_BYTES
_MAPPINGS = "arrays", "ties", "aliases", "notes", "traits"  # in both sections


class Row(NamedTuple):
    """A box that a rank held.

    Attributes:
        box_id: Names the array and the box.
        writer: The rank whose data has the values.
        offset: Where they start after the manifest, if that is this rank; else 0.
        checksum: Of the values, if they were compared between ranks; else 0.
        length: Their bytes in this rank's data. It is not stored, but follows from the offsets.
    """

    box_id: int
    writer: int
    offset: int
    checksum: int
    length: int


def box_id(key: str, box: Box) -> int:
    """Return the number by which a table knows a box of an array."""
    return digest(f"{key}@{list(box.start)}+{list(box.shape)}")


def encode_manifest(
    name: str, rows: Sequence[tuple[int, ...]], shared: bytes, own: bytes, size: int, ranks: int
) -> bytes:
    """Return the manifest of the data file `name`, in which `size` bytes follow it."""
    parts = np.array(sorted(rows), "<i8").tobytes(), shared, own
    check_limit("the description of the tree, in bytes,", max(map(len, parts)), MAX_BYTES)
    body, ends = b"", []
    for part in parts:
        body += with_checksum(zlib.compress(part, 1), name, _FIRST_PART + len(body))
        ends.append(_FIRST_PART + len(body))
    return with_checksum(_HEADER.pack(*ends, ends[-1] + size, ranks), name, 0) + body


class Manifest:
    """A rank's manifest, whose parts are read on demand.

    Attributes:
        end: Where the values start.
    """

    def __init__(self, files: DataFiles, rank: int, ranks: int) -> None:
        self._files = files
        self._rank = rank
        *ends, size, found = _HEADER.unpack(files.read_checked(rank, range(_FIRST_PART)))
        edges = [_FIRST_PART, *ends]
        self._parts = list(map(range, edges, ends))
        self.end: int = ends[-1]
        self._data_bytes = size - self.end
        if self.end > size or not all(0 < b - a <= MAX_BYTES for a, b in pairwise(edges)):
            raise DamagedFileError(f"the manifest of rank {rank} is damaged")
        if found != ranks:
            raise DamagedFileError(f"its index has {ranks} ranks, and its data is of {found}")
        files.set_size(rank, size)

    def expect_all(self) -> None:
        """Announce that every part will be read."""
        self._files.expect(self._rank, self._parts)

    def row(self, box_id: int) -> Row | None:
        """Return the row of a box, if this rank held it."""
        ids, table = self._table
        at = bisect_left(ids, box_id)
        return Row(*table[at].tolist()) if at < len(ids) and ids[at] == box_id else None

    def shared(self) -> Json:
        """Read the shared section."""
        return self._section(1, "checksums")

    def own(self) -> Json:
        """Read the own section."""
        return self._section(2, "tree", "random")

    @cached_property
    def _table(self) -> tuple[memoryview, np.ndarray]:
        data = self._files.read_checked(self._rank, self._parts[0])
        table = parse_or_refuse(
            lambda: np.frombuffer(inflate(data), "<i8").reshape(-1, 4),
            "its table is damaged: {}",
        )
        # The boxes lie end to end, so a wrong offset or shape shows as a wrong length.
        written = np.flatnonzero(table[:, 1] == self._rank)
        written = written[table[written, 2].argsort()]
        offsets, lengths = table[written, 2], np.zeros(len(table), np.int64)
        lengths[written] = np.diff(offsets, append=self._data_bytes)
        if offsets[:1].any() or (lengths[written] <= 0).any():
            raise DamagedFileError(f"the table of rank {self._rank} is damaged")
        return table[:, 0].astype(np.int64).data, np.column_stack([table, lengths])

    def _section(self, number: int, *mappings: str) -> Json:
        def parse() -> Json:
            section = from_json(inflate(data))
            fields = [section[name] for name in (*_MAPPINGS, *mappings)]
            if any(type(each) is not dict for each in (*fields, *dict(section["notes"]).values())):
                raise ValueError("expected a mapping, found another value")
            return section

        data = self._files.read_checked(self._rank, self._parts[number])
        return parse_or_refuse(parse, "its manifest is damaged: {}")
