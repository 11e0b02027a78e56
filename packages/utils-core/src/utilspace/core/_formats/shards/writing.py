"""What a rank writes and reports of a save, and the index that rank 0 makes of the reports."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._arrays.specs import ArraySpec
from ..._arrays.traits import ORDINARY, Traits, encode_traits
from ..._files.retries import PASSING, persistently
from ..._stores.lookup import is_url
from ..._trees.plain import Json
from ..errors import check_limit
from .data_file import encode_data, store_data
from .encoding import (
    MAX_RANKS,
    digest,
    encode_spec,
    pack_numbers,
    pack_rows,
    to_json,
    unpack_numbers,
)
from .grids import Grid, columns
from .manifest import box_id, encode_manifest
from .names import data_name
from .tiles import stored_size, tile_shape
from .witnesses import choose_witnesses, fingerprint

_MAX_GRID_NUMBERS = 1 << 26  # keeps the index, and each grid in it, under `MAX_BYTES`

Values = Callable[[], Iterable[NDArray[Any]]]
"""Yields the values of the boxes that a rank writes. It is called again after a passing error."""


@dataclass(slots=True)
class HeldBox:
    """A box of an array that this rank holds.

    Attributes:
        key: The array's.
        box: Where it lies in the array.
        spec: Its own shape, and the dtype.
        copy: Which copy of a sharded array it belongs to.
        writer: The rank that writes its values.
        checksum: Of the values, if other ranks may hold the same box.
        is_common: Whether all ranks are known to hold it, with the same values.
    """

    key: str
    box: Box
    spec: ArraySpec
    copy: int
    writer: int
    checksum: int = 0
    is_common: bool = False


class Described(NamedTuple):
    """An array of a section. `sharding` is equal for those that are sharded alike."""

    spec: ArraySpec
    traits: Traits
    sharding: object


@dataclass
class Section:
    """One of the two parts of a rank's tree. docs/file-formats.md describes the fields."""

    tree: Json
    arrays: dict[str, Described] = field(default_factory=dict)
    ties: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    notes: dict[str, Json] = field(default_factory=dict)
    buffers: list[str] = field(default_factory=list)


class RankContents(NamedTuple):
    """All that a rank saves but the values of its arrays, to which it has no reference.

    Attributes:
        shared: Its tree, apart from what is in a `PerRank`.
        own: Those values, by path.
        held: Its boxes.
        written: Those that it writes, in the order of their values.
        random: The state of each global generator.
        ranks: How many are saving.
    """

    shared: Section
    own: Section
    held: Sequence[HeldBox]
    written: Sequence[HeldBox]
    random: Mapping[str, Json]
    ranks: int


def write_rank(folder: str, token: str, rank: int, contents: RankContents, values: Values) -> Json:
    """Store a rank's data, and return its report. Past a limit, nothing is stored."""
    shared, own, held, written, random, ranks = contents
    grids = _name_grids(shared) | _name_grids(own)
    boxes = _boxes_by_grid(contents, grids)
    check_limit("the number of ranks", ranks, MAX_RANKS)
    what = "the number of ranks times the integers that describe one rank's shards"
    check_limit(what, ranks * sum(map(len, boxes.values())), _MAX_GRID_NUMBERS)
    offsets, size = {}, 0
    for each in written:
        offsets[id(each)] = size
        shape, itemsize = each.spec.shape, each.spec.dtype.itemsize
        size += stored_size(shape, tile_shape(shape, itemsize), itemsize)
    rows = [(box_id(h.key, h.box), h.writer, offsets.get(id(h), 0), h.checksum) for h in held]
    differing = (
        h for h in held if h.key not in grids and h.key in shared.arrays and not h.is_common
    )
    checksums = {each.key: each.checksum for each in differing if each.checksum}
    more = {"checksums": checksums, "has_per_rank": bool(own.tree)}
    section = _encode_section(shared, grids) | more
    text = to_json(section)
    own_text = to_json(_encode_section(own, grids) | {"random": random})
    name = data_name(token, rank)
    manifest = encode_manifest(name, rows, text, own_text, size, ranks)
    size += len(manifest)
    persistently(
        lambda: store_data(folder, token, rank, encode_data(name, manifest, values()), size),
        () if is_url(folder) else PASSING,  # a bucket's client has tried for long enough
    )
    structure, value_digests = fingerprint(section) if ranks > 1 else (0, "")
    return {
        "size": size,
        "shared": digest(text),
        "structure": structure,
        "values": value_digests,
        "grids": {name: pack_numbers(numbers) for name, numbers in boxes.items()},
        "streams": {name: digest(to_json(state)) for name, state in random.items()},
    }


def index_contents(reports: Sequence[Json], segment_bytes: int | None) -> Json:
    """Return the second line of the index, or raise ValueError if an array is not whole."""
    firsts: dict[int, int] = {}
    alike = [firsts.setdefault(report["shared"], rank) for rank, report in enumerate(reports)]
    witnesses = choose_witnesses((report["structure"], report["values"]) for report in reports)
    holders: dict[str, dict[int, str]] = {}
    streams: dict[str, set[int]] = {}
    for rank, report in enumerate(reports):
        for name, boxes in report["grids"].items():
            holders.setdefault(name, {})[rank] = boxes
        for name, state in report["streams"].items():
            streams.setdefault(name, set()).add(state)
    return {
        "segment": segment_bytes,
        "alike": pack_rows(np.array(alike)[:, None]) if len(witnesses) > 1 else None,
        "witnesses": witnesses,
        "grids": {name: _join_grid(name, boxes) for name, boxes in holders.items()},
        "streams": {name: len(states) for name, states in streams.items()},
    }


def _name_grids(section: Section) -> dict[str, str]:
    """Name the grid of each sharded array by the keys in it, which is the same on every rank."""
    alike: dict[tuple[object, tuple[int, ...]], list[str]] = {}
    for key, (spec, _, sharding) in section.arrays.items():
        if sharding is not None:
            alike.setdefault((sharding, spec.shape), []).append(key)
    names: dict[str, str] = {}
    for (_, shape), keys in alike.items():
        names |= dict.fromkeys(keys, f"{min(keys)}#{digest(to_json([shape, sorted(keys)])):x}")
    return names


def _encode_section(section: Section, grids: dict[str, str]) -> Json:
    arrays, firsts = section.arrays.items(), section.ties | section.aliases
    return vars(section) | {
        "arrays": {k: (*encode_spec(a.spec), grids.get(firsts.get(k, k))) for k, a in arrays},
        "traits": encode_traits({k: a.traits for k, a in arrays if a.traits != ORDINARY}),
    }


def _boxes_by_grid(contents: RankContents, grids: dict[str, str]) -> dict[str, list[int]]:
    """Return for each grid its axes and shape, then each box's copy, corner, shape and checksum."""
    arrays = contents.shared.arrays | contents.own.arrays
    shapes = {name: arrays[key].spec.shape for key, name in grids.items()}
    sums: dict[tuple[str, int, Box], int] = {}
    for each in contents.held:
        if each.key in grids:
            place = grids[each.key], each.copy, each.box
            checksum = digest(f"{each.key} {each.checksum}") if each.checksum else 0
            sums[place] = sums.get(place, 0) ^ checksum
    numbers = {name: [len(shape), *shape] for name, shape in shapes.items()}
    for (name, copy, box), checksum in sums.items():
        numbers[name] += copy, *box.start, *box.shape, checksum
    return numbers


def _join_grid(name: str, by_rank: dict[int, str]) -> Json:
    numbers = list(map(unpack_numbers, by_rank.values()))
    shape = tuple(numbers[0][1 : 1 + numbers[0][0]].tolist())
    if 0 in shape:
        return {"shape": shape, "rows": "", "agree": True}
    boxes, width = [each[1 + len(shape) :] for each in numbers], columns(shape)
    ranks = np.repeat(list(by_rank), [len(each) // width for each in boxes])
    rows = np.column_stack([ranks, np.concatenate(boxes).reshape(-1, width)])
    try:
        grid = Grid(shape, rows[:, :-1])
    except ValueError as error:
        raise ValueError(f"cannot save {name.rpartition('#')[0]}: {error}") from None
    return {"shape": shape, "rows": pack_rows(rows[:, :-1]), "agree": grid.agrees(rows[:, -1])}
