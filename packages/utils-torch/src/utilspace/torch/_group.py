"""The default process group, as core needs it."""

from collections import deque

import torch
import torch.distributed as dist

from utilspace.core.backend import Group

from ._devices import get_default_device, group_backends

# Gloo's threads drop a finished collective a moment after it returns. If theirs is the last
# reference, freeing its tensors needs the GIL, which deadlocks `destroy_process_group` in torch 2.4
# and can abort an exiting interpreter. So the latest ones stay referenced here.
_recent: deque[object] = deque(maxlen=8)


def in_group() -> bool:
    """Tell whether the default process group is initialised."""
    return dist.is_available() and dist.is_initialized()


class TorchGroup(Group):
    """The ranks of the default process group, or a lone process."""

    def __init__(self) -> None:
        if in_group():
            self.rank, self.size = dist.get_rank(), dist.get_world_size()

    def all_gather(self, data: bytes) -> list[bytes]:
        """Return every rank's bytes, which are of one length."""
        mine = torch.frombuffer(bytearray(data), dtype=torch.uint8).to(get_default_device())
        parts = [torch.empty_like(mine) for _ in range(self.size)]
        _wait(dist.all_gather(parts, mine, async_op=True), mine)
        return [part.cpu().numpy().tobytes() for part in parts]

    def any(self, flag: bool) -> bool:
        """Tell whether the flag of any rank is true."""
        device = "cpu" if "cpu" in group_backends() else get_default_device()
        count = torch.full((1,), flag, dtype=torch.int32, device=device)
        _wait(dist.all_reduce(count, async_op=True), count)
        return bool(count.item())


def _wait(work: "dist.Work", sent: torch.Tensor) -> None:
    work.wait()
    if sent.is_cpu:
        _recent.append(work)
