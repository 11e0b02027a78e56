"""A name that several faces have means the same in each. One body runs on all of them."""

import collections
import dataclasses
import inspect
import random
import types

import numpy as np
import pytest

from utilspace import core

Pair = collections.namedtuple("Pair", "x label")


@dataclasses.dataclass(frozen=True)
class Batch:
    x: object
    split: str = "dev"


def load(name):
    """Return a face, and the module that makes its kind of array."""
    if name == "core":
        return types.SimpleNamespace(face=core, xp=np)
    face = pytest.importorskip(f"utilspace.{name}")
    xp = pytest.importorskip("torch" if name == "torch" else "jax.numpy")
    return types.SimpleNamespace(face=face, xp=xp)


@pytest.fixture(params=["core", "torch", "jax"])
def anywhere(request):
    return load(request.param)


@pytest.fixture(params=["torch", "jax"])
def backend(request):
    return load(request.param)


def make_tree(xp):
    return {
        "z": [xp.asarray([1.0, -2.0], dtype=xp.float32), None],
        "a": Pair(Batch(xp.asarray([[3, 4]], dtype=xp.int32)), 7),
        5: collections.OrderedDict(mask=xp.asarray([True])),
    }


def assert_same_containers(tree):
    assert list(tree) == ["z", "a", 5] and type(tree["z"]) is list and tree["z"][1] is None
    assert (type(tree["a"]), type(tree["a"].x)) == (Pair, Batch)
    assert (tree["a"].label, tree["a"].x.split) == (7, "dev")
    assert type(tree[5]) is collections.OrderedDict


def test_what_needs_no_framework_is_cores_own_object(backend):
    shared = set(backend.face.__all__) & set(core.__all__) - {
        "load_tree",
        "Preemption",
        "Checkpoints",
        "assert_resumes_exactly",
    }
    assert {"tree_map", "setup_logging"} < shared
    assert [n for n in shared if getattr(backend.face, n) is not getattr(core, n)] == []


def test_the_backends_take_the_same_arguments():
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    torch, jax = load("torch").face, load("jax").face
    shared = set(torch.__all__) & set(jax.__all__)
    assert {"move_to_device", "seed_all", "all_reduce", "get_element_size"} < shared
    for name in shared:
        in_torch, in_jax = getattr(torch, name), getattr(jax, name)
        assert in_torch is in_jax or parameters(in_torch) == parameters(in_jax), name


def test_tree_map(anywhere):
    tree = make_tree(anywhere.xp)
    doubled = anywhere.face.tree_map(lambda x: x * 2 if hasattr(x, "shape") else x, tree)
    assert_same_containers(doubled)
    assert (doubled["z"][0].tolist(), tree["z"][0].tolist()) == ([2, -4], [1, -2])


def test_to_numpy(anywhere):
    tree = anywhere.face.to_numpy(make_tree(anywhere.xp))
    assert_same_containers(tree)
    arrays = tree["z"][0], tree["a"].x.x, tree[5]["mask"]
    assert {type(array) for array in arrays} == {np.ndarray}
    assert [array.dtype.name for array in arrays] == ["float32", "int32", "bool"]
    assert [array.tolist() for array in arrays] == [[1, -2], [[3, 4]], [True]]


def test_tree_summary(anywhere):
    def rows(xp):
        tree = {"w": xp.asarray([1.0, -2.0, np.inf], dtype=xp.float32), "mask": xp.asarray([True])}
        leaves = anywhere.face.tree_summary(tree).leaves
        return [{**dataclasses.asdict(leaf), "device": None} for leaf in leaves]

    assert rows(anywhere.xp) == rows(np)
    assert [(row["path"], row["shape"]) for row in rows(np)] == [("w", (3,)), ("mask", (1,))]


def test_assert_trees_close(anywhere):
    tree, other = make_tree(anywhere.xp), make_tree(np)
    anywhere.face.assert_trees_close(tree, other)
    other["z"][0] += 0.5
    with pytest.raises(AssertionError, match=r"(?s)z\[0\].*0\.5"):
        anywhere.face.assert_trees_close(tree, other)


@pytest.mark.parametrize("by_name", [False, True])
def test_move_to_device(backend, by_name):
    device = "cpu" if by_name else backend.face.get_default_device()
    tree = backend.face.move_to_device(make_tree(backend.xp), device)
    assert_same_containers(tree)
    core.assert_trees_close(tree, make_tree(np), rtol=0, atol=0)

    leaves = [tree["z"][0], np.array([2**40]), "text"]
    moved = backend.face.move_to_device(leaves, device, non_blocking=False)
    assert moved is not leaves and list(map(id, moved)) == list(map(id, leaves))


@pytest.mark.parametrize("name", ["abacus", "cpu:first", ""])
def test_move_to_an_unknown_device(backend, name):
    with pytest.raises(RuntimeError):
        backend.face.move_to_device([], name)


def test_seed_all(backend):
    backend.face.seed_all(0)
    assert (random.random(), np.random.rand()) == (0.8444218515250481, 0.5488135039273248)
    for seed in -1, 2**32:
        with pytest.raises(ValueError, match=f"between 0 and 2\\*\\*32 - 1, found {seed}"):
            backend.face.seed_all(seed)


@pytest.mark.parametrize(
    ("name", "size", "lowest", "highest"),
    [
        ("uint8", 1, 0, 255),
        ("int64", 8, -(2**63), 2**63 - 1),
        ("float8_e5m2", 1, -57344.0, 57344.0),
        ("bfloat16", 2, -255 * 2.0**120, 255 * 2.0**120),
        ("complex64", 8, -(2**24 - 1) * 2.0**104, (2**24 - 1) * 2.0**104),
    ],
)
def test_dtypes(backend, name, size, lowest, highest):
    dtype, face = getattr(backend.xp, name), backend.face
    assert face.get_element_size(dtype) == size
    assert type(highest)(face.info_value_of_dtype(dtype).max) == highest
    assert repr(face.min_value_of_dtype(dtype)) == repr(lowest)


def test_bool_has_a_size_but_no_limits(backend):
    dtype = backend.xp.asarray([True]).dtype
    assert backend.face.get_element_size(dtype) == 1
    for function in backend.face.info_value_of_dtype, backend.face.min_value_of_dtype:
        with pytest.raises(TypeError, match="bool"):
            function(dtype)


def test_ranks_before_a_group_exists(anywhere, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_RANK", "1")
    face = anywhere.face
    assert (face.get_rank(), face.get_world_size(), face.get_local_rank()) == (2, 3, 1)
    assert next(face.batch_indices(9, 3, shuffle=False)).tolist() == [2]


def test_all_reduce_without_a_group_is_a_copy(backend):
    numbers = core.NumbersDict({"n": 2**70, "loss": backend.xp.asarray([0.5])})
    stats, bleu = core.Stats(), core.BleuStats()
    stats.collect(backend.xp.asarray([1.0, 3.0]))
    bleu.update(["a b c d"], [["a b c d e"]])
    for metric in numbers, stats, bleu:
        result = backend.face.all_reduce(metric)
        assert result is not metric and repr(result) == repr(metric)
    assert backend.face.all_reduce({"n": 1}) == {"n": 1}
    with pytest.raises(TypeError, match="str"):
        backend.face.all_reduce({"n": "one"})


def test_all_gather_without_a_group_is_a_list_of_one_copy(backend):
    tree = make_tree(backend.xp) | {"half": backend.xp.asarray([0.5], dtype=backend.xp.bfloat16)}
    [found] = backend.face.all_gather(tree)
    core.assert_trees_close(found, tree, rtol=0, atol=0)
    half = found.pop("half")
    assert (type(half), half.dtype) == (type(tree["half"]), backend.xp.bfloat16)
    assert_same_containers(found)


@pytest.mark.parametrize("name", ["all_reduce", "all_gather"])
def test_one_share_is_not_passed_off_as_the_whole(backend, monkeypatch, name):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match=f"{name} expected a process group"):
        getattr(backend.face, name)(1)


def test_torch_compiles_a_move_although_jax_is_loaded():
    pytest.importorskip("jax")
    torch, utils = pytest.importorskip("torch"), pytest.importorskip("utilspace.torch")
    move = utils.move_to_device
    step = torch.compile(lambda b: move(b, "cpu")["x"][0] + 1, backend="eager", fullgraph=True)
    assert step({"x": [torch.ones(1)]}).tolist() == [2]
