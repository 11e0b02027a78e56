"""One rank's part of a Llama of 70B parameters and its AdamW: 2,892 tensors.

The matrices have all their rows, so there are as many shards as in life, but only 8 columns.
"""

from typing import Any, NamedTuple

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

COLUMNS = 8
NARROWING = 8192 // COLUMNS
# The shape, and the axis that tensor parallelism cuts. No two kinds have the same shape.
_LAYER = {
    "q_proj": ((8192, COLUMNS), 0),
    "k_proj": ((1024, COLUMNS), 0),
    "v_proj": ((1024, COLUMNS), 0),
    "o_proj": ((8192, 2 * COLUMNS), 1),
    "gate_proj": ((28672, COLUMNS), 0),
    "up_proj": ((28672, COLUMNS), 0),
    "down_proj": ((8192, 3 * COLUMNS), 1),
    "input_layernorm": ((8192,), None),
    "post_attention_layernorm": ((8192,), None),
}
_OUTER = {
    "embed_tokens": ((128256, COLUMNS), 0),
    "norm": ((8192,), None),
    "lm_head": ((128256, COLUMNS), 0),
}
_TP_AXES = dict((_LAYER | _OUTER).values())


class Layout(NamedTuple):
    """How many replicas HSDP keeps, and over how many ranks tensor parallelism cuts a layer."""

    replicas: int = 1
    tp: int = 1

    def mesh(self, size: int) -> tuple[int, int, int]:
        """Return the ranks along the axes of replicas, of FSDP and of tensor parallelism."""
        return self.replicas, size // self.replicas // self.tp, self.tp

    def box(self, shape: tuple[int, ...], rank: int, size: int) -> tuple[list[int], list[int]]:
        """Return the corner and the shape of a rank's shard, cut as `torch.chunk` does."""
        _, shards, tp = self.mesh(size)
        start, lengths = [0] * len(shape), list(shape)
        for axis, place, count in (
            (_TP_AXES[shape], rank % tp, tp),
            (0, rank // tp % shards, shards),
        ):
            if axis is not None:
                chunk = -(-lengths[axis] // count)
                skipped = min(place * chunk, lengths[axis])
                start[axis] += skipped
                lengths[axis] = min(chunk, lengths[axis] - skipped)
        return start, lengths


def values(layout: Layout, shape: tuple[int, ...], rank: int, size: int) -> torch.Tensor:
    """Return a rank's shard of a tensor in which each element is the number of its row."""
    start, lengths = layout.box(shape, rank, size)
    rows = torch.arange(start[0], start[0] + lengths[0], dtype=torch.float32)
    return rows.reshape(-1, *[1] * (len(shape) - 1)).expand(lengths).clone()


def state(layout: Layout, rank: int, size: int, is_trained: bool) -> dict[str, Any]:
    """Return the model and the optimizer, sharded as `fully_shard` does it."""
    mesh = init_device_mesh("cpu", layout.mesh(size))

    def sharded(shape: tuple[int, ...]) -> DTensor:
        axis = _TP_AXES[shape] if layout.tp > 1 else None
        by_fsdp = _StridedShard(0, split_factor=layout.tp) if axis == 0 else Shard(0)
        placements = Replicate(), by_fsdp, Replicate() if axis is None else Shard(axis)
        local, stride = values(layout, shape, rank, size) * is_trained, (*shape[1:], 1)
        return DTensor.from_local(local, mesh, placements, shape=torch.Size(shape), stride=stride)

    def modules(kinds: dict[str, Any]) -> torch.nn.ModuleDict:
        found = torch.nn.ModuleDict({name: torch.nn.Module() for name in kinds})
        for name, (shape, _) in kinds.items():
            found[name].weight = torch.nn.Parameter(sharded(shape))
        return found

    model = modules(_OUTER)
    model["layers"] = torch.nn.ModuleList(modules(_LAYER) for _ in range(80))
    optimizer = torch.optim.AdamW(model.parameters())
    for weight in model.parameters() if is_trained else ():
        moments = {name: sharded(tuple(weight.shape)) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[weight] = {"step": torch.tensor(1.0), **moments}
    return {"model": model, "optimizer": optimizer}
