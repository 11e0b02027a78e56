"""A step of version 2: its fixture, and descriptions that are wrong under right checksums.

Two torch ranks wrote the fixture. The helpers follow docs/file-formats.md, and use no code of ours.
"""

import base64
import enum
import hashlib
import json
import random
import shutil
import struct
import tracemalloc
import zlib
from collections import defaultdict, namedtuple
from pathlib import Path

import numpy as np
import pytest

from utilspace import core
from utilspace.core import DamagedFileError, PerRank, load_tree
from utilspace.core._formats.errors import NewerFormatError
from utilspace.core._formats.shards.tiles import tile_shape
from utilspace.core.backend import Group

FIXTURE = Path(__file__).parent / "fixtures" / "run-v2"
STEP, INDEX = "step-000000007", "utilspace-index.jsonl"
Pair = namedtuple("Pair", "low high")


class Split(enum.Enum):
    TRAIN, TEST = "train", "test"


class Twice(Group):
    """Rank 0 of two, of which the other says the same."""

    size = 2

    def all_gather(self, data):
        return [data, data]


class OnTwoRanks(core.Checkpoints):
    _group = Twice


def test_a_reader_that_is_none_of_the_ranks_gets_all():
    tree = load_tree(FIXTURE)
    assert tree["rows"].tolist() == np.arange(70).reshape(5, 14).tolist()
    assert tree["columns"].astype(float).tolist() == [[0, 0.5, 1], [1.5, 2, 2.5]]
    weights = [[1, 2], [3, 4]]
    assert [x.tolist() for x in tree["model"].values()] == [[0], weights, weights]
    assert tree["optimizer"]["state"][0]["momentum_buffer"].tolist() == [[0.25] * 2] * 2
    assert tree["fortran"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert [(own["seen"], own["totals"].tolist()) for own in tree["own"]] == [
        (0, [0]),
        (10, [1, 1]),
    ]
    assert (tree["loss"], np.array(tree["expert"]).tolist()) == ([0, 0.5], [[1, 1], [2, 2]])
    assert {key: x.tolist() for key, x in tree["stages"].items()} == {"of 0": [0], "of 1": [1]}
    assert core.Checkpoints(FIXTURE).metrics("best") == {"loss": 0.25}


def test_the_line_ends_of_windows_are_no_damage(tmp_path):
    for path in shutil.copytree(FIXTURE, tmp_path / "run").rglob("*.json*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_tree(tmp_path / "run", select="loss") == [0, 0.5]


def test_a_rank_gets_its_own_values_and_random_state():
    history = []
    noted = {"split": Split.TEST, "pair": Pair(0, 0), "lists": defaultdict(list)}
    like = dict.fromkeys(["fortran", "expert", "stages", "loss"]) | {"own": PerRank(None)}
    like["noted"] = noted | {"history": history, "again": history}
    with pytest.warns(RuntimeWarning, match="rows"):  # which `like` lacks, as it does the model
        step, tree = OnTwoRanks(FIXTURE).resume(like, strict=False)
    assert (step, tree["loss"], tree["own"].value["seen"]) == (7, 0, 0)
    assert (tree["expert"].tolist(), list(tree["stages"])) == ([1, 1], ["of 0"])
    assert tree["fortran"].flags.fnc
    split, pair, lists, history, again = tree["noted"].values()
    assert (split, pair.high, lists, history) == (Split.TRAIN, 2, {"a": [1]}, [0.5, 0.25])
    assert again is history
    assert random.random() == random.Random(0).random()


@pytest.mark.parametrize(
    ("shape", "itemsize", "tile"),
    [
        ((), 8, ()),
        ((32768,), 4, (32768,)),
        ((32769,), 4, (16385,)),
        ((300, 300), 8, (38, 300)),
        ((8192, 8192), 2, (64, 1024)),
        ((3, 50_001), 4, (3, 6251)),
        ((64, 64, 3, 3), 4, (32, 64, 3, 3)),
        ((1, 5), 100_000, (1, 1)),
    ],
)
def test_the_shapes_of_tiles_are_part_of_the_format(shape, itemsize, tile):
    assert tile_shape(shape, itemsize) == tile


def packed(rows):
    steps = np.diff(np.array(rows, "<i8"), axis=0, prepend=0)
    return base64.b64encode(zlib.compress(steps.T.tobytes())).decode()


def box_id(key, start, shape):
    text = f"{key}@{start}+{shape}".encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


class Step:
    """The fixture's step, taken apart. Each of its boxes is one tile."""

    def __init__(self):
        self.head, self.index, _ = map(
            json.loads, (FIXTURE / STEP / INDEX).read_text().splitlines()
        )
        self.token, self.ranks = self.head["token"], [{}, {}]
        for rank, parts in enumerate(self.ranks):
            data = (FIXTURE / STEP / f"{self.token}-{rank}.data").read_bytes()
            *ends, size, parts["ranks"] = struct.unpack("<5Q", data[:40])
            table, shared, own = (
                zlib.decompress(data[a : b - 4]) for a, b in zip([44, *ends], ends, strict=False)
            )
            parts["table"] = np.frombuffer(table, "<i8").reshape(-1, 4).tolist()
            parts["shared"], parts["own"], parts["more"] = json.loads(shared), json.loads(own), 0
            starts = sorted(ends[-1] + at for _, writer, at, _ in parts["table"] if writer == rank)
            parts["tiles"] = [
                data[a : b - 4] for a, b in zip(starts, [*starts[1:], size], strict=True)
            ]

    def write(self, run):
        shutil.copytree(FIXTURE, run, dirs_exist_ok=True)
        text = f"{json.dumps(self.head)}\n{json.dumps(self.index)}\n".encode()
        (run / STEP / INDEX).write_bytes(text + b'{"crc32":"%08x"}\n' % zlib.crc32(text))
        for rank in 0, 1:
            (run / STEP / f"{self.token}-{rank}.data").write_bytes(self.data(rank))
        return run

    def data(self, rank):
        parts, data = self.ranks[rank], b""
        table = np.array(sorted(parts["table"]), "<i8").tobytes()
        sections = [json.dumps(parts[each]).encode() for each in ("shared", "own")]
        blocks = [*map(zlib.compress, [table, *sections]), *parts["tiles"]]
        ends = np.cumsum([44, *(len(block) + 4 for block in blocks)]).tolist()
        header = struct.pack("<5Q", *ends[1:4], ends[-1] + parts["more"], parts["ranks"])
        for block in header, *blocks:
            crc = zlib.crc32(f"{self.token}-{rank}.data@{len(data)}".encode() + block)
            data += block + crc.to_bytes(4, "little")
        return data

    def row(self, rank, key, shape, start=None):
        wanted = box_id(key, start or [0] * len(shape), shape)
        return next(row for row in self.ranks[rank]["table"] if row[0] == wanted)

    def grid(self):
        return self.index["grids"][self.ranks[0]["shared"]["arrays"]["rows"][3]]


def test_the_helpers_lose_nothing(tmp_path):
    assert repr(load_tree(Step().write(tmp_path))) == repr(load_tree(FIXTURE))


def in_sections(field, key, value, position=None):
    def lie(step):
        for parts in step.ranks:
            holder = parts["shared"][field]
            (holder if position is None else holder[key])[key if position is None else position] = (
                value
            )

    return lie


def in_row(key, shape, position, value):
    return lambda step: step.row(0, key, shape).__setitem__(position, value)


def with_grid(*rows):
    return lambda step: step.grid().update(rows=packed(rows))


def huge_array(step):
    """The tree, the table and the header agree on an array of petabytes."""
    in_sections("arrays", "fortran", [10**15, 3], 2)(step)
    offset = step.row(0, "fortran", [2, 3])[2]
    for rank in 0, 1:
        step.row(rank, "fortran", [2, 3])[0] = box_id("fortran", [0, 0], [10**15, 3])
    tile = tile_shape((10**15, 3), 8)
    step.ranks[0]["more"] = more = 24 * 10**15 + 4 * -(-(10**15) // tile[0]) - 52
    for row in step.ranks[0]["table"]:
        row[2] += more * (row[2] > offset)


def huge_array_in_segments(step):
    """The first segment has the length that the index gives, so only the last shows the lie."""
    huge_array(step)
    step.ranks[0]["tiles"].append(bytes(20_000))  # more than the other rank's file has
    step.index["segment"] = len(step.data(0))


def same_place(step):
    step.row(0, "expert", [2])[2] = step.row(0, "aliased[0]", [2])[2]


TOP, BOTTOM = [0, 0, 0, 0, 3, 14], [1, 0, 3, 0, 2, 14]
LIES = {
    "no ranks": lambda step: step.head.update(ranks=0),
    "fewer ranks": lambda step: step.head.update(ranks=1),
    "more ranks": lambda step: step.head.update(ranks=3),
    "countless ranks": lambda step: step.head.update(ranks=10**12),
    "no segment": lambda step: step.index.update(segment=0),
    "short segment": lambda step: step.index.update(segment=100),
    "no witnesses": lambda step: step.index.update(witnesses=[]),
    "one witness": lambda step: step.index.update(witnesses=[0]),
    "unknown witness": lambda step: step.index.update(witnesses=[0, 2]),
    "all alike": lambda step: step.index.update(alike=packed([[0], [0]])),
    "alike crosswise": lambda step: step.index.update(alike=packed([[1], [0]])),
    "alike too long": lambda step: step.index.update(alike=packed([[0], [1], [1]])),
    "no grids": lambda step: step.index.update(grids={}),
    "grid's shape": lambda step: step.grid().update(shape=[3, 14]),
    "grid's text": lambda step: step.grid().update(rows="no base64"),
    "gap": with_grid(TOP),
    "overlap": with_grid(TOP, [1, 0, 2, 0, 3, 14]),
    "other cut": with_grid([0, 0, 0, 0, 2, 14], [1, 0, 2, 0, 3, 14]),
    "holders swapped": with_grid([1, *TOP[1:]], [0, *BOTTOM[1:]]),
    "unknown holder": with_grid(TOP, [-1, *BOTTOM[1:]]),
    "shape of a shard": in_sections("arrays", "rows", [3, 14], 2),
    "no grid": in_sections("arrays", "rows", None, 3),
    "huge shape": in_sections("arrays", "fortran", [10**15, 3], 2),
    "huge everywhere": huge_array,
    "huge in segments": huge_array_in_segments,
    "transposed": in_sections("arrays", "fortran", [3, 2], 2),
    "narrower dtype": in_sections("arrays", "fortran", "<i4", 0),
    "huge dtype": in_sections("arrays", "fortran", "|V2000000000", 0),
    "objects": in_sections("arrays", "fortran", "|O", 0),
    "extra dtype": in_sections("arrays", "fortran", "bfloat16", 1),
    "tie to nothing": in_sections("ties", "fortran", "nothing"),
    "tie to another dtype": in_sections("aliases", "aliased[1]", "expert"),
    "traits": in_sections("traits", "fortran", {"weak": 1}),
    "no such array": in_sections("tree", "dict", {"array": "nothing"}, 0),
    "no own value": lambda step: [parts["own"].update(tree={}) for parts in step.ranks],
    "no row": lambda step: step.ranks[0]["table"].remove(step.row(0, "expert", [2])),
    "offset past the end": in_row("expert", [2], 2, 10**12),
    "negative offset": in_row("expert", [2], 2, -20),
    "two in one place": same_place,
    "another writer": in_row("expert", [2], 1, 1),
    "unknown writer": in_row("expert", [2], 1, 2),
}


@pytest.mark.parametrize("lie", LIES.values(), ids=LIES)
def test_a_step_that_contradicts_itself_is_refused(tmp_path, lie):
    step = Step()
    lie(step)
    step.write(tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(DamagedFileError, match=STEP):
            load_tree(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list) and key != "random":
            yield from places(node[key])


def test_any_wrong_field_is_damage_or_harmless(tmp_path, count=150):
    draws = random.Random(0)
    for _ in range(count):
        step = Step()
        sections = [parts[name] for parts in step.ranks for name in ("shared", "own")]
        node, key = draws.choice(list(places(draws.choice([step.head, step.index, *sections]))))
        node[key] = draws.choice([None, -1, 2**70, 0.5, "", "rows", [], [[]], {}, {"rows": {}}])
        try:
            load_tree(step.write(tmp_path))
        except (DamagedFileError, NewerFormatError) as error:
            assert STEP in str(error)
