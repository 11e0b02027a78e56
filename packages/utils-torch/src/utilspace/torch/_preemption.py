"""Stopping all ranks of `torch.distributed` at the same step."""

import torch
import torch.distributed as dist

from utilspace import core
from utilspace.core.backend import requested_on_any_rank

from ._devices import get_default_device, group_backends
from ._distributed import _recent, in_group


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

    def requested(self) -> bool:
        """Tell whether any rank must save and stop. Every rank must call it equally often."""
        if not in_group():
            return super().requested()
        return requested_on_any_rank(self, _any_rank)


def _any_rank(flag: bool) -> bool:
    device = torch.device("cpu")
    if "cpu" not in group_backends():
        device = get_default_device()
    count = torch.full((1,), flag, dtype=torch.int32, device=device)
    work = dist.all_reduce(count, async_op=True)
    work.wait()
    if count.is_cpu:
        _recent.append(work)
    return bool(count.item())
