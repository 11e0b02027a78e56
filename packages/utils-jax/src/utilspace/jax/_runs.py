"""`Checkpoints` over `jax.distributed`, with global arrays."""

from utilspace import core

from ._group import JaxGroup


class Checkpoints(core.Checkpoints):
    """`utilspace.core.Checkpoints` for all processes of `jax.distributed`, or one process.

    Each process writes its own shards of global arrays. An array on its own devices alone is
    taken to be replicated, and written once. Arrays load with the shardings in `like`, for which
    the result of `jax.eval_shape` will do. A step may donate the state right after `save`.

    JAX has no global generator: keep your key in the tree.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> with Checkpoints("runs/a", keep=2) as run:
        ...     run.save(500, {"w": jnp.ones(2), "key": jax.random.key(0)})
        ...     done, state = run.resume({"w": jnp.zeros(2), "key": jax.random.key(1)})
        >>> done, state["w"]
        (500, Array([1., 1.], dtype=float32))
    """

    __module__ = "utilspace.jax"

    _framework = "jax"
    _group = JaxGroup
