import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from utilspace.jax import disable_gpu, get_default_device, move_to_device


def environment(**variables):
    return {k: v for k, v in os.environ.items() if not k.startswith("JAX_")} | variables


def test_nothing_starts_a_backend_before_disable_gpu(run_python):
    source = """
        import os, jax
        from jax._src import xla_bridge
        from utilspace.core import NumbersDict
        from utilspace.jax import *

        setup_logging(), get_rank(), get_world_size(), all_reduce(NumbersDict(1))
        min_value_of_dtype("bfloat16"), disable_gpu(), disable_gpu()
        print(xla_bridge.backends_are_initialized())
        print(repr(os.environ["CUDA_VISIBLE_DEVICES"]), os.environ["JAX_PLATFORMS"])
        print(jax.config.jax_platforms, get_default_device().platform)
    """
    env = environment(CUDA_VISIBLE_DEVICES="0,1", JAX_PLATFORMS="cuda")
    assert run_python(source, env=env).split() == ["False", "''", "cpu", "cpu", "cpu"]


@pytest.fixture
def computed(monkeypatch):
    """JAX has computed, and what `disable_gpu` sets is put back afterwards."""
    jnp.ones(1)
    for name in "CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS":
        monkeypatch.setenv(name, "")
    platforms = jax.config.jax_platforms
    yield
    jax.config.update("jax_platforms", platforms)


def test_disable_gpu_too_late_warns_only_on_a_gpu(computed, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    disable_gpu()
    assert jnp.ones(2).sum() == 2
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with pytest.warns(RuntimeWarning, match="already runs on the gpu"):
        disable_gpu()


@pytest.mark.gpu("jax")
def test_disable_gpu_too_late_on_a_real_gpu(computed):
    with pytest.warns(RuntimeWarning, match="already runs on the gpu"):
        disable_gpu()


@pytest.mark.gpu("jax")
def test_disable_gpu_in_time_on_a_real_gpu(run_python):
    source = "import jax, utilspace.jax as uj; uj.disable_gpu(); print(jax.default_backend())"
    assert run_python(source, env=environment()) == "cpu\n"


def test_moves_between_two_devices(run_python):
    source = """
        import collections, jax, jax.numpy as jnp, numpy as np
        from utilspace.jax import get_default_device, move_to_device, tree_map

        @jax.tree_util.register_pytree_node_class
        class Layer:
            def __init__(self, w): self.w = w
            def tree_flatten(self): return [self.w], None
            @classmethod
            def tree_unflatten(cls, _, children): return cls(*children)

        first, second = jax.devices()
        jax.config.update("jax_enable_x64", True)
        wide = jnp.array([2**40 + 5])
        jax.config.update("jax_enable_x64", False)
        tree = {"z": Layer(jnp.ones(2, jnp.bfloat16)), "key": jax.random.key(0), "wide": wide}
        for device, non_blocking in ("cpu:1", None), (second, True):
            moved = move_to_device(tree, device, non_blocking)
            leaves = [moved["z"].w, moved["key"], moved["wide"]]
            print(*moved, *(f"{x.dtype}@{x.devices().pop().id}" for x in leaves))
        print(np.asarray(moved["wide"]).item(), tree["z"].w.device.id)

        for default in second, "cpu":
            with jax.default_device(default):
                print(get_default_device().id, move_to_device(moved, "cpu")["wide"].device.id)

        mesh = jax.sharding.Mesh([first, second], ["x"])
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
        gathered = move_to_device(jax.device_put(jnp.arange(4), sharding), first)
        print(gathered.devices() == {first}, gathered.tolist())
    """
    env = environment(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=2")
    assert run_python(source, env=env).splitlines() == [
        *["z key wide bfloat16@1 key<fry>@1 int64@1"] * 2,
        f"{2**40 + 5} 0",
        "1 1",
        "0 0",
        "True [0, 1, 2, 3]",
    ]


def test_what_needs_no_move_comes_back_itself():
    leaves = [jnp.ones(1), np.array([2**40 + 5]), "text", None, 1.5]
    moved = move_to_device(leaves, get_default_device())
    assert moved is not leaves and all(a is b for a, b in zip(moved, leaves, strict=True))


def test_objects_are_moved_by_their_own_method_on_request():
    class Graph:
        def to(self, device):
            return device

    graph, x, device = Graph(), jnp.ones(1), get_default_device()
    assert move_to_device([graph], device) == [graph]
    moved = move_to_device([graph, x], device, objects=True)
    assert moved[0] == device and moved[1] is x


def test_gradients_and_jit_pass_through():
    def loss(x):
        return move_to_device([x], get_default_device())[0] ** 2

    assert jax.jit(jax.grad(loss))(3.0) == 6


def test_a_sharding_works_inside_jit_too():
    mesh = jax.sharding.Mesh(jax.local_devices()[:1], ["x"])
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    assert move_to_device([jnp.ones(2)], sharding)[0].sharding == sharding
    assert jax.jit(lambda x: move_to_device(x, sharding) + 1)(jnp.ones(1)).tolist() == [2]


def test_a_sharding_places_numpys_numbers():
    mesh = jax.sharding.Mesh(jax.local_devices()[:1], ["x"])
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    numbers = [np.ones(64, dtype) for dtype in ("f8", ">i8", "f4", bool, jnp.bfloat16)]
    others = [np.array(["a"]), np.array([1], "m8[s]"), np.float32(1)]
    placed, left = move_to_device((numbers, others), rows)
    for buffer in numbers:
        buffer[:] = 0  # as a loader that reuses it would
    assert [x.dtype.name for x in placed] == ["float32", "int32", "float32", "bool", "bfloat16"]
    assert all(x.sharding == rows and x.all() for x in placed)
    assert list(map(id, left)) == list(map(id, others))
    with pytest.raises(ValueError, match="fit int32, found some from 1 to 2147483648"):
        move_to_device(np.array([1, 2**31]), rows)
    with pytest.raises(ValueError, match="no masked values"):
        move_to_device(np.ma.array([1], mask=[1]), rows)


@pytest.mark.parametrize(
    ("device", "error", "message"),
    [
        ("cpu:99", RuntimeError, "no device 'cpu:99'"),
        ("cpu:-1", RuntimeError, "found 'cpu:-1'"),
        ("", RuntimeError, "found ''"),
        ("abacus", RuntimeError, "abacus"),
        (None, TypeError, "found None"),
    ],
)
def test_an_unknown_device_is_refused(device, error, message):
    with pytest.raises(error, match=message):
        move_to_device([], device)


@pytest.mark.gpu("jax")
@pytest.mark.parametrize("name", ["gpu", "cuda", "gpu:0"])
def test_to_the_gpu_and_back(name):
    on_cpu = move_to_device({"x": jnp.arange(3)}, "cpu")
    there = move_to_device(on_cpu, name)
    assert on_cpu["x"].device.platform == "cpu" and there["x"].device == get_default_device()
    assert (there["x"].device.platform, there["x"].tolist()) == ("gpu", [0, 1, 2])
