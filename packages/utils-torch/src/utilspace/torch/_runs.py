"""`Checkpoints` over `torch.distributed`, with DTensors and torch's generators."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from utilspace import core
from utilspace.core.backend import check_resuming

from ._group import TorchGroup


class Checkpoints(core.Checkpoints):
    """`utilspace.core.Checkpoints` for all ranks of the default process group, or one process.

    Each rank writes its own share of `DTensor`s (FSDP2, HSDP, tensor parallelism), and plain
    tensors are taken to be replicated and written once. Arrays load as tensors, placed as in
    `like`. The random state includes torch's generators on every device.

    With nccl, give the group a `device_id` or call `torch.cuda.set_device` first.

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

    _framework = "torch"
    _group = TorchGroup


def assert_resumes_exactly(
    train: Callable[[Any, int], object],
    steps: int,
    *,
    stops: Iterable[int] | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> None:
    """`utilspace.core.assert_resumes_exactly` for all ranks of the default process group.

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
