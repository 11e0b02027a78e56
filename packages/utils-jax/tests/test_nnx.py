"""Flax NNX's objects are live objects."""

import shutil
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import pytest

from utilspace.jax import Checkpoints, assert_trees_close

nnx, optax = pytest.importorskip("flax.nnx"), pytest.importorskip("optax")

same = partial(assert_trees_close, rtol=0, atol=0, check_dtype=True)


@pytest.fixture
def resume(tmp_path):
    def resume(tree, like):
        with Checkpoints(tmp_path) as run:
            run.save(1, {"model": tree})
            run.resume({"model": like})
        return like

    return resume


class Model(nnx.Module):
    def __init__(self, seed):
        self.w = nnx.Param(jnp.full(4, seed, jnp.float32))
        self.tied = self.w
        self.layers = nnx.List([nnx.Dropout(0.5, rngs=nnx.Rngs(seed)), nnx.Dropout(0.0)])
        self.calls = nnx.Variable(jnp.zeros((), jnp.int32))
        self.bias = nnx.data(None)


def train(folder, stop, seed):
    """No sum is rounded, so every machine gives the same bits."""
    model = Model(seed)
    rule = optax.sgd(optax.piecewise_constant_schedule(0.5, {2: 0.5, 4: 0.5}), momentum=0.5)
    state = {"model": model, "optimizer": nnx.Optimizer(model, rule, wrt=nnx.Param)}
    with Checkpoints(folder) as run:
        for _ in range(run.resume(state)[0], stop):
            gradients = nnx.grad(lambda m: (m.layers[0](m.w[...]) + m.tied[...]).sum())(model)
            state["optimizer"].update(model, gradients)
            model.calls[...] += 1
        run.save(stop, state)
    return state


def test_a_run_that_release_1_2_saved_at_step_3_goes_on_exactly(tmp_path):
    earlier = shutil.copytree(Path(__file__).parent / "fixtures/nnx-run-v1", tmp_path / "earlier")
    found = train(earlier, 6, seed=1)
    same(found, train(tmp_path / "unbroken", 6, seed=0))
    assert found["model"].tied is found["model"].w


@pytest.mark.parametrize("form", [lambda x: x, nnx.state, lambda x: nnx.to_pure_dict(nnx.state(x))])
@pytest.mark.parametrize("is_abstract", [False, True])
def test_a_model_takes_its_own_state_or_what_flax_makes_of_it(resume, form, is_abstract):
    like = nnx.eval_shape(partial(Model, 0)) if is_abstract else Model(0)
    variable = like.w
    same(resume(form(Model(1)), like), Model(1))
    assert like.w is like.tied is variable


def test_an_object_that_is_no_pytree(resume):
    class Plain(nnx.Module, pytree=False):
        def __init__(self, seed):
            self.parts, self.array, self.activation = [Model(seed)], jnp.full(1, seed), jnp.tanh

    like = Plain(0)
    part = like.parts[0]
    same(resume(Plain(1), like).array, jnp.full(1, 1))
    same(part, Model(1))


def test_what_an_object_has_no_place_for_is_refused(resume):
    with pytest.raises(ValueError, match=r"model\[0\] is in the file but not in `like`"):
        resume(nnx.List([jnp.ones(1)]), nnx.List([]))


def test_variables_that_were_distinct_come_back_distinct(resume):
    untied, like = Model(1), Model(0)
    untied.tied = nnx.Param(jnp.full(4, 7.0))
    same(resume(untied, like), untied)
    assert like.tied is not like.w
    assert type(like.tied) is type(like.w) is nnx.Param


def test_a_cycle_is_refused_by_its_path(resume):
    model = Model(0)
    model.layers[1].parent = model
    with pytest.raises(ValueError, match=r"model.layers\[1\].parent: it contains itself"):
        resume(model, None)
