import collections
import dataclasses
import enum
import math
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import load_tree, save_tree
from utilspace.core._formats import parallel

Layer = collections.namedtuple("Layer", "w b")


@dataclasses.dataclass(frozen=True)
class State:
    layers: object
    step: int = 0


class Phase(enum.StrEnum):
    TRAIN = "train"
    TEST = "test"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.npz"


def round_trip(path, tree, **options):
    save_tree(path, tree)
    return load_tree(path, **options)


TEXT = st.text(st.characters(), max_size=5) | st.text("\ud83d\ude00\0/.~_", max_size=3)
PLAIN = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.complex_numbers(), TEXT, st.binary()
)
LEAVES = PLAIN | st.builds(np.arange, st.integers(0, 3)) | st.builds(np.float32, st.integers(0, 9))
KEYS = TEXT | st.integers() | st.none() | st.tuples(st.booleans(), TEXT)
TREES = st.recursive(
    LEAVES,
    lambda trees: st.one_of(
        st.lists(trees, max_size=3),
        st.lists(trees, max_size=3).map(tuple),
        st.dictionaries(KEYS, trees, max_size=3),
        st.dictionaries(KEYS, trees, max_size=1).map(collections.Counter),
        st.dictionaries(KEYS, trees, max_size=3, dict_class=collections.OrderedDict),
    ),
    max_leaves=8,
)


@settings(max_examples=60)
@given(tree=TREES, compress=st.booleans())
def test_any_tree_comes_back_as_it_was(tmp_path_factory, tree, compress):
    path = tmp_path_factory.getbasetemp() / "any-tree.npz"
    save_tree(path, tree, compress=compress)
    assert repr(load_tree(path)) == repr(load_tree(path, like=tree)) == repr(tree)


def test_values_that_json_alone_would_change(path):
    tree = [-(10**5000), 2**53 + 1, math.inf, 5e-324, "\ud83d\ude00", b"\0" * 5000, {1: 0, "1": 1}]
    assert round_trip(path, tree, like=tree) == tree
    odd = [-0.0, math.nan, complex(-0.0, math.inf), True, 1, 1.0, (), [], {}, np.str_("a")]
    assert repr(round_trip(path, odd)) == repr(odd)


def test_numpy_keys_become_plain(path):
    assert repr(round_trip(path, {np.int64(1): 0, np.str_("a"): 1})) == "{1: 0, 'a': 1}"


def test_numpy_can_open_the_file_and_every_array_has_its_own_name(path):
    x = [np.full(1, number) for number in range(9)]
    tree = {"a": {"b": x[0]}, "a/b": x[1], "a/b.npy": x[2], 1: x[3], "1": x[4], "/../up": x[5]}
    tree |= {"__utilspace__": x[6], "n" * 70_000: x[7], "": x[8]}
    assert repr(round_trip(path, tree)) == repr(tree)
    with np.load(path, allow_pickle=False) as file:
        *arrays, record = (file[key] for key in file)
        assert [array.item() for array in arrays] == list(range(9))
        assert record.tobytes().startswith(b'{"version": ')
        assert not [key for key in file if key.startswith("/") or ".." in key]


def test_the_name_is_used_as_given_and_compression_is_optional(tmp_path):
    for options, method in ({}, zipfile.ZIP_STORED), ({"compress": True}, zipfile.ZIP_DEFLATED):
        save_tree(str(tmp_path / "step.1"), [np.zeros(9)], **options)
        with zipfile.ZipFile(tmp_path / "step.1") as archive:
            assert {member.compress_type for member in archive.infolist()} == {method}


def test_a_plain_npz_file_is_a_flat_dict(path):
    np.savez(path, w=[1, 2], b=0.5)
    assert repr(load_tree(path)) == "{'w': array([1, 2]), 'b': array(0.5)}"
    assert (
        repr(load_tree(path, like=Layer(np.zeros(2), 0))) == "Layer(w=array([1, 2]), b=array(0.5))"
    )


def test_like_restores_types_and_is_left_alone(path):
    def state(w, step, phase):
        counts = collections.defaultdict(list, {"phase": phase})
        return State(collections.deque([Layer(w, counts)], maxlen=2), step)

    saved, like = state(np.int8([1, 2]), 7, Phase.TEST), state(np.zeros(2), 0, Phase.TRAIN)
    assert repr(round_trip(path, saved, like=like)) == repr(saved)
    assert repr(like) == repr(state(np.zeros(2), 0, Phase.TRAIN))
    plain = {"layers": [{"w": np.int8([1, 2]), "b": {"phase": "test"}}], "step": 7}
    assert repr(load_tree(path)) == repr(plain)


def test_like_matches_by_key_and_lets_numbers_and_0d_arrays_stand_for_each_other(path):
    tree = {"a": np.array(3), "b": 4, "c": 0.5}
    found = round_trip(path, tree, like={"c": None, "b": np.array(0), "a": 0})
    assert repr(found) == "{'c': 0.5, 'b': 4, 'a': array(3)}"


def test_the_metadata_of_a_state_dict_comes_from_the_file(path):
    saved, like = collections.OrderedDict(w=1), collections.OrderedDict(w=0)
    saved._metadata, like._metadata = {"": {"version": 1}}, {"": {"version": 2}}
    assert round_trip(path, saved)._metadata == saved._metadata
    assert load_tree(path, like=like)._metadata == saved._metadata != like._metadata
    saved._metadata = [np.ones(1)]
    with pytest.raises(TypeError, match=r"_metadata\[0\]"):
        save_tree(path, saved)


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ([{"w": np.ones(2), "b": None}, 1], r"m\[1\] is missing from the file"),
        ([{"w": np.ones(2), "b": None, "c": {}}], r"m\[0\].c is missing from the file"),
        ([{"w": np.ones(2), "b": None, "c": {"d": [1]}}], r"m\[0\].c.d\[0\] is missing from"),
        ([], r"m\[0\].w is in the file but not in `like`; m\[0\].b is in the file"),
        ([{"b": None}], r"m\[0\].w is in the file but not in `like`"),
        ([{"w": np.ones((1, 2)), "b": None}], r"m\[0\].w has shape \(2,\) .* but \(1, 2\) in"),
        ([{"w": None, "b": None}], r"m\[0\].w has shape \(2,\) .* but is None in"),
        ([{"w": [0, 0], "b": None}], r"m\[0\].w is an array .* in the file, but of type list"),
        ([{"w": np.ones(2), "b": np.ones(())}], r"m\[0\].b is None in the file, but an array"),
        (np.ones(3), r"m is of type list in the file, but an array of shape \(3,\)"),
        (
            [{"w": np.ones(2), "b": None}, *range(12)],
            r"m\[10\] is missing from the file; and 2 more",
        ),
    ],
)
def test_a_misfit_names_its_path(path, like, message):
    with pytest.raises(ValueError, match=f"state.npz does not fit: .*{message}"):
        round_trip(path, {"m": [{"w": np.ones(2), "b": None}]}, like={"m": like})


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"a": [0, object()]}, r"a\[1\]: .*found object"),
        ({"a": {object(): 1}}, "a: expected keys .*found object"),
        (State, "<root>: .*found type"),
    ],
)
def test_what_cannot_be_saved_names_its_path(path, tree, message):
    with pytest.raises(TypeError, match=f"cannot save {message}"):
        save_tree(path, tree)
    assert not path.exists()


def test_a_repeated_key_is_refused(path):
    class Repeating(collections.UserDict):
        def __iter__(self):
            return iter("aa")

    with pytest.raises(ValueError, match="two of its children have one key"):
        save_tree(path, Repeating(a=1))


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: collections.OrderedDict(a=x)])
def test_the_deepest_tree_that_saves_also_loads(path, wrap):
    tree = np.int8(5)
    for _ in range(199):
        tree = wrap(tree)
    assert round_trip(path, tree) == load_tree(path, like=tree) == tree
    with pytest.raises(ValueError, match="limit of 200 levels"):
        save_tree(path, wrap(tree))


def test_a_cycle_is_refused(path):
    tree = []
    tree += [tree, tree]
    with pytest.raises(ValueError, match="contains itself"):
        save_tree(path, tree)


@pytest.mark.parametrize("compress", [False, True])
def test_saving_copies_less_than_a_leaf_and_loading_makes_one_tree(path, monkeypatch, compress):
    monkeypatch.setattr(parallel, "_thread_count", lambda: 2)
    leaf = np.zeros((2000, 2000))[:, ::2]
    tracemalloc.start()
    try:
        save_tree(path, [leaf, leaf.T], compress=compress)
        saving = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        load_tree(path)
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saving < leaf.nbytes
    assert 2 * leaf.nbytes < loading < 2.5 * leaf.nbytes


def test_version_1_of_the_tree_file_still_loads():
    tree = load_tree(Path(__file__).with_name("fixtures") / "tree-v1.npz")
    assert tree.pop("half").tolist() == [0.25]
    assert tree["model"]._metadata == {"": {"version": 2}}
    assert repr(tree) == repr(
        {
            "model": collections.OrderedDict(w=np.float32([[1.5, -2]])),
            3: (None, True, "é", [0.1, -math.inf, 2**70, 1 - 2j]),
            (1, "a"): b"\0\xff",
            "blob": b"x" * 1025,
            "scalar": np.int16(-5),
            "milestones": collections.Counter({30: 1}),
        }
    )
