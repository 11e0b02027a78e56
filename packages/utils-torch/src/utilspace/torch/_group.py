"""The default process group, as core needs it."""

from collections import deque

import numpy as np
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

    has_watchdog = True

    def __init__(self) -> None:
        if in_group():
            self.rank, self.size = dist.get_rank(), dist.get_world_size()
            self._device = _message_device()
            if self._device.index is None:  # another thread has another current device
                self._device = torch.empty(0, device=self._device).device

    def all_gather(self, data: bytes) -> list[bytes]:
        """Return every rank's bytes, which are of one length."""
        if not in_group():
            return [data]
        mine = _as_tensor(data)
        sent = mine.to(self._device, non_blocking=True)
        rows = sent.new_empty((self.size, len(data)))  # one tensor, so the host waits once
        _wait(dist.all_gather(list(rows), sent, async_op=True), sent)
        return [row.tobytes() for row in rows.cpu().numpy()]

    def broadcast(self, data: bytes) -> bytes:
        """Return rank 0's bytes. Every rank passes bytes of that length."""
        if not in_group():
            return data
        mine = _as_tensor(data)
        sent = mine.to(self._device, non_blocking=True)
        _wait(dist.broadcast(sent, 0, async_op=True), sent)
        return sent.cpu().numpy().tobytes()

    def any(self, flag: bool) -> bool:
        """Tell whether the flag of any rank is true."""
        if not in_group():
            return flag
        count = torch.full((1,), flag, dtype=torch.int32, device=self._device)
        _wait(dist.all_reduce(count, async_op=True), count)
        return bool(count.item())


def rank_device() -> torch.device:
    """Return the device that the group is bound to, or else the default one.

    `init_process_group(device_id=...)` does not make that device the current one, and nccl then
    refuses any other.
    """
    bound: torch.device | None = getattr(dist.group.WORLD, "bound_device_id", None)
    return bound or get_default_device()


def _message_device() -> torch.device:
    """Prefer the CPU, where a message does not wait for the GPU's queued work."""
    return torch.device("cpu") if "cpu" in group_backends() else rank_device()


def _as_tensor(data: bytes) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(bytearray(data), np.uint8))


def _wait(work: "dist.Work", sent: torch.Tensor) -> None:
    work.wait()
    if sent.is_cpu:
        _recent.append(work)
