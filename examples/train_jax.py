"""Learn to predict text with JAX. Stop or kill it at any time; it resumes exactly.

Usage: python train_jax.py [STEPS], or srun -n 2 python train_jax.py [STEPS]
"""

import sys
from pydoc_data.topics import topics

import jax
import jax.numpy as jnp
import numpy as np

from utilspace import jax as utils

Params = dict[str, jax.Array]

CONTEXT = 4  # bytes from which the next is predicted


def loss_of(params: Params, windows: jax.Array) -> jax.Array:
    """Return the mean loss, in nats, of predicting the last byte of each window."""
    hidden = jnp.tanh(params["embeddings"][jnp.arange(CONTEXT), windows[:, :-1]].sum(1))
    scores = jax.nn.log_softmax(hidden @ params["output"])
    return -jnp.take_along_axis(scores, windows[:, -1:], axis=1).mean()


@jax.jit
def train_step(params: Params, windows: jax.Array) -> Params:
    """Descend on one batch."""
    return utils.tree_map(lambda p, g: p - 0.5 * g, params, jax.grad(loss_of)(params, windows))


def main(steps: int = 1000) -> None:
    """Train on Python's own manual up to the given step, with batches sharded over all devices."""
    rank, size = utils.get_rank(), utils.get_world_size()
    if size > 1:
        jax.distributed.initialize(num_processes=size, process_id=rank)
    mesh = jax.sharding.Mesh(jax.devices(), "data")
    rows = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    text = np.frombuffer(topics["types"].encode(), np.uint8)
    data = np.lib.stride_tricks.sliding_window_view(text, CONTEXT + 1)
    data, held_out = data[:-1000], data[-1000:]
    embeddings = 0.3 * jax.random.normal(utils.seed_all(0), (CONTEXT, 256, 32))
    params = {"embeddings": embeddings, "output": jnp.zeros((32, 256))}
    params = utils.move_to_device(params, jax.NamedSharding(mesh, jax.sharding.PartitionSpec()))

    with utils.Checkpoints("runs/jax", keep=2) as run, utils.Preemption() as preemption:
        done, params = run.resume(params)
        print(f"rank {rank} starts after step {done}")
        batches = utils.batch_indices(len(data), 64 * jax.device_count(), start=done)
        for step, indices in zip(range(done + 1, steps + 1), batches, strict=False):
            params = train_step(params, jax.make_array_from_process_local_data(rows, data[indices]))
            stop = preemption.requested()
            if stop or step % 500 == 0 or step == steps:
                run.save(step, params)
            if stop:
                break

    print(f"held-out loss: {jax.jit(loss_of)(params, held_out):.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
