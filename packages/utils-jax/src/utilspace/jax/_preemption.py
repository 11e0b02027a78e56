"""Stopping all processes of `jax.distributed` at the same step."""

from utilspace import core

from ._group import JaxGroup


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

    _group = JaxGroup
