"""`Checkpoints` over `jax.distributed`, with global arrays."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from utilspace import core
from utilspace.core.backend import check_resuming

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


def assert_resumes_exactly(
    train: Callable[[Any, int], object],
    steps: int,
    *,
    stops: Iterable[int] | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> None:
    """`utilspace.core.assert_resumes_exactly` for all ranks of `jax.distributed`.

    Every rank calls it, once the group is set up, and a failed check is raised on all. What each
    rank saves and returns is compared, sharded arrays too. Ranks on several machines need a
    `folder` that they share. One process needs no group.

    Examples:
        >>> def train(folder, stop):
        ...     with Checkpoints(folder) as run:
        ...         done, state = run.resume({"w": 1.0})
        ...         for step in range(done + 1, stop + 1):
        ...             state["w"] /= step + 1
        ...         run.save(stop, state)
        >>> assert_resumes_exactly(train, 4)
    """
    check_resuming(Checkpoints, train, steps, stops, folder)
