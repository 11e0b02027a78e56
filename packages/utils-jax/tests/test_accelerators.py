"""What JAX does on GPUs and TPUs. On the CPU, int4 and `pinned_host` take the same paths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import SingleDeviceSharding

from utilspace.core._arrays.specs import ArraySpec
from utilspace.core._frameworks.jax import building, staging
from utilspace.jax import Checkpoints, load_tree, save_tree


@pytest.fixture(autouse=True, params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu("jax"))])
def device(request):
    device = jax.devices(request.param)[0]
    with jax.default_device(device):
        yield device


@pytest.fixture
def offloaded(device):
    if "pinned_host" not in [memory.kind for memory in device.addressable_memories()]:
        pytest.skip("this JAX has no pinned memory here")
    return SingleDeviceSharding(device, memory_kind="pinned_host")


class Holder:
    def __init__(self, **arrays):
        self.arrays = arrays

    def state_dict(self):
        return self.arrays

    def load_state_dict(self, state):
        self.arrays = state


@pytest.mark.parametrize("background", [True, False])
def test_all_transfers_start_before_the_first_wait(tmp_path, monkeypatch, background):
    tree = [jnp.full(16, n, jnp.int4) for n in range(8)]
    kind, events = type(tree[0]), []
    start, fetch = kind.copy_to_host_async, kind._value.fget
    monkeypatch.setattr(kind, "copy_to_host_async", lambda x: events.append("start") or start(x))
    monkeypatch.setattr(kind, "_value", property(lambda x: events.append("wait") or fetch(x)))
    with Checkpoints(tmp_path, background=background) as run:
        run.save(1, tree)
    assert events == ["start"] * 8 + ["wait"] * 8
    assert all(x._npy_value is None for x in tree)  # or the host's copy would stay for good
    assert [x.tolist() for x in run.load()] == [[n] * 16 for n in range(8)]


@pytest.mark.parametrize("background", [True, False])
@pytest.mark.parametrize("level", ["disallow", "disallow_explicit"])
def test_under_the_transfer_guard(tmp_path, level, background):
    def plain(tree):
        return [jax.random.key_data(tree[0]).tolist(), *(x.tolist() for x in tree[1:])]

    tree = [jax.random.key(3), jnp.asarray(0.5), jnp.arange(3, dtype=jnp.int8).astype(jnp.int4)]
    abstract, count = jax.eval_shape(lambda: tree), jnp.asarray(2, jnp.int4)
    building._is_known.cache_clear()
    with Checkpoints(tmp_path, background=background) as run, jax.transfer_guard(level):
        run.save(1, tree, metrics={"loss": tree[1], "count": count})
        save_tree(tmp_path / "a.npz", tree)
        found = [run.resume(tree)[1], run.resume(abstract)[1], load_tree(tmp_path / "a.npz")]
    for each in found:
        assert all(isinstance(x, jax.Array) for x in each) and plain(each) == plain(tree)


@pytest.mark.parametrize("weak", [False, True])
def test_offloaded_state_stays_on_the_host(tmp_path, offloaded, weak):
    moments = jax.device_put(jnp.full(4, 2.0, None if weak else "float32"), offloaded)
    with Checkpoints(tmp_path) as run:
        run.save(1, [moments, Holder(lazy=moments)])
        for like in moments, jax.ShapeDtypeStruct((4,), "float32"):
            found, holder = run.resume([like, Holder()])[1]
            for x in found, holder.arrays["lazy"]:
                assert (x.sharding.memory_kind, x.weak_type) == ("pinned_host", moments.weak_type)
                assert x.tolist() == [2] * 4


def test_a_snapshot_is_no_view_of_offloaded_state(offloaded):
    """A GPU refuses to donate an array while NumPy views it."""
    moments = jax.device_put(np.ones(1024, "f4"), offloaded)
    [values] = staging.JaxStager().copy_out([moments], [ArraySpec((1024,), moments.dtype)])()
    assert values.ctypes.data != moments.unsafe_buffer_pointer() and values.all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32", "complex64"])
def test_a_checksum_changes_with_any_value_and_with_the_order(dtype):
    x = np.array([1, 0, 0, 1, 1, 0, 1, 0])
    others = [x, np.roll(x, 1), x[::-1], *(x ^ row for row in np.eye(8, dtype=int))]
    same, *sums = staging.checksums([jnp.asarray(each, dtype) for each in [x, *others]])
    assert same == sums[0] and len(set(sums)) == len(sums)
