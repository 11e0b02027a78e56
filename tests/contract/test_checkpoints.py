"""`save_tree` and `load_tree` mean the same in every backend, and files cross between them."""

import collections
import dataclasses
import importlib
import sys
import types

import numpy as np
import pytest

BACKENDS = ["core", "torch", "jax"]

Layer = collections.namedtuple("Layer", "w b")


@dataclasses.dataclass
class State:
    layers: list
    step: int


def backend(name):
    """Return a backend's functions, its array type, and how it makes an array from NumPy's."""
    if name == "core":
        kind, make = np.ndarray, np.array
    elif name == "torch":
        torch = pytest.importorskip("torch")
        kind, make = torch.Tensor, torch.tensor
    else:
        jax = pytest.importorskip("jax")
        kind, make = jax.Array, jax.device_put
    face = importlib.import_module(f"utilspace.{name}")
    return types.SimpleNamespace(save=face.save_tree, load=face.load_tree, kind=kind, make=make)


@pytest.fixture(params=BACKENDS)
def saver(request):
    return backend(request.param)


@pytest.fixture(params=BACKENDS)
def loader(request):
    return backend(request.param)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.npz"


def contents(array):
    array = np.asarray(array)
    return array.dtype, array.shape, array.tobytes()


@pytest.mark.parametrize("compress", [False, True])
def test_each_loader_gives_its_own_arrays_and_the_same_plain_values(saver, loader, path, compress):
    arrays = [
        np.float32([[1.5, np.nan], [-0.0, np.inf]]),
        np.array(3, np.int32),
        np.zeros((0, 2), np.float16),
        np.array([True, False]),
        np.uint32([2**32 - 1]),
        np.complex64([1 - 2j]),
    ]
    plain = {0: (None, True), "0": [2**80, float("nan"), b"\xff"], "a/é": np.float64(0.1), "": {}}
    saver.save(path, {"arrays": list(map(saver.make, arrays)), "plain": plain}, compress=compress)
    found = loader.load(path)
    assert all(isinstance(array, loader.kind) for array in found["arrays"])
    assert list(map(contents, found["arrays"])) == list(map(contents, arrays))
    assert repr(found["plain"]) == repr(plain)


def test_64_bits_are_never_narrowed(loader, path):
    arrays = [np.array([2**40 + 5]), np.array([0.1])]
    loader.save(path, arrays)
    assert list(map(contents, loader.load(path))) == list(map(contents, arrays))


def test_like_restores_types_and_names_what_does_not_fit(saver, loader, path):
    def state(backend, size, step=0):
        return State([Layer(backend.make(np.full(size, step, np.float32)), None)], step)

    saver.save(path, state(saver, 2, step=7))
    assert repr(loader.load(path, like=state(loader, 2))) == repr(state(loader, 2, step=7))
    layers = state(loader, 2).layers
    for like, message in (
        (state(loader, 3), r"layers\[0\].w has shape \(2,\)"),
        (State(layers * 2, 0), r"layers\[1\].w is missing"),
        ({"layers": layers}, "step is in the file but not"),
    ):
        with pytest.raises(ValueError, match=message):
            loader.load(path, like=like)


@pytest.mark.parametrize(
    ("name", "size"), [("bfloat16", 2), ("float8_e4m3fn", 1), ("float8_e5m2", 1)]
)
def test_small_floats_go_from_torch_to_jax_and_back_unchanged(tmp_path, name, size):
    on_torch, on_jax, torch = backend("torch"), backend("jax"), sys.modules["torch"]
    bits = torch.from_numpy(np.arange(256**size).astype(f"i{size}"))
    on_torch.save(tmp_path / "there", {"w": bits.view(getattr(torch, name))})
    there = on_jax.load(tmp_path / "there")
    assert isinstance(there["w"], on_jax.kind) and there["w"].dtype.name == name
    on_jax.save(tmp_path / "back", there)
    back = on_torch.load(tmp_path / "back")["w"]
    assert back.dtype == getattr(torch, name) and torch.equal(back.view(bits.dtype), bits)
    assert (tmp_path / "there").read_bytes() == (tmp_path / "back").read_bytes()


@pytest.mark.parametrize("name", ["core", "torch"])
def test_what_only_jax_has_loads_exactly_elsewhere(path, name):
    jax = pytest.importorskip("jax")
    tree = [jax.random.key(7), jax.numpy.array([-8, 7], jax.numpy.int4)]
    backend("jax").save(path, tree)
    key, small = backend(name).load(path)
    assert contents(key) == contents(np.uint32([0, 7]))
    assert small.tolist() == [-8, 7]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", BACKENDS)
def test_memory_of_the_whole_process(path, run_python, name):
    backend(name)
    source = """
        import importlib, sys
        import numpy as np

        def megabytes(field):
            with open("/proc/self/status") as file:
                return next(int(line.split()[1]) for line in file if line.startswith(field)) / 1000

        def growth(call):
            before = megabytes("VmRSS")
            result = call()
            print(megabytes("VmHWM") - before)
            return result

        face, path = importlib.import_module(f"utilspace.{sys.argv[1]}"), sys.argv[2]
        face.save_tree(path, np.ones(2, np.float32))
        face.save_tree(path, face.load_tree(path))  # imports and starts the backend
        face.save_tree(path, [np.broadcast_to(np.float32(1), 10_000_000)] * 2)
        tree = growth(lambda: face.load_tree(path))
        growth(lambda: face.save_tree(path, tree))
    """
    loading, saving = map(float, run_python(source, name, path).split())
    assert loading < 100  # two leaves of 40 MB
    assert saving < 20


def test_select_cast_and_mmap(saver, loader, path):
    saver.save(path, {"model": {"w": saver.make(np.float32([0.1, 2]))}, "step": 7})
    like = {"w": loader.make(np.zeros(2, np.float16))}
    found = loader.load(path, select="model", like=like, cast=True, mmap=True)
    assert isinstance(found["w"], loader.kind)
    assert contents(found["w"]) == contents(np.float16([0.1, 2]))


def test_live_objects_get_the_arrays_that_they_use_from_any_loader(loader, path):
    torch = pytest.importorskip("torch")
    saved, fresh = (
        [torch.nn.Linear(2, 2), np.random.RandomState(seed), torch.Generator().manual_seed(seed)]
        for seed in (0, 1)
    )
    loader.save(path, saved)
    assert loader.load(path, like=fresh) == fresh
    assert torch.equal(fresh[0].weight, saved[0].weight)
    assert (fresh[1].rand(), fresh[2].initial_seed()) == (saved[1].rand(), 0)


def test_an_array_that_jax_shares_is_not_tied_in_torch(path):
    on_jax, on_torch = backend("jax"), backend("torch")
    on_jax.save(path, [on_jax.make(np.zeros(1, np.float32))] * 2)
    first, second = on_torch.load(path)
    assert (first.add_(1).item(), second.item()) == (1, 0)
