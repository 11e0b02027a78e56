"""Stopping all processes of `jax.distributed` at the same step."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from utilspace import core
from utilspace.core.backend import requested_on_any_rank

from ._runtime import process_count, use_mesh


class Preemption(core.Preemption):
    """Within a `with` block, note a scheduler's warning, and stop all processes at the same step.

    This is `utilspace.core.Preemption`, with the same arguments, for the processes that joined by
    `jax.distributed.initialize`. `requested()` turns true in all of them when any one was
    signalled or is out of time, so each must call it once a step, outside `jit`. It costs one
    small collective, which waits for the computations that were dispatched before it.

    `jax.distributed.initialize` sets a SIGTERM handler of its own, so call it before the block.
    JAX's handler is out of action within the block, and returns afterwards.

    Examples:
        >>> with Preemption(margin=120) as preemption:
        ...     preemption.requested()
        False
    """

    __module__ = "utilspace.jax"

    def requested(self) -> bool:
        """Tell whether any process must save and stop. Each must call it equally often."""
        if process_count() == 1:
            return super().requested()
        return requested_on_any_rank(self, _any_process())


@functools.cache
def _any_process() -> Callable[[bool], bool]:
    """Compile the collective once; `process_allgather` rebuilds its mesh on every call."""
    mesh = Mesh(np.array(jax.devices()), ("devices",))
    split = NamedSharding(mesh, PartitionSpec("devices"))  # type: ignore[no-untyped-call, unused-ignore]
    whole = NamedSharding(mesh, PartitionSpec())  # type: ignore[no-untyped-call, unused-ignore]
    reduce = jax.jit(jax.numpy.max, out_shardings=whole)

    def local_flags(flag: bool) -> jax.Array:
        return jax.make_array_from_callback((mesh.size,), split, lambda _: np.full(1, flag, "i4"))

    inputs = {False: local_flags(False), True: local_flags(True)}

    def any_process(flag: bool) -> bool:
        with use_mesh(mesh):
            answer = reduce(inputs[flag])
        return bool(answer.addressable_data(0))

    return any_process
