"""Short loops as the users of Flax, Equinox, optax and grain write them, resumed bit for bit."""

import functools

import equinox as eqx
import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import linen, nnx
from flax.training.train_state import TrainState

from utilspace.jax import Checkpoints, assert_resumes_exactly, assert_trees_close

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

TOKENS = np.arange(40, dtype=np.int32).reshape(10, 4) % 7
SCHEDULE = optax.warmup_cosine_decay_schedule(0.001, 0.1, 2, 9)
ADAMW = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(SCHEDULE))
OPTIMIZERS = {
    "adamw": ADAMW,
    "adafactor": optax.adafactor(0.01, min_dim_size_to_factor=4, momentum=0.9),
    "accumulating": optax.MultiSteps(optax.inject_hyperparams(optax.lion)(SCHEDULE), 2),
    "noisy": optax.apply_if_finite(optax.noisy_sgd(0.01, key=0), 3),
    "partitioned": optax.partition(
        {1: optax.adam(0.01, mu_dtype=jnp.bfloat16), 2: optax.sgd(0.01, 0.9)},
        lambda params: jax.tree.map(lambda x: min(x.ndim, 2), params),
    ),
}


def seed_for(folder):
    """A resume starts from other weights, so that it cannot pass on those that it has."""
    return len(Checkpoints(folder).steps())


def grain_batches(kind="dataset"):
    ahead = grain.ReadOptions(num_threads=2, prefetch_buffer_size=8)
    if kind == "loader":
        sampler = grain.samplers.IndexSampler(len(TOKENS), shuffle=True, seed=0)
        options = {"operations": [grain.transforms.Batch(3)], "read_options": ahead}
        return iter(grain.DataLoader(data_source=TOKENS, sampler=sampler, **options))
    data = grain.MapDataset.source(TOKENS).seed(0).shuffle().repeat()
    data = data.random_map(lambda x, generator: generator.permutation(x))
    return iter(data.to_iter_dataset(ahead).batch(3))


class Model(nnx.Module):
    def __init__(self, rngs, reverse=False):
        layers = {
            "embed": lambda: nnx.Embed(7, 8, rngs=rngs),
            "layers": lambda: nnx.List([nnx.Linear(8, 8, rngs=rngs) for _ in range(2)]),
            "norm": lambda: nnx.BatchNorm(8, rngs=rngs),
            "dropout": lambda: nnx.Dropout(0.2, rngs=rngs),
        }
        for name in sorted(layers, reverse=reverse):
            setattr(self, name, layers[name]())
        self.layers[1].bias = self.layers[0].bias
        self.head = self.embed

    def __call__(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = self.dropout(jnp.tanh(layer(x)))
        return self.head.attend(self.norm(x))


def nnx_state(seed, optimizer=ADAMW, reverse=False):
    model = Model(nnx.Rngs(seed), reverse)
    metrics = nnx.MultiMetric(loss=nnx.metrics.Average(), spread=nnx.metrics.Welford())
    optimizer = nnx.Optimizer(model, optimizer, wrt=nnx.Param)
    return {"model": model, "optimizer": optimizer, "metrics": metrics}


@nnx.jit
def nnx_step(tokens, model, optimizer, metrics):
    def loss_of(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(tokens), tokens).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    metrics.update(values=loss)


@pytest.mark.parametrize(
    ("optimizer", "is_abstract", "data"),
    [("adamw", False, "dataset"), ("adamw", True, "loader"), ("accumulating", True, "dataset")],
)
def test_nnx_with_ties_dropout_batch_norm_metrics_and_grain(optimizer, is_abstract, data):
    def train(folder, stop):
        seed, batches = seed_for(folder), grain_batches(data)
        build = functools.partial(nnx_state, seed, OPTIMIZERS[optimizer])
        state = nnx.eval_shape(build) if is_abstract and seed else build()
        with Checkpoints(folder) as run:
            done, _ = run.resume([state, batches])
            for _ in range(done, stop):
                nnx_step(next(batches), **state)
            run.save(stop, [state, batches])
        model = state["model"]
        assert model.head is model.embed and model.layers[0].bias is model.layers[1].bias
        return model(TOKENS), state["metrics"].compute()

    assert_resumes_exactly(train, 6)


def test_nnx_split_into_a_graph_and_its_state():
    def train(folder, stop):
        graph, state = nnx.split(nnx_state(seed_for(folder)))
        with Checkpoints(folder) as run:
            done, _ = run.resume(state)
            objects = nnx.merge(graph, state)
            for step in range(done, stop):
                nnx_step(TOKENS[step : step + 3], **objects)
            run.save(stop, nnx.state(objects))

    assert_resumes_exactly(train, 3)


@pytest.mark.parametrize("form", ["state", "pure dict"])
@pytest.mark.parametrize("like", ["objects", "abstract objects", "state"])
def test_an_nnx_run_that_orbax_saved_goes_on_exactly(tmp_path, form, like):
    def advance(state, steps):
        for step in steps:
            nnx_step(TOKENS[step : step + 3], **state)

    theirs = nnx_state(0)
    advance(theirs, range(3))
    saved = nnx.state(theirs) if form == "state" else nnx.to_pure_dict(nnx.state(theirs))
    with ocp.CheckpointManager(tmp_path / "orbax") as manager:
        manager.save(3, args=ocp.args.StandardSave(saved))
    advance(theirs, range(3, 6))

    build = functools.partial(nnx_state, 1, reverse=True)
    ours = nnx.eval_shape(build) if like == "abstract objects" else build()
    tree = nnx.state(ours) if like == "state" else ours
    done, _ = Checkpoints(tmp_path / "ours").resume(tree, start_from=tmp_path / "orbax")
    if like == "state":
        nnx.update(ours, tree)
    advance(ours, range(done, 6))
    assert done == 3
    assert_trees_close(ours, theirs, rtol=0, atol=0, check_dtype=True)


def test_a_filtered_equinox_model_and_optaxs_empty_states_from_orbax(tmp_path):
    def make(seed):
        model = eqx.nn.Sequential(
            [eqx.nn.MLP(2, 1, 2, 1, key=jax.random.key(seed)), eqx.nn.Dropout()]
        )
        return {"model": model, "moments": optax.adamw(0.1).init(eqx.filter(model, eqx.is_array))}

    with ocp.CheckpointManager(tmp_path / "orbax") as manager:
        manager.save(3, args=ocp.args.StandardSave(eqx.filter(make(0), eqx.is_array)))
    _, found = Checkpoints(tmp_path / "ours").resume(make(1), start_from=tmp_path / "orbax")
    assert eqx.tree_equal(found, make(0))


class Net(eqx.Module):
    mlp: eqx.nn.MLP
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout

    def __init__(self, key):
        self.mlp = eqx.nn.MLP(4, 4, 8, 1, activation=jax.nn.gelu, key=key)
        self.norm = eqx.nn.BatchNorm(4, "batch", mode="ema")
        self.dropout = eqx.nn.Dropout(0.2)

    def __call__(self, x, statistics, key):
        x, statistics = self.norm(self.mlp(x), statistics)
        return self.dropout(x, key=key), statistics


@eqx.filter_jit(donate="all-except-first")
def equinox_step(inputs, model, statistics, moments, key):
    (batch, optimizer), (key, dropout) = inputs, jax.random.split(key)

    def loss_of(model):
        each = jax.vmap(model, (0, None, None), (0, None), axis_name="batch")
        outputs, new = each(batch / 7, statistics, dropout)
        return jnp.square(outputs - 1).mean(), new

    gradients, statistics = eqx.filter_grad(loss_of, has_aux=True)(model)
    updates, moments = optimizer.update(gradients, moments, eqx.filter(model, eqx.is_inexact_array))
    return eqx.apply_updates(model, updates), statistics, moments, key


@pytest.mark.parametrize("name", ["adamw", "adafactor", "accumulating", "noisy"])
def test_equinox_with_optax_and_grain(name):
    def train(folder, stop):
        key, optimizer = jax.random.key(seed_for(folder)), OPTIMIZERS[name]
        model, statistics = eqx.nn.make_with_state(Net)(key)
        moments = optimizer.init(eqx.filter(model, eqx.is_inexact_array))
        state = jax.tree.map(
            lambda x: x.copy() if eqx.is_array(x) else x, (model, statistics, moments, key)
        )
        with Checkpoints(folder) as run:
            done, (state, batches) = run.resume((state, grain_batches()))
            for step in range(done + 1, stop + 1):
                state = equinox_step((next(batches), optimizer), *state)
                run.save(step, (state, batches))

    assert_resumes_exactly(train, 5)


LINEN = linen.Sequential([linen.Dense(4, param_dtype=jnp.bfloat16), linen.LayerNorm()])


@jax.jit
def linen_step(state):
    def loss_of(params):
        return jnp.square(LINEN.apply(params, TOKENS + state.step) - 1).mean()

    return state.apply_gradients(grads=jax.grad(loss_of)(state.params))


def test_a_train_state_of_linen_in_bfloat16():
    def train(folder, stop):
        params = LINEN.init(jax.random.key(seed_for(folder)), TOKENS)
        state = TrainState.create(apply_fn=None, params=params, tx=OPTIMIZERS["partitioned"])
        with Checkpoints(folder) as run:
            _, state = run.resume(state)
            while state.step < stop:
                state = linen_step(state)
            run.save(stop, state)

    assert_resumes_exactly(train, 4)
