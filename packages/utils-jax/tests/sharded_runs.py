"""Checkpoints on one of two real processes with two devices each.

Run `python sharded_runs.py ADDRESS RANK FOLDER SCENARIO...` for both ranks.
"""

import functools
import os
import signal
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from utilspace import core
from utilspace.jax import (
    Checkpoints,
    PerRank,
    Preemption,
    all_reduce,
    assert_resumes_exactly,
    batch_indices,
)

ADDRESS, RANK, FOLDER = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
jax.config.update("jax_cpu_collectives_implementation", "gloo")  # older JAX has no default
jax.distributed.initialize(ADDRESS, 2, RANK, coordinator_bind_address=ADDRESS)
MESH = Mesh(np.reshape(jax.devices(), (2, 2)), ("hosts", "devices"))
DATA = np.linspace(-1, 1, 400, dtype=np.float32).reshape(50, 8)
warnings.simplefilter("error", RuntimeWarning)


def place(array, *axes, mesh=MESH):
    return jax.make_array_from_callback(
        array.shape, NamedSharding(mesh, P(*axes)), array.__getitem__
    )


def place_keys(seed, *axes):
    data = jax.random.key_data(jax.random.split(jax.random.key(seed), 4))
    return jax.random.wrap_key_data(place(np.asarray(data), *axes))


@functools.partial(jax.jit, donate_argnums=0)
def train_step(state, batch):
    key, dropout = jax.random.split(state["key"])
    mask = jax.random.bernoulli(dropout, 0.8, batch.shape)
    gradient = jax.grad(lambda w: jnp.tanh((batch * mask) @ w - 1).mean())(state["w"])
    moment = 0.9 * state["moment"] + gradient
    new = {"w": state["w"] - 0.1 * moment, "moment": moment}
    sharding = NamedSharding(MESH, P("hosts", "devices"))
    return {"key": key, **jax.lax.with_sharding_constraint(new, sharding)}


def train(name, trouble=None):
    np.random.seed(RANK)
    state = {part: place(np.zeros((8, 4), "f4"), "hosts", "devices") for part in ("w", "moment")}
    state["key"] = jax.random.wrap_key_data(place(np.zeros(2, np.uint32)))
    with Checkpoints(FOLDER / name, keep=2) as run, Preemption() as preemption:
        done, (state, seen) = run.resume((state, PerRank(0)))
        for step, indices in zip(
            range(done + 1, 13), batch_indices(50, 8, start=done), strict=False
        ):
            local = DATA[indices] + np.random.rand(4, 8).astype("f4")
            batch = jax.make_array_from_process_local_data(NamedSharding(MESH, P("hosts")), local)
            state = train_step(state, batch)
            if jax.__version_info__ < (0, 5):  # its gloo mixes up collectives that overlap
                jax.block_until_ready(state)
            seen.value += int(indices.sum())
            if (RANK, step, trouble) == (1, 3, "signal"):
                signal.raise_signal(signal.SIGTERM)
            if (step, trouble) == (8, "kill"):
                run.wait()
                os.fsync = lambda descriptor: die()
            stop = preemption.requested()
            if stop or step % 4 == 0:
                run.save(step, (state, seen))
            if stop:
                break
    return done


def die():
    """Kill both in the middle of the save, as a launcher would once either has died."""
    while len(list(FOLDER.glob("broken/step-000000008/*.data"))) < 2:
        os.sched_yield()
    os.kill(os.getpid(), signal.SIGKILL)


def until_killed():
    train("unbroken")
    train("broken", "signal")
    print("resumed after", train("broken", "kill"))


def to_the_end():
    assert train("broken") == 4


def layouts():
    values = np.arange(64).reshape(8, 8).astype(jnp.bfloat16)
    specs = [(), ("hosts",), (None, "devices"), ("devices", "hosts"), (("devices", "hosts"),)]
    with Checkpoints(FOLDER / "layouts") as run:
        for step, spec in enumerate(specs):
            tree = {"w": place(values, *spec), "keys": place_keys(step, *spec[:1])}
            run.save(step, tree | {"local": jnp.arange(3), "nan": place(np.full(2, np.nan, "f4"))})
            other = specs[step - 2]
            like = {"w": place(0 * values, *other), "keys": place_keys(9, *other[:1])}
            loaded = run.load(like=like | {"local": jnp.zeros(3), "nan": place(np.zeros(2, "f4"))})
            expected = place(values, *other), jax.random.key_data(place_keys(step, *other[:1]))
            for x, y in zip(
                (loaded["w"], jax.random.key_data(loaded["keys"])), expected, strict=True
            ):
                assert (x.dtype, x.sharding.is_equivalent_to(y.sharding, x.ndim)) == (y.dtype, True)
                for ours, theirs in zip(x.addressable_shards, y.addressable_shards, strict=True):
                    assert np.array_equal(ours.data, theirs.data)
            assert np.array_equal(core.load_tree(run.path(step), select="w"), values)

        total = PerRank(place(values, None, "devices"))  # each process has all of it
        run.save(8, total)
        assert np.array_equal(run.load().value, values)

        run.save(9, [place(np.ones(250_000, "f4")), place(np.ones(250_000, "f4"))])
        sizes = [path.stat().st_size for path in run.path(9).glob("*.data")]
        assert len(sizes) == 2 and all(1e6 < size < 1.1e6 for size in sizes), sizes


def weak_types():
    sharding = NamedSharding(MESH, P("hosts", "devices"))
    rates = jax.jit(lambda: jnp.full((4, 4), 0.5), out_shardings=sharding)()
    tree = {"rates": rates, "own": PerRank([jnp.asarray(1.0), jnp.float32(1)][RANK])}
    with Checkpoints(FOLDER / "weak") as run:
        run.save(1, tree)
        _, loaded = run.resume(tree)
    assert (loaded["rates"].weak_type, loaded["rates"].sharding) == (True, sharding)
    assert loaded["own"].value.weak_type == (RANK == 0)
    assert loaded["rates"].sum() == 8


def resume_check():
    def train(folder, stop):
        with Checkpoints(folder) as run:
            done, w = run.resume(place(np.zeros((2, 2), "f4"), "hosts", "devices"))
            run.save(stop, w + (stop - done))
        return RANK * done * is_faulty

    for is_faulty in False, True:
        try:
            assert_resumes_exactly(train, 2)
            failure = ""
        except AssertionError as error:
            failure = str(error)
        assert failure.endswith("returned: 1 vs 0, 1 apart on rank 1") if is_faulty else not failure


def global_totals():
    terms = {"sums": place(np.ones(2, "f4")), "count": place(np.array(2**30, "i4"))}
    saved, totals, stats = [core.NumbersDict(), core.Stats()], core.NumbersDict(), core.Stats()
    saved[0].update(terms | {"large": terms["count"], "own": jnp.ones(())})
    saved[0].update({"large": terms["count"]})
    saved[1].update(terms["sums"])
    with Checkpoints(FOLDER / "totals") as run:
        run.save(1, saved)
        run.resume([totals, stats])
    for times in 1, 2:
        expected = {"sums": [times] * 2, "count": times * 2**30, "large": 2**31, "own": 2}
        assert {key: x.tolist() for key, x in all_reduce(totals).items()} == expected
        assert all_reduce(stats).total_data_len == 2
        totals.update(terms)
    totals.update({"sums": 1.0})
    refusal = ""
    try:
        all_reduce(totals)
    except ValueError as error:
        refusal = str(error)
    assert "found a sum of both" in refusal


def accelerator_paths():
    """Offloaded shards stay so. int8 takes a GPU's path, where replicas are compared by JAX."""
    kinds = [memory.kind for memory in jax.local_devices()[0].addressable_memories()]
    kind = "pinned_host" if "pinned_host" in kinds else kinds[0]  # older JAX has none on the CPU
    offloaded = NamedSharding(MESH, P("hosts"), memory_kind=kind)
    moments = jax.make_array_from_callback((8,), offloaded, np.arange(8, dtype="f4").__getitem__)
    same, own = jnp.ones(500_000, jnp.int8), jnp.ones(500_000, jnp.int8).at[-1].set(RANK)
    tree = [moments, same, own, place_keys(0, "hosts")]
    with Checkpoints(FOLDER / "accelerator") as run, jax.transfer_guard("disallow_explicit"):
        run.save(1, tree)
        _, found = run.resume(tree)
    assert found[0].sharding == offloaded
    assert {x.data.sharding.memory_kind for x in found[0].addressable_shards} == {kind}
    assert found[0].addressable_data(0).tolist() == [4 * RANK + n for n in range(4)]
    assert found[2][-1] == RANK
    assert 1.5e6 < sum(path.stat().st_size for path in run.path(1).glob("*.data")) < 1.6e6


for scenario in sys.argv[4:]:
    globals()[scenario]()
jax.distributed.shutdown()
