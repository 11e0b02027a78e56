"""Fit a small network to a noisy sine with JAX. Stop or kill it at any time; it resumes exactly.

Usage: python train_jax.py [STEPS], or srun -n 2 python train_jax.py [STEPS]
"""

import sys

import jax
import jax.numpy as jnp

from utilspace import jax as utils

Params = dict[str, jax.Array]


def predict(params: Params, x: jax.Array) -> jax.Array:
    """Apply one hidden layer to a vector of inputs."""
    return jnp.tanh(x[:, None] * params["slopes"] + params["offsets"]) @ params["weights"]


@jax.jit
def train_step(params: Params, key: jax.Array) -> tuple[Params, jax.Array]:
    """Draw a batch and descend on it; return the new weights and the next key."""
    key, x_key, noise_key = jax.random.split(key, 3)
    x = jax.random.uniform(x_key, (128,), minval=-3, maxval=3)
    y = jnp.sin(2 * x) + 0.05 * jax.random.normal(noise_key, x.shape)
    grads = jax.grad(lambda p: jnp.mean((predict(p, x) - y) ** 2))(params)
    return utils.tree_map(lambda p, g: p - 0.03 * g, params, grads), key


def main(steps: int = 2500) -> None:
    """Train up to the given step, with the hidden units sharded over all devices."""
    rank, size = utils.get_rank(), utils.get_world_size()
    if size > 1:
        jax.distributed.initialize(num_processes=size, process_id=rank)
    mesh = jax.sharding.Mesh(jax.devices(), "units")
    sharded = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("units"))
    key, init_key = jax.random.split(utils.seed_all(0))
    slopes, offsets = 2 * jax.random.normal(init_key, (2, 24))
    params = {"slopes": slopes, "offsets": offsets, "weights": jnp.zeros(24)}
    params = utils.move_to_device(params, sharded)

    with utils.Checkpoints("runs/jax", keep=2) as run, utils.Preemption() as preemption:
        done, (params, key) = run.resume((params, key))
        print(f"rank {rank} starts after step {done}")
        for step in range(done + 1, steps + 1):
            params, key = train_step(params, key)
            stop = preemption.requested()
            if stop or step % 500 == 0 or step == steps:
                run.save(step, (params, key))
            if stop:
                break

    x = jnp.linspace(-2.5, 2.5, 6)
    print(f"largest error: {jnp.abs(predict(params, x) - jnp.sin(2 * x)).max():.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
