"""`select`, `cast` and `mmap`, and the steps of a save."""

import argparse
import tracemalloc

import numpy as np
import pytest

from utilspace.core import DamagedFileError, load_tree, save_tree
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._checkpoints.stored import stored_tree
from utilspace.core._formats.npz.record import Record
from utilspace.core._formats.writer import write_file

TREE = {
    "model": {"layers": [np.ones(2), np.frombuffer(b"weights", np.uint8)]},
    "args": argparse.Namespace(lr=0.5),
    (1, 2): None,
}


@pytest.fixture(params=["state.npz", "state.safetensors"])
def path(tmp_path, request):
    save_tree(tmp_path / request.param, TREE)
    return tmp_path / request.param


def damage(path):
    path.write_bytes(path.read_bytes().replace(b"weights", b"wEights"))


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("model", TREE["model"]),
        (("model", "layers", 0), np.ones(2)),
        ("model.layers.0", np.ones(2)),
        ("model.layers[0]", np.ones(2)),
        (("args", "lr"), 0.5),
        (((1, 2),), None),
        ((), TREE),
    ],
)
def test_select_gives_a_subtree_which_like_describes(path, select, expected):
    assert repr(load_tree(path, select=select)) == repr(expected)
    assert repr(load_tree(path, select=select, like=expected)) == repr(expected)


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("net.layers", {"0.w": 1, "0.b": 2, "10.w": 3}),
        (("net", "layers", 0), {"w": 1, "b": 2}),
        (("net", "layers.10", "w"), 3),
        (("state", 7), 5),  # as DCP and Orbax store such a key
        ("a.b", 6),  # a key that is there means itself
        (("a", "b"), 7),
    ],
)
def test_select_takes_the_start_of_dotted_keys(path, select, expected):
    net = {"layers.0.w": 1, "layers.0.b": 2, "layers.10.w": 3, "layers_norm.w": 4}
    save_tree(path, {"net": net, "state": {"7": 5}, "a.b": 6, "a": {"b": 7}})
    assert load_tree(path, select=select) == expected


def test_a_selected_submodule_has_its_own_state_dict_with_versions(path):
    torch = pytest.importorskip("torch")
    net = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Sequential(torch.nn.BatchNorm1d(1)))
    save_tree(path, net)
    found, expected = load_tree(path, select="1"), net[1].state_dict()
    assert (list(found), found._metadata) == (list(expected), expected._metadata)


def test_select_reads_nothing_else(path):
    damage(path)
    assert load_tree(path, select=("model", "layers", 0)).tolist() == [1, 1]
    with pytest.raises(DamagedFileError):
        load_tree(path, select="model")


def test_like_is_checked_before_any_array_is_read(path):
    damage(path)
    with pytest.raises(ValueError, match=r"fit: model\.layers\[0\] has shape .*; model\.layers\[1"):
        load_tree(path, select="model", like={"layers": [np.ones(3), np.ones(3)]})


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("optimizer", r"no optimizer to select: <root> has the keys \['model', 'args', \(1, 2\)\]"),
        (("model", "layers", 2), r"model\.layers has the keys \[0, 1\]"),
        ("model.layers.2", r"model\.layers has the keys \[0, 1\]"),
        (("args", "lr", 0), r"args\.lr is a leaf"),
    ],
)
def test_a_key_that_is_not_there_is_refused_with_those_that_are(path, select, message):
    with pytest.raises(ValueError, match=message):
        load_tree(path, select=select)


def test_of_many_keys_only_the_first_are_listed(path):
    save_tree(path, list(range(2000)))
    with pytest.raises(ValueError, match=r"8, 9\] and 1,990 more$"):
        load_tree(path, select="model")


def test_select_takes_the_memory_of_its_part(path):
    part = np.zeros(1_000_000)
    save_tree(path, {"model": [part], "optimizer": [part, part]})
    tracemalloc.start()
    try:
        load_tree(path, select="model")
        assert tracemalloc.get_traced_memory()[1] < 1.1 * part.nbytes
    finally:
        tracemalloc.stop()


def test_cast_converts_numbers_and_nothing_else(tmp_path):
    saved = [np.array([0.1, np.inf]), np.int64([-128, 127]), np.float64(2), np.array([3 + 0j]), 4]
    like = [np.zeros(2, "f2"), np.zeros(2, "i1"), np.float32(0), np.zeros(1, "f4"), np.zeros(())]
    kept = [np.array(["a"]), np.array(5), b"x" * 2000, np.zeros(0, "i8")]
    save_tree(tmp_path / "a", saved + kept)
    found = load_tree(tmp_path / "a", like=[*like, np.zeros(1), 0, b"", kept[-1]], cast=True)
    cast = [np.float16([0.1, np.inf]), np.int8([-128, 127]), np.float32(2), np.float32([3]), 4]
    assert repr(found) == repr(cast + kept)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(128, "int8"), (-1, "uint64"), (np.nan, "int32"), (1j, "float32"), (1e9, "float16")],
)
def test_a_cast_that_would_change_more_than_precision_is_refused(path, value, dtype):
    save_tree(path, {"w": np.array([0, value], np.complex64 if value == 1j else None)})
    with pytest.raises(ValueError, match=f"cannot cast w: expected values that fit {dtype}"):
        load_tree(path, like={"w": np.zeros(2, dtype)}, cast=True)


def test_cast_needs_like(path):
    with pytest.raises(ValueError, match="expected `like`"):
        load_tree(path, cast=True)


def test_mapped_arrays_take_no_heap_and_leave_the_file_alone(path):
    save_tree(path, [np.ones(1_000_000)])
    before = path.read_bytes()
    tracemalloc.start()
    try:
        [mapped] = load_tree(path, mmap=True)
        assert tracemalloc.get_traced_memory()[1] < mapped.nbytes / 10
    finally:
        tracemalloc.stop()
    mapped += 1
    assert (mapped.sum(), path.read_bytes()) == (2_000_000, before)


def test_mapped_arrays_are_verified(path):
    damage(path)
    with pytest.raises(DamagedFileError):
        load_tree(path, mmap=True)


def test_a_stored_tree_can_be_saved_without_being_loaded(path, tmp_path):
    tree = TREE | {"more": [abs, np.dtype("f4"), np.float32(1), b"x" * 2000]}
    save_tree(path, tree)
    with open_reader(path) as reader:
        save_tree(tmp_path / "copy.npz", stored_tree(reader))
    assert repr(load_tree(tmp_path / "copy.npz", like=tree)) == repr(tree)


def test_a_tie_to_an_array_that_is_not_there_is_damage(path):
    write_file(path, {}, Record(tree=[None], ties={"a": "b"}))
    with pytest.raises(DamagedFileError, match="it ties 'a' to 'b'"):
        load_tree(path)
