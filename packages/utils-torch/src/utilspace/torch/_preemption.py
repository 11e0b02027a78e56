"""Stopping all ranks of `torch.distributed` at the same step."""

from utilspace import core

from ._group import TorchGroup


class Preemption(core.Preemption):
    """Within a `with` block, note a scheduler's warning, and stop all ranks at the same step.

    This is `utilspace.core.Preemption`, with the same arguments, for the default process group.
    `requested()` turns true on all ranks when any of them was signalled or is out of time, so
    every rank must call it once a step. It costs one `all_reduce` of a number. That waits for the
    GPU unless the group has a CPU backend too, as in `init_process_group("cpu:gloo,cuda:nccl")`.

    Examples:
        >>> with Preemption(margin=120) as preemption:
        ...     preemption.requested()
        False
    """

    __module__ = "utilspace.torch"

    _group = TorchGroup
