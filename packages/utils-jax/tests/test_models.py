"""Stock models of Equinox and Flax, and the other things of JAX that a checkpoint holds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import utilspace.core
from utilspace.jax import assert_trees_close, load_tree, pp, save_tree, tree_summary

EXACT = {"rtol": 0, "atol": 0, "check_dtype": True}
X = np.float32([1, 2])

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # theirs, of JAX's names


@pytest.fixture(params=["state.npz", "state.safetensors"])
def path(tmp_path, request):
    return tmp_path / request.param


def test_an_equinox_mlp(path):
    eqx = pytest.importorskip("equinox")

    def make(seed):
        return eqx.nn.MLP(2, 2, 2, depth=1, key=jax.random.key(seed))

    saved = make(0)
    save_tree(path, saved)
    for like in make(1), eqx.filter_eval_shape(make, 1):
        assert load_tree(path, like=like)(X).tolist() == saved(X).tolist()
    assert load_tree(path)["activation"] == "relu"
    arrays, rest = eqx.partition(make(1), eqx.is_array)
    assert eqx.combine(load_tree(path, like=arrays), rest)(X).tolist() == saved(X).tolist()


def test_an_equinox_model_with_state(path):
    eqx = pytest.importorskip("equinox")

    def make():
        return eqx.nn.make_with_state(eqx.nn.SpectralNorm)(
            eqx.nn.Linear(2, 2, key=jax.random.key(0)), "weight", 0, key=jax.random.key(1)
        )

    model, state = make()
    state = jax.tree.map(lambda x: x + 1, state)
    save_tree(path, (model, state))
    assert_trees_close(load_tree(path, like=make()), (model, state), **EXACT)


def test_a_flax_train_state_with_optax(path):
    linen, optax = pytest.importorskip("flax.linen"), pytest.importorskip("optax")
    from flax.training.train_state import TrainState

    model, tx = linen.Dense(2), optax.chain(optax.clip(1.0), optax.adamw(0.1))

    def make():
        return TrainState.create(
            apply_fn=model.apply, params=model.init(jax.random.key(0), X), tx=tx
        )

    @jax.jit
    def step(state):
        grads = jax.grad(lambda params: state.apply_fn(params, X).sum())(state.params)
        return state.apply_gradients(grads=grads)

    saved = step(make())
    save_tree(path, saved)
    for like in make(), jax.eval_shape(make):
        assert_trees_close(step(load_tree(path, like=like)), step(saved), **EXACT)


def test_a_flax_nnx_model_with_its_optimizer_and_random_streams(path):
    nnx, optax = pytest.importorskip("flax.nnx"), pytest.importorskip("optax")
    if not hasattr(nnx, "Pytree"):
        pytest.skip("modules are pytrees from Flax 0.12 on")

    def make(seed):
        rngs = nnx.Rngs(seed)
        model = nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), nnx.relu, nnx.Dropout(0.5, rngs=rngs))
        return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

    saved, fresh = make(0), make(1)
    saved[0](X)
    save_tree(path, saved)
    found = load_tree(path, like=fresh)
    assert_trees_close(found, saved, **EXACT)
    assert found[0](X).tolist() == saved[0](X).tolist()
    save_tree(path, nnx.state(saved))
    nnx.update(fresh, load_tree(path, like=nnx.state(fresh)))
    assert_trees_close(fresh, saved, **EXACT)


def test_dtypes_and_devices(path):
    device = jax.devices("cpu")[0]
    save_tree(path, [jnp.bfloat16, device])
    assert load_tree(path) == [np.dtype(jnp.bfloat16), device]
    assert load_tree(path, like=[jnp.bfloat16, device])[0] is jnp.bfloat16
    assert utilspace.core.load_tree(path)[1] == "cpu:0"


def test_cast_gives_jax_arrays_and_leaves_keys_alone(path):
    save_tree(path, [np.array([1.5]), np.array([7]), jax.random.key(0)])
    like = [jnp.zeros(1, jnp.bfloat16), jax.ShapeDtypeStruct((1,), np.int32), jax.random.key(1)]
    found = load_tree(path, like=like, cast=True)
    assert all(isinstance(x, jax.Array) for x in found)
    expected = [jnp.array([1.5], jnp.bfloat16), jnp.array([7]), jax.random.key(0)]
    assert_trees_close(found, expected, **EXACT)


def test_a_summary_takes_abstract_arrays():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("x",))
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    tree = jax.eval_shape(lambda: [jnp.ones((4, 8), jnp.bfloat16), jax.random.key(0)])
    summary = tree_summary([*tree, jax.ShapeDtypeStruct((2,), np.int8, sharding=rows)])
    assert (summary.size, summary.nbytes) == (35, 64 + 8 + 2)
    assert [leaf.sharding for leaf in summary] == [None, None, "P('x') on x=1"]
    assert jax.jit(lambda x: tree_summary(x).size)(X) == 2


def test_pp_prints_the_values_under_jit_and_grad(capsys):
    def loss(x):
        pp("x", x)
        pp("pair", [x[0], 5.0])
        return x.sum()

    for function in jax.jit(loss), jax.grad(loss), jax.jit(jax.grad(loss)):
        function(X)
        jax.effects_barrier()
        assert capsys.readouterr().out == "x (2)\n[1. 2.]\npair (2)\n[1. 5.]\n"
