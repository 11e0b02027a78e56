import argparse
import array
import collections
import collections.abc
import datetime as dt
import decimal
import enum
import fractions
import functools
import json
import math
import pathlib
import sys
import types
import zoneinfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import DamagedFileError, load_tree, save_tree
from utilspace.core._formats.npz.record import Record
from utilspace.core._formats.writer import write_file

FIXTURES = pathlib.Path(__file__).with_name("fixtures")


class Split(enum.Enum):
    TRAIN = "train"
    PAIR = (1, 2)
    NOTHING = None


class Level(enum.IntFlag):
    LOW = 1
    HIGH = 2


class Frozen(collections.abc.Sequence):
    def __init__(self, items):
        self.items = list(items)

    def __getitem__(self, index):
        return self.items[index]

    def __len__(self):
        return len(self.items)


class Url:
    def __init__(self, text):
        self.text = text

    def __fspath__(self):
        return self.text


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.npz"


def round_trip(path, tree, **options):
    save_tree(path, tree)
    return load_tree(path, **options)


def version(path):
    with np.load(path) as file:
        return json.loads(file["__utilspace__"].tobytes())["version"]


ZONES = st.none() | st.builds(dt.timezone, st.timedeltas(dt.timedelta(0), dt.timedelta(hours=23)))
HASHABLES = st.one_of(
    st.dates(),
    st.datetimes(timezones=ZONES),
    st.times(),
    st.timedeltas(),
    st.fractions(),
    st.decimals(allow_nan=False),
    st.builds(range, st.integers(), st.integers(), st.integers().filter(bool)),
    st.builds(pathlib.Path, st.text("ab/. é", max_size=6)),
    st.frozensets(st.integers() | st.text(max_size=2), max_size=3),
)


@settings(max_examples=60)
@given(value=HASHABLES)
def test_values_of_the_standard_library_come_back_also_as_keys(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "values.npz"
    tree = [value, {value: 1}, {(value, 0)}]
    for found in round_trip(path, tree), load_tree(path, like=tree):
        assert found == tree
        assert list(map(type, found)) == list(map(type, tree))
    assert version(path) == 3


@pytest.mark.parametrize(
    "value",
    [
        pathlib.PurePosixPath("/data/a b"),
        pathlib.PureWindowsPath(r"C:\data\a"),
        argparse.Namespace(lr=0.1, data=pathlib.Path("a"), sizes=[np.float32(1)]),
        types.SimpleNamespace(lr=0.1),
        np.dtype(">f4"),
        np.dtype("M8[s]"),
    ],
    ids=repr,
)
def test_more_values_come_back_as_they_were(path, value):
    assert repr(round_trip(path, value)) == repr(load_tree(path, like=value)) == repr(value)


def test_a_time_keeps_its_zone_and_which_of_two_hours_it_was(path):
    if "Europe/Berlin" not in zoneinfo.available_timezones():
        pytest.skip("there is no time zone database")
    moment = dt.datetime(2025, 10, 26, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"), fold=1)
    assert repr(round_trip(path, moment)) == repr(moment)
    write_file(
        path, {}, Record(tree=[{"datetime": moment.isoformat(), "zone": "../No/Such", "fold": 0}])
    )
    assert load_tree(path).timestamp() == moment.timestamp()


def test_a_set_is_written_in_one_order(tmp_path):
    save_tree(tmp_path / "a", {0, 8})
    save_tree(tmp_path / "b", {8, 0})
    assert list({0, 8}) != list({8, 0})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_users_types_are_plain_data_unless_like_has_them(path):
    def config(split, level, items):
        sequences = [collections.UserList(items), Frozen(items), array.array("h", items)]
        return argparse.Namespace(splits=split, level=level, sequences=sequences)

    saved, like = config(list(Split), Level(3), [1, 2]), config([Split.TRAIN] * 3, Level(1), [0, 0])
    plain = {"splits": ["train", (1, 2), None], "level": 3, "sequences": [[1, 2]] * 3}
    assert repr(vars(round_trip(path, saved))) == repr(plain)
    found = load_tree(path, like=like)
    assert (found.splits, repr(found.level)) == (list(Split), repr(Level(3)))
    assert list(map(type, found.sequences)) == list(map(type, like.sequences))
    assert list(map(list, found.sequences)) == [[1, 2]] * 3
    assert list(map(list, like.sequences)) == [[0, 0]] * 3


def test_enums_and_sequences_come_back_as_plain_values(path):
    assert round_trip(path, [Split.TRAIN, collections.UserList([1])]) == ["train", [1]]


def test_enums_as_keys_and_in_sets_come_back_from_like(path):
    def make(value, splits):
        return {Split.TRAIN: np.full(1, value), (Split.PAIR, 0): value, "splits": splits}

    found = round_trip(path, make(1, set(Split)), like=make(0, {Split.TRAIN}))
    assert found == make(1, set(Split))
    assert load_tree(path) == {"train": 1, ((1, 2), 0): 1, "splits": {"train", (1, 2), None}}
    assert load_tree(path, select=Split.TRAIN) == 1
    assert repr(round_trip(path, {Level.HIGH}, like={Level.LOW})) == repr({Level.HIGH})
    with pytest.raises(ValueError, match="two of its children have one key"):
        save_tree(path, {Split.TRAIN: 1, "train": 2})


@pytest.mark.parametrize("size", [2, 2000])
def test_a_bytearray_is_saved_as_bytes(path, size):
    assert repr(round_trip(path, [bytearray(size)])) == repr([bytes(size)])
    assert repr(load_tree(path, like=[bytearray()])) == repr([bytearray(size)])


def test_an_enum_that_has_lost_its_member_names_its_path(path):
    with pytest.raises(ValueError, match="cannot load split: 'dev' is not a valid Split"):
        round_trip(path, {"split": "dev"}, like={"split": Split.TRAIN})
    assert round_trip(path, None, like=Level.LOW) is None


def test_another_librarys_path_keeps_its_text(path):
    assert round_trip(path, Url("s3://bucket/a")) == "s3://bucket/a"
    assert load_tree(path, like=Url("")).text == "s3://bucket/a"


def test_a_dtype_comes_from_the_file(path):
    assert round_trip(path, [np.float32, np.float32], like=[np.float32, np.dtype("i1")]) == [
        np.float32,
        np.dtype("float32"),
    ]
    with pytest.raises(ValueError, match="is the dtype float32 in the file, but an array"):
        load_tree(path, like=[np.ones(2), None])


def test_a_dtype_that_numpy_lacks_is_a_name_without_ml_dtypes(path, monkeypatch):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    assert round_trip(path, ml_dtypes.bfloat16) == np.dtype(ml_dtypes.bfloat16)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert repr(load_tree(path)) == "'bfloat16'"


def test_a_function_comes_from_like_and_is_otherwise_its_name(path):
    functions = [math.sin, np.tanh, lambda x: x, functools.partial(round, ndigits=1), "a".upper]
    assert repr(round_trip(path, functions)) == "['sin', 'tanh', '<lambda>', 'round', 'upper']"
    assert load_tree(path, like=[abs] * 4 + [None]) == [abs] * 4 + [None]


def test_nothing_that_a_file_names_is_imported(path):
    kinds = "function", "dtype", "torch_dtype", "torch_device", "jax_device", "other_path"
    write_file(path, {}, Record(tree=[[{kind: "this"} for kind in kinds]]))
    assert repr(load_tree(path)) == repr(["this"] * 6)
    assert "this" not in sys.modules


class Scaler:
    def __call__(self, x):
        return x


@pytest.mark.parametrize(
    "value",
    [
        Scaler(),
        np.ones(2).sum,
        np.dtype("i1,f4"),
        collections.UserString("a"),
        enum.Enum("Activation", {"RELU": enum.member(functools.partial(max, 0))}).RELU,
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_be_lost_is_refused(path, value):
    with pytest.raises(TypeError, match="cannot save a: expected an array"):
        save_tree(path, {"a": value})


class Caseless(str):
    def __hash__(self):
        return hash(self.lower())


@pytest.mark.parametrize(
    "key",
    [
        np.datetime64("2025-01-01", "ns"),
        np.timedelta64(5, "ns"),
        np.longdouble(1) / 3 + 1j,
        math.nan,
        (0, math.nan),
        Caseless("A"),
    ],
    ids=repr,
)
def test_a_key_that_cannot_come_back_as_it_was_is_refused(path, key):
    if isinstance(key, np.clongdouble) and np.finfo(key.dtype).bits == 64:
        pytest.skip("long double is double here")
    for tree in {key: 1}, {key}:
        with pytest.raises(TypeError, match="cannot save a: expected keys that come back"):
            save_tree(path, {"a": tree})


@pytest.mark.parametrize(
    "outline",
    [
        {"range": ["0x0", "0x1", "0x0"]},
        {"fraction": ["0x1", "0x0"]},
        {"decimal": "one"},
        {"timedelta": [10**10, 0, 0]},
        {"date": "2025-02-30"},
        {"time": "12:00", "zone": None, "fold": 2},
        {"set": [[1]]},
        {"set": [1, 1]},
        {"namespace": [1], "keys": []},
        {"sparse": {"dict": ["sparse_coo"], "keys": ["layout"]}},
        {"module": "os"},
    ],
    ids=str,
)
def test_an_impossible_outline_is_damage(path, outline):
    write_file(path, {}, Record(tree=[outline]))
    with pytest.raises(DamagedFileError, match=r"state\.npz"):
        load_tree(path)


def test_version_2_of_the_tree_file_still_loads():
    tree = load_tree(FIXTURES / "tree-v2.npz")
    assert tree.pop("when").timestamp() == 1761442200
    assert repr(tree) == repr(
        {
            "args": argparse.Namespace(data=pathlib.Path("a/b"), split="train"),
            "options": types.SimpleNamespace(steps=range(1, 9, 2)),
            "paths": [pathlib.PurePosixPath("/a"), pathlib.PureWindowsPath("C:/a"), "s3://b/a"],
            "sets": [{1}, frozenset({"a"})],
            "numbers": [fractions.Fraction(1, 3), decimal.Decimal("0.10")],
            "times": [dt.date(2025, 1, 2), dt.time(3, 4), dt.timedelta(1, 2, 3)],
            "names": ["tanh", np.dtype("float32"), "bfloat16", "cuda:1", "cpu:0"],
            "sparse": {
                "layout": "sparse_coo",
                "shape": (2, 2),
                "indices": np.int64([[0, 1], [0, 1]]),
                "values": np.float32([1, 1]),
            },
            "live": {"counts": np.int8([1, 2])},
            "tied": [np.float32([1]), np.float32([1])],
        }
    )


def test_no_later_outline_is_mistaken_for_version_1(path):
    save_tree(path, {"a": [({"b": {range(1): 0}},)]})
    assert version(path) == 3
