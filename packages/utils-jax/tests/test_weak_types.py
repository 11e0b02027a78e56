"""A weakly typed array promotes no other, so a resumed run needs it back as such."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from utilspace import core
from utilspace.jax import Checkpoints, PerRank, assert_trees_close, load_tree, save_tree

FIXTURES = Path(__file__).parent / "fixtures"
PLATFORMS = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu("jax"))]


def weak_types(tree):
    return [leaf.weak_type for leaf in jax.tree.leaves(tree)]


@pytest.mark.parametrize("rate", [0.003, jnp.asarray(0.003), jnp.full(64, 0.003)])
def test_a_bfloat16_run_resumes_exactly(tmp_path, rate):
    @jax.jit
    def step(state):
        w, rate, mean = state
        return w - rate * jnp.sin(w), rate * 0.99, 0.9 * mean + w.astype("f4").mean()

    def train(folder, steps):
        with Checkpoints(tmp_path / folder) as run:
            done, state = run.resume((jnp.linspace(1, 3, 64, dtype="bfloat16"), rate, 0.0))
            assert not done or weak_types(state) == [False, True, False]
            for _ in range(done, steps):
                state = step(state)
            run.save(steps, state)
        return state

    train("broken", 5)
    resumed = train("broken", 10)
    assert_trees_close(resumed, train("unbroken", 10), rtol=0, atol=0, check_dtype=True)
    assert resumed[0].dtype == "bfloat16"


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_every_bit_and_the_placement_come_back(tmp_path, name, platform):
    weak = [jnp.asarray(x) for x in (-0.0, np.nan, 1e-42, 7, 1j)] + [jnp.full((0, 2), 1.0)]
    tree = [*weak, jnp.float32(1), jax.device_put(jnp.full(3, 2.0), jax.devices(platform)[0])]
    save_tree(tmp_path / name, tree)
    for like in None, tree, jax.eval_shape(lambda: tree):
        loaded = load_tree(tmp_path / name, like=like)
        assert weak_types(loaded) == [True] * 6 + [False, True]
        assert [x.tobytes() for x in loaded] == [x.tobytes() for x in tree]
    placements = [(x.committed, x.sharding) for x in load_tree(tmp_path / name, like=tree)]
    assert placements == [(x.committed, x.sharding) for x in tree]


@pytest.mark.parametrize("setting", ["disable_jit", "debug_nans", "debug_infs", "set_mesh"])
def test_the_callers_settings_do_not_matter(tmp_path, setting):
    if not hasattr(jax, setting):
        pytest.skip(f"this JAX has no {setting}")
    value = True
    if setting == "set_mesh":
        value = jax.make_mesh((1,), ("x",))
    tree = [jnp.asarray(np.inf), jnp.asarray(np.nan)]
    save_tree(tmp_path / "a.npz", tree)
    with getattr(jax, setting)(value):
        loaded = load_tree(tmp_path / "a.npz", like=tree)
    assert [(x.weak_type, x.committed) for x in loaded] == [(True, False)] * 2


def test_a_cast_gives_a_strong_type_and_numpy_has_no_other(tmp_path):
    save_tree(tmp_path / "a.npz", jnp.asarray(0.5))
    cast = load_tree(tmp_path / "a.npz", like=jnp.bfloat16(0), cast=True)
    assert (cast.dtype, cast.weak_type) == ("bfloat16", False)
    assert type(core.load_tree(tmp_path / "a.npz")) is np.ndarray


def test_through_ties_per_rank_and_the_command(tmp_path, run_python):
    rate = jnp.asarray(0.5)
    with Checkpoints(tmp_path / "run") as run:
        run.save(1, [rate, rate, jnp.float32(1), PerRank(jnp.asarray(2))])
        *common, own = run.load()
    assert weak_types([common, own.value]) == [True, True, False, True]
    command = "import runpy; runpy.run_module('utilspace.core', run_name='__main__')"
    run_python(command, "convert", "run", "a.safetensors", cwd=tmp_path)
    assert weak_types(load_tree(tmp_path / "a.safetensors")) == [True, True, False, True]


@pytest.mark.parametrize("name", ["weak.npz", "weak-run"])
def test_stored_files_still_load(name):
    loaded = load_tree(FIXTURES / name)
    assert (loaded, weak_types(loaded)) == ([0.5, 2], [True, False])
