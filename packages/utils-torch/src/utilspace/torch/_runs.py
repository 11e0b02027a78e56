"""`Checkpoints` over `torch.distributed`, with DTensors and torch's generators."""

from collections.abc import Sequence
from typing import Any

import torch.distributed as dist

from utilspace import core
from utilspace.core.backend import RunBackend, Shard, local_tensor

from ._checkpoints import CONVERTER
from ._distributed import all_gather, in_group
from ._seeding import get_rng_state, seed_all, set_rng_state
from ._shards import is_dtensor, layout_of


class _TorchBackend(RunBackend):
    converter = CONVERTER

    def group(self) -> tuple[int, int]:
        if in_group():
            return dist.get_rank(), dist.get_world_size()
        return 0, 1

    def all_gather(self, data: bytes) -> Sequence[bytes]:
        return all_gather(data)

    def shards(self, array: Any) -> list[Shard] | None:
        if not is_dtensor(array):
            return None
        local = local_tensor(array)
        layout = layout_of(array, local)
        if not layout.regions:
            return [Shard((slice(0, 0),), local.new_empty(0), ())]
        if len(layout.regions) == 1:
            return [Shard(layout.regions[0][0], local, layout.holders)]
        return [Shard(region, local[place], layout.holders) for region, place in layout.regions]

    def get_random_state(self) -> dict[str, Any]:
        state: dict[str, Any] = core.to_numpy(get_rng_state())
        return state

    def set_random_state(self, state: dict[str, Any]) -> None:
        set_rng_state(get_rng_state() | state)  # other backends save no state of torch's

    def seed(self, seed: int) -> None:
        seed_all(seed)


class Checkpoints(core.Checkpoints):
    """`utilspace.core.Checkpoints` for all ranks of the default process group, or one process.

    Each rank writes its own share of `DTensor`s (FSDP2, HSDP, tensor parallelism), and plain
    tensors are taken to be replicated and written once. Arrays load as tensors, placed as in
    `like`. The random state includes torch's generators on every device.

    With nccl, call `torch.cuda.set_device` first, as for any collective.

    Examples:
        >>> import torch
        >>> model = torch.nn.Linear(2, 1)
        >>> state = {"model": model, "optimizer": torch.optim.AdamW(model.parameters())}
        >>> with Checkpoints("runs/a", keep=2) as run:
        ...     run.save(500, state)
        ...     done, state = run.resume(state)
        >>> done, state["model"] is model
        (500, True)
    """

    __module__ = "utilspace.torch"

    _backend = _TorchBackend()
