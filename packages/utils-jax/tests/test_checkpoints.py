import dataclasses
import functools
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import utilspace.core
from utilspace.core._arrays.extra_dtypes import StoredArray
from utilspace.core._arrays.traits import ORDINARY
from utilspace.core.backend import adapter
from utilspace.jax import load_tree, save_tree

TWO_DEVICES = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}


@functools.partial(jax.tree_util.register_dataclass, data_fields=["w"], meta_fields=["activation"])
@dataclasses.dataclass
class Dense:
    w: object
    activation: object


@jax.tree_util.register_pytree_node_class
class Pair:
    def __init__(self, *items):
        self.items = items

    def tree_flatten(self):
        return self.items, None

    @classmethod
    def tree_unflatten(cls, _, items):
        return cls(*items)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.npz"


def round_trip(path, tree, **options):
    save_tree(path, tree)
    return load_tree(path, **options)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_prng_keys_go_on_where_they_were(path, impl):
    key = jax.random.key(7, impl=impl)
    keys = [key, jax.random.split(key, 3)]
    for like in None, keys, jax.eval_shape(lambda: keys):
        found = round_trip(path, keys, like=like)
        assert [(k.dtype, k.shape) for k in found] == [(k.dtype, k.shape) for k in keys]
        assert jax.random.uniform(found[0]) == jax.random.uniform(key)
        assert (found[1] == keys[1]).all()
    data = utilspace.core.load_tree(path, like=keys)[1]
    np.testing.assert_array_equal(data, np.asarray(jax.random.key_data(keys[1])), strict=True)
    with pytest.raises(ValueError, match=r"\[1\] has shape \(3,\) in the file, but \(\)"):
        load_tree(path, like=[key, key])


def test_key_data_of_the_wrong_shape_is_a_value_error():
    with pytest.raises(ValueError, match="PRNG key is damaged"):
        adapter("jax").build(
            [StoredArray(np.zeros(3, np.uint32), "key:threefry2x32")], ORDINARY, None
        )


@pytest.mark.parametrize(
    "name", ["bfloat16", "float8_e4m3fnuz", "float8_e8m0fnu", "float6_e2m3fn", "int2", "complex32"]
)
def test_every_extra_dtype_comes_back_whether_or_not_jax_holds_it(path, name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name, None)
    if dtype is None:
        pytest.skip(f"this ml_dtypes has no {name}")
    x = np.ones((2, 3)).astype(dtype)
    found = np.asarray(round_trip(path, x))
    assert (found.dtype, found.tobytes()) == (x.dtype, x.tobytes())


def test_registered_pytrees_come_back_with_like(path):
    def model():
        return Pair(Dense(jnp.arange(2.0), jax.nn.relu), None)

    dense, nothing = round_trip(path, model(), like=jax.eval_shape(model)).items
    assert (type(dense), dense.activation, nothing) == (Dense, jax.nn.relu, None)
    assert isinstance(dense.w, jax.Array) and dense.w.tolist() == [0, 1]
    assert repr(load_tree(path)) == repr({0: {"w": jnp.arange(2.0)}, 1: None})


def test_nothing_is_narrowed_even_if_like_is_narrower(path):
    tree = [np.array([2**40 + 5]), np.array([0.1]), np.array([1j]), np.array([1], ">i4")]
    tree += [np.array(["cat"]), np.zeros(1, "i1,f4"), np.ones(1, "g"), np.ones(1, "m8[s]")]
    assert repr(round_trip(path, tree, like=[jnp.zeros(1)] * len(tree))) == repr(tree)


def test_arrays_without_values_name_their_path(path):
    deleted = jnp.ones(2)
    deleted.delete()
    with pytest.raises(ValueError, match=r"cannot save w: .*deleted"):
        save_tree(path, {"w": deleted})
    with pytest.raises(ValueError, match=r"cannot save w: .*traced"):
        jax.jit(lambda x: save_tree(path, {"w": x}))(1.0)


@pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="needs explicit sharding")
def test_like_from_eval_shape_uses_the_current_mesh(path):
    def make():
        return jnp.ones(4, out_sharding=jax.sharding.PartitionSpec("x"))

    with jax.set_mesh(jax.make_mesh((1,), ("x",), (jax.sharding.AxisType.Explicit,))):
        assert round_trip(path, make(), like=jax.eval_shape(make)).sharding == make().sharding


def test_loading_a_constant_while_tracing(path):
    save_tree(path, np.float32([1, 2]))
    assert jax.jit(lambda x: x * load_tree(path))(2).tolist() == [2, 4]


def test_like_gives_devices_and_shardings_and_x64_is_used(path, run_python):
    source = """
        import sys
        import jax, numpy as np
        from jax._src import xla_bridge
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        from utilspace.jax import load_tree, save_tree

        print(xla_bridge.backends_are_initialized())
        jax.config.update("jax_enable_x64", True)
        first, second = jax.devices()
        rows = NamedSharding(Mesh(np.array([first, second]), ["x"]), PartitionSpec("x"))
        x = np.arange(100_000)
        with jax.default_device(second):
            loose = jax.device_put(x)
        keys = jax.device_put(jax.random.split(jax.random.key(0)), rows)
        tree = [jax.device_put(x, second), jax.device_put(x, rows), loose, keys]
        save_tree(sys.argv[1], tree)
        for old, new in zip(tree, load_tree(sys.argv[1], like=tree)):
            facts = {(a.dtype, a.sharding, a.committed) for a in (old, new)}
            print(len(facts) == 1 and (old == new).all())
        like = [jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=rows) for a in tree]
        print({a.sharding for a in load_tree(sys.argv[1], like=like)} == {rows})
        print(all(a.devices() == {first} for a in load_tree(sys.argv[1])))
    """
    assert (
        run_python(source, path, env=os.environ | TWO_DEVICES).split() == ["False"] + ["True"] * 6
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_saving_leaves_no_host_copies_behind(run_python):
    # A sharded array needs a host copy, as one on a GPU does, and JAX would cache it.
    source = """
        import gc, os, resource
        import jax, numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        from utilspace.jax import save_tree

        def resident():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * resource.getpagesize()

        rows = NamedSharding(Mesh(np.array(jax.devices()), ["x"]), PartitionSpec("x"))
        ones = np.ones(10_000_000, np.float32)
        tree = jax.block_until_ready([jax.device_put(ones, rows) for _ in range(4)])
        gc.disable()
        before = resident()
        save_tree(os.devnull, tree)
        print((resident() - before) / ones.nbytes)
    """
    assert float(run_python(source, env=os.environ | TWO_DEVICES)) < 1.5


@pytest.mark.gpu("jax")
def test_like_gives_each_array_its_device(path):
    tree = [jnp.ones((1000, 1000), jnp.bfloat16), jax.device_put(np.ones(2), jax.devices("cpu")[0])]
    found = round_trip(path, tree, like=tree)
    assert [x.device.platform for x in found] == ["gpu", "cpu"]
    assert (found[0] == 1).all()
    assert [x.device.platform for x in load_tree(path)] == ["gpu", "gpu"]
