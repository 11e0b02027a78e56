"""The index of a step: two lines of JSON, and a third with their checksum.

The first line is short, and says what retention needs to know. The second has the tree's outline
and the pieces of each array. Every later version keeps the checksum's line and the version's
place, so that a flipped bit is never taken for a newer format, nor the reverse.
"""

import functools
import itertools
import json
import math
import re
from typing import Any, NamedTuple

from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ..._arrays.boxes import Box, Shape
from ..._arrays.extra_dtypes import bits_dtype
from ..._arrays.specs import ArraySpec, check_possible
from ..._arrays.traits import Traits, decode_traits, encode_traits
from ..._stores.lookup import join, store_of
from ..._trees.plain import Encoder, Json, decode
from ..checksums import crc32
from ..errors import DamagedFileError, NewerFormatError, check_limit, check_version, parse_or_refuse
from .names import INDEX, list_files
from .tiles import Piece, stored_size

VERSION = 1  # its outlines are those of version 2 of the tree file
MAX_INDEX_BYTES = 1 << 30

_FORMAT = "utilspace-checkpoint"
_PLAIN = Encoder(lambda path, node: None, "save")


class StepGoneError(FileNotFoundError):
    """A step that is not there, or that its writer has deleted or replaced during the read."""


class Head(NamedTuple):
    """The first line of an index."""

    step: int
    token: str
    sizes: list[int]
    """Of each rank's data file."""
    metrics: dict[str, float]
    best: str | None
    mode: str


class Entry(NamedTuple):
    """An array, and those of its pieces that are known."""

    spec: ArraySpec
    pieces: list[Piece]


class Contents(NamedTuple):
    """The second line of an index."""

    outline: Json
    entries: dict[str, Entry]
    ties: dict[str, str]
    """For an array that shares another's memory, and so its pieces: the other's key."""
    random_states: list[str]
    """The key of each rank's random state, which has no place in the outline."""
    has_values_by_rank: bool
    traits: dict[str, Traits]
    """Those of each array that is not ordinary."""


def seal(*lines: Json) -> bytes:
    """Return lines of JSON with their checksum below."""
    text = "".join(
        json.dumps(line, separators=(",", ":"), allow_nan=False, ensure_ascii=False) + "\n"
        for line in lines
    )
    # JSON's own escapes would join two lone surrogates into one character.
    data = text.encode("utf-8", "surrogatepass")
    return data + _checksum_line(data)


def unseal(sealed: bytes) -> list[bytes]:
    """Return the lines that `seal` was given, for `parse_line`."""
    length = len(_checksum_line(b""))
    data = sealed[:-length]
    if sealed[-length:] != _checksum_line(data):
        raise DamagedFileError("the checksum of its index is wrong")
    return data.split(b"\n")[:-1]


def parse_line(line: bytes) -> Json:
    """Return the value of one line."""
    return json.loads(line.decode("utf-8", "surrogatepass"))


def encode_index(head: Head, contents: Contents) -> bytes:
    """Return the bytes of an index, unless they would not load."""
    for key, entry in contents.entries.items():
        _check_entry(key, entry, head.sizes)
    first = {"format": _FORMAT, "version": VERSION, **head._asdict()}
    first["metrics"] = {name: _PLAIN.encode(value) for name, value in head.metrics.items()}
    second = {
        "tree": contents.outline,
        "arrays": encode_entries(contents.entries),
        "ties": contents.ties,
        "random": contents.random_states,
        "by_rank": contents.has_values_by_rank,
    }
    if contents.traits:
        second["traits"] = encode_traits(contents.traits)
    data = seal(first, second)
    check_limit("the size of the index", len(data), MAX_INDEX_BYTES)
    return data


def encode_entries(entries: dict[str, Entry]) -> Json:
    """Return entries as JSON data."""
    data = {}
    for key, (spec, pieces) in entries.items():
        listed = [[rank, offset, *box, tile] for rank, offset, box, tile in pieces]
        data[key] = [_encode_dtype(spec.dtype), spec.extra_dtype, spec.shape, listed]
    return data


def decode_entries(data: Json) -> dict[str, Entry]:
    """Undo `encode_entries`."""
    entries = {}
    for key, (descr, extra_dtype, shape, listed) in data.items():
        spec = ArraySpec(tuple(shape), descr_to_dtype(decode(descr, _no_arrays)), extra_dtype)
        entries[key] = Entry(spec, [])
        for rank, offset, start, size, tile in listed:
            box = Box(tuple(start), tuple(size))
            entries[key].pieces.append(Piece(rank, offset, box, tuple(tile)))
    return entries


class Index:
    """The index of a step's folder. Its second line is parsed on demand.

    Raises:
        StepGoneError: If the folder holds no committed step.
        DamagedFileError: If the index is damaged or lost.
        NewerFormatError: If a later release wrote it.
    """

    def __init__(self, folder: str) -> None:
        self._lines = unseal(_read(folder))
        self.head = parse_or_refuse(self._parse_head, "its index is damaged: {}")

    def contents(self) -> Contents:
        """Return the second line."""
        return parse_or_refuse(self._parse_contents, "its index is damaged: {}")

    def _parse_head(self) -> Head:
        fields = parse_line(self._lines[0])
        if fields["format"] != _FORMAT:
            raise ValueError(f"expected the format {_FORMAT!r}, found {fields['format']!r}")
        check_version(fields["version"], VERSION)
        head = Head(*(fields[name] for name in Head._fields))
        _check_counts([head.step, *head.sizes])
        if not re.fullmatch("[0-9a-f]{16}", head.token):  # it is part of file names
            raise ValueError(f"expected a token of 16 hex digits, found {head.token!r}")
        metrics = dict(head.metrics).items()
        return head._replace(metrics={name: float(decode(x, _no_arrays)) for name, x in metrics})

    def _parse_contents(self) -> Contents:
        fields = parse_line(self._lines[1])
        entries = decode_entries(dict(fields["arrays"]))
        for key, entry in entries.items():
            _check_entry(key, entry, self.head.sizes)
        ties, random_states = dict(fields["ties"]), list(fields["random"])
        if not entries.keys() >= {*ties.values(), *random_states}:
            raise ValueError("it names an array that it does not list")
        if len(random_states) != len(self.head.sizes):
            raise ValueError("expected a random state for each rank")
        by_rank, traits = bool(fields["by_rank"]), decode_traits(fields.get("traits", {}))
        return Contents(fields["tree"], entries, ties, random_states, by_rank, traits)


def _read(folder: str) -> bytes:
    try:
        with store_of(folder).open(join(folder, INDEX)) as file:
            check_limit("the size of its index", file.size, MAX_INDEX_BYTES, DamagedFileError)
            return file.stream.read()
    except (FileNotFoundError, NotADirectoryError):
        files = list_files(folder)
        if files.was_committed and not files.has_index:
            raise DamagedFileError(f"{INDEX} is missing") from None
        raise StepGoneError(f"{folder} holds no committed step") from None


def _checksum_line(data: bytes) -> bytes:
    return b'{"crc32":"%08x"}\n' % crc32(data)


@functools.lru_cache(maxsize=64)
def _encode_dtype(dtype: Any) -> Json:
    descr = dtype_to_descr(dtype)
    if descr_to_dtype(descr) != dtype:
        raise TypeError(f"cannot save an array of the dtype {dtype}")
    return _PLAIN.encode(descr)


def _no_arrays(data: Json) -> None:
    raise ValueError(f"expected a plain value, found {data}")


def _check_counts(numbers: Any) -> None:
    for number in numbers:
        if type(number) is not int or number < 0:
            raise ValueError(f"expected a count, found {number!r}")


def _check_entry(key: str, entry: Entry, file_sizes: list[int]) -> None:
    """Raise ValueError unless the pieces lie in their files and hold each element once."""
    sizes = _stored_sizes(entry.spec, tuple([(piece.box, piece.tile) for piece in entry.pieces]))
    if sizes is None:
        raise ValueError(
            f"the shards of {key} do not make up its shape {entry.spec.shape} exactly once; "
            "is it sharded alike on every rank?"
        )
    for piece, size in zip(entry.pieces, sizes, strict=True):
        _check_counts([piece.rank, piece.offset])
        if piece.offset + size > file_sizes[piece.rank]:
            raise ValueError(f"a piece of {key} ends outside its file")


@functools.lru_cache(maxsize=64)  # a model has few shapes
def _stored_sizes(spec: ArraySpec, pieces: tuple[tuple[Box, Shape], ...]) -> list[int] | None:
    """Return the bytes of each piece, or None if they do not make up the array."""
    _check_spec(spec)
    for box, tile in pieces:
        _check_counts([*box.start, *box.shape, *tile])
        for _, _, length, step in zip(spec.shape, *box, tile, strict=True):
            if not 0 < step <= length:
                raise ValueError(f"expected tiles within the shape {box.shape}, found {tile}")
    if (pieces or spec.nbytes) and not _is_grid(spec.shape, [box for box, _ in pieces]):
        return None
    return [stored_size(box.shape, tile, spec.dtype.itemsize) for box, tile in pieces]


def _check_spec(spec: ArraySpec) -> None:
    _check_counts(spec.shape)
    check_possible(spec)
    if spec.dtype.hasobject or spec.dtype.shape:
        raise ValueError(f"expected a dtype of numbers or strings, found {spec.dtype}")
    if spec.extra_dtype is None:
        return
    stored_as = bits_dtype(str(spec.extra_dtype))
    if stored_as is None:
        raise NewerFormatError(f"the dtype {spec.extra_dtype!r} is unknown; upgrade utilspace")
    if stored_as != spec.dtype:
        raise ValueError(f"expected {spec.extra_dtype} stored as {stored_as}, found {spec.dtype}")


def _is_grid(shape: Shape, boxes: list[Box]) -> bool:
    """Tell whether boxes are the cells of a grid over a shape, as those of any sharding are."""
    cuts = []
    for axis, length in enumerate(shape):
        spans = sorted({(start[axis], start[axis] + size[axis]) for start, size in boxes})
        edges = [*(start for start, _ in spans), length]
        if edges[0] != 0 or spans != list(itertools.pairwise(edges)):
            return False
        cuts.append(len(spans))
    return len(set(boxes)) == len(boxes) == math.prod(cuts)
